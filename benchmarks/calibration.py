"""How often the interval for new tasks covers the truth, and how often each verdict is given: 1,000 draws a cell."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from abkit.experiment.config import Decision
from abkit.stats.estimate import ALPHA
from abkit.stats.forecast import simulate_looks
from abkit.stats.sequential import looks_for, with_levels
from benchmarks.table import table, target
from benchmarks.worlds import OK, STUDIES, draw_conversations, in_parallel, world

DRAWS = 1000
DESIGNS = ((3, 6), (8, 6), (24, 2), (48, 1), (100, 1))
STOPPING = ((8, 12), (48, 1), (100, 1))


class Case(NamedTuple):
    """A design, and the truth that it is drawn under."""

    tasks: int
    reps: int
    ratio: float | tuple[float, float] = 1.0  # over the study, or one for each of two kinds
    effect: str = "real"
    success: str = "real"
    drop: float = 0  # of the treatment's success rate
    kinds: int = 0
    stop_early: bool = False
    steps: int = 1  # of a conversation, whose effect they share
    share_runs: bool = False  # and its noise and failures too
    follow_ups: bool = False  # each later step goes on from the agent's work
    ignored: bool = False  # the steps are judged as tasks that stand alone

    def __str__(self):
        truth = " and ".join(f"{ratio - 1:+.0%}" for ratio in np.atleast_1d(self.ratio))
        notes = {
            f"conversations of {self.steps}": self.steps > 1,
            "sharing noise and failures": self.share_runs,
            "as follow-ups": self.follow_ups,
            "judged as single tasks": self.ignored,
            "on every task": self.effect == "none",
            "equal success": self.success == "same" and not self.drop,
            f"success −{100 * self.drop:.0f} points": self.drop,
            f"{self.kinds} kinds": self.kinds,
            "stopping early": self.stop_early,
        }
        return ", ".join([f"{self.tasks} × {self.reps}: {truth}", *(note for note, holds in notes.items() if holds)])


class Rates(NamedTuple):
    """Percentages of the draws."""

    keep: float
    scope: float
    leave_off: float
    covered: float
    first_kind: float  # is the scope


NO_EFFECT = [Case(*design) for design in DESIGNS] + [Case(*design, stop_early=True) for design in STOPPING]
SAME_SUCCESS = [Case(*design, success="same") for design in DESIGNS]
NO_EFFECT_ANYWHERE = [
    Case(*design, effect="none", kinds=kinds) for design in ((8, 6), (48, 1), (100, 1)) for kinds in (2, 4)
] + [Case(100, 1, effect="none", kinds=3, stop_early=True)]
SAVING = [Case(*design, 0.8) for design in DESIGNS]
SMALL_SAVING = [Case(*design, 0.85) for design in DESIGNS]
DROP = [Case(*design, 0.6, success="same", drop=Decision().success_margin) for design in DESIGNS]
TWO_KINDS = Case(24, 2, (0.6, 1.15), kinds=2)
CONVERSATIONS = [
    Case(36, 1, stop_early=stop_early, steps=3, share_runs=share_runs)
    for share_runs in (False, True)
    for stop_early in (False, True)
]
CONVERSATIONS_SAVING = [case._replace(ratio=0.6) for case in CONVERSATIONS]
CONVERSATIONS_SMALL_SAVING = [case._replace(ratio=0.85) for case in CONVERSATIONS[::2]]
CONVERSATIONS_DROP = [DROP[0]._replace(tasks=36, reps=1, steps=3, share_runs=shared) for shared in (False, True)]
CASES = [*NO_EFFECT, *SAME_SUCCESS, *NO_EFFECT_ANYWHERE, *SMALL_SAVING, *SAVING, Case(36, 1, 0.6), *DROP, TWO_KINDS]
CASES += [*CONVERSATIONS, *(case._replace(ignored=True) for case in CONVERSATIONS[::2]), *CONVERSATIONS_SAVING]
CONVERSATIONS_DROP += [CONVERSATIONS_DROP[1]._replace(tasks=tasks, follow_ups=True) for tasks in (36, 72)]
CASES += [*CONVERSATIONS_SMALL_SAVING, *CONVERSATIONS_DROP]


def rates_of(name, case):
    """Return the Rates of a case on one study."""
    random, tasks, pairs = np.random.default_rng(1), world(name, case.effect, case.success), case.tasks * case.reps
    kind = np.arange(case.tasks) % case.kinds if case.kinds else None
    ratio = np.array(case.ratio)[kind] if isinstance(case.ratio, tuple) else case.ratio
    kept = 1 - case.drop / np.mean([before[:, OK].mean() for before, _ in tasks])
    looks = with_levels(looks_for(pairs, case.stop_early, Decision(), ends=range(0, pairs + 1, case.steps)), pairs)
    found = []
    for _ in range(DRAWS):
        count = case.tasks // case.steps
        sample = draw_conversations(tasks, count, case.steps, case.reps, random, ratio * kept, kept, case.share_runs)
        if case.follow_ups:
            sample = replace(sample, follow_ups=tuple(task for task in range(case.tasks) if task % case.steps))
        if case.ignored:
            sample = sample.apart()
        ruling, _ = simulate_looks(sample, kind, Decision(), looks)
        interval, truth = sample.new_tasks.interval(ALPHA), np.mean(ratio)
        is_covered = not (interval.above(truth) or interval.below(truth))
        found.append(
            (ruling.verdict == "keep", bool(ruling.scope), ruling.leaves_off, is_covered, ruling.scope == (0,))
        )
    return Rates(*100 * np.mean(found, axis=0))


def main():
    """Print the rates, and check the promises."""
    rates = in_parallel(rates_of, [(name, case) for name in STUDIES for case in CASES])
    shown = "{0.keep:.1f} / {0.scope:.1f} / {0.leave_off:.1f} ({0.covered:.0f})"
    print("\nPercent keep / restrict to a scope / leave it off (percent covered):")
    table(
        ["Design: truth", *STUDIES],
        *([str(case), *(shown.format(rates[name, case]) for name in STUDIES)] for case in CASES),
    )

    def at_most_5(claim, cases, rate):
        most = max(rate(rates[name, case]) for name in STUDIES for case in cases)
        target(f"{claim} at most 5% of the time: {most:.1f}", most <= 5)

    def on_average(claim, case, field, least):
        mean = np.mean([getattr(rates[name, case], field) for name in STUDIES])
        target(f"{claim}, on average at least {least}%: {mean:.1f}", mean >= least)

    at_most_5("a tool with no effect overall is kept", NO_EFFECT + SAME_SUCCESS, lambda rate: rate.keep)
    at_most_5(
        "one with no effect on any task is kept or given a scope",
        NO_EFFECT_ANYWHERE,
        lambda rate: rate.keep + rate.scope,
    )
    at_most_5("one that saves 15% is left off", SMALL_SAVING, lambda rate: rate.leave_off)
    at_most_5("one that drops success by the margin is kept", DROP, lambda rate: rate.keep)
    for tasks, reps in DESIGNS[1:]:
        on_average(f"{tasks} tasks cover the truth", Case(tasks, reps), "covered", 93 if tasks >= 24 else 90)
    at_most_5("at 12 conversations of 3, one with no effect overall is kept", CONVERSATIONS, lambda rate: rate.keep)
    on_average("12 conversations of 3 keep a 40% saving", CONVERSATIONS_SAVING[0], "keep", 80)
    on_average("48 × 1 keep a 20% saving", Case(48, 1, 0.8), "keep", 70)
    on_average("the kind that saves is the scope", TWO_KINDS, "first_kind", 70)
