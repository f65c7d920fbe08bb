"""Turn a table of two arms' runs into the samples that the rule can judge."""

import re
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from abkit.analysis.describe import is_measured
from abkit.analysis.unknown_costs import extreme_costs, likely_costs, typical_costs
from abkit.display import count, tasks_in
from abkit.formats.frozen_plan import Plan
from abkit.formats.table.frame import conversation_names
from abkit.stats.estimate import Array, Sample, linked
from abkit.stats.verdict_rule import NO_KIND

MAX_UNMATCHED_SHARE = 0.2  # of the baseline's spend, on tasks that the treatment did not run


class Kinds(NamedTuple):
    """What a verdict can be restricted to."""

    names: list[str]
    of_task: Array  # for each task, its kind's place in `names`, or NO_KIND


@dataclass(frozen=True)
class Evidence:
    """The runs of a baseline and a treatment, as a tidy table, and their plan if they have one."""

    recorded: pd.DataFrame
    arms: tuple[str, str]
    plan: Plan | None = None

    @cached_property
    def runs(self) -> pd.DataFrame:
        """The runs that count: all but those that never ran, and those that the API failed."""
        runs = self.recorded
        set_aside = runs["outcome"] == "infrastructure"
        errored_for_free = (runs["is_error"] == 1) & (runs["cost_usd"] == 0)
        errored_for_free &= runs["position"].isna() | ~(runs["step"] > 1)  # a step can be refused for its own context
        if errored_for_free.any():
            used = runs[["input", "output", "cache_read", "cache_create", "tools"]].sum(axis=1, min_count=1)
            set_aside |= errored_for_free & (used == 0) & (runs["ok"] != 1)
        return runs[~set_aside]

    @property
    def recorded_pairs(self) -> int:
        """The number of pairs up to a look that was reached, with the runs that are set aside."""
        return len(self.recorded) // 2

    @cached_property
    def baseline_runs(self) -> pd.DataFrame:
        """The baseline's runs that count."""
        return self.runs[self.runs["cond"] == self.arms[0]]

    @cached_property
    def treatment_runs(self) -> pd.DataFrame:
        """The treatment's runs that count."""
        return self.runs[self.runs["cond"] == self.arms[1]]

    @cached_property
    def tasks(self) -> list[str]:
        """The tasks that both arms ran. An arm that is compared with itself has none."""
        if self.arms[0] == self.arms[1]:
            return []
        return sorted(set(self.baseline_runs["task"].unique()) & set(self.treatment_runs["task"].unique()))

    @cached_property
    def shared(self) -> pd.DataFrame:
        """The runs that count, on the tasks that both arms ran."""
        return self.runs[self.runs["task"].isin(self.tasks)]

    @cached_property
    def conversations(self) -> Array:
        """For each task, its conversation's number. Without a plan, tasks that ever shared a context have one."""
        if self.plan:
            return pd.factorize(pd.Index([self.plan.conversation_of(task) for task in self.tasks]))[0]
        names = conversation_names(self.shared)
        task = pd.Index(self.tasks).get_indexer(self.shared["task"][names != ""])
        return linked(len(self.tasks), task, pd.factorize(names[names != ""])[0])

    @property
    def size(self) -> str:
        """The number of tasks in words, with that of their conversations."""
        return tasks_in(len(self.tasks), len(set(self.conversations)))

    @property
    def unit(self) -> str:
        """The word for what the interval takes to be independent."""
        return "conversation" if len(set(self.conversations)) < len(self.tasks) else "task"

    @cached_property
    def is_graded(self) -> bool:
        """Whether success is recorded for every shared run."""
        return bool(self.shared["ok"].notna().all())

    @cached_property
    def unmatched(self) -> pd.Series:
        """The share of the baseline's spend on each task that only the baseline ran."""
        runs = self.baseline_runs
        known = runs["cost_usd"].where(runs["cost_usd"] > 0)
        cost = known.fillna(known.groupby(runs["task"]).transform("mean")).fillna(known.mean())
        return (cost.groupby(runs["task"]).sum() / cost.sum()).drop(self.tasks)

    @property
    def is_partial(self) -> bool:
        """Whether the treatment lacks too much of the baseline's work for a verdict on all of it."""
        return bool(self.unmatched.sum() > MAX_UNMATCHED_SHARE)

    @cached_property
    def kinds(self) -> Kinds:
        """The kinds that the tasks declare."""
        with_kind = self.shared.loc[self.shared["kind"] != "", ["task", "kind"]]
        kind_of = dict(sorted(zip(with_kind["task"], with_kind["kind"], strict=True)))  # of several, the last by name
        names = sorted(set(kind_of.values()))
        return Kinds(
            names, np.array([names.index(kind_of[task]) if task in kind_of else NO_KIND for task in self.tasks])
        )

    @cached_property
    def unknown(self) -> pd.Series:
        """Whether each shared run's cost is missing, 0, or only a lower bound."""
        return ~is_measured(self.shared, "cost_usd")

    @cached_property
    def sample(self) -> Sample:
        """The shared runs, with each unknown cost at a typical value."""
        if not self.unknown.any():
            return self.sample_of(self.shared["cost_usd"])
        return self._sample_with(typical_costs(self.shared))

    @cached_property
    def extremes(self) -> list[Sample]:
        """The shared runs with unknown costs set against the treatment, and for it. Empty if all costs are known."""
        if not self.unknown.any():
            return []
        likely = likely_costs(self.shared, going_by=self.runs)
        lowest, highest = extreme_costs(self.shared, likely, "min"), extreme_costs(self.shared, likely, "max")
        is_treated = self.shared["cond"] == self.arms[1]
        against_treatment = highest.where(is_treated, lowest)
        for_treatment = lowest.where(is_treated, highest)
        return [self._sample_with(against_treatment), self._sample_with(for_treatment)]

    def sample_on(self, tasks: Container[str]) -> Sample:
        """Return the sample of those of its tasks that are among these."""
        return self.sample.where(np.array([task in tasks for task in self.tasks])[self.sample.task])

    def sample_of(self, values: pd.Series) -> Sample:
        """Return the shared runs as a sample, with these values of any metric in the place of cost."""
        runs = self.shared
        arm = (runs["cond"] == self.arms[1]).to_numpy(int)
        task = pd.Index(self.tasks).get_indexer(runs["task"])
        rep = pd.factorize(runs["rep"], sort=True)[0]
        keys, column = np.unique(np.c_[task, rep], axis=0, return_inverse=True)
        cost, ok, ran = np.zeros((3, 2, len(keys)))
        cells = arm, column.ravel()
        cost[cells] = values
        ok[cells] = runs["ok"].fillna(0)
        ran[cells] = 1
        follow_ups = tuple(np.flatnonzero(np.isin(self.tasks, self.plan.continuing)).tolist()) if self.plan else ()
        return Sample(keys[:, 0], keys[:, 1], cost, ok, ran, self.conversations, follow_ups)

    @cached_property
    def flags(self) -> set[str]:
        """The flags that any run that counts has."""
        return set(re.findall(r"\w+", " ".join(self.runs["flags"].unique())))

    def flagged(self, flag: str) -> pd.DataFrame:
        """Return the runs that count and have this flag."""
        return self.runs[self.runs["flags"].str.contains(rf"\b{flag}\b")]

    def per_arm(self, runs: pd.DataFrame) -> str:
        """Return the number of these runs in words, such as "3 runs (1 in A, 2 in B)"."""
        counts = runs["cond"].value_counts()
        parts = [f"{counts[arm]} in {arm}" for arm in self.arms if arm in counts]
        return f"{count(len(runs), 'run')} ({', '.join(parts)})"

    def _sample_with(self, stand_ins: pd.Series) -> Sample:
        """Return the sample with each unknown cost replaced, but never by less than its recorded lower bound."""
        cost = self.shared["cost_usd"]
        return self.sample_of(cost.where(~self.unknown, np.fmax(cost.fillna(0), stand_ins)))
