"""Wherever the harness is cut off, no finished run is paid for twice."""

import itertools

import pytest

import abkit
from abkit.errors import Stopped
from abkit.harness import store
from abkit.harness.free_check import check
from tests.harness.fake_site import FakeWorker, Run


def collect(project):
    abkit.collect(project.folder, spend=True)


def interrupt_at(patch, number):
    """Fail at the given write to the experiment's folder."""
    writes = itertools.count(1)

    def failing(write):
        def maybe_write(*args):
            if next(writes) == number:
                raise OSError(28, "No space left on device")
            write(*args)

        return maybe_write

    for owner, name in [(store, "append_ledger"), (store, "write_bytes"), (store, "write_text")]:
        patch.setattr(owner, name, failing(getattr(owner, name)))
    patch.setattr(store.results, "write_results", failing(store.results.write_results))


@pytest.mark.parametrize("write", range(1, 21))
def test_whichever_write_fails_each_run_is_paid_for_once(project, site, monkeypatch, write):
    site.agent = lambda job: Run(passes=job.arm == "A", said="Handled ENOSPC.")
    with monkeypatch.context() as patch, pytest.raises(Stopped, match="No space left"):
        interrupt_at(patch, write)
        collect(project)
    collect(project)
    assert [(row["cond"], row["ok"]) for row in project.rows] == [("A", True), ("B", False)]
    assert len(site.runs) == 2 and site.kept == {}
    assert sum(attempt.cost_usd for attempt in project.attempts) == pytest.approx(site.spent)


@pytest.fixture
def lost_run(project, site, monkeypatch):
    """Stop during the first verify, and lose that run's work."""

    def halt(*_):
        raise Stopped("Cut off.")

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(FakeWorker, "grade", halt)
        collect(project)
    site.kept.clear()


def test_lost_work_is_named_and_nothing_free_voids_it(project, site, lost_run, capsys):
    check(project.folder)
    abkit.collect(project.folder)
    assert "1 finished run are gone or incomplete: add repetition 1 of A ($0.0100)" in capsys.readouterr().err
    assert not any(attempt.void for attempt in project.attempts)
    collect(project)
    assert len(site.runs) == 3 and len(project.rows) == 2


def test_a_yes_given_before_the_loss_was_known_does_not_pay_for_it(project, site, lost_run):
    with pytest.raises(Stopped, match="To pay for that work again"):
        collect(project)
    assert len(site.runs) == 1
    collect(project)
    assert len(site.runs) == 3


def test_an_older_table_costs_nothing(project, site):
    collect(project)
    older = (project.folder / "results.csv").read_text()
    project.set(reps=2)
    collect(project)
    (project.folder / "results.csv").write_text(older)
    collect(project)
    assert len(project.rows) == len(site.runs) == 4


def test_after_a_crash_a_run_that_its_proxy_broke_still_counts_and_is_not_paid_for_again(project, site, monkeypatch):
    project.treat(proxy="true")
    site.agent = lambda job: Run(passes=False, error="server_error", status=502) if job.arm == "B" else Run()
    run = FakeWorker.run

    def crashing(worker, job):
        finished = run(worker, job)
        if job.arm == "B" and not job.is_warm_up:
            raise KeyboardInterrupt
        return finished

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(FakeWorker, "run", crashing)
        collect(project)
    collect(project)
    assert len(site.runs) == 2 and "proxy_crashed" in project.rows[1]["flags"]
