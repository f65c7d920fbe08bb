import shutil
from pathlib import Path

import pytest

from tests.support import agent


@pytest.fixture
def kit(tmp_path, machine, monkeypatch):
    """A copy of the kit that format 1 stored, as the working folder."""
    shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "kit")
    monkeypatch.chdir(tmp_path / "kit")
    return tmp_path / "kit"


@pytest.fixture
def runs_paid_for(serve):
    """Serve a model that solves the kit's tasks. Returns a function that counts the runs which it has started."""
    stand_in = serve(agent("seq 300", "echo 'a + b' > calc.txt"))
    return lambda: sum("Fix add" in request.prompt and not request.results for request in stand_in.seen)
