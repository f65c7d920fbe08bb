import hashlib
import json
import shutil

import pytest

from abkit.claude.flags import deny_rules
from abkit.cluster import bundle
from abkit.errors import AbkitError
from abkit.experiment.config import read_experiment
from abkit.worker.local import LocalLanes, open_lanes
from tests.support import commit, git, write_files


def workspace_of(lanes):
    lane = lanes.lane()
    lane.prepare(lanes.starts.by_task["add"])
    path = lane.workspace.path
    files = {
        file.relative_to(path): file.read_bytes()
        for file in path.rglob("*")
        if file.is_file() and ".git" not in file.parts
    }
    return files, git(path, "log", "--all", "--format=%H %d"), lanes.machine.setups["B"].rules


def both_sides(project, folder):
    """Return the workspace of the task here, and on a worker that has only the bundle."""
    experiment = read_experiment(folder)
    with open_lanes(experiment) as lanes:
        here, described = workspace_of(lanes), bundle.describe(experiment, lanes.starts)
        (disk := project.root / "disk").mkdir()
        bundle.unpack(bundle.pack(experiment, lanes.starts, project.root / "scratch"), disk / "bundle")
    shutil.rmtree(project.repo)
    shutil.rmtree(project.root / "kit")
    with (disk / "lock").open("w") as lock:
        remote = LocalLanes(described.unpacked_in(disk / "bundle"), disk, {1: lock.fileno()}, disk, described.private)
        return here, workspace_of(remote)


def test_a_worker_builds_the_same_workspace_with_submodules_lfs_tags_and_copies(project):
    commit(project.root / "library", {"code.py": "library"})
    git(project.repo, "submodule", "add", "-q", project.root / "library", "lib")
    content = b"a large file"
    oid = hashlib.sha256(content).hexdigest()
    write_files(project.repo, {f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": content.decode()})
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"
    project.set(commit=commit(project.repo, {"big.bin": pointer}), copy=["local"])
    git(project.repo, "tag", "-m", "Release", "v1")
    later = commit(project.repo, {"unrelated": "later work"})
    settings = {"permissions": {"deny": ["Bash(rm *)"]}, "env": {"MINE": "personal"}}
    write_files(project.repo, {"local/settings": "copied", ".claude/settings.local.json": json.dumps(settings)})
    write_files(project.root, {"kit/rules.md": "Rules from outside the folder."})
    project.treat(append_system_prompt_file="../../rules.md")

    here, there = both_sides(project, project.folder)
    assert here == there and {b"library", content, b"copied"} <= set(there[0].values()) and "tag: v1" in there[1]
    repo = project.root / "disk" / "bundle" / "repo"
    assert later not in git(repo, "log", "--all", "--format=%H") and deny_rules([repo]) == ["Bash(rm *)"]
    assert "personal" not in (repo / ".claude/settings.local.json").read_text()


@pytest.mark.parametrize("is_plain", [False, True], ids=["git", "plain folder"])
def test_a_kit_inside_the_repository_reaches_no_workspace_of_a_worker(project, is_plain):
    project.set(repo="../../..", commit="HEAD")
    shutil.copytree(project.root / "kit", project.repo / "ab")
    commit(project.repo, {})
    if is_plain:
        shutil.rmtree(project.repo / ".git")
    here, there = both_sides(project, project.repo / "ab" / "data" / "trial")
    assert here == there and not any("ab" in path.parts for path in there[0])


@pytest.mark.parametrize(
    ("config", "files", "place"),
    [
        ({"agent": {"env": {"ANTHROPIC_AUTH_TOKEN": "written-out"}}}, {}, "experiment.toml"),
        ({"agent": {"env": {"AWS_SECRET_ACCESS_KEY": "written-out-and-long"}}}, {}, "experiment.toml"),
        ({"copy": [".env"]}, {"repo/.env": "KEY=the-harnesss-own-key"}, r"\.env"),
        ({}, {"kit/data/trial/hook.sh": "export KEY=the-harnesss-own-key"}, r"hook\.sh"),
    ],
)
def test_no_key_is_sent(project, export, config, files, place):
    export({"ANTHROPIC_API_KEY": "the-harnesss-own-key"})
    write_files(project.root, files)
    project.set(**config)
    experiment = read_experiment(project.folder)
    with open_lanes(experiment) as lanes, pytest.raises(AbkitError, match=f"{place}: .*No key may cross"):
        bundle.describe(experiment, lanes.starts)
