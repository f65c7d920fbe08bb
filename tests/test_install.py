"""Install a built wheel outside the checkout, and run the tutorial's own commands with it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from abkit.claude.stand_in import Reply, bash
from tests.support import ROOT, commit

UV = str(Path(sys.executable).with_name("uv"))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The bin folder of a new environment that holds the wheel and its dependencies, and nothing else."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([UV, "build", "-q", "--wheel", "-o", folder, ROOT], check=True)
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, folder / "env"], check=True)
    install = ["pip", "install", "-q", "--compile-bytecode", "--python", folder / "env", "-c", ROOT / "constraints.txt"]
    subprocess.run([UV, *install, *folder.glob("*.whl")], check=True)
    return folder / "env" / "bin"


@pytest.mark.slow
def test_the_tutorial_leads_from_a_repository_to_a_report(installed, tmp_path, serve, monkeypatch):
    repo = tmp_path / "shop"
    commit(repo, {"bin/verify": '#!/bin/sh\nfor test in tests/*.sh; do sh "$test" || exit 1; done\n'})
    for name in ("carts", "orders"):
        commit(repo, {f"{name}.sh": "done", f"tests/{name}.sh": f"test -f {name}.sh"}, f"Add {name}")

    def model(conversation):
        wanted = re.match(r"Add (\w+)", conversation.prompt)
        if wanted and not conversation.results:
            return Reply(calls=[bash(f"touch {wanted[1]}.sh")])
        return Reply("Done.")

    serve(model)
    monkeypatch.setenv("PATH", f"{installed}{os.pathsep}{os.environ['PATH']}")
    steps = (ROOT / "docs" / "tutorial.md").read_text()
    blocks = re.findall(r"```console\n(.*?)```", steps, re.S)
    commands = re.findall(r"^\$ (.+)", "".join(blocks), re.M)
    assert len(commands) >= 6
    for command in commands:
        if command.endswith(" plan"):  # `collect` shows that asking works
            command += " YES=1"
        done = subprocess.run(command, shell=True, cwd=repo, input="y\ny\n", capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        if " init" in command:  # keep the test short
            (toml,) = repo.glob("ab/data/*/experiment.toml")
            toml.write_text(toml.read_text().replace("# reps = 1 ", "reps = 1 "))
    (report,) = repo.glob("ab/reports/placebo.html")
    assert "only 2 complete pairs" in report.read_text()
    subprocess.run("abkit report ab/data/placebo -o direct.html", shell=True, cwd=repo, check=True)
    assert "only 2 complete pairs" in (repo / "direct.html").read_text()
