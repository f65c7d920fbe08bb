"""Read Harbor job folders, one arm each."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

from abkit.errors import AbkitError
from abkit.files.results import Row
from abkit.files.schema import read_json


def is_job(folder: Path) -> bool:
    return folder.is_dir() and any(folder.glob("*/result.json"))


def read_jobs(folders: list[Path]) -> list[tuple[Row, Path]]:
    """Each trial as a run, with the place of its raw stream. A task's trials pair in the order they started."""
    paths = [folder.resolve() for folder in folders]
    if len(set(paths)) < len(paths):
        raise AbkitError(f"{folders[-1]}: the same job is given twice. Give one job folder for each arm.")
    depth = next(n for n in range(1, 99) if len({path.parts[-n:] for path in paths}) == len(paths))
    runs = []
    for folder, path in zip(folders, paths, strict=True):
        if not is_job(folder):
            raise AbkitError(f"{folder}: not a Harbor job (no */result.json). Only Harbor jobs can be given together.")
        trials = [
            (_trial(file), file.parent / "agent" / "claude-code.txt") for file in sorted(folder.glob("*/result.json"))
        ]
        seen: Counter[str] = Counter()
        for row, stream in sorted(trials, key=lambda trial: trial[0]["started"]):
            seen[row["task"]] += 1
            runs.append((row | {"cond": "/".join(path.parts[-depth:]), "rep": seen[row["task"]]}, stream))
    return runs


def _trial(path: Path) -> Row:
    trial = read_json(path)
    try:
        cost = (trial.get("agent_result") or {}).get("cost_usd")
        if cost is not None and not 0 <= cost < math.inf:
            raise ValueError(f"cost_usd is {cost}")
        return {
            "task": str(trial["task_name"]),
            "cost_usd": cost,
            "ok": _passed(trial),
            "started": str(trial.get("started_at") or ""),
            "declared_model": ((trial.get("config") or {}).get("agent") or {}).get("model_name") or "",
        }
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise AbkitError(
            f"{path}: not a Harbor trial's result ({error!r}). Restore it, or remove its folder."
        ) from None


def _passed(trial: dict[str, Any]) -> bool | None:
    """A full reward is a success even after a timeout. A trial that broke before its verifier ran is a failure."""
    rewards = (trial.get("verifier_result") or {}).get("rewards")
    if not rewards:
        return False if trial.get("exception_info") else None
    return bool(rewards.get("reward", min(rewards.values())) >= 1)
