"""Put an experiment's effect in dollars a month, for a team with a known bill."""

import math
from dataclasses import replace
from typing import NamedTuple

from abkit.analysis.comparison import Comparison
from abkit.analysis.history.levers import in_months
from abkit.analysis.history.screen import Screen
from abkit.analysis.history.spend import Places, Spend, read_spend
from abkit.analysis.loading.source import Source
from abkit.analysis.tables.ranking import is_sound
from abkit.display import dollars
from abkit.errors import AbkitError
from abkit.formats.ledger import read_ledger
from abkit.stats.estimate import Interval


class Bill(NamedTuple):
    """A team's spend in a month, with its history if that was given, and what weakens the figure."""

    monthly_usd: float
    spend: Spend | None
    cautions: list[str]


def read_bill(history: Places, monthly_usd: float | None) -> Bill | None:
    """Return the bill that the user gave, if any. A number overrides the history's own."""
    if monthly_usd is not None and not 0 < monthly_usd < math.inf:
        raise AbkitError(f"monthly_usd is {monthly_usd}. Give what the team spends in a month, as a number above 0.")
    spend = read_spend(history) if history else None
    if monthly_usd is not None:
        return Bill(monthly_usd, spend, [])
    return Bill(spend.monthly_usd, spend, Screen(spend).cautions_on_the_bill) if spend else None


def with_bill(comparisons: list[Comparison], source: Source, bill: Bill | None) -> list[Comparison]:
    """Return the comparisons with the change in the monthly bill, and a sentence on it after their next step."""
    if bill is None:
        return comparisons
    attempts = read_ledger(source.folder).values() if source.folder else ()
    spent = sum(attempt.cost_usd or 0 for attempt in attempts) or float(source.runs["cost_usd"].sum())
    return [_with_bill(comparison, bill, spent) for comparison in comparisons]


def _with_bill(comparison: Comparison, bill: Bill, spent: float) -> Comparison:
    ratio = comparison.cost_ratio_new_tasks
    if not is_sound(comparison) or ratio.estimate is None or ratio.low is None or ratio.high is None:
        note = "There is no figure in dollars a month: that takes sound evidence on several tasks."
        return replace(comparison, monthly_usd=Interval(), next_step=f"{comparison.next_step} {note}")
    estimate, low, high = (bill.monthly_usd * (bound - 1) for bound in (ratio.estimate, ratio.low, ratio.high))
    note = (
        f"If your work is like these tasks, using {comparison.treatment} everywhere would change a bill of "
        f"{dollars(bill.monthly_usd)} a month by {dollars(estimate, True)} "
        f"({dollars(low, True)} to {dollars(high, True)})."
    )
    if comparison.verdict == "keep" and estimate < 0:
        at_worst = f"at worst, in {in_months(spent / -high)}" if high < 0 else "at worst, it never would"
        note += f" That would repay the experiment's {dollars(spent)} in {in_months(spent / -estimate)}; {at_worst}."
    return replace(
        comparison,
        monthly_usd=Interval(estimate, low, high),
        next_step=f"{comparison.next_step} {note}",
        warnings=[*comparison.warnings, *bill.cautions],
    )
