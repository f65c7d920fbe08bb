"""Set the tasks' mix of costs beside a team's, and say where an experiment on them would mislead."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from abkit.analysis.costs.cost_split import Account
from abkit.analysis.history.levers import in_months
from abkit.analysis.history.monthly import Bill
from abkit.analysis.power import Mix, Outlook, chosen_option
from abkit.display import dollars, listing, percent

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
TEAM, ALL_TASKS = "Your history", "All tasks"


def with_bill(outlook: Outlook, runs: list[tuple[str, Account]], bill: Bill | None) -> Outlook:
    """Return a forecast with what the effect is worth, and with the mixes of these baseline runs, by task."""
    if bill is None:
        return outlook
    outlook = replace(
        outlook, basis=f"{outlook.basis} {_worth(outlook, bill)}", warnings=outlook.warnings + bill.cautions
    )
    if bill.spend is None:
        return outlook
    by_task = defaultdict(list)
    for task, run in runs:
        if run.total > 0:
            by_task[task].append(run)
    if not by_task:
        warning = "No run of these tasks has a transcript, so they cannot be set beside your history. Run a pilot."
        return replace(outlook, warnings=[*outlook.warnings, warning])
    means = {task: _mean_parts(its_runs) for task, its_runs in sorted(by_task.items())}
    team = _mix(TEAM, bill.spend.shares)
    overall = _mix(ALL_TASKS, {part: sum(parts[part] for parts in means.values()) for part in bill.spend.shares})
    tasks = [_mix(task, parts) for task, parts in means.items()]
    warnings = [*outlook.warnings, *_warnings(team, overall, tasks)]
    return replace(outlook, mixes=[team, overall, *tasks], warnings=warnings)


def _worth(outlook: Outlook, bill: Bill) -> str:
    monthly_usd = abs(outlook.effect) * bill.monthly_usd
    return (
        f"On a bill of {dollars(bill.monthly_usd)} a month, {percent(abs(outlook.effect))} is {dollars(monthly_usd)}, "
        f"which would repay the experiment in {in_months(chosen_option(outlook).usd / monthly_usd)}."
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
