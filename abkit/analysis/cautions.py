"""Say what weakens a verdict: in its plan, its result or its runs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from abkit.analysis.comparison import Comparison, TaskEffect
from abkit.analysis.evidence import Evidence, Losses
from abkit.display import change, count, listing, percent
from abkit.experiment.config import Decision
from abkit.experiment.table import conversation_names
from abkit.stats.estimate import ALPHA
from abkit.stats.verdict_rule import Ruling

SCRIPTED = "The model was scripted: these figures say nothing of any real tool."
PEEKING = "This experiment is unfinished. Stopping or changing it for what you see here would bias its verdict."
FLAGS = {
    "bare": "ran under --bare (only Bash, Edit and Read were offered), where no hook can have acted",
    "protected": "changed protected files, which were put back before verify",
    "denied": "had a tool call denied",
    "subagent_model": "used a sub-agent on another model",
    "worktree": "used a sub-agent in its own worktree, where verify does not look",
    "verify_timeout": "reached verify's time limit and failed",
    "split": "came long after the other run of the pair, or ran on another machine",
    "proxy_crashed": "were broken by the arm's proxy or wrapper, and count as far as they got",
    "unused": "never used the tool",
    "price_guessed": "used a model whose price the CLI had to guess",
}
_FLAT_COST = 0.1  # a smaller change in cost counts as none
_MANY_MORE_CALLS = 1.3  # times the baseline's
_MAX_IDLE_SHARE = 0.25  # of the treatment's runs, in which the tool did not act
_MAX_OFF_REGIME_SHARE = 0.1  # of the runs, whose cache was not as planned


class Caveat(NamedTuple):
    """A doubt that must be read before the verdict's reason, and the warning that says how to remove it."""

    statement: str
    fix: str


PLAN_IS_MISSING = Caveat(
    "Exploratory: these runs come from a planned experiment, but are judged without its plan.",
    "Without its plan, the experiment's looks and thresholds were not applied, and runs may be missing unseen. "
    "For its own verdict, give the folder that holds plan.json, or the table just as `abkit.load` returns it.",
)
CHOSEN_TASKS = Caveat(
    "Exploratory: these tasks were chosen after the runs were seen.",
    "Among enough choices of tasks, one looks good by chance. To rely on this one, run it as a new experiment.",
)


def guessed_baseline(arm: str) -> Caveat:
    """Return the caveat for a baseline that nobody named."""
    return Caveat(
        f"The baseline is taken to be {arm}, which is a guess.",
        f"If {arm} is not the baseline, name the arm that is.",
    )


def one_of_several(treatments: int) -> str:
    """Return the warning for a treatment that is judged alone, though others were tried."""
    return f"This is one of {treatments} tools tried. If it was picked for its result, go by the report on all of them."


def other_thresholds(frozen: Decision, wanted: Decision, ruling: Ruling) -> str:
    """Return the warning that gives the ruling under thresholds other than the plan's."""
    changed = [f"{name} {percent(value)}" for name, value in wanted if value != getattr(frozen, name)]
    return (
        "The verdict uses the plan's frozen thresholds. "
        f"With {listing(changed)} it would be {ruling.verdict} ({ruling.reason})."
    )


def scripted(evidence: Evidence) -> Iterator[str]:
    """Yield a warning if the model was scripted."""
    if "scripted" in evidence.flags:
        yield SCRIPTED


def before_exploring(comparisons: list[Comparison]) -> list[str]:
    """Return what a reader must know before looking at the runs."""
    cautions = []
    if any(SCRIPTED in comparison.warnings for comparison in comparisons):
        cautions.append(SCRIPTED)
    if any(comparison.reason == "unfinished" for comparison in comparisons):
        cautions.append(PEEKING)
    return cautions


def about_plan(comparison: Comparison, alpha: float) -> Iterator[str]:
    """Yield a warning for each way in which the experiment ran longer or shorter than planned."""
    plan = comparison.evidence.plan
    if plan is None or comparison.treatment in plan.decided:
        return
    if len(plan.extensions) > 1:
        times = len(plan.extensions)
        yield f"Exploratory: the experiment was extended {times} times, so its error rate is not controlled."
    elif plan.extensions:
        yield f"The experiment was extended after it began, so its intervals are wider ({1 - alpha:.1%})."
    judged = comparison.evidence.recorded_pairs
    if judged == plan.budget_stop:
        yield f"The budget ran out. The verdict rests on {count(judged, 'pair')} of the {plan.target} planned."
    elif comparison.reason == "too_wide" and judged < plan.target:
        yield f"Collection stopped after {judged} of {plan.target} pairs, as the rest were unlikely to give an answer."


def about_result(comparison: Comparison) -> Iterator[str]:
    """Yield a warning for each limit on how far the result can be trusted."""
    evidence, ratio = comparison.evidence, comparison.cost_ratio.estimate
    if not comparison.tasks:
        return
    before, after = evidence.sample.success_rates
    chance = len(evidence.tasks) * 0.5 ** evidence.sample.runs.sum(axis=0)  # at most, if the arms were alike
    if broken := [evidence.tasks[task] for task in np.flatnonzero((before == 1) & (after == 0) & (chance < ALPHA))]:
        yield f"{comparison.treatment} failed every run of {listing(broken)}, and {comparison.baseline} none."
    if comparison.reason != "too_wide" and (effect := deciding_task(comparison)):
        yield (
            f"One task decides the direction: without {effect.task} ({percent(effect.share)} of the baseline's spend), "
            f"the change is {change(effect.ratio_without)}."
        )
    if ratio is not None and abs(ratio - 1) < _FLAT_COST:
        usual, calls = evidence.shared.groupby("cond")["tools"].mean()[list(evidence.arms)]
        if usual > 0 and calls >= _MANY_MORE_CALLS * usual:
            more = percent(calls / usual - 1)
            yield f"Cost is flat, yet {comparison.treatment} makes {more} more tool calls: a sign of re-runs."


def deciding_task(comparison: Comparison) -> TaskEffect | None:
    """Return the task without which the change in cost has the other sign, and is largest, if there is one."""
    ratio = comparison.cost_ratio.estimate
    if not ratio:
        return None
    turning = [task for task in comparison.tasks if task.ratio_without and (task.ratio_without - 1) * (ratio - 1) < 0]
    return max(turning, key=lambda task: abs((task.ratio_without or 1) - 1), default=None)


def about_runs(evidence: Evidence, losses: Losses | None = None) -> Iterator[str]:
    """Yield one warning for each kind of run that is set aside, missing or unusual. Only judged runs have losses."""
    set_aside = evidence.recorded.drop(evidence.runs.index)
    if len(set_aside):
        tasks = listing(sorted(set(set_aside["task"])), most=3)
        yield f"Set aside: {evidence.per_arm(set_aside)} that never ran, or that the API failed, on {tasks}."
    if losses:
        yield from _losses(losses, set_aside)
    if set_aside.empty and not (losses and len(losses.lost) + len(losses.extra)):
        yield from _incomplete_pairs(evidence)
    if evidence.unknown.any():
        yield (
            f"The cost of {evidence.per_arm(evidence.shared[evidence.unknown])} is unknown or only a lower bound. "
            "The figures use a typical cost; the verdict was also tried with high and low ones."
        )
    one_sided = sorted(set(evidence.runs["task"].unique()) - set(evidence.tasks))
    if one_sided:
        yield f"Left out of the comparison, because only one arm ran them: {listing(one_sided)}."
    yield from _joined_conversations(evidence)
    yield from about_flags(evidence)

    runs, treated = evidence.runs, len(evidence.treatment_runs)
    idle = int((evidence.treatment_runs["acted"] == 0).sum())
    if _MAX_IDLE_SHARE * treated < idle < treated and "unused" not in evidence.flags:
        yield f"The tool did not act in {idle} of {treated} runs of {evidence.arms[1]}. They still count."
    if evidence.plan:
        regime = evidence.plan.cache.regime
        is_off_regime = runs["first_read"] > 0 if regime == "cold" else runs["first_read"] == 0
        if is_off_regime.sum() > _MAX_OFF_REGIME_SHARE * len(runs):
            yield f"{evidence.per_arm(runs[is_off_regime])} did not start with a {regime} cache, as was planned."


def about_flags(evidence: Evidence) -> Iterator[str]:
    """Yield a sentence for each flag that any run has."""
    for flag, meaning in FLAGS.items():
        if flag in evidence.flags:
            yield f"{evidence.per_arm(evidence.flagged(flag))} {meaning}."


def _losses(losses: Losses, set_aside: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence that names the runs, for each way in which some are lost, extra or in doubt."""
    key = ["task", "rep", "cond"]
    is_set_aside = losses.lost.set_index(key).index.isin(set_aside.set_index(key).index)
    kinds = {
        "Lost": losses.lost[~is_set_aside],
        "Repeated in one arm only, and only for some tasks": losses.extra,
        "Graded, but in doubt": losses.doubted,
        "Run again after a void try, far more often than in the other arm": losses.retried,
    }
    for kind, runs in kinds.items():
        if len(runs):
            yield f"{kind}: {losses.evidence.per_arm(runs)}, on {_named(runs)}."


def _named(runs: pd.DataFrame) -> str:
    """Return runs as a list such as "t0 (B, repetitions 1 and 2) and t3 (B, repetition 4)"."""
    names = [
        f"{task} ({arm}, {'repetition' if len(reps) == 1 else 'repetitions'} {listing(list(map(str, reps)))})"
        for (arm, task), reps in runs.groupby(["cond", "task"])["rep"]
    ]
    return listing(names, most=8)


def _incomplete_pairs(evidence: Evidence) -> Iterator[str]:
    if not evidence.tasks:
        return
    incomplete = len(evidence.sample.task) - evidence.sample.pairs
    if not incomplete:
        return
    lack = "lacks one of its two runs" if incomplete == 1 else "each lack one of their two runs"
    yield f"{count(incomplete, 'pair')} {lack}. Tasks are weighted so that a missing run does not look like a saving."


def _joined_conversations(evidence: Evidence) -> Iterator[str]:
    """Yield a warning if a conversation holds more tasks than any one name in the table's column does."""
    if evidence.plan or evidence.unit == "task":
        return
    runs, names = evidence.shared, conversation_names(evidence.shared)
    number = runs["task"].map(dict(zip(evidence.tasks, evidence.conversations, strict=True)))
    tasks = runs["task"][names != ""]
    of_widest_name = tasks.groupby(names).transform("nunique").groupby(number).transform("max")
    joined = tasks[tasks.groupby(number).transform("nunique") > of_widest_name]
    if len(joined):
        yield (
            f"A task is in several conversations, so these were joined: those of {listing(sorted(set(joined)))}. "
            f"That leaves {evidence.size}. If it is a mistake, correct the column conversation."
        )
