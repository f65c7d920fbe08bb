"""Set an experiment beside a team's bill: its effect in dollars a month, and how far its tasks are like the work."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median_high
from typing import NamedTuple

import pandas as pd

from abkit.analysis.comparison import Comparison, MonthlyChange
from abkit.analysis.cost_split import Account
from abkit.analysis.power import Mix, Outlook, chosen_option
from abkit.analysis.source import Source
from abkit.analysis.tables import is_sound
from abkit.display import count, dollars, listing, percent
from abkit.experiment.ledger import Key, read_ledger
from abkit.screen.findings import Screen
from abkit.screen.levers import expected_saving, in_months
from abkit.screen.spend import Places, Spending, at_share_of_dollars, checked_bill, read_spend

_TESTED = 0.9  # context sizes count as tested up to the one below which the baseline spent this share of its dollars
# Transcripts do not tell hidden thinking from the rest of a reply, so those are one group.
_GROUPS = {
    "Prompt": ["prompt"],
    "Model's output": ["prose", "thinking", "tool_inputs"],
    "Bash output": ["bash"],
    "Reads": ["reads"],
    "Other": ["user", "other_results", "compaction", "unexplained"],
}
_SMALLEST_SHARE = 0.03  # a group under this on both sides says nothing
_FAR_OFF = 2  # times the team's share, or that fraction of it
_UNLIKE = 0.35  # the share of the dollars that would have to move to make two mixes equal
_CONVERSATIONS = 12  # to mine: as many as the default design has
TEAM, ALL_TASKS = "Your history", "All tasks"


class Bill(NamedTuple):
    """A team's spend in a month, with its history if that was given, and what weakens the figure."""

    monthly_usd: float
    spend: Spending | None
    cautions: list[str]

    def expected_saving(self, arm: str) -> float | None:
        """Return the saving for which the screen prices the test of a preset, if there is a history."""
        return expected_saving(self.spend, arm) if self.spend else None

    def beside(
        self, forecast: Outlook, runs: pd.DataFrame, accounts: Mapping[Key, Account], conversations: Sequence[str]
    ) -> Outlook:
        """Return a forecast with what its effect is worth, and with the mix of costs in the baseline's runs, by task.

        `conversations` has the name of each task's conversation.
        """
        tested = part_tested(self, runs, accounts)
        basis, warnings = f"{forecast.basis} {_worth(forecast, tested)}", forecast.warnings + self.cautions
        if self.spend is None:
            return replace(forecast, basis=basis, warnings=warnings)
        basis += f" {_length(self.spend.prompts_in_conversation, conversations, tested)}"
        keys = runs[["task", "rep", "cond"]].itertuples(index=False, name=None)
        known = [key for key in keys if key in accounts and accounts[key].total > 0]
        if not known:
            warning = "No run of these tasks has a transcript, so they cannot be set beside your history. Run a pilot."
            return replace(forecast, basis=basis, warnings=[*warnings, warning])
        parts = pd.DataFrame([accounts[key].parts for key in known], [task for task, _, _ in known])
        means = parts.groupby(level=0).mean()
        team, overall = _mix(TEAM, pd.Series(self.spend.shares)), _mix(ALL_TASKS, means.sum())
        tasks = [_mix(str(task), its_parts) for task, its_parts in means.iterrows()]
        warnings += _warnings(team, overall, tasks)
        return replace(forecast, basis=basis, mixes=[team, overall, *tasks], warnings=warnings)


class Tested(NamedTuple):
    """The part of a bill that an experiment's effect applies to. If its share is unknown, that is the whole bill."""

    monthly_usd: float
    share: float | None
    words: str  # the sentences that give the share, or that say why it is unknown


def read_bill(history: Places, monthly_usd: float | None) -> Bill | None:
    """Return the bill that the user gave, if any. A number overrides the history's own."""
    spend = read_spend(history) if history else None
    if monthly_usd is not None:
        return Bill(checked_bill(monthly_usd), spend, [])
    return Bill(spend.monthly_usd, spend, Screen(spend).cautions_on_the_bill) if spend else None


def with_bill(comparisons: list[Comparison], source: Source, bill: Bill | None) -> list[Comparison]:
    """Return the comparisons with the change in the monthly bill, and a sentence on it after their next step."""
    if bill is None:
        return comparisons
    attempts = read_ledger(source.folder).values() if source.folder else ()
    spent = sum(attempt.cost_usd or 0 for attempt in attempts) or float(source.runs["cost_usd"].sum())
    return [_with_bill(comparison, source.accounts, bill, spent) for comparison in comparisons]


def _with_bill(comparison: Comparison, accounts: Mapping[Key, Account], bill: Bill, spent: float) -> Comparison:
    ratio = comparison.cost_ratio_new_tasks
    if not is_sound(comparison) or ratio.estimate is None or ratio.low is None or ratio.high is None:
        note = "There is no figure in dollars a month: that takes sound evidence on several tasks."
        return replace(comparison, monthly_usd=MonthlyChange(), advice=comparison.advice.adding(note))
    tested = part_tested(bill, comparison.evidence.baseline_runs, accounts)
    estimate, low, high = (tested.monthly_usd * (bound - 1) for bound in (ratio.estimate, ratio.low, ratio.high))
    use = "clearing between them" if comparison.limit else f"using {comparison.treatment} everywhere"
    change = f"by {dollars(estimate, True)} ({dollars(low, True)} to {dollars(high, True)})."
    if comparison.verdict == "keep" and estimate < 0:
        at_worst = f"at worst, in {in_months(spent / -high)}" if high < 0 else "at worst, it never would"
        change += f" That would repay the experiment's {dollars(spent)} in {in_months(spent / -estimate)}; {at_worst}."
    if tested.share is None:
        note = (
            f"If your work is like these tasks, {use} would change a bill of "
            f"{dollars(bill.monthly_usd)} a month {change} {tested.words}"
        )
    elif tested.share:
        part = f"the tested {dollars(tested.monthly_usd)} a month"
        note = f"{tested.words} Using {comparison.treatment} would change {part} {change}"
    else:
        note = tested.words
    return replace(
        comparison,
        monthly_usd=MonthlyChange(estimate, low, high, tested.share),
        advice=comparison.advice.adding(note),
        warnings=[*comparison.warnings, *bill.cautions],
    )


def part_tested(bill: Bill, baseline_runs: pd.DataFrame, accounts: Mapping[Key, Account]) -> Tested:
    """Return the part of a bill that is spent at the context sizes that these runs tested."""
    unknown = "How much of the bill is spent at the context sizes that were tested is unknown"
    if bill.spend is None:
        return Tested(bill.monthly_usd, None, f"{unknown}: `--history` would tell.")
    context = _tested_context(baseline_runs, accounts)
    if context is None:
        return Tested(bill.monthly_usd, None, f"{unknown}: that takes the baseline's transcripts.")
    share = bill.spend.share_up_to(context)
    if share is None:
        fix = "a summary has no context sizes. Write it again with `abkit screen --json`"
        return Tested(bill.monthly_usd, None, f"{unknown}: {fix}.")
    words = (
        f"These tasks test contexts of up to {float(f'{context:.2g}'):,.0f} tokens, at which you spend "
        f"{percent(share)} of your {dollars(bill.monthly_usd)} a month."
    )
    return Tested(bill.monthly_usd * share, share, f"{words} The rest is untested." if share < 1 else words)


def _tested_context(runs: pd.DataFrame, accounts: Mapping[Key, Account]) -> float | None:
    """Return the largest context that these runs tested, or None if too many of their dollars have no known context.

    A run with no transcript counts at its mean context, since only one of its requests had the largest.
    """
    sent = runs[["input", "cache_read", "cache_create"]].sum(axis=1)
    means = (sent / runs["turns"]).clip(upper=runs["context"]).where(runs["context"] > 0)
    keys = zip(runs["task"], runs["rep"], runs["cond"], strict=True)
    sizes: list[tuple[float, float]] = []
    unknown_usd = 0.0
    for key, mean, usd in zip(keys, means, runs["cost_usd"].fillna(0), strict=True):
        if key in accounts:
            sizes += [(request.context, request.cost_usd) for request in accounts[key].requests]
        elif mean > 0:
            sizes.append((mean, usd))
        else:
            unknown_usd += usd
    known_usd = sum(usd for _, usd in sizes)
    if known_usd <= _TESTED * (known_usd + unknown_usd):
        return None
    return at_share_of_dollars(_TESTED, sizes) or None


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
    limit = f" --limit {_CONVERSATIONS * prompts}" if prompts > 3 else ""
    return (
        f"{yours}, and these tasks have {planned} to a conversation. To match your work, replace them with those of "
        f"`abkit tasks mine --prompts {prompts}{limit}`."
    )


def _mix(name: str, usd: pd.Series) -> Mix:
    return Mix(name, {group: float(usd[parts].sum() / usd.sum()) for group, parts in _GROUPS.items()})


def _warnings(team: Mix, overall: Mix, tasks: list[Mix]) -> Iterator[str]:
    for group in list(_GROUPS)[:-1]:
        real, tested = team.shares[group], overall.shares[group]
        both = f"{group}: {percent(tested)} of these tasks' cost, against {percent(real)} of yours."
        if real >= _SMALLEST_SHARE and tested < real / _FAR_OFF:
            yield f"{both} They cannot show what a tool that trims it would save you. Add tasks that have more of it."
        elif tested >= _SMALLEST_SHARE and tested > real * _FAR_OFF:
            yield f"{both} They would flatter a tool that trims it. Add tasks that have less of it."
    moved = {task.name: sum(abs(task.shares[group] - team.shares[group]) for group in _GROUPS) / 2 for task in tasks}
    if unlike := [task for task, share in moved.items() if share > _UNLIKE]:
        yield f"The costs of {listing(unlike)} are unlike those of your real work, so the verdict may not carry over."
