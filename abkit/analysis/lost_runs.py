"""Find the runs that are lost or in doubt, and count them in the way that is worst for a verdict."""

from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from abkit.analysis.evidence import Evidence
from abkit.analysis.unknown_costs import likely_costs

# A task that an arm lacks altogether is lost if losing single runs would empty at least this many tasks by chance.
PLAUSIBLY_EMPTIED = 0.05
LEAST_RETRIED = 3  # runs of one arm, before its void tries are taken for its own doing


@dataclass(frozen=True)
class Losses:
    """The gaps in two arms' runs. Ignoring them is fair only if they have nothing to do with success."""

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
        """The runs whose grade is in doubt. One that a proxy broke is, if the API also failed the other arm."""
        broken, runs = self.evidence.flagged("proxy_crashed"), self.evidence.runs
        had_outage = runs.loc[~runs["cond"].isin(broken["cond"]), "void_usd"].notna().any()
        return self.evidence.flagged("(?:doubt|proxy_crashed)" if had_outage else "doubt")

    @cached_property
    def retried(self) -> pd.DataFrame:
        """The runs that took the place of a void try, in an arm that has over twice as many as the other."""
        runs = self.evidence.runs
        retried = runs.dropna(subset="void_usd")
        for _, in_arm in retried.groupby("cond"):
            if len(in_arm) >= LEAST_RETRIED and len(in_arm) > 2 * (len(retried) - len(in_arm)):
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
        restored["cost_usd"] = likely_costs(restored, going_by=self.evidence.runs)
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
        absent = theirs[is_expected & ~_has_partner(theirs, own)].assign(cond=arm)
        in_own_task = absent["task"].isin(own["task"].unique())

        gaps = in_own_task.sum()
        loss_rate = (len(set_aside) + gaps) / max(len(own) + gaps, 1)
        task_size = absent.groupby("task")["rep"].transform("size")
        emptied_by_chance = theirs["task"].nunique() * loss_rate**task_size
        could_be_emptied = (task_size == 1) | (emptied_by_chance >= PLAUSIBLY_EMPTIED)
        return pd.concat([set_aside, absent[in_own_task | could_be_emptied]])


def _has_partner(runs: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """Return whether the others have a run of the same task and repetition, for each run."""
    present = set(_pair_keys(others))
    return pd.Series([key in present for key in _pair_keys(runs)], index=runs.index, dtype=bool)


def _pair_keys(runs: pd.DataFrame) -> list[tuple[str, int]]:
    return list(zip(runs["task"].tolist(), runs["rep"].tolist(), strict=True))
