import threading

import pytest

from tests.cluster.processes import Cluster
from tests.support import FIX, agent, is_task


class Api:
    """A scripted model that fixes the task, and can hold the agent or verify at a chosen moment."""

    def __init__(self):
        self.model = agent(FIX)
        self.hold_when = lambda request: False
        self.is_holding, self.released = threading.Event(), threading.Event()
        self.starts = []  # the key of each start of an agent on a task

    def __call__(self, request):
        if is_task(request) and not request.results:
            self.starts.append(request.headers["x-api-key"])
        if is_task(request) and not self.is_holding.is_set() and self.hold_when(request):
            self.is_holding.set()
            self.released.wait(120)
        return self.model(request)


@pytest.fixture
def api():
    scripted = Api()
    yield scripted
    scripted.released.set()


@pytest.fixture
def cluster(project, serve, api):
    project.task("add", solution=project.solution)
    with Cluster(project.root, serve(api).env) as running:
        yield running
