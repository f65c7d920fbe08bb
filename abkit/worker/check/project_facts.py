"""Say which of the repository's own set-up reaches the model, and which is left out."""

from collections import Counter
from collections.abc import Iterator

from abkit.claude import discovery, environment
from abkit.claude.sources import overruled
from abkit.display import count, listing
from abkit.errors import AbkitError
from abkit.formats.experiment import Experiment
from abkit.worker.check.probed_arm import ProbedArm
from abkit.worker.files.project_config import ProjectConfig
from abkit.worker.lane import Lane

_PERSONAL = "your own settings, instructions, skills and MCP servers, and those of parent folders"


def project_facts(baseline: ProbedArm, lane: Lane) -> Iterator[str]:
    """Yield the lines that hold for every arm."""
    config, project = lane.starts.project_config, baseline.sources.project
    if config is None or project is None:
        yield from _without_project_config(lane)
        return
    reaching, left_out = [], [_PERSONAL]
    if nested := _nested(list(config.files)):
        reaching.append(f"{listing(nested)}, once the agent reads a file beside one")
    for kind, names in project.extensions.items():
        offered = baseline.probe.run.extensions.get(kind, [])
        if loaded := [name for name in names if name in offered]:
            reaching.append(f"{kind} {listing(loaded)}")
        if ignored := [name for name in names if name not in offered]:
            left_out.append(f"{kind} {listing(ignored)}, which Claude Code did not load")
    if hooks := Counter(event for event, _ in project.hooks):
        reaching.append(f"{count(hooks.total(), 'hook')} on {listing(list(hooks))}")
    if project.servers:
        reaching.append(f"MCP servers {listing(list(project.servers))}")
    giving_way = overruled(baseline.sources, lane.experiment, lane.experiment.baseline)
    if variables := [name for name in project.env if name not in giving_way]:
        reaching.append(f"env {listing(variables)}")
    if giving_way:
        left_out.append(f"env {listing(giving_way)}, where your environment and the experiment decide")
    if project.plugins:
        left_out.append(f"plugins {listing(project.plugins)}, which need an `install` in every arm")
    if uncommitted := _uncommitted(config, lane.experiment):
        left_out.append(f"{listing(uncommitted)}, as your checkout has it and that commit does not")

    given = "; ".join(reaching) or "the instruction files above"
    yield f"the project's set-up at {lane.starts.config_commit[:10]} gives every arm: {given}"
    yield f"left out: {'; '.join(left_out)}"
    if project.servers:
        yield (
            f"WARNING: the agent may call any tool of {listing(list(project.servers))} unasked, in every run. "
            "If one can change a real system, deny it in .claude/settings.json, or `exclude` .mcp.json."
        )
    for hook in baseline.probe.run.project_hooks:
        if hook.outcome != "success" and hook.exit_code != 2:
            said = " ".join(hook.stderr.partition("\n")[2].split())[-200:] or "no message"
            yield f"WARNING: a {hook.event} hook of the project fails in every arm: {said}"
            break


def _without_project_config(lane: Lane) -> Iterator[str]:
    try:
        project = discovery.in_project(lane.experiment.repo)
    except AbkitError:  # no run reads the file at fault
        project = discovery.Discovered()
    parts = [f"{kind} {listing(names)}" for kind, names in project.extensions.items() if names]
    if nested := _nested(list(lane.starts.repository.modes(lane.starts.commit))):
        parts.insert(0, listing(nested))
    if project.hooks:
        parts.append(count(len(project.hooks), "hook"))
    if variables := [name for name in project.env if not environment.is_access(name)]:
        parts.append(f"env {listing(variables)}")
    if project.servers:
        parts.append(f"MCP servers {listing(list(project.servers))}")
    fix = "Set agent.project_config = true to give every task the project's set-up as it is today."
    if parts:
        yield f"WARNING: left out of every arm: the project's {'; '.join(parts)}. {fix}"
    elif lane.starts.project_config:
        yield f"every task gets the instructions of {lane.starts.config_commit[:10]}"
    elif any(start.commit != lane.starts.commit for start in lane.starts.by_task.values()):
        yield f"each task gets the instructions of its own start commit. {fix}"


def _nested(names: list[str]) -> list[str]:
    return [name for name in names if name.endswith("/CLAUDE.md") and name != ".claude/CLAUDE.md"]


def _uncommitted(config: ProjectConfig, experiment: Experiment) -> list[str]:
    """Return the configuration files at the root of the user's checkout that no run gets as they are there."""
    repo = experiment.repo
    patterns = [*discovery.INSTRUCTIONS, ".mcp.json", ".claude/*.*"]
    patterns += [f".claude/{folder}/**/*.md" for folder in ("rules", "skills", "agents", "commands")]
    found = []
    for path in sorted({path for pattern in patterns for path in repo.glob(pattern)}):
        name = str(path.relative_to(repo))
        if not path.is_file() or path.resolve() != path or name in experiment.config.copy_files:
            continue
        if name not in config.files or config.files[name].data.split() != path.read_bytes().split():
            found.append(name)
    return found
