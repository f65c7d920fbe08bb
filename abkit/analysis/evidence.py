"""Turn a table of runs into what the rule can judge, and find what makes it unsound or weaker."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from abkit.analysis.describe import measured
from abkit.claude.prices import plain_model
from abkit.display import count, listing
from abkit.formats.frozen_plan import Plan
from abkit.stats.estimate import Array, Sample

FLAGS = {
    "bare": "ran under --bare (only Bash, Edit and Read were offered), where no hook can have acted",
    "protected": "changed protected files, which were put back before verify",
    "denied": "had a tool call denied",
    "subagent_model": "used a sub-agent on another model",
    "worktree": "used a sub-agent in its own worktree, where verify does not look",
    "verify_timeout": "reached verify's time limit and failed",
    "split": "came long after the other run of the pair",
    "price_guessed": "used a model whose price the CLI had to guess",
}
MAX_UNMATCHED_SHARE = 0.2  # of the baseline's spend, on tasks that the treatment did not run
UNITS_GAP = 30  # between the 20 times that a cheaper model can give, and the 100 of cents against dollars
_NEAREST = (["task", "cond"], ["task"], ["cond"])


@dataclass(frozen=True)
class Evidence:
    """The runs of two arms."""

    recorded: pd.DataFrame
    arms: tuple[str, str]
    plan: Plan | None = None

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Those that count. One that errored at no cost without using a token or a tool never ran."""
        runs = self.recorded
        used = runs[["input", "output", "cache_read", "cache_create", "tools"]].sum(axis=1, min_count=1)
        never_ran = (runs["is_error"] == 1) & (runs["cost_usd"] == 0) & (used == 0) & (runs["ok"] != 1)
        return runs[~never_ran & (runs["outcome"] != "infrastructure")]

    @cached_property
    def shared(self) -> pd.DataFrame:
        """Those on tasks that both arms ran."""
        return self.runs[self.runs.groupby("task")["cond"].transform("nunique") == 2]

    @cached_property
    def tasks(self) -> list[str]:
        return sorted(self.shared["task"].unique())

    @cached_property
    def unmatched(self) -> pd.Series:
        """The share of the baseline's spend on each task that only the baseline ran."""
        runs = self.runs[self.runs["cond"] == self.arms[0]]
        known = runs["cost_usd"].where(runs["cost_usd"] > 0)
        cost = known.fillna(known.groupby(runs["task"]).transform("mean")).fillna(known.mean())
        return (cost.groupby(runs["task"]).sum() / cost.sum()).drop(self.tasks)

    @property
    def is_partial(self) -> bool:
        """Whether the treatment lacks too much of the baseline's work for a verdict on all of it."""
        return bool(self.unmatched.sum() > MAX_UNMATCHED_SHARE)

    @cached_property
    def groups(self) -> tuple[list[str], Array]:
        """The groups' names, and each task's group: kinds where there are at least two, else tasks."""
        kinds = self.shared.groupby("task")["kind"].max().reindex(self.tasks)
        if kinds[kinds != ""].nunique() < 2:
            return self.tasks, np.arange(len(self.tasks))
        numbers, names = pd.factorize(kinds.where(kinds != "", kinds.index), sort=True)
        return list(names), numbers

    @cached_property
    def unknown(self) -> pd.Series:
        """Which costs are missing, 0, or only a lower bound."""
        return ~(self.shared["cost_usd"] > 0) | (self.shared["cost_estimated"] == 1)

    @cached_property
    def sample(self) -> Sample:
        """With each unknown cost at its task's mean in that arm."""
        return self._sample("mean", "mean")

    def extremes(self) -> list[Sample]:
        """With unknown costs set against the treatment, and for it."""
        return [self._sample("min", "max"), self._sample("max", "min")] if self.unknown.any() else []

    def _sample(self, for_baseline: str, for_treatment: str) -> Sample:
        runs = self.shared
        arm = (runs["cond"] == self.arms[1]).to_numpy(int)
        cost = runs["cost_usd"]
        if self.unknown.any():
            filled = np.where(arm, self._stand_in_cost(for_treatment), self._stand_in_cost(for_baseline))
            cost = cost.where(~self.unknown, np.fmax(cost.fillna(0), filled))
        return self.sample_of(cost)

    def sample_of(self, values: pd.Series) -> Sample:
        """With any metric of the shared runs in the place of cost."""
        runs = self.shared
        arm, task = (runs["cond"] == self.arms[1]).to_numpy(int), pd.Index(self.tasks).get_indexer(runs["task"])
        keys, column = np.unique(np.c_[task, pd.factorize(runs["rep"], sort=True)[0]], axis=0, return_inverse=True)
        table = np.zeros((3, 2, len(keys)))
        table[:, arm, column.ravel()] = values, runs["ok"].fillna(0), np.ones(len(runs))
        return Sample(keys[:, 0], keys[:, 1], *table)

    def _stand_in_cost(self, statistic: str) -> pd.Series:
        runs = self.shared
        known = runs["cost_usd"].where(~self.unknown)
        own, task, arm = (known.groupby([runs[k] for k in keys]).transform(statistic) for keys in _NEAREST)
        if statistic == "mean":
            return own.fillna(task).fillna(arm)
        # With no known run of the task in this arm, the other arm's runs alone would assume that the tool does nothing.
        extreme = task.where(own.notna(), pd.concat([task, arm], axis=1).agg(statistic, axis=1))
        # If only failures lack a cost, and failures cost more, even the dearest known run can be too low.
        return pd.concat([extreme, self.likely_costs(runs)], axis=1).agg(statistic, axis=1)

    def likely_costs(self, runs: pd.DataFrame) -> pd.Series:
        """Return the mean cost of each given run's task in its arm, adjusted for whether the run failed.

        Where that arm has no known cost for the task, the other arm's is used.
        """
        known = measured(self.runs, "cost_usd")
        premium = _failure_premium(known)
        as_success = known["cost_usd"] / np.where(known["ok"] == 0, premium, 1)
        own = runs.join(as_success.groupby([known["task"], known["cond"]]).mean().rename("_mean"), on=["task", "cond"])
        mean = own["_mean"].fillna(runs["task"].map(as_success.groupby(known["task"]).mean()))
        return mean * np.where(runs["ok"] == 0, premium, 1)

    def unsound(self) -> tuple[str, str, str] | None:
        """Why no verdict can rest on these runs, if so: the reason's code, the cause and the fix."""
        return next(self._faults(), None)

    def _faults(self) -> Iterator[tuple[str, str, str]]:
        baseline, treatment = self.arms
        control, treated = (self.runs[self.runs["cond"] == arm] for arm in self.arms)
        planned = self.plan.arms if self.plan else {}
        if ungraded := int(self.shared["ok"].isna().sum()):
            yield (
                "ungraded",
                f"Success was not recorded for {count(ungraded, 'run')}.",
                "Fill in `ok` with 1 or 0 for every run.",
            )
        placebo = treatment in planned and planned[treatment].placebo
        if len(treated) and (treated["acted"] == 0).all() and not placebo and treatment != next(iter(planned), None):
            cause = f"The tool did not act in any run of {treatment}, so the baseline was compared with itself."
            yield "not_applied", cause, "Run `abkit check`, and use tasks whose commands the tool acts on."
        if (acted := int((control["acted"] == 1).sum())) and baseline == next(iter(planned), baseline):
            cause = f"A hook acted in {count(acted, 'run')} of the baseline, {baseline}."
            yield (
                "contaminated",
                cause,
                "Remove the tool from the baseline (`abkit check` finds it), and collect again.",
            )
        if mixed := self._mixed():
            yield (
                "mixed_versions",
                f"The runs mix {mixed}, which can move cost by itself.",
                "Pin one, and collect again.",
            )
        known = self.shared.loc[~self.unknown, "cond"].unique()
        if len(self.shared) and (free := [arm for arm in self.arms if arm not in known]):
            yield (
                "missing_costs",
                f"No run of {listing(free)} has a known cost.",
                "Fill in `cost_usd` from the transcripts.",
            )
        if (gap := self._cost_gap()) > UNITS_GAP or gap < 1 / UNITS_GAP:
            dear, cheap = (treatment, baseline) if gap > 1 else (baseline, treatment)
            yield (
                "mixed_units",
                f"A typical run of {dear} costs {max(gap, 1 / gap):,.0f} times as much as one of {cheap}, "
                "which looks like a difference of units, such as cents against dollars.",
                "Check the units: `cost_usd` must be dollars per run in both arms.",
            )

    def _cost_gap(self) -> float:
        """Return the median task's ratio of costs per run, treatment over baseline, or 1 if it cannot show units.

        Only successes count, since failing at once is cheap in any unit.
        """
        if len(self._declared_models) > 1:
            return 1.0
        passed = self.shared[~self.unknown & (self.shared["ok"] == 1)]
        baseline, treatment = (passed[passed["cond"] == arm].groupby("task")["cost_usd"].mean() for arm in self.arms)
        gaps = (treatment / baseline).dropna()
        return float(gaps.median()) if len(gaps) else 1.0

    @cached_property
    def _declared_models(self) -> set[str]:
        if self.plan:
            return {self.plan.arms[arm].model for arm in self.arms}
        return set(self.runs.get("declared_model", ()))

    def _mixed(self) -> str:
        runs, declared = self.runs.assign(model=self.runs["model"].map(plain_model)), self._declared_models
        for column, name in (("cli_version", "Claude Code versions"), ("model", "models")):
            known = runs[runs[column] != ""]
            by_design = column == "model" and len(declared) > 1 and known.groupby("cond")[column].nunique().max() == 1
            if known[column].nunique() > 1 and not by_design:
                return f"{name} {listing(sorted(known[column].unique()))}"
        return ""

    def flagged(self, flag: str) -> pd.Series:
        return self.runs["flags"].str.contains(rf"\b{flag}\b")

    def per_arm(self, runs: pd.DataFrame) -> str:
        """Such as "3 runs (1 in A, 2 in B)"."""
        counts = runs["cond"].value_counts()
        return f"{count(len(runs), 'run')} ({', '.join(f'{counts[a]} in {a}' for a in self.arms if a in counts)})"

    def flags(self) -> list[str]:
        marked = {meaning: self.runs[self.flagged(flag)] for flag, meaning in FLAGS.items()}
        return [f"{self.per_arm(runs)} {meaning}." for meaning, runs in marked.items() if len(runs)]

    def warnings(self) -> Iterator[str]:
        runs = self.runs
        if len(aside := self.recorded.drop(runs.index)):
            yield f"Set aside: {self.per_arm(aside)} that never ran, or that the API failed."
        if self.unknown.any():
            yield (
                f"The cost of {self.per_arm(self.shared[self.unknown])} is unknown or only a lower bound. "
                "The figures use a typical cost; the verdict was also tried with high and low ones."
            )
        if one_sided := sorted(set(runs["task"]) - set(self.tasks)):
            yield f"Left out of the comparison, because only one arm ran them: {listing(one_sided)}."
        if self.tasks and (halves := len(self.sample.task) - self.sample.pairs):
            yield f"One run is missing from {count(halves, 'pair')}. Tasks are weighted so that this is no saving."
        yield from self.flags()
        treated = runs[runs["cond"] == self.arms[1]]
        if 0.25 * len(treated) < (idle := int((treated["acted"] == 0).sum())) < len(treated):
            yield f"The tool did not act in {idle} of {len(treated)} runs of {self.arms[1]}. They still count."
        if self.plan and len(off := self._off_regime()) > 0.1 * len(runs):
            yield f"{self.per_arm(off)} did not start with a {self.plan.cache.regime} cache, as was planned."

    def _off_regime(self) -> pd.DataFrame:
        reads = self.runs["first_read"]
        return self.runs[reads > 0 if self.plan and self.plan.cache.regime == "cold" else reads == 0]


def _failure_premium(runs: pd.DataFrame) -> float:
    """Return how many times more a failure costs than a success of the same task and arm, and at least 1.

    If no task has both in one arm, as with one repetition, runs of the same arm are compared.
    """
    for keys in (["task", "cond"], ["cond"]):
        failed, passed = (runs[runs["ok"] == ok].groupby(keys)["cost_usd"].mean() for ok in (0, 1))
        if len(logs := np.log((failed / passed).dropna())):
            return max(float(np.exp(logs.mean())), 1.0)
    return 1.0
