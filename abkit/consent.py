"""Decide whether the user has agreed to spend."""

import threading
from collections.abc import Callable

from abkit.progress import in_notebook, say

Spend = bool | Callable[[], bool]  # the answer, or a function that asks for it

# Set once a call has stopped because `spend` was not True. `abkit notebook` then asks, and runs the notebook again.
was_withheld = threading.Event()


def agrees(spend: Spend) -> bool:
    """Return whether the user agreed to spend. Only True agrees: the text "no" would count as true."""
    if callable(spend):
        return spend() is True
    if spend is not True:
        was_withheld.set()
        how = " To give it, set spend = True and run the notebook again." if in_notebook() else ""
        say(f"Going on needs your consent.{how}")
    return spend is True
