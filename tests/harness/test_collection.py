"""What the harness decides, with workers that run no CLI."""

import itertools
import json
import random
import re
import time

import pytest

import abkit
from abkit.errors import AbkitError, Stopped
from abkit.experiment.config import TTL_SECONDS
from abkit.experiment.frozen_plan import read_plan, write_plan
from abkit.harness import runner
from abkit.harness.free_check import check
from tests.harness.fake_site import Run


def collect(project, **options):
    abkit.collect(project.folder, spend=True, **options)


def add_tasks(project, count, first=0):
    for number in range(first, first + count):
        project.task(f"t{number}")


def booked(project):
    return sum(attempt.cost_usd for attempt in project.attempts)


def test_pairs_run_back_to_back_in_alternating_order_and_only_once(project, site):
    project.task("sum", kind="bug")
    project.set(reps=2)
    site.agent = lambda job: Run(passes=job.task == "add")
    for _ in range(2):
        collect(project)
    order = "sum A, sum B, add B, add A, sum B, sum A, add A, add B"
    assert ", ".join(f"{job.task} {job.arm}" for job in site.runs) == order
    assert ", ".join(f"{row['task']} {row['cond']}" for row in project.rows) == order
    assert all(row["ok"] == (row["kind"] == "") for row in project.rows)
    assert booked(project) == pytest.approx(site.spent) and site.kept == {}


def test_nothing_starts_without_consent(project, site, capsys):
    for spend in (False, "yes", lambda: False):
        abkit.collect(project.folder, spend=spend)
    assert site.started == [] and project.attempts == [] and "Worst case: $" in capsys.readouterr().err


def test_a_pair_stays_on_one_worker(project, site):
    project.set(reps=12)
    collect(project, jobs=3)
    workers = {(attempt.rep, attempt.arm): attempt.lane for attempt in project.attempts if attempt.purpose == "run"}
    assert all(workers[rep, "A"] == workers[rep, "B"] for rep in range(1, 13))


def test_an_attempt_that_the_api_fails_is_void_booked_and_tried_again(project, site):
    errors = ["rate_limit"] * 2
    site.agent = lambda job: Run(error=errors.pop() if errors else "")
    collect(project)
    assert [attempt.void for attempt in project.attempts if attempt.void] == ["rate_limit"] * 2
    assert len(project.rows) == 2 and booked(project) == pytest.approx(site.spent)
    assert list(abkit.load(project.folder)["void_usd"].fillna(0)) == [0.02, 0]


def test_after_a_rate_limit_the_pause_is_longer_than_any_that_the_cli_makes(project, site, monkeypatch):
    errors, pauses_s = ["rate_limit", "server_error"], []
    site.agent = lambda job: Run(error=errors.pop() if errors else "")
    monkeypatch.setattr(runner, "BACK_OFF_S", (5, 5))
    monkeypatch.setattr(runner.Runner, "_sleep", lambda _, seconds: pauses_s.append(seconds))
    collect(project)
    assert pauses_s == [5, 100]


@pytest.mark.slow
def test_a_keep_does_not_rest_on_tries_that_failed_in_one_arm_and_were_paid_for_again(project, site):
    tries, noise = itertools.count(), random.Random(0)

    def breaks_a_third_of_b(job):
        usd = noise.uniform(0.09, 0.11)
        return Run(usd) if job.arm == "A" else Run(0.8 * usd, error="" if next(tries) % 3 else "server_error")

    site.agent = breaks_a_third_of_b
    add_tasks(project, 23)
    collect(project)
    assert abkit.compare(abkit.load(project.folder)).reason == "lost_runs"


def test_the_reserve_covers_an_uncached_call_at_the_largest_context(project, site):
    site.agent = lambda job: Run(usd=0.5, context=800_000)  # $2.00 to write to the cache
    project.set(reps=2, budget_usd=6, agent={"max_budget_usd": 1})
    with pytest.raises(Stopped, match=r"next runs could cost \$6\.0"):
        collect(project)


def test_an_overrun_is_said_though_collection_is_complete(project, site, capsys):
    site.agent = lambda job: Run(usd=0.16 if job.arm == "A" else 9)
    project.set(budget_usd=8)
    for _ in range(2):
        collect(project)
        assert "$9.16 is spent, which is $1.16 over the budget of $8.00" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("failure", "message", "tries"),
    [
        (Run(error="authentication_failed"), "Export a valid key", 1),
        (Run(error="billing_error"), "no credit", 1),
        (Run(error="model_not_found"), "Correct `model`", 1),
        (Run(error="rate_limit", said="You have hit your usage limit"), "Come back when it resets", 1),
        (Run(error="server_error"), "4 attempts in a row failed", 4),
    ],
)
def test_a_lasting_failure_stops_with_what_to_do_and_resumes(project, site, failure, message, tries):
    site.agent = lambda job: failure
    with pytest.raises(Stopped, match=message):
        collect(project)
    assert project.rows == [] and len(site.runs) == tries
    site.agent = lambda job: Run()
    collect(project)
    assert [row["ok"] for row in project.rows] == [True, True]


def test_a_cli_that_updates_itself_stops_collection(project, site, capsys):
    def updating(job):
        site.cli_version = "9.9"
        return Run()

    site.agent = updating
    project.set(reps=2)
    with pytest.raises(Stopped, match=r"version of Claude Code changed from 1\.0 to 9\.9"):
        collect(project)
    with pytest.raises(AbkitError, match="since the plan was frozen, the version of Claude Code changed"):
        collect(project)
    assert len(project.rows) == 2
    check(project.folder)
    assert "STALE: since these results were measured, the version of Claude Code" in capsys.readouterr().out


def test_the_budget_holds_across_workers_and_resumes_and_ends_in_a_final_look(project, site):
    site.agent = lambda job: Run(usd=0.07)
    for name in ("b", "c"):
        project.task(name)
    project.set(reps=6, budget_usd=1.3, agent={"max_budget_usd": 0.08})
    for resume in range(3):
        with pytest.raises(Stopped, match="budget"):
            collect(project, jobs=3)
        if not resume:  # as if it had been interrupted just before
            write_plan(project.folder, read_plan(project.folder).model_copy(update={"budget_stop": None}))
    assert read_plan(project.folder).extensions == []
    assert 0.8 < site.spent <= 1.3 and len(project.rows) % 2 == 0
    comparison = abkit.compare(abkit.load(project.folder))
    assert comparison.arms["A"].runs == read_plan(project.folder).budget_stop >= 6
    assert any("budget ran out" in warning for warning in comparison.warnings)


def test_a_budget_too_small_for_one_pair_is_refused(project, site):
    project.set(budget_usd=5)
    with pytest.raises(AbkitError, match="next pair could cost"):
        collect(project)


def test_the_users_prices_set_the_worst_case(project, site):
    prices = "input = 1\noutput = 1\ncache_read = 1\nwrite_5m = 20000\nwrite_1h = 1\n"
    (project.folder / "prices.toml").write_text(f"format = 1\n[models.claude-sonnet-5-5]\n{prices}")
    with pytest.raises(AbkitError, match=r"next pair could cost \$126"):
        collect(project)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent": {"model": "claude-haiku-5-5"}}, "arm A: model changed from claude-sonnet-5-5 to claude-haiku-5-5"),
        ({"arms": {"A": {}, "B": {"append_system_prompt": "Other."}}}, "arm B: rules changed"),
        ({"verify": "true"}, "task add: the front matter changed"),
        ({"prompt": "Fix add, differently."}, "task add: the prompt changed"),
    ],
)
def test_a_changed_design_cannot_resume_and_makes_the_results_stale(project, site, capsys, change, message):
    collect(project)
    project.task("add", change.pop("prompt", None))
    project.set(reps=2, **change)
    with pytest.raises(AbkitError, match=message):
        collect(project)
    check(project.folder)
    assert f"STALE: since these results were measured, {message}" in capsys.readouterr().out


def test_more_repetitions_are_recorded_as_an_extension_and_fewer_are_refused(project, site):
    collect(project)
    project.set(reps=2)
    collect(project)
    assert (len(project.rows), [each.pairs for each in read_plan(project.folder).extensions]) == (4, [2])
    project.set(reps=1)
    with pytest.raises(AbkitError, match="stopping by choice would bias"):
        collect(project)


@pytest.mark.slow
def test_added_tasks_extend_an_experiment_only_while_its_question_is_open(project, site):
    noise = random.Random(0)
    site.agent = lambda job: Run(usd={"A": 2, "B": 1}[job.arm] * noise.uniform(0.008, 0.012))
    add_tasks(project, 4)
    project.set(reps=2)
    collect(project)
    assert abkit.compare(abkit.load(project.folder)).reason == "success_unproven"

    add_tasks(project, 20, first=4)
    collect(project)
    found = abkit.compare(abkit.load(project.folder))
    assert (found.verdict, found.confidence, len(site.runs)) == ("keep", 0.975, 2 * (5 * 2 + 20))

    add_tasks(project, 1, first=24)
    collect(project)
    assert len(site.runs) == 60 and len(read_plan(project.folder).extensions) == 1


@pytest.mark.slow
def test_an_extension_does_not_pay_again_for_a_treatment_that_is_decided(project, site):
    noise = random.Random(0)
    site.agent = lambda job: Run(usd={"A": 2, "B": 1, "C": 6}[job.arm] * noise.uniform(0.008, 0.012))
    add_tasks(project, 11)
    project.set(arms={"A": {}, "B": {}, "C": {}})
    collect(project)
    add_tasks(project, 24, first=11)
    collect(project)
    runs = abkit.load(project.folder)
    assert runs["cond"].value_counts().to_dict() == {"A": 36, "B": 36, "C": 12}
    assert [abkit.compare(runs, treatment=arm).reason for arm in "BC"] == ["saves", "costs_more"]


def test_a_task_that_is_added_before_the_end_is_not_run_and_does_not_stop_a_resume(project, site):
    site.agent = lambda job: Run(error="billing_error" if job.arm == "B" else "")
    with pytest.raises(Stopped):
        collect(project)
    add_tasks(project, 1)
    site.agent = lambda job: Run()
    collect(project)
    assert [row["task"] for row in project.rows] == ["add", "add"]


@pytest.mark.parametrize(("tasks", "runs"), [(5, 60), (12, 72), (40, 80)])
def test_with_no_plan_and_no_reps_only_few_tasks_are_repeated(project, site, capsys, tasks, runs):
    add_tasks(project, tasks - 1)
    del project.config["reps"]
    project.set()
    abkit.collect(project.folder)
    assert f"To run: {runs} runs on {tasks} tasks" in capsys.readouterr().err


@pytest.mark.parametrize(("ttl_s", "warm_ups"), [(300, 2), (0, 4)])
def test_an_arm_is_warmed_up_whenever_its_cache_may_have_expired(project, site, monkeypatch, ttl_s, warm_ups):
    monkeypatch.setitem(TTL_SECONDS, "5m", ttl_s)
    project.set(reps=2)
    collect(project)
    assert len(site.started) - len(site.runs) == warm_ups


def test_in_the_cold_regime_each_run_waits_out_the_cache_and_there_is_one_worker(project, site, monkeypatch):
    monkeypatch.setitem(TTL_SECONDS, "5m", 0.3)
    project.set(cache={"regime": "cold"})
    with pytest.raises(AbkitError, match="Use one job"):
        collect(project, jobs=2)
    collect(project)
    first, second = project.attempts
    assert second.started - first.ended >= 0.29


def test_a_pair_whose_runs_are_far_apart_is_flagged(project, site, monkeypatch):
    monkeypatch.setattr(runner, "SPLIT_S", 0.1)
    site.agent = lambda job: Run(error="billing_error" if job.arm == "B" else "")
    with pytest.raises(Stopped):
        collect(project)
    time.sleep(0.15)
    site.agent = lambda job: Run()
    collect(project)
    assert ["split" in row["flags"] for row in project.rows] == [False, True]


@pytest.mark.slow
def test_collection_stops_at_the_first_decisive_look_and_drops_decided_arms(project, site):
    noise = random.Random(0)
    site.agent = lambda job: Run(usd={"A": 1, "B": 3, "C": 1}[job.arm] * noise.uniform(0.008, 0.012))
    add_tasks(project, 47)
    project.set(stop_early=True, arms={"A": {}, "B": {}, "C": {}}, decision={"min_saving": 0.0})
    collect(project)
    runs = abkit.load(project.folder)
    assert (runs.cond == "B").sum() == read_plan(project.folder).looks[0] < 48
    assert abkit.compare(runs, treatment="B").reason == "costs_more"
    assert abkit.compare(runs, treatment="C").reason != "unfinished"


def test_progress_shows_runs_spend_and_time_but_no_comparison(project, site, capsys):
    collect(project)
    progress = capsys.readouterr().err.partition("0/2 runs")[2]
    assert re.search(r"2/2 runs .* left, \$0\.\d\d of \$100\.00 spent", progress)
    assert not re.search(r"\b[AB]\b|%", progress)
    assert json.loads((project.folder / "plan.json").read_text())["format"] == 2


def test_collection_pauses_once_if_every_run_fails(project, site, monkeypatch):
    monkeypatch.setattr(runner, "HOPELESS_RUNS", 2)
    site.agent = lambda job: Run(passes=False)
    project.set(reps=2)
    with pytest.raises(Stopped, match="none of the first 2 runs passed"):
        collect(project)
    collect(project)
    assert len(project.rows) == 4
