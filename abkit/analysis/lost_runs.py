"""Find the runs that an arm has lost, and put them back in the way that is worst for a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from abkit.analysis.evidence import Evidence
from abkit.display import listing

# A task that an arm lacks altogether is lost if losing single runs would empty a task at least this often.
PLAUSIBLE = 0.05


@dataclass(frozen=True)
class Losses:
    """The gaps in two arms' runs. Ignoring them is fair only if they have nothing to do with success."""

    evidence: Evidence

    @cached_property
    def lost(self) -> pd.DataFrame:
        """The task, kind, repetition and arm of each run that was set aside, or that should be there and is not."""
        if self._is_whole:
            return self._recorded[:0]
        baseline, treatment = self.evidence.arms
        found = pd.concat([self._lost_by(baseline, treatment), self._lost_by(treatment, baseline)])
        return found.sort_values(["task", "rep", "cond"], ignore_index=True)

    @cached_property
    def _recorded(self) -> pd.DataFrame:
        return self.evidence.recorded[["task", "kind", "rep", "cond"]]

    @property
    def _is_whole(self) -> bool:
        """Whether every recorded run counts, and has its partner."""
        return bool(self.evidence.tasks) and len(self._recorded) == 2 * self.evidence.sample.pairs

    def _lost_by(self, arm: str, other: str) -> pd.DataFrame:
        recorded, counted = self._recorded, self.evidence.runs
        recorded = recorded[recorded["task"].isin(counted["task"].unique())]
        theirs = recorded[recorded["cond"] == other]
        own = recorded[recorded["cond"] == arm]
        reps = own["rep"].unique()
        own = own[own["task"].isin(theirs["task"].unique())]
        set_aside = own[~own.index.isin(counted.index)]
        is_paired = pd.MultiIndex.from_frame(theirs[["task", "rep"]]).isin(
            pd.MultiIndex.from_frame(own[["task", "rep"]])
        )
        absent = theirs[~is_paired & theirs["rep"].isin(reps)].assign(cond=arm)
        in_shared_task = absent["task"].isin(own["task"].unique())

        gaps = in_shared_task.sum()
        loss_rate = (len(set_aside) + gaps) / max(len(own) + gaps, 1)
        size = absent.groupby("task")["rep"].transform("size")
        could_be_emptied = (size == 1) | (theirs["task"].nunique() * loss_rate**size >= PLAUSIBLE)
        return pd.concat([set_aside, absent[in_shared_task | could_be_emptied]])

    @cached_property
    def extra(self) -> pd.DataFrame:
        """The runs in a repetition that only one arm has, and only for some tasks, such as second tries."""
        recorded, shared = self._recorded, self.evidence.shared
        if self._is_whole:
            return shared[:0]
        by_rep = recorded[recorded["task"].isin(self.evidence.tasks)].groupby("rep")
        is_extra = (by_rep["cond"].nunique() == 1) & (by_rep.size() < len(self.evidence.tasks))
        return shared[shared["rep"].isin(is_extra.index[is_extra])]

    @property
    def exist(self) -> bool:
        return not (self.lost.empty and self.extra.empty)

    def against(self, arm: str) -> Evidence:
        """Return the evidence with this arm's lost runs as failures, the other's as successes, and no extra run."""
        restored = self.lost.assign(ok=(self.lost["cond"] != arm).astype(float))
        restored["cost_usd"] = self.evidence.likely_costs(restored)
        kept = self.evidence.runs.drop(self.extra.index)
        return replace(self.evidence, recorded=pd.concat([kept, restored], ignore_index=True))

    def sentences(self) -> Iterator[str]:
        """Yield one sentence that names the lost runs, and one that names the extra ones, where there are any."""
        if len(self.lost):
            yield f"Lost: {self._named(self.lost)}."
        if len(self.extra):
            yield f"Repeated in one arm only, and only for some tasks: {self._named(self.extra)}."

    def _named(self, runs: pd.DataFrame) -> str:
        names = []
        for (arm, task), reps in runs.groupby(["cond", "task"])["rep"]:
            noun = "repetition" if len(reps) == 1 else "repetitions"
            names.append(f"{task} ({arm}, {noun} {listing([str(rep) for rep in reps])})")
        return f"{self.evidence.per_arm(runs)}, on {listing(names, most=8)}"
