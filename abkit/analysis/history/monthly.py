"""Put an experiment's effect in dollars a month, for a team with a known bill."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from abkit.analysis.comparison import Comparison, MonthlyChange
from abkit.analysis.costs.cost_split import Account
from abkit.analysis.history.levers import in_months
from abkit.analysis.history.screen import Screen
from abkit.analysis.history.spend import Places, Spend, at_share_of_dollars, checked_bill, read_spend
from abkit.analysis.loading.source import Source
from abkit.analysis.tables.ranking import is_sound
from abkit.display import dollars, percent
from abkit.formats.ledger import Key, read_ledger

TESTED = 0.9  # context sizes count as tested up to the one below which the baseline spent this share of its dollars


class Bill(NamedTuple):
    """A team's spend in a month, with its history if that was given, and what weakens the figure."""

    monthly_usd: float
    spend: Spend | None
    cautions: list[str]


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
        return Tested(bill.monthly_usd, None, f"{unknown}: write the older summaries again with `abkit screen --json`.")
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
    if known_usd <= TESTED * (known_usd + unknown_usd):
        return None
    return at_share_of_dollars(TESTED, sizes) or None


def _with_bill(comparison: Comparison, accounts: Mapping[Key, Account], bill: Bill, spent: float) -> Comparison:
    ratio = comparison.cost_ratio_new_tasks
    if not is_sound(comparison) or ratio.estimate is None or ratio.low is None or ratio.high is None:
        note = "There is no figure in dollars a month: that takes sound evidence on several tasks."
        return replace(comparison, monthly_usd=MonthlyChange(), next_step=f"{comparison.next_step} {note}")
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
        next_step=f"{comparison.next_step} {note}",
        warnings=[*comparison.warnings, *bill.cautions],
    )
