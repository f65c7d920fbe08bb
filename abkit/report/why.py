"""Explain a result from its transcripts: where the money went, what backfired, and what to exclude."""

from functools import partial

from markupsafe import Markup

from abkit import plot
from abkit.analysis import tables
from abkit.analysis.backfires import rtk_config
from abkit.analysis.comparison import Comparison
from abkit.analysis.cost_split import AccountPair, pairs_of
from abkit.analysis.power import ceiling
from abkit.analysis.source import Source
from abkit.analysis.tables import along_conversations, break_even, cost_split, is_per_success, metric_of
from abkit.claude import prices
from abkit.display import change, count, dollars, percent
from abkit.report.html import nothing, paragraph, render, table
from abkit.report.layout import figure

LARGE_UNEXPLAINED = 0.1  # of the spend
_PARTS = {
    "prompt": "Fixed prompt",
    "output": "Model's output",
    "tool_results": "Tool calls and results",
    "compaction": "Compaction",
    "unexplained": "Unexplained",
}


def why(source: Source, comparison: Comparison) -> Markup:
    """Return what the transcripts of a comparison say."""
    evidence = comparison.evidence
    pairs = pairs_of(evidence.runs, evidence.arms, source.accounts)
    if not pairs:
        return _along(comparison) + nothing("No pair has both its transcripts, so this report cannot say why.")
    backfires = render("why", "backfires", c=comparison, signs=list(tables.backfires(pairs).itertuples()))
    parts = [_along(comparison), _split(comparison, pairs), _ceiling(pairs), _claims(comparison), backfires]
    return Markup().join([*parts, _break_even(source, comparison, pairs)])


def _along(comparison: Comparison) -> Markup:
    """Return the context and the cost at each prompt of a conversation, or nothing if every task stands alone."""
    arms, runs = comparison.evidence.arms, comparison.evidence.shared
    runs = runs.assign(role=runs["cond"].map(dict(zip(arms, ("baseline", "treatment"), strict=True))))
    figures = []
    for column, subject, unit in (
        ("context", "the mean context reaches", " tokens"),
        ("cost_usd", "the mean run costs", ""),
    ):
        means = along_conversations(runs, column).groupby(["prompt", "cond"])[column].mean().unstack()
        means = means.reindex(columns=arms).dropna().map(metric_of(column).show)
        words = {
            prompt: f"{before}{unit} with {arms[0]} and {after} with {arms[1]}"
            for prompt, before, after in means.itertuples()
        }
        if words:
            title = f"At prompt {max(words)} of a conversation, {subject} {words[max(words)]}"
            alt = "; ".join(f"Prompt {prompt}: {said}" for prompt, said in words.items())
            figures.append(figure(title, alt, partial(plot.by_step, runs, column)))
    if not figures:
        return Markup()
    note = "Thick lines are means, and each thin one is a conversation."
    if runs["compactions"].sum():
        times = [f"{count(runs.loc[runs['cond'] == arm, 'compactions'].sum(), 'time')} with {arm}" for arm in arms]
        note += f" The context was compacted {' and '.join(times)}, and that is in the cost of the runs marked."
    return Markup().join(figures) + nothing(note)


def _split(comparison: Comparison, pairs: list[AccountPair]) -> Markup:
    split = tables.with_arms(cost_split(pairs), comparison.evidence)
    before, after = split["baseline"].sum(), split["treatment"].sum()
    title = (
        f"{'A success' if is_per_success(pairs) else 'The mean run'} goes from {dollars(before)} with "
        f"{comparison.baseline} to {dollars(after)} with {comparison.treatment}"
    )
    alt = "; ".join(f"{step.part}: {dollars(step.change, signed=True)}" for step in split.itertuples())
    shares = {arm: parts for arm, parts in comparison.cost_share.items() if parts}
    names = {part: name for part, name in _PARTS.items() if any(part in parts for parts in shares.values())}
    note = (
        f"From the {count(len(pairs), 'pair')} with both transcripts, at the prices of {prices.DATE}. "
        "“Unexplained” is the gap to the cost that Claude Code reported."
    )
    if any(abs(parts["unexplained"]) > LARGE_UNEXPLAINED for parts in shares.values()):
        note += " It is large here, so give this model's prices in prices.toml."
    rows = [[arm, *(percent(parts.get(part, 0)) for part in names)] for arm, parts in shares.items()]
    return (
        figure(title, alt, lambda: plot.waterfall(split))
        + table(["Share of spend", *names.values()], rows)
        + nothing(note)
    )


def _ceiling(pairs: list[AccountPair]) -> Markup:
    most = ceiling([pair.baseline for pair in pairs])
    if most is None:
        return Markup()
    return paragraph(
        f"The ceiling: going by the baseline's runs, removing all Bash output would save at most "
        f"{percent(most.bash_output)} directly, and removing all of the model's prose {percent(most.prose)}."
    )


def _claims(comparison: Comparison) -> Markup:
    saved, handled, recalls = comparison.evidence.treatment_runs[["claimed_saved", "claimed_input", "recalls"]].sum()
    if not handled:
        return Markup()
    return paragraph(
        f"Claimed and measured: the tool claims to have removed {percent(saved / handled)} of the output that it "
        f"handled ({count(saved, 'token')}, with {count(recalls, 'recall')}). The measured change in cost per "
        f"successful task is {change(comparison.cost_ratio.estimate)}."
    )


def _break_even(source: Source, comparison: Comparison, pairs: list[AccountPair]) -> Markup:
    families = list(break_even(pairs).itertuples())
    if not families:
        return nothing("No command was filtered, so there is no break-even re-run rate.")
    excluded = sorted({program for family in families[1:] if not family.keep for program in family.programs})
    return render(
        "why",
        "break_even",
        families=families,
        excluded=excluded,
        rtk_block=rtk_config(excluded) if _is_rtk(source, comparison) else "",
        can_follow_up=source.plan is not None,
    )


def _is_rtk(source: Source, comparison: Comparison) -> bool:
    version = source.plan.arms[comparison.treatment].tool_version if source.plan else ""
    has_claims = comparison.evidence.treatment_runs["claimed_input"].sum() > 0
    return bool(has_claims) or "rtk" in f"{version} {comparison.treatment}".lower()
