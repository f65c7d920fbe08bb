import contextlib
import json
import os
import signal

import pytest

from abkit.claude.stand_in import StandIn
from abkit.harness import runner
from abkit.worker.sandbox import bubblewrap
from example.demo import clean_environment
from tests.support import SHARED, Project, write_files


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A home of its own, the project's own CLI, and none of this machine's settings or credentials."""
    env = clean_environment(tmp_path / "home")
    for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(runner, "BACK_OFF_S", (0, 0, 0))
    return tmp_path / "home"


@pytest.fixture
def project(tmp_path, machine):
    return Project(tmp_path)


@pytest.fixture
def export(machine, monkeypatch):
    """Set variables as a user would: in the environment, or under `env` in Claude Code's settings."""

    def set_variables(variables, place="environment"):
        if place == "settings":
            write_files(machine, {".claude/settings.json": json.dumps({"env": variables})})
        else:
            for name, value in variables.items():
                monkeypatch.setenv(name, value)

    return set_variables


@pytest.fixture
def serve(machine, monkeypatch, pytestconfig):
    """Put a scripted model where the paid API would be. Returns the stand-in, which keeps what it was asked."""
    with contextlib.ExitStack() as stack:

        def start(model):
            def answer(request):
                if signal.getitimer(signal.ITIMER_REAL)[0]:  # the test has not hung, so its time limit starts anew
                    signal.setitimer(signal.ITIMER_REAL, float(pytestconfig.getini("timeout")))
                stand_in.seen.append(request)
                return model(request)

            stand_in = StandIn(answer)
            stand_in.seen = []
            stack.enter_context(stand_in)
            for name, value in (stand_in.env | {"CLAUDE_CODE_MAX_RETRIES": "0"}).items():
                monkeypatch.setenv(name, value)
            return stand_in

        yield start


@pytest.fixture
def sandbox():
    if not bubblewrap():
        pytest.skip("bubblewrap does not work here")


@pytest.fixture(params=["required", "off"])
def either_sandbox(request, project):
    if request.param == "required":
        request.getfixturevalue("sandbox")
    project.set(sandbox={"mode": request.param})


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return SHARED


def pytest_collection_modifyitems(items):
    """The tests of a release are never edited, so its slow ones are marked here."""
    slow = ("test_the_kits_", "test_a_pilot_is_not_paid_for_again", "test_a_program_that_plans_and_collects")
    for item in items:
        if item.path.parent.name == "released" and item.name.startswith(slow):
            item.add_marker(pytest.mark.slow)
