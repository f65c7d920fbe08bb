"""Stop a collection, once, where the user should look before paying for more."""

from collections.abc import Mapping

from abkit.display import listing
from abkit.errors import Stopped
from abkit.formats.frozen_plan import PlannedArm
from abkit.formats.table.columns import Row
from abkit.harness.store import Store

HOPELESS_RUNS = 20  # that have all failed
UNUSED_RUNS = 5  # of one treatment, none of which has used its tool


class Pauses:
    """The pauses that lie ahead. One whose runs were already stored has had its turn, so a resume goes on."""

    def __init__(self, store: Store, purpose: str, arms: Mapping[str, PlannedArm], total: int) -> None:
        self._store, self._purpose, self._total = store, purpose, total
        self._watches_success = len(store.rows[purpose]) < HOPELESS_RUNS
        treatments = [name for name, arm in list(arms.items())[1:] if not arm.placebo]
        self._watched_arms = [arm for arm in treatments if len(self._rows_of(arm)) < UNUSED_RUNS]

    def stop_if_due(self) -> None:
        """Raise Stopped if more runs are to come, and the first ones have all failed or never used the tool."""
        rows, home = self._store.rows[self._purpose].values(), self._store.home(self._purpose)
        if len(rows) >= self._total:
            return
        if self._watches_success and len(rows) >= HOPELESS_RUNS and not any(row["ok"] for row in rows):
            raise Stopped(
                f"Stopped: none of the first {len(rows)} runs passed. Read the verify logs in {home / 'runs'}. "
                "If nothing is wrong, run the command again."
            )
        self._watched_arms = [arm for arm in self._watched_arms if all(map(_is_unused, self._rows_of(arm)))]
        if idle := [arm for arm in self._watched_arms if len(self._rows_of(arm)) >= UNUSED_RUNS]:
            raise Stopped(
                f"Paused: the tool was not used in any of the first {len(self._rows_of(idle[0]))} runs of "
                f"{listing(idle)}, so you may be paying to measure noise. Read the transcripts in {home / 'raw'}. "
                "To go on all the same, run the command again."
            )

    def _rows_of(self, arm: str) -> list[Row]:
        return [row for row in self._store.rows[self._purpose].values() if row["cond"] == arm]


def _is_unused(row: Row) -> bool:
    return row.get("acted") is False or "unused" in str(row.get("flags")).split()
