"""Set the tasks' mix of costs beside a team's, and say where an experiment on them would mislead."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median_high

import pandas as pd

from abkit.analysis.costs.cost_split import Account
from abkit.analysis.history.levers import in_months
from abkit.analysis.history.monthly import Bill, Tested, part_tested
from abkit.analysis.power import Mix, Outlook, chosen_option
from abkit.display import count, dollars, listing, percent
from abkit.formats.ledger import Key

# Transcripts do not tell hidden thinking from the rest of a reply, so those are one group.
_GROUPS = {
    "Prompt": ["prompt"],
    "Model's output": ["prose", "thinking", "tool_inputs"],
    "Bash output": ["bash"],
    "Reads": ["reads"],
    "Other": ["user", "other_results", "compaction", "unexplained"],
}
SMALLEST_SHARE = 0.03  # a group under this on both sides says nothing
FAR_OFF = 2  # times the team's share, or that fraction of it
UNLIKE = 0.35  # the share of the dollars that would have to move to make two mixes equal
CONVERSATIONS = 12  # to mine: as many as the default design has
TEAM, ALL_TASKS = "Your history", "All tasks"


def with_bill(
    outlook: Outlook,
    baseline_runs: pd.DataFrame,
    accounts: Mapping[Key, Account],
    conversations: Sequence[str],
    bill: Bill | None,
) -> Outlook:
    """Return a forecast with what the effect is worth, and with the mixes of the baseline's runs, by task.

    `conversations` has the name of each task's conversation.
    """
    if bill is None:
        return outlook
    tested = part_tested(bill, baseline_runs, accounts)
    worth = _worth(outlook, tested)
    outlook = replace(outlook, basis=f"{outlook.basis} {worth}", warnings=outlook.warnings + bill.cautions)
    if bill.spend is None:
        return outlook
    length = _length(bill.spend.prompts_in_conversation, conversations, tested)
    outlook = replace(outlook, basis=f"{outlook.basis} {length}")
    by_task = defaultdict(list)
    for key in baseline_runs[["task", "rep", "cond"]].itertuples(index=False, name=None):
        if key in accounts and accounts[key].total > 0:
            by_task[key[0]].append(accounts[key])
    if not by_task:
        warning = "No run of these tasks has a transcript, so they cannot be set beside your history. Run a pilot."
        return replace(outlook, warnings=[*outlook.warnings, warning])
    means = {task: _mean_parts(its_runs) for task, its_runs in sorted(by_task.items())}
    team = _mix(TEAM, bill.spend.shares)
    overall = _mix(ALL_TASKS, {part: sum(parts[part] for parts in means.values()) for part in bill.spend.shares})
    tasks = [_mix(task, parts) for task, parts in means.items()]
    warnings = [*outlook.warnings, *_warnings(team, overall, tasks)]
    return replace(outlook, mixes=[team, overall, *tasks], warnings=warnings)


def _worth(outlook: Outlook, tested: Tested) -> str:
    monthly_usd = abs(outlook.effect) * tested.monthly_usd
    if not monthly_usd:
        return tested.words
    worth = (
        f"{percent(abs(outlook.effect))} of {dollars(tested.monthly_usd)} a month is {dollars(monthly_usd)}, "
        f"which would repay the experiment in {in_months(chosen_option(outlook).usd / monthly_usd)}."
    )
    if tested.share is None:
        return f"If your work is like these tasks, {worth} {tested.words}"
    return f"{tested.words} On the tested part, {worth}"


def _length(prompts: int | None, conversations: Sequence[str], tested: Tested) -> str:
    """Return how many prompts to a conversation would match the team's work, and how to get them."""
    if prompts is None:
        return "Your history does not count its prompts, so it cannot say how long a conversation should be."
    lengths = Counter(conversations)
    planned = median_high(lengths[name] for name in conversations)
    yours = f"Your median dollar is spent in a conversation of {count(prompts, 'prompt')}"
    if planned >= prompts and tested.share is not None and tested.share < 0.5:
        return (
            f"{yours}, but your prompts fill more context than these tasks do. To test more of your bill, write larger "
            f"tasks, or give `abkit tasks mine --prompts` more than {planned}."
        )
    if planned == prompts:
        return f"{yours}, as these tasks have."
    limit = f" --limit {CONVERSATIONS * prompts}" if prompts > 3 else ""
    return (
        f"{yours}, and these tasks have {planned} to a conversation. To match your work, replace them with those of "
        f"`abkit tasks mine --prompts {prompts}{limit}`."
    )


def _mean_parts(runs: list[Account]) -> dict[str, float]:
    return {part: sum(run.parts[part] for run in runs) / len(runs) for part in runs[0].parts}


def _mix(name: str, parts: Mapping[str, float]) -> Mix:
    total = sum(parts.values())
    return Mix(name, {group: sum(parts[part] for part in its) / total for group, its in _GROUPS.items()})


def _distance(one: Mix, other: Mix) -> float:
    return sum(abs(one.shares[group] - other.shares[group]) for group in _GROUPS) / 2


def _warnings(team: Mix, overall: Mix, tasks: list[Mix]) -> Iterator[str]:
    for group in list(_GROUPS)[:-1]:
        real, tested = team.shares[group], overall.shares[group]
        both = f"{group}: {percent(tested)} of these tasks' cost, against {percent(real)} of yours."
        if real >= SMALLEST_SHARE and tested < real / FAR_OFF:
            yield f"{both} They cannot show what a tool that trims it would save you. Add tasks that have more of it."
        elif tested >= SMALLEST_SHARE and tested > real * FAR_OFF:
            yield f"{both} They would flatter a tool that trims it. Add tasks that have less of it."
    if unlike := [task.name for task in tasks if _distance(task, team) > UNLIKE]:
        yield f"The costs of {listing(unlike)} are unlike those of your real work, so the verdict may not carry over."
