"""How often the interval covers the truth, and how often each verdict is given: 2,000 experiments a cell."""

from dataclasses import replace

import numpy as np

from abkit.formats.experiment import Decision
from abkit.stats.verdict_rule import ALPHA, LEAVE_OFF, rule
from benchmarks.table import table, target
from benchmarks.worlds import SETS, draw, in_parallel, pick, true_ratio

DRAWS = 2000
SIZES = (8, 30, 100, 500)
GROUPINGS = {"each task": None, "2 kinds": 2, "4 kinds": 4}
NULL, ORDER, DROP = "No effect", "No effect, going second −5%", "Cost per success −30%, success −15 points"
UNEVEN, SPREAD = "Two tasks −40%, six +15%", "Each task its own effect, sd 25%"
BROKEN, BROKEN_ALONE = "Six tasks −40%, two always broken", "The same, with no other failure"
TRUTHS = {
    NULL: {},
    ORDER: {"second": 0.95},
    **{f"Cost {ratio - 1:+.0%}".replace("-", "−"): {"ratio": ratio} for ratio in (0.9, 0.8, 0.6, 1.18)},
    DROP: {},
    UNEVEN: {"ratio": np.array([0.6] * 2 + [1.15] * 6)},
    SPREAD: {},
    **{truth: {"ratio": 0.6, "kept": np.array([1] * 6 + [0] * 2)} for truth in (BROKEN, BROKEN_ALONE)},
}


def cell(name, truth):
    random, found = np.random.default_rng(1), []
    for _ in range(DRAWS):
        tasks, effect = pick(name, random), dict(TRUTHS[truth])
        if truth == DROP:
            kept = max(1 - 0.15 / np.mean([runs[:, 1].mean() for runs in tasks]), 0.01)
            effect = {"kept": kept, "ratio": 0.7 * kept}
        elif truth == BROKEN_ALONE:
            tasks = [np.c_[runs[:, 0], np.ones(len(runs))] for runs in tasks]
        elif truth == SPREAD:
            effect = {"ratio": random.lognormal(0, 0.25, 8)}
        sample = draw(tasks, 6, random, **effect)
        effect.pop("second", None)
        ruling, interval, ratio = (
            rule(sample, np.arange(8), Decision()),
            sample.deciding.interval(ALPHA),
            true_ratio(tasks, **effect),
        )
        covered = np.nan if interval.low is None else interval.low <= ratio <= interval.high
        found.append((ruling.verdict == "keep", ruling.reason == "saves_in_scope", ruling.reason in LEAVE_OFF, covered))
    return 100 * np.nanmean(np.array(found, float), axis=0)


def one_repetition(name, tasks):
    """With one run of each task: how often the spread between tasks may decide, and how well it then covers."""
    random, found = np.random.default_rng(2), []
    for _ in range(DRAWS):
        sample = draw(pick(name, random, tasks), 1, random)
        interval = sample.deciding.interval(ALPHA)
        covered = np.nan if interval.low is None else interval.low <= 1 <= interval.high
        found.append((interval.low is not None, covered, rule(sample, np.arange(tasks), Decision()).verdict == "keep"))
    return 100 * np.nanmean(np.array(found, float), axis=0)


def many_tasks(name, tasks):
    """With no effect and 50% success: for each grouping, percent keep and percent restrict to a scope."""
    random, found = np.random.default_rng(6), []
    groups = [np.arange(tasks) % (kinds or tasks) for kinds in GROUPINGS.values()]
    for _ in range(DRAWS):
        sample = draw(pick(name, random, tasks), 6, random)
        sample = replace(sample, ok=(random.random(sample.ok.shape) < 0.5).astype(float))
        reasons = [rule(sample, group, Decision()).reason for group in groups]
        found.append([(reason == "saves", reason == "saves_in_scope") for reason in reasons])
    return dict(zip(GROUPINGS, 100 * np.mean(found, axis=0), strict=True))


def main():
    rates = in_parallel(cell, [(name, truth) for name in SETS for truth in TRUTHS])
    shown = "{:.0f} / {:.0f} / {:.0f} ({:.1f})"
    print("\nPercent keep / restrict to a scope / leave it off (percent covered):")
    table(["Truth", *SETS], *([truth, *(shown.format(*rates[name, truth]) for name in SETS)] for truth in TRUTHS))
    lone = in_parallel(one_repetition, [(name, tasks) for name in SETS for tasks in (20, 50)])
    print("One repetition, no effect. Percent with an interval / covered / kept:")
    table(
        ["Tasks", *SETS],
        *([n, *("{:.0f} / {:.1f} / {:.1f}".format(*lone[name, n]) for name in SETS)] for n in (20, 50)),
    )
    many = in_parallel(many_tasks, [(name, tasks) for name in SETS for tasks in SIZES])
    print("No effect, 50% success, 6 repetitions. Percent keep / restrict to a scope:")
    table(
        ["Tasks", "Groups", *SETS],
        *(
            [tasks, grouping, *("{:.1f} / {:.1f}".format(*many[name, tasks][grouping]) for name in SETS)]
            for tasks in SIZES
            for grouping in GROUPINGS
        ),
    )

    covered = [rates[name, truth][3] for name in SETS for truth in (NULL, UNEVEN, SPREAD, ORDER)]
    target(
        f"covers 93 to 97%: {min(covered):.1f} to {max(covered):.1f}",
        93 <= round(min(covered)) <= round(max(covered)) <= 97,
    )
    kept = max(
        *(rates[name, truth][0] for name in SETS for truth in (NULL, ORDER, DROP)), *(rate[2] for rate in lone.values())
    )
    target(f"a tool that does nothing or drops success is kept at most 5%: {kept:.1f}", kept <= 5)
    said_to_save = max(
        *(rates[name, truth][:2].sum() for name in SETS for truth in (NULL, ORDER)),
        *(rate.sum() for by_grouping in many.values() for rate in by_grouping.values()),
    )
    target(f"a tool that does nothing saves, overall or in a scope, at most 5%: {said_to_save:.1f}", said_to_save <= 5)
