"""Read Harbor job folders, one arm each."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from abkit.errors import AbkitError
from abkit.formats.schema import Model, read_json, read_toml
from abkit.formats.table.results import Row

SETTINGS = "harbor.toml"
# The errors after which Harbor 0.26 holds a trial's reward to be invalid (harbor/models/trial/error_policy.py).
# Any other error, such as the agent's timeout or a full context, is the agent's own.
_INFRASTRUCTURE_ERRORS = frozenset(
    """
    AddTestsDirError AgentAuthenticationError AgentSetupTimeoutError APIConnectionError ApiConnectionClosedError
    ApiConnectionError APIError ApiError ApiInternalServerError ApiOverloadedError ApiProviderResourceNotFoundError
    ApiRateLimitError ApiResponseStalledError APIResponseValidationError ApiUsageLimitError AuthenticationError
    BadRequestError BudgetExceededError CancelledError DownloadVerifierDirError DspyImportError
    EnvironmentStartTimeoutError GKEExecStreamClosedError GKEPodNotFoundError HealthcheckError InternalServerError
    MemoryLimitExceededError MissingExtraError ModelNotFoundError NetworkConnectionError NotFoundError
    PermissionDeniedError RateLimitError RegradeError RewardFileEmptyError RewardFileNotFoundError RuntimeRequestError
    SandboxBuildFailedError SandboxLikelyOutOfMemoryError ServiceOperationsUnsupportedError ServiceUnavailableError
    SSHAccessError Timeout UnknownApiError UnprocessableEntityError UnsupportedModelParametersError
    UnsupportedParamsError VercelScopeError VerifierOutputParseError VerifierTimeoutError
    """.split()
)

Trial = dict[str, Any]


class Settings(Model):
    format: int
    reward: str | None = None


def is_job(folder: Path) -> bool:
    return folder.is_dir() and any(folder.glob("*/result.json"))


def read_jobs(folders: list[Path]) -> list[tuple[Row, Path]]:
    """Each trial as a run, with the place of its raw stream. A task's trials pair in the order they started."""
    paths = [folder.resolve() for folder in folders]
    if len(set(paths)) < len(paths):
        raise AbkitError(f"{folders[-1]}: the same job is given twice. Give one job folder for each arm.")
    depth = next(n for n in range(1, 99) if len({path.parts[-n:] for path in paths}) == len(paths))
    settings = folders[0].parent / SETTINGS
    reward = read_toml(Settings, settings).reward if settings.exists() else None
    runs = []
    for folder, path in zip(folders, paths, strict=True):
        if not is_job(folder):
            raise AbkitError(f"{folder}: not a Harbor job (no */result.json). Only Harbor jobs can be given together.")
        trials = [
            (_run(file, reward, settings), file.parent / "agent" / "claude-code.txt")
            for file in sorted(folder.glob("*/result.json"))
        ]
        seen: Counter[str] = Counter()
        for row, stream in sorted(trials, key=lambda trial: trial[0]["started"]):
            seen[row["task"]] += 1
            runs.append((row | {"cond": "/".join(path.parts[-depth:]), "rep": seen[row["task"]]}, stream))
    _keep_comparable_versions([row for row, _ in runs])
    return runs


def _run(path: Path, reward: str | None, settings: Path) -> Row:
    trial = read_json(path)
    try:
        agent = trial.get("agent_info") or {}
        is_void = any(_is_infrastructure(error) for error in _errors(trial))
        return {
            "task": str(trial["task_name"]),
            "cost_usd": _cost(trial),
            "ok": None if is_void else _passed(trial, reward, path, settings),
            "outcome": "infrastructure" if is_void else "",
            "started": str(trial.get("started_at") or ""),
            "declared_model": ((trial.get("config") or {}).get("agent") or {}).get("model_name") or "",
            "agent": str(agent.get("name") or ""),
            "cli_version": str(agent.get("version") or ""),
        }
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise AbkitError(
            f"{path}: not a Harbor trial's result ({error!r}). Restore it, or remove its folder."
        ) from None


def _cost(trial: Trial) -> float | None:
    """Return the trial's cost, or the sum of its steps' costs. It is unknown if any of those is."""
    parts = [trial] if trial.get("agent_result") else trial.get("step_results") or []
    costs = [part["agent_result"].get("cost_usd") for part in parts if part.get("agent_result") is not None]
    if any(cost is not None and not 0 <= cost < math.inf for cost in costs):
        raise ValueError(f"cost_usd is {costs}")
    return sum(costs) if costs and None not in costs else None


def _errors(trial: Trial) -> list[dict[str, Any]]:
    parts = [trial, *(trial.get("step_results") or ())]
    return [part["exception_info"] for part in parts if part.get("exception_info")]


def _is_infrastructure(error: dict[str, Any]) -> bool:
    """Return whether the error voids the trial. A policy that Harbor stored with it comes before the list."""
    for key in ("policy_override", "policy"):
        if (is_valid := (error.get(key) or {}).get("has_valid_reward")) is not None:
            return not is_valid
    return error.get("exception_type") in _INFRASTRUCTURE_ERRORS


def _passed(trial: Trial, reward: str | None, path: Path, settings: Path) -> bool | None:
    """Return whether the reward is full, even after a timeout. An agent that broke before the verifier has failed."""
    rewards = (trial.get("verifier_result") or {}).get("rewards")
    if not rewards:
        return False if _errors(trial) else None
    full = {key: bool(value >= 1) for key, value in rewards.items()}
    if (reward or "reward") in full:
        return full[reward or "reward"]
    keys = ", ".join(map(repr, full))
    if reward:
        raise AbkitError(f"{settings}: reward is {reward!r}, but {path} has only {keys}. Name one of those.")
    if len(set(full.values())) > 1:
        raise AbkitError(
            f"{path}: its rewards {keys} disagree on whether it passed. Name the one that means success "
            f'in {settings}, with the two lines `format = 1` and `reward = "{next(iter(full))}"`.'
        )
    return all(full.values())


def _keep_comparable_versions(rows: list[Row]) -> None:
    """Keep a version only if it is Claude Code's own, or if the same agent also ran in another version."""
    versions = defaultdict(set)
    for row in rows:
        if row["cli_version"] in ("", "latest", "unknown"):
            row["cli_version"] = ""
        else:
            versions[row["agent"]].add(row["cli_version"])
    for row in rows:
        agent = row.pop("agent")
        if agent != "claude-code" and len(versions[agent]) < 2:
            row["cli_version"] = ""
