"""Choose the effect that an experiment is planned for, from whatever is known of its tool."""

from typing import NamedTuple

import pandas as pd

from abkit.analysis.history.levers import expected_saving
from abkit.analysis.history.spend import Spend
from abkit.analysis.verdict import compare_all
from abkit.claude.prices import Prices, is_priced, price_of
from abkit.formats.experiment import Experiment

USUAL_EFFECT = 0.2
SMALLEST_EFFECT, LARGEST_EFFECT = 0.01, 0.99


class Effect(NamedTuple):
    """A saving, as a share of the cost per success, and the words for where it comes from."""

    saving: float
    origin: str


def known_effect(experiment: Experiment, runs: pd.DataFrame, prices: Prices, history: Spend | None) -> Effect:
    """Return the treatments' smallest effect, which takes most runs. `runs` are a pilot's, or earlier ones."""
    found = []
    for arm in list(experiment.config.arms)[1:]:
        known = {
            "which the earlier runs proved": _measured(runs, experiment.baseline, arm),
            "going by the two models' prices": _by_price(runs, experiment, arm, prices),
            "as the screen priced it": history and expected_saving(history, arm),
        }
        effects = [
            Effect(saving, origin) for origin, saving in known.items() if saving and abs(saving) >= SMALLEST_EFFECT
        ]
        found.append(
            effects[0] if effects else Effect(USUAL_EFFECT, "as nothing is known of it; `effect` sets another")
        )
    saving, origin = min(found, key=lambda effect: abs(effect.saving))
    return Effect(round(min(max(saving, -LARGEST_EFFECT), LARGEST_EFFECT), 2), origin)


def _measured(runs: pd.DataFrame, baseline: str, arm: str) -> float | None:
    if not {baseline, arm} <= set(runs["cond"]):
        return None
    (comparison,) = compare_all(runs, baseline, arm, {})
    return 1 - (comparison.cost_ratio.estimate or 1) if comparison.reason in ("saves", "costs_more") else None


def _by_price(runs: pd.DataFrame, experiment: Experiment, arm: str, prices: Prices) -> float | None:
    """Return what the arm's model would save on the runs' tokens, or on its input alone if they have none."""
    models = experiment.model_of(experiment.baseline), experiment.model_of(arm)
    if not all(is_priced(model, prices) for model in models):
        return None
    tokens = runs[["input", "output", "cache_read", "cache_create"]].sum().to_numpy()
    before, after = (price_of(model, prices) for model in models)
    if not tokens.any():
        return 1 - after.input / before.input
    return 1 - float(tokens @ after[:4] / (tokens @ before[:4]))
