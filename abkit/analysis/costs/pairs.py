"""Put the accounts of each pair's two runs side by side."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from abkit.analysis.costs.commands import prefix
from abkit.analysis.costs.cost_split import Account, Charge
from abkit.analysis.describe import by_pair


class UsualSizes:
    """The mean sizes of the baseline's tool results, from which a filtered result's full size is estimated."""

    def __init__(self, baselines: Iterable[tuple[str, Account]]) -> None:
        """Take the baseline's runs, each with its task."""
        sizes = defaultdict(list)
        for task, run in baselines:
            for charge in run.charges:
                for group in _groups(task, charge):
                    sizes[group].append(charge.result_tokens)
        self._means = {group: fmean(tokens) for group, tokens in sizes.items()}

    def tokens(self, task: str, charge: Charge) -> float:
        """Return the mean size of the baseline's results that are most like this call's, or else its own size."""
        for group in _groups(task, charge):
            if group in self._means:
                return self._means[group]
        return charge.result_tokens


@dataclass(frozen=True)
class AccountPair:
    """The accounts of one pair's two runs, and whether each passed."""

    task: str
    rep: int
    baseline: Account
    treatment: Account
    baseline_passed: bool
    treatment_passed: bool
    usual_sizes: UsualSizes  # shared by all the pairs of a comparison

    @property
    def added_prompt_tokens(self) -> int:
        """How much longer the treatment's first request is."""
        return self.treatment.prompt_tokens - self.baseline.prompt_tokens

    def unfiltered_tokens(self, charge: Charge) -> float:
        """Return the tokens that a call's result would probably have without the filter."""
        return self.usual_sizes.tokens(self.task, charge)


def pairs_of(
    runs: pd.DataFrame, arms: tuple[str, str], accounts: Mapping[tuple[str, int, str], Account]
) -> list[AccountPair]:
    """Return the pairs that have both their transcripts. `arms` are the baseline and the treatment."""
    baseline, treatment = arms
    grades = {}
    for (task, rep), baseline_ok, treatment_ok in by_pair(runs, arms, "ok").itertuples():
        if (task, rep, baseline) in accounts and (task, rep, treatment) in accounts:
            grades[task, rep] = (baseline_ok, treatment_ok)
    usual_sizes = UsualSizes((task, accounts[task, rep, baseline]) for task, rep in grades)
    return [
        AccountPair(
            task,
            rep,
            baseline=accounts[task, rep, baseline],
            treatment=accounts[task, rep, treatment],
            baseline_passed=baseline_ok == 1,
            treatment_passed=treatment_ok == 1,
            usual_sizes=usual_sizes,
        )
        for (task, rep), (baseline_ok, treatment_ok) in grades.items()
    ]


def _groups(task: str, charge: Charge) -> list[tuple[str, ...]]:
    """Return the groups of similar calls that this one belongs to, the narrowest first."""
    return [
        (task, charge.tool, " ".join(charge.command.split())),
        (task, charge.tool, prefix(charge.command), charge.family),
        (charge.tool, charge.family),
    ]
