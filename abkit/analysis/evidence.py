"""Turn a table of two arms' runs into the samples that the rule can judge.

What the runs leave open is never guessed just once. An unknown cost gets a typical value and both extremes, and lost
runs can be counted against either arm, so that a verdict can be tried under each.
"""

import re
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from abkit.display import count, tasks_in
from abkit.experiment.frozen_plan import Plan
from abkit.experiment.table import conversation_names
from abkit.stats.estimate import Array, Sample, linked
from abkit.stats.verdict_rule import NO_KIND

_MAX_UNMATCHED_SHARE = 0.2  # of the baseline's spend, on tasks that the treatment did not run
# A task that an arm lacks altogether is lost if losing single runs would empty at least this many tasks by chance.
_PLAUSIBLY_EMPTIED = 0.05
_LEAST_RETRIED = 3  # runs of one arm, before its void tries are taken for its own doing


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
        return bool(self.unmatched.sum() > _MAX_UNMATCHED_SHARE)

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
        """The shared runs, with each unknown cost at the mean of its task in its arm, or else its task, or its arm."""
        if not self.unknown.any():
            return self.sample_of(self.shared["cost_usd"])
        own, of_task, of_arm = (_known_by(self.shared, keys, "mean") for keys in (["task", "cond"], ["task"], ["cond"]))
        return self._sample_with(own.fillna(of_task).fillna(of_arm))

    @cached_property
    def extremes(self) -> list[Sample]:
        """The shared runs with unknown costs set against the treatment, and for it. Empty if all costs are known."""
        if not self.unknown.any():
            return []
        likely = _likely_costs(self.shared, going_by=self.runs)
        lowest, highest = _extreme_costs(self.shared, likely, "min"), _extreme_costs(self.shared, likely, "max")
        is_treated = self.shared["cond"] == self.arms[1]
        against_treatment = highest.where(is_treated, lowest)
        for_treatment = lowest.where(is_treated, highest)
        return [self._sample_with(against_treatment), self._sample_with(for_treatment)]

    @cached_property
    def losses(self) -> "Losses":
        """The runs that an arm has lost, or has extra, or whose grade is in doubt."""
        return Losses(self)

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


@dataclass(frozen=True)
class Losses:
    """The gaps in two arms' runs. Ignoring them is fair only if they have nothing to do with success.

    Without a plan, a pair that is gone whole leaves no gap. Nor does a repetition that every task of an arm lacks.
    """

    evidence: Evidence

    @cached_property
    def lost(self) -> pd.DataFrame:
        """The names of each run that was set aside, or that should be there and is not."""
        if self._is_whole:
            return self._recorded[:0]
        baseline, treatment = self.evidence.arms
        found = pd.concat([self._lost_by(baseline, treatment), self._lost_by(treatment, baseline)])
        return found.sort_values(["task", "rep", "cond"], ignore_index=True)

    @cached_property
    def extra(self) -> pd.DataFrame:
        """The runs in a repetition that only one arm has, and only for some tasks, such as second tries."""
        shared, tasks = self.evidence.shared, self.evidence.tasks
        if self._is_whole:
            return shared[:0]
        by_rep = self._recorded[self._recorded["task"].isin(tasks)].groupby("rep")
        is_extra = (by_rep["cond"].nunique() == 1) & (by_rep.size() < len(tasks))
        return shared[shared["rep"].isin(is_extra.index[is_extra])]

    @cached_property
    def doubted(self) -> pd.DataFrame:
        """The runs whose grade is in doubt. One that a proxy broke is, if the API also failed the other arm.

        An outage of the API can look like the proxy's fault.
        """
        broken, runs = self.evidence.flagged("proxy_crashed"), self.evidence.runs
        had_outage = runs.loc[~runs["cond"].isin(broken["cond"]), "void_usd"].notna().any()
        return self.evidence.flagged("(?:doubt|proxy_crashed)" if had_outage else "doubt")

    @cached_property
    def retried(self) -> pd.DataFrame:
        """The runs that took the place of a void try, in an arm that has over twice as many as the other.

        That arm may have caused them, and a second try would then hide its failures and their cost.
        """
        runs = self.evidence.runs
        retried = runs.dropna(subset="void_usd")
        for _, in_arm in retried.groupby("cond"):
            if len(in_arm) >= _LEAST_RETRIED and len(in_arm) > 2 * (len(retried) - len(in_arm)):
                return in_arm
        return runs[:0]

    @property
    def exist(self) -> bool:
        """Whether any run is lost, extra or in doubt."""
        return not all(runs.empty for runs in (self.lost, self.extra, self.doubted, self.retried))

    def against(self, arm: str) -> Evidence:
        """Return the evidence with this arm's lost and doubtful runs as failures, the other's as successes.

        Its void tries count as failures too, with their cost, if they fall mostly in it. No extra run counts.
        """
        restored = self.lost.assign(ok=(self.lost["cond"] != arm).astype(float))
        restored["cost_usd"] = _likely_costs(restored, going_by=self.evidence.runs)
        runs = self.evidence.runs.copy()
        runs.loc[self.doubted.index, "ok"] = (self.doubted["cond"] != arm).astype(float)
        if len(retried := self.retried[self.retried["cond"] == arm]):
            runs.loc[retried.index, "cost_usd"] += retried["void_usd"]
            runs.loc[retried.index, "ok"] = 0.0
        return replace(self.evidence, recorded=pd.concat([runs.drop(self.extra.index), restored], ignore_index=True))

    @cached_property
    def _recorded(self) -> pd.DataFrame:
        return self.evidence.recorded[["task", "kind", "conversation", "rep", "cond"]]

    @property
    def _is_whole(self) -> bool:
        """Whether every recorded run counts, and has its partner."""
        return bool(self.evidence.tasks) and len(self._recorded) == 2 * self.evidence.sample.pairs

    def _lost_by(self, arm: str, other: str) -> pd.DataFrame:
        counted = self.evidence.runs
        recorded = self._recorded[self._recorded["task"].isin(counted["task"].unique())]
        theirs = recorded[recorded["cond"] == other]
        all_own = recorded[recorded["cond"] == arm]
        own = all_own[all_own["task"].isin(theirs["task"].unique())]
        set_aside = own[~own.index.isin(counted.index)]

        # An arm that has no such repetition of any task was only run fewer times.
        is_expected = theirs["rep"].isin(all_own["rep"].unique())
        has_partner = theirs.set_index(["task", "rep"]).index.isin(own.set_index(["task", "rep"]).index)
        absent = theirs[is_expected & ~has_partner].assign(cond=arm)
        in_own_task = absent["task"].isin(own["task"].unique())

        gaps = in_own_task.sum()
        loss_rate = (len(set_aside) + gaps) / max(len(own) + gaps, 1)
        task_size = absent.groupby("task")["rep"].transform("size")
        emptied_by_chance = theirs["task"].nunique() * loss_rate**task_size
        could_be_emptied = (task_size == 1) | (emptied_by_chance >= _PLAUSIBLY_EMPTIED)
        return pd.concat([set_aside, absent[in_own_task | could_be_emptied]])


def _extreme_costs(runs: pd.DataFrame, likely: pd.Series, extreme: Literal["min", "max"]) -> pd.Series:
    """Return for each run the lowest or highest cost that is plausible, given the known ones and its `likely` one."""
    further = np.fmin if extreme == "min" else np.fmax
    of_task = _known_by(runs, ["task"], extreme)
    # With no known run of the task in this arm, the other arm's runs alone would assume that the tool does nothing.
    has_own = _known_by(runs, ["task", "cond"], extreme).notna()
    known = of_task.where(has_own, further(of_task, _known_by(runs, ["cond"], extreme)))
    # If only failures lack a cost, and failures cost more, even the dearest known run can be too low.
    return further(known, likely)


def _likely_costs(runs: pd.DataFrame, going_by: pd.DataFrame) -> pd.Series:
    """Return for each run the mean cost of its task in its arm among `going_by`, adjusted for whether it failed.

    Where that arm has no known cost for the task, the other arm's is used.
    """
    known = measured(going_by, "cost_usd")
    premium = _failure_premium(known)
    as_success = known["cost_usd"] / np.where(known["ok"] == 0, premium, 1)
    by_task_and_arm = as_success.groupby([known["task"], known["cond"]]).mean()
    own = runs[["task", "cond"]].join(by_task_and_arm.rename("mean"), on=["task", "cond"])["mean"]
    of_task = runs["task"].map(as_success.groupby(known["task"]).mean())
    return own.fillna(of_task) * np.where(runs["ok"] == 0, premium, 1)


def _known_by(runs: pd.DataFrame, keys: list[str], statistic: Literal["mean", "min", "max"]) -> pd.Series:
    """Return for each run a statistic of the known costs of the runs that share these columns with it."""
    known = runs["cost_usd"].where(is_measured(runs, "cost_usd"))
    return known.groupby([runs[key] for key in keys]).transform(statistic)


def _failure_premium(runs: pd.DataFrame) -> float:
    """Return how many times more a failure costs than a success of the same task and arm, and at least 1.

    If no task has both in one arm, as with one repetition, runs of the same arm are compared.
    """
    failed, passed = runs[runs["ok"] == 0], runs[runs["ok"] == 1]
    for keys in (["task", "cond"], ["cond"]):
        premiums = (failed.groupby(keys)["cost_usd"].mean() / passed.groupby(keys)["cost_usd"].mean()).dropna()
        if len(premiums):
            return max(float(np.exp(np.log(premiums).mean())), 1.0)
    return 1.0


def is_measured(runs: pd.DataFrame, metric: str) -> pd.Series:
    """Return whether the metric is known for each run. A cost of 0 is not, nor is an estimated one."""
    if metric == "cost_usd":
        return (runs["cost_usd"] > 0) & (runs["cost_estimated"] != 1)
    return runs[metric].notna()


def measured(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the runs in which the metric is known."""
    return runs[is_measured(runs, metric)]


def quartiles(values: pd.Series) -> list[float | None]:
    """Return the lower quartile, the median and the upper quartile, each None if there are no values."""
    return [None if np.isnan(value) else float(value) for value in values.quantile([0.25, 0.5, 0.75])]


def values_by_pair(runs: pd.DataFrame, arms: tuple[str, str], column: str) -> pd.DataFrame:
    """Return a column's values with one row for each complete pair, as the columns `baseline` and `treatment`."""
    sides = [runs[runs["cond"] == arm].set_index(["task", "rep"])[column] for arm in arms]
    return pd.concat(sides, axis=1, keys=["baseline", "treatment"], join="inner").sort_index()


def differences_of(runs: pd.DataFrame, arms: tuple[str, str], metric: str = "cost_usd") -> pd.Series:
    """Return the treatment's metric less the baseline's, for each pair in which both runs succeeded."""
    pairs = values_by_pair(measured(runs[runs["ok"] == 1], metric), arms, metric)
    return pairs["treatment"] - pairs["baseline"]


def order_effect(runs: pd.DataFrame, arms: tuple[str, str]) -> float | None:
    """Return the typical ratio of the cost of going second to that of going first, or None without both orders.

    Both orders weigh the same, so the arms' own effect cancels.
    """
    known = measured(runs[runs["position"].notna()], "cost_usd")
    cost, position = values_by_pair(known, arms, "cost_usd"), values_by_pair(known, arms, "position")
    treatment_went_second = position["treatment"] > position["baseline"]
    means = np.log(cost["treatment"] / cost["baseline"]).groupby(treatment_went_second).mean()
    if len(means) < 2:
        return None
    return float(np.exp((means[True] - means[False]) / 2))
