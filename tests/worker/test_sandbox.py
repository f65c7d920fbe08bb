import os
import sys

import pytest

from abkit.errors import AbkitError
from abkit.harness.free_check import check
from abkit.worker import sandbox
from tests.support import write_files


def install_bwrap(project, export, script):
    write_files(project.root, {"bin/bwrap": f"#!/bin/sh\n{script}\n"})
    export({"PATH": f"{project.root / 'bin'}:{os.environ['PATH']}"})


def test_a_bubblewrap_that_fails_shows_its_error(project, export):
    install_bwrap(project, export, "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    project.set(sandbox={"mode": "required"})
    assert sandbox.bubblewrap() is None
    with pytest.raises(AbkitError, match=r"installed, but fails .*uid map"):
        check(project.folder)


def test_a_bubblewrap_that_works_is_no_problem(project, export):
    install_bwrap(project, export, "exit 0")
    assert (sandbox.problem(), sandbox.bubblewrap()) == ("", str(project.root / "bin/bwrap"))


@pytest.mark.parametrize(("system", "said"), [("linux", "apt install bubblewrap"), ("darwin", "only on Linux")])
def test_a_missing_bubblewrap_gets_advice_that_fits_the_system(tmp_path, monkeypatch, system, said):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", system)
    assert said in sandbox.problem()
