import shutil

import pytest

from abkit.errors import AbkitError
from abkit.experiment.config import read_experiment
from abkit.harness.free_check import prove_tasks
from abkit.worker.check.task_check import judge
from abkit.worker.local import open_lanes
from abkit.worker.proof import proof_of, trial
from tests.support import commit, write_files


@pytest.fixture
def tally(project):
    """A folder that verify may write to. The task's verify adds a line to `verifies` in it."""
    (tally := project.root / "tally").mkdir()
    project.set(sandbox={"writable": [str(tally)]}, verify=f"echo >> {tally}/verifies; bin/verify")
    project.task("add", solution=project.solution)
    return tally


def verifies(tally):
    """Return how often verify has run since this was last asked."""
    (tally / "verifies").touch()
    count = len((tally / "verifies").read_text())
    (tally / "verifies").unlink()
    return count


def test_a_task_is_tried_once_whatever_its_name_its_prompt_and_its_experiment(project, tally, capsys):
    prove_tasks(project.folder)
    assert verifies(tally) == 2
    (project.tasks / "add.md").unlink()
    project.task("renamed", prompt="Other words.", solution=project.solution)
    other = shutil.copytree(project.folder, project.folder.with_name("other"))
    with open_lanes(read_experiment(project.folder)) as lanes:
        lanes.clear()
        lanes.require_sound_tasks()
        lanes.worker(2).prepare("renamed", "B")
    prove_tasks(other)
    assert verifies(tally) == 0 and "ok   renamed" in capsys.readouterr().out


def test_trials_that_were_run_elsewhere_make_a_proof(project, tally):
    with open_lanes(read_experiment(project.folder)) as lanes:
        lane, start = lanes.lane(2), lanes.starts.by_task["add"]
        assert judge(lane, start, trial(lane, start, solved=False), trial(lane, start, solved=True)) is None
    prove_tasks(project.folder)
    assert verifies(tally) == 2


@pytest.mark.parametrize(
    "change", [{"setup": "true"}, {"reset": "true"}, {"agent": {"env": {"A": "1"}}}, {"exclude": ["CLAUDE.md"]}]
)
def test_a_proof_does_not_outlast_a_change_that_could_undo_it(project, tally, change):
    prove_tasks(project.folder)
    project.set(**change)
    prove_tasks(project.folder)
    assert verifies(tally) == 4


@pytest.mark.slow
def test_a_proof_does_not_outlast_a_change_to_the_script_that_setup_runs(project, tally):
    project.set(setup='sh "$ABKIT_EXPERIMENT/setup.sh"')
    write_files(project.folder, {"setup.sh": "true"})
    prove_tasks(project.folder)
    write_files(project.folder, {"setup.sh": "rm tests/check.py"})
    with pytest.raises(AbkitError, match="1 of 1 tasks are unsound"):
        prove_tasks(project.folder)


@pytest.mark.slow
@pytest.mark.parametrize("test", ["import random\nrandom.random()\n", "print('1 flaky')\n"])
def test_a_task_that_may_be_flaky_is_tried_three_times(project, tally, test):
    project.task("add", solution=commit(project.repo, {"tests/added.py": test}))
    prove_tasks(project.folder)
    assert verifies(tally) == 6


def test_a_solution_that_fails_only_at_first_is_called_flaky(project, tally, capsys):
    project.set(verify=f"bin/verify && (test -e {tally}/seen || ! touch {tally}/seen)")
    with pytest.raises(AbkitError, match="unsound"):
        prove_tasks(project.folder)
    assert "different answers" in capsys.readouterr().out


def test_jobs_set_tasks_up_side_by_side(project, tally, capsys):
    waits_for_both = "for _ in $(seq 300); do test -e 1 -a -e 2 && exit; sleep 0.1; done; false"
    project.set(setup=f"cd {tally}; touch $ABKIT_LANE; {waits_for_both}")
    project.task("other", solution=commit(project.repo, {}))
    prove_tasks(project.folder, jobs=2)
    assert capsys.readouterr().out.count("ok   ") == 2


@pytest.mark.slow
def test_a_task_that_fails_only_beside_others_is_tried_alone(project, tally, capsys):
    project.set(verify="test $ABKIT_LANE = 1 && bin/verify")
    project.task("other", solution=commit(project.repo, {}))
    prove_tasks(project.folder, jobs=2)
    assert capsys.readouterr().out.count("ok   ") == 2


@pytest.mark.slow
def test_a_start_that_holds_a_later_steps_solution_is_refused_though_both_are_proven(project):
    project.task("add", solution=project.solution)
    half = commit(project.repo, {"half.py": ""})
    project.task("half", commit=project.solution, solution=half, verify="test -f half.py")
    prove_tasks(project.folder)
    project.task("add", commit=project.start, solution=project.solution, conversation="sums", step=2)
    project.task("half", commit=project.solution, solution=half, verify="test -f half.py", conversation="sums", step=1)
    refusal = pytest.raises(AbkitError, match=r"add\.md: its solution is already in .* half\.md.*oldest first")
    with open_lanes(read_experiment(project.folder)) as lanes, refusal:
        lanes.require_sound_tasks()
    project.task("half", commit=project.solution, solution=half, verify="test -f half.py", conversation="sums", step=3)
    prove_tasks(project.folder)


def test_a_follow_up_whose_first_step_is_gone_is_refused_though_it_is_proven(project, capsys):
    project.task("add", conversation="sums", step=1)
    prove_tasks(project.folder)
    project.task("add", conversation="sums", step=2)
    with pytest.raises(AbkitError, match="1 of 1 tasks are unsound"):
        prove_tasks(project.folder)
    assert "add.md: step 2 has no `commit`" in capsys.readouterr().out
    project.task("add", conversation="sums", step=2, commit=project.start)
    prove_tasks(project.folder)


@pytest.mark.slow
def test_a_follow_up_that_the_step_before_has_solved_is_refused_whatever_was_proven(project, capsys):
    half = commit(project.repo, {"half.py": ""})
    project.task("add", conversation="sums", step=1, solution=project.solution)
    project.task("half", conversation="sums", step=2, solution=half, verify="test -f half.py")
    prove_tasks(project.folder)
    project.task("add", conversation="sums", step=1, solution=half)
    with open_lanes(read_experiment(project.folder)) as lanes:
        proof_of(lanes.lane(), lanes.starts.by_task["half"])  # as a worker does before a run
    with pytest.raises(AbkitError, match="1 of 2 tasks are unsound"):
        prove_tasks(project.folder)
    assert "half.md: verify already passes with the solution of add.md" in capsys.readouterr().out
