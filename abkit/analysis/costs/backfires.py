"""Look for the five ways in which a saving backfires. All of it is inferred, and none of it changes the verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from scipy.special import bdtrc

from abkit.analysis.costs.cost_split import Account
from abkit.analysis.costs.pairs import Pair, usual_sizes
from abkit.display import count, dollars

LEAST_ADDED_TOKENS = 20  # below this, two first requests differ only by chance


@dataclass(frozen=True)
class Finding:
    name: str
    found: bool
    baseline: float
    treatment: float
    usd: float | None  # what it added to the treatment's spend
    example: Pair | None
    note: str


def findings(pairs: list[Pair]) -> list[Finding]:
    return [
        _more_often(
            "Re-runs",
            pairs,
            lambda run: sum(charge.is_rerun for charge in run.charges),
            lambda run: sum(charge.usd + charge.turn_usd for charge in run.charges if charge.is_rerun),
            "Commands repeated or files re-read with no edit between, and recalls or bypasses of the filter.",
        ),
        _wrong_decisions(pairs),
        _fixed_cost(pairs),
        _more_often(
            "Cache misses in mid-run",
            pairs,
            lambda run: run.misses,
            lambda run: run.miss_usd,
            "Requests that paid again for context that should have been cached.",
        ),
        _more_often(
            "Ending with a question",
            pairs,
            lambda run: run.asked,
            lambda run: run.total * run.asked,
            "Runs whose last words ask something. The dollars are those runs' whole cost.",
        ),
    ]


def _beyond_chance(worse: int, better: int) -> bool:
    """A one-sided sign test at 5%, on the pairs in which the treatment did worse and those in which it did better."""
    return worse > 0 and bool(bdtrc(worse - 1, worse + better, 0.5) <= 0.05)


def _more_often(
    name: str, pairs: list[Pair], times: Callable[[Account], float], usd: Callable[[Account], float], note: str
) -> Finding:
    extra = [times(pair.treatment) - times(pair.baseline) for pair in pairs]
    worse, better = sum(e > 0 for e in extra), sum(e < 0 for e in extra)
    return Finding(
        name,
        found=_beyond_chance(worse, better),
        baseline=sum(times(pair.baseline) for pair in pairs),
        treatment=sum(times(pair.treatment) for pair in pairs),
        usd=sum(usd(pair.treatment) - usd(pair.baseline) for pair in pairs),
        example=pairs[extra.index(max(extra))] if worse else None,
        note=note,
    )


def _wrong_decisions(pairs: list[Pair]) -> Finding:
    usual = usual_sizes(pairs)

    def was_cut(pair: Pair) -> bool:
        return any(
            c.cut or (c.filtered and c.result_tokens < 0.5 * usual(pair.task, c)) for c in pair.treatment.charges
        )

    after_cut = [pair for pair in pairs if was_cut(pair)]
    lost = [pair for pair in after_cut if pair.passed == (True, False)]
    reverse = sum(pair.passed == (False, True) for pair in after_cut)
    return Finding(
        "Wrong decisions on cut output",
        found=_beyond_chance(len(lost), reverse),
        baseline=reverse,
        treatment=len(lost),
        usd=sum(pair.treatment.total for pair in lost),
        example=lost[0] if lost else None,
        note="Pairs that only this arm failed, among those in which the treatment's output was cut.",
    )


def _fixed_cost(pairs: list[Pair]) -> Finding:
    added = fmean(pair.treatment.prompt_tokens - pair.baseline.prompt_tokens for pair in pairs)
    per_run = added * fmean(pair.treatment.prompt_rate for pair in pairs)
    found = added >= LEAST_ADDED_TOKENS
    note = "Tokens in a run's first request."
    if found and (output_rate := fmean(pair.treatment.output_rate for pair in pairs)):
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
