"""Four real tools, from their READMEs' commands through check and collect. The model is scripted."""

import os
import shutil

import pytest
import tomlkit

import abkit
from tests.support import FIX, agent, contents, write_files
from tests.support import abkit as run_abkit

pytestmark = pytest.mark.tools

OFFLINE = {"CODEGRAPH_TELEMETRY": "0", "HEADROOM_TELEMETRY": "off", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
TOOLS = {
    "rtk": ("rtk init -g --auto-patch", "git status", "git status"),
    "codegraph": (
        "codegraph install --yes && codegraph init",
        ("mcp__codegraph__codegraph_explore", {"query": "add"}),
        "Found 1 symbol",
    ),
    "code-review-graph": (
        "code-review-graph install --platform claude-code -y && code-review-graph build",
        ("mcp__code-review-graph__list_graph_stats_tool", {}),
        "Graph statistics",
    ),
}


@pytest.fixture
def trial(project, serve, machine, monkeypatch, export):
    """Lay a kit, change its treatment, check it and collect it. Returns what the check said, and the last result."""
    monkeypatch.chdir(project.repo)
    # Where it finds uvx, code-review-graph has each run download it anew.
    folders = [folder for folder in os.environ["PATH"].split(os.pathsep) if not shutil.which("uvx", path=folder)]
    export(OFFLINE | {"PATH": os.pathsep.join(folders)})

    def run(program, init_options, step, **arm):
        assert shutil.which(program), f"{program} is not on the PATH: run `make test-tools`"
        assert run_abkit("init", *init_options).returncode == 0
        write_files(project.repo, {"ab/tasks/add.md": f"---\ncommit: {project.start}\n---\nFix add."})
        (folder,) = (project.repo / "ab" / "data").iterdir()
        config = tomlkit.parse((folder / "experiment.toml").read_text())
        config["arms"][folder.name].update(arm)
        (folder / "experiment.toml").write_text(f"reps = 2\n{tomlkit.dumps(config)}")
        before = contents(project.repo)

        stand_in = serve(agent(FIX, step))
        checked = run_abkit("check", folder)
        print(checked.stdout, checked.stderr)
        assert checked.returncode == 0
        abkit.collect(folder, spend=True)
        runs = abkit.load(folder)
        assert runs["ok"].all() and runs["acted"].tolist() == [False, True, True, False]
        assert all(diff.read_text().count("diff --git") == 1 for diff in folder.glob("runs/*.diff"))
        changed = {path for path, state in contents(project.repo).items() if before.get(path) != state}
        assert all(path.is_relative_to(folder) for path in changed) and os.listdir(machine) == ["cache"]
        assert "STALE" not in run_abkit("check", folder).stdout  # which installs it anew
        finished = [request for request in stand_in.seen if len(request.results) == 2]
        return checked.stdout, finished[0].results[1].text, finished[1].results[1].text

    return run


@pytest.mark.parametrize("name", TOOLS)
def test_a_tool_with_an_installer(trial, name):
    install, step, proof = TOOLS[name]
    checked, untreated, treated = trial(name, ["--install", install], step)
    assert proof in checked and treated != untreated


def test_codegraph_without_its_index_is_refused(project, export):
    export(OFFLINE)
    project.treat(install="codegraph install --yes")
    assert "codegraph has nothing to work on" in run_abkit("check", project.folder).stderr


def test_headroom_as_a_proxy(trial):
    arm = {"proxy": "headroom proxy --port $ABKIT_PORT --no-subscription-tracking", "placebo": False}
    arm |= {"env": {"ANTHROPIC_TARGET_API_URL": "$ABKIT_UPSTREAM"}, "version_command": "headroom --version"}
    checked, _, _ = trial("headroom", ["--tool", "placebo"], "git log", **arm)
    assert "went through the proxy" in checked and "the proxy changed the tools" in checked
