"""Put the accounts of each pair of runs side by side."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from abkit.analysis.costs.commands import prefix
from abkit.analysis.costs.cost_split import Account, Charge
from abkit.analysis.describe import by_pair


@dataclass(frozen=True)
class Pair:
    task: str
    rep: int
    baseline: Account
    treatment: Account
    passed: tuple[bool, bool]


def pairs_of(runs: pd.DataFrame, arms: tuple[str, str], accounts: Mapping[tuple[str, int, str], Account]) -> list[Pair]:
    """The pairs that have both transcripts."""
    return [
        Pair(task, rep, accounts[task, rep, arms[0]], accounts[task, rep, arms[1]], (first == 1, second == 1))
        for (task, rep), first, second in by_pair(runs, arms, "ok").itertuples()
        if all((task, rep, arm) in accounts for arm in arms)
    ]


def usual_sizes(pairs: list[Pair]) -> Callable[[str, Charge], float]:
    """How many tokens a call's result has without the filter: from the baseline's calls that are most like it."""

    def likenesses(task: str, charge: Charge) -> list[tuple[str, ...]]:
        tool, start = charge.tool, prefix(charge.command)
        return [
            (task, tool, " ".join(charge.command.split())),
            (task, tool, start, charge.family),
            (tool, charge.family),
        ]

    sizes = defaultdict(list)
    for pair in pairs:
        for charge in pair.baseline.charges:
            for key in likenesses(pair.task, charge):
                sizes[key].append(charge.result_tokens)
    means = {key: fmean(tokens) for key, tokens in sizes.items()}
    return lambda task, charge: next((means[k] for k in likenesses(task, charge) if k in means), charge.result_tokens)
