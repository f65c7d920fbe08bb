import pickle

import pytest

from abkit.cluster import bundle, host
from abkit.cluster.host import Disk
from abkit.experiment.config import read_experiment
from abkit.worker.command import Away
from abkit.worker.local import open_lanes
from abkit.worker.protocol import Job
from tests.support import FIX, agent, is_task, wait_for


def ask(token, name, *arguments, archive=None):
    return pickle.loads(host.answer(pickle.dumps((token, name, arguments)), archive))


@pytest.fixture
def opened(project):
    """Begin a Host as a harness would, and return its lane's place."""
    with open_lanes(experiment := read_experiment(project.folder)) as lanes:
        described, archive = (
            bundle.describe(experiment, lanes.starts),
            bundle.pack(experiment, lanes.starts, project.root / "b"),
        )

    def open_host(token, caller="harness"):
        ask(token, "greet", host.Greeting("1", caller, 1, 60, described.key))
        return ask(token, "open", described, archive=archive)[1][0]

    yield open_host
    for token in list(host._hosts):
        ask(token, "close")
    wait_for(lambda: not host._hosts)


@pytest.mark.slow
def test_a_replayed_booking_starts_no_second_agent(opened, serve):
    stand_in, job = serve(agent(FIX)), Job("0001-1", "add", "A")
    place = opened("first")
    ask("first", "of_worker", 0, [], "prepare", "add", "A")
    finished = ask("first", "of_worker", 0, [], "run", job)
    assert isinstance(ask("first", "of_worker", 0, [], "run", job), Away) and not Disk("1").is_over(place)

    opened("second")  # as after a restart
    assert isinstance(ask("first", "of_worker", 0, [], "run", Job("0002-1", "add", "A")), Away)
    assert sum(is_task(request) and not request.results for request in stand_in.seen) == 1
    wait_for(lambda: ask("second", "is_over", place))
    assert ask("second", "of_worker", 0, [], "recall", job).transcript == finished.transcript
    assert ask("second", "of_worker", 0, [], "regrade", [job])[0][1].grade.passed


def test_workers_that_share_a_disk_get_different_lanes(opened):
    first, second = opened("first").split("/"), opened("second", caller="another").split("/")
    assert first[0] == second[0] and (first[1], second[1]) == ("1", "2")
