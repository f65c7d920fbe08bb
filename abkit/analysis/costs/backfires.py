"""Look for the five ways in which a saving backfires. All of it is inferred, and none of it changes the verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from scipy.special import bdtrc

from abkit.analysis.costs.cost_split import Account
from abkit.analysis.costs.pairs import AccountPair
from abkit.display import count, dollars
from abkit.stats.level import ALPHA

LEAST_ADDED_TOKENS = 20  # below this, two first requests differ only by chance
CUT_SHARE = 0.5  # a filtered result counts as cut when it has less than this share of its usual size


@dataclass(frozen=True)
class Finding:
    """One sign of backfiring, with its measure in each arm."""

    name: str
    found: bool
    baseline: float
    treatment: float
    usd: float | None  # what it added to the treatment's spend
    example: AccountPair | None
    note: str


def findings(pairs: list[AccountPair]) -> list[Finding]:
    """Return each of the five signs, whether it was found or not."""
    reruns = _more_often(
        "Re-runs",
        pairs,
        times=lambda run: sum(charge.is_rerun for charge in run.charges),
        usd=lambda run: sum(charge.usd_with_turn for charge in run.charges if charge.is_rerun),
        note="Commands repeated or files re-read with no edit between, and recalls or bypasses of the filter.",
    )
    cache_misses = _more_often(
        "Cache misses in mid-run",
        pairs,
        times=lambda run: run.misses,
        usd=lambda run: run.miss_usd,
        note="Requests that paid again for context that should have been cached.",
    )
    questions = _more_often(
        "Ending with a question",
        pairs,
        times=lambda run: int(run.asked),
        usd=lambda run: run.total if run.asked else 0.0,
        note="Runs whose last words ask something. The dollars are those runs' whole cost.",
    )
    return [reruns, _wrong_decisions(pairs), _fixed_cost(pairs), cache_misses, questions]


def _beyond_chance(worse: int, better: int) -> bool:
    """Return whether the treatment did worse in more pairs than chance explains, by a one-sided sign test."""
    return worse > 0 and bool(bdtrc(worse - 1, worse + better, 0.5) <= ALPHA)


def _more_often(
    name: str, pairs: list[AccountPair], times: Callable[[Account], float], usd: Callable[[Account], float], note: str
) -> Finding:
    """Return whether something happens more often in the treatment, given its count and its cost in one run."""
    extra = [times(pair.treatment) - times(pair.baseline) for pair in pairs]
    worse = sum(difference > 0 for difference in extra)
    better = sum(difference < 0 for difference in extra)
    return Finding(
        name,
        found=_beyond_chance(worse, better),
        baseline=sum(times(pair.baseline) for pair in pairs),
        treatment=sum(times(pair.treatment) for pair in pairs),
        usd=sum(usd(pair.treatment) - usd(pair.baseline) for pair in pairs),
        example=pairs[extra.index(max(extra))] if worse else None,
        note=note,
    )


def _was_cut(pair: AccountPair) -> bool:
    """Return whether the filter cut any of the treatment's results, as it says itself or going by their size."""
    for charge in pair.treatment.charges:
        is_shrunk = charge.filtered and charge.result_tokens < CUT_SHARE * pair.unfiltered_tokens(charge)
        if charge.cut or is_shrunk:
            return True
    return False


def _wrong_decisions(pairs: list[AccountPair]) -> Finding:
    after_cut = [pair for pair in pairs if _was_cut(pair)]
    lost = [pair for pair in after_cut if pair.baseline_passed and not pair.treatment_passed]
    won = [pair for pair in after_cut if pair.treatment_passed and not pair.baseline_passed]
    return Finding(
        "Wrong decisions on cut output",
        found=_beyond_chance(len(lost), len(won)),
        baseline=len(won),
        treatment=len(lost),
        usd=sum(pair.treatment.total for pair in lost),
        example=lost[0] if lost else None,
        note="Pairs that only this arm failed, among those in which the treatment's output was cut.",
    )


def _fixed_cost(pairs: list[AccountPair]) -> Finding:
    added = fmean(pair.added_prompt_tokens for pair in pairs)
    per_run = added * fmean(pair.treatment.prompt_rate for pair in pairs)
    found = added >= LEAST_ADDED_TOKENS
    note = "Tokens in a conversation's first request."
    output_rate = fmean(pair.treatment.output_rate for pair in pairs)
    if found and output_rate:
        note += (
            f" The extra {added:,.0f} cost {dollars(per_run)} a run: the model must write "
            f"{count(round(per_run / output_rate), 'token')} less to pay that back."
        )
    return Finding(
        "The fixed cost of rules",
        found,
        baseline=round(fmean(pair.baseline.prompt_tokens for pair in pairs)),
        treatment=round(fmean(pair.treatment.prompt_tokens for pair in pairs)),
        usd=per_run * len(pairs),
        example=pairs[0] if found else None,
        note=note,
    )
