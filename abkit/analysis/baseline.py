"""Choose which arm is the baseline when the user has not named it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# The surest names come first: of the arms `control` and `off`, `off` may well be the change under test.
_BASELINE_NAMES = (
    {"baseline", "control"},
    {"base", "before", "ctrl", "default", "original", "plain", "reference", "stock", "untreated", "vanilla"},
    {"current", "disabled", "false", "no", "none", "off", "old", "without"},
    {"a"},
)
_TREATMENT_NAMES = {"after", "candidate", "enabled", "new", "on", "tool", "treated", "treatment", "true", "with", "yes"}


class Baseline(NamedTuple):
    """The arm to compare with, and whether it was only guessed from the arms' names."""

    arm: str
    is_guess: bool


def choose_baseline(arms: Sequence[str], declared: Sequence[str] = ()) -> Baseline:
    """Return the baseline among one or more arms, and whether it is a guess.

    The first `declared` name that is an arm decides. Failing that, the arms' own names do.
    """
    for name in declared:
        if name in arms:
            return Baseline(name, is_guess=False)
    for names in _BASELINE_NAMES:
        known = [arm for arm in arms if arm.lower() in names]
        if known:
            return Baseline(known[0], is_guess=len(known) > 1)
    possible = [arm for arm in arms if arm.lower() not in _TREATMENT_NAMES] or list(arms)
    return Baseline(min(possible, key=_rank), is_guess=len(possible) > 1)


def _rank(arm: str) -> int:
    """Return a lower number for a likelier baseline. One word is only a hint: `no-comments` could be a tool."""
    words = set(re.split(r"[\W_]+", arm.lower()))
    for rank, names in enumerate(_BASELINE_NAMES):
        if words & names:
            return rank
    if words & _TREATMENT_NAMES:
        return len(_BASELINE_NAMES) + 1
    return len(_BASELINE_NAMES)
