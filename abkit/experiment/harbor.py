"""Read Harbor job folders, one arm each.

Nothing in a job proves that its tool acted. Its trials are paired with another's only by the order of their starts.
"""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from abkit.errors import AbkitError
from abkit.experiment.schema import Model, read_json, read_toml
from abkit.experiment.table import Row

SETTINGS = "harbor.toml"
_RESULT = "result.json"
_DEEPEST = 3  # as in ARM/TASK/TRIAL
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
    """The content of harbor.toml, which names the reward that means success."""

    format: int
    reward: str | None = None


def is_job(folder: Path) -> bool:
    """Return whether the folder holds trials of Harbor."""
    return bool(_trials(folder))


def jobs_in(folder: Path) -> list[Path]:
    """Return the folders in this one if they are arms, which share a task. Folders of one task each share none."""
    jobs = [child for child in sorted(folder.glob("*/")) if is_job(child)]
    tasks = Counter(task for job in jobs for task in {str(read_json(file).get("task_name")) for file in _trials(job)})
    return jobs if max(tasks.values(), default=0) > 1 else []


def _trials(folder: Path) -> list[Path]:
    """Return the results at the first depth that has a trial's. Those above are whole jobs', which name no task."""
    for depth in range(1, _DEEPEST + 1):
        files = sorted(folder.glob(f"{'*/' * depth}{_RESULT}"))
        if any("task_name" in read_json(file) for file in files):
            return files
    return []


def read_jobs(folders: list[Path]) -> list[tuple[Row, Path]]:
    """Return each trial as a run, with the path where its transcript would be."""
    arms = _arm_names(folders)
    settings = folders[0].parent / SETTINGS
    reward = read_toml(Settings, settings).reward if settings.exists() else None
    runs = []
    for folder, arm in zip(folders, arms, strict=True):
        runs += _read_job(folder, arm, reward, settings)
    _keep_comparable_versions([row for row, _ in runs])
    return runs


def _arm_names(folders: list[Path]) -> list[str]:
    """Name each job after the shortest end of its path that tells all the jobs apart."""
    paths = [folder.resolve() for folder in folders]
    if len(set(paths)) < len(paths):
        raise AbkitError(f"{folders[-1]}: the same job is given twice. Give one job folder for each arm.")
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return ["/".join(path.parts[-depth:]) for path in paths]


def _read_job(folder: Path, arm: str, reward: str | None, settings: Path) -> list[tuple[Row, Path]]:
    """Return one job's runs. A task's trials are numbered in the order in which they started."""
    rows = {file: _run(file, reward, settings) for file in _trials(folder)}
    if not rows:
        raise AbkitError(
            f"{folder}: no trial's {_RESULT} is in it. Only Harbor jobs, or one design's dates, can be given together."
        )
    reps: Counter[str] = Counter()
    runs = []
    for file in sorted(rows, key=lambda file: rows[file]["started"]):
        row = rows[file]
        reps[row["task"]] += 1
        runs.append((row | {"cond": arm, "rep": reps[row["task"]]}, file.parent / "agent" / "claude-code.txt"))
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
            "declared_model": _declared_model(trial),
            "agent": str(agent.get("name") or ""),
            "cli_version": str(agent.get("version") or ""),
        }
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise AbkitError(
            f"{path}: not a Harbor trial's result ({error!r}). Restore it, or remove its folder."
        ) from None


def _declared_model(trial: Trial) -> str:
    config = trial.get("config") or {}
    agent = config.get("agent") or {}
    return agent.get("model_name") or ""


def _cost(trial: Trial) -> float | None:
    """Return the trial's cost, or the sum of its steps' costs. It is unknown if any of those is."""
    steps = trial.get("step_results") or []
    parts = [trial] if trial.get("agent_result") else steps
    costs = [part["agent_result"].get("cost_usd") for part in parts if part.get("agent_result") is not None]
    if any(cost is not None and not 0 <= cost < math.inf for cost in costs):
        raise ValueError(f"cost_usd is {costs}")
    if not costs or None in costs:
        return None
    return sum(costs)


def _errors(trial: Trial) -> list[dict[str, Any]]:
    parts = [trial, *(trial.get("step_results") or ())]
    return [part["exception_info"] for part in parts if part.get("exception_info")]


def _is_infrastructure(error: dict[str, Any]) -> bool:
    """Return whether the error voids the trial. A policy that Harbor stored with it comes before the list."""
    for key in ("policy_override", "policy"):
        policy = error.get(key) or {}
        is_valid = policy.get("has_valid_reward")
        if is_valid is not None:
            return not is_valid
    return error.get("exception_type") in _INFRASTRUCTURE_ERRORS


def _passed(trial: Trial, reward: str | None, path: Path, settings: Path) -> bool | None:
    """Return whether the reward is full, even after a timeout. An agent that broke before the verifier has failed."""
    rewards = (trial.get("verifier_result") or {}).get("rewards")
    if not rewards:
        return False if _errors(trial) else None
    is_full = {key: bool(value >= 1) for key, value in rewards.items()}
    chosen = reward or "reward"
    if chosen in is_full:
        return is_full[chosen]
    keys = ", ".join(map(repr, is_full))
    if reward:
        raise AbkitError(f"{settings}: reward is {reward!r}, but {path} has only {keys}. Name one of those.")
    if len(set(is_full.values())) > 1:
        raise AbkitError(
            f"{path}: its rewards {keys} disagree on whether it passed. Name the one that means success "
            f'in {settings}, with the two lines `format = 1` and `reward = "{next(iter(is_full))}"`.'
        )
    return all(is_full.values())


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
