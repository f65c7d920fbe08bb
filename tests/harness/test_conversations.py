"""Several prompts in one context: what the model is sent, what each step is charged, and what a stop leaves."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

import abkit
from abkit.claude.stand_in import Reply, content_of, prompt_blocks
from abkit.claude.stream import parse
from abkit.errors import AbkitError, Stopped
from abkit.experiment.frozen_plan import read_plan
from abkit.harness import runner
from abkit.worker import run as worker_run
from abkit.worker.folders import cache_folder
from abkit.worker.run import CODE_HAS_MOVED
from benchmarks.conversations import saving
from tests.harness.fake_site import Run
from tests.made_up_secrets import SHAPED
from tests.support import (
    FIX,
    SUMMARY,
    agent_by_step,
    asks_for_summary,
    assistant,
    commit,
    contents,
    result,
    wait_for,
    write_events,
)

STEPS = ("one", "two", "three")
LONG = "seq 1000 3000"  # output that dwarfs a prompt
EACH_FIXES = agent_by_step(one=[f"{LONG}; {FIX}"], two=[f"echo second; {FIX}"], three=[FIX])


def blocks(request):
    return [content_of(block) for block in prompt_blocks(request.body)]


def requests_for(stand_in, task, arm):
    """Return the agent's requests in one step. Arm B is the one that is told to be terse."""
    own = [each for each in stand_in.seen if ("Be terse." in each.text) == (arm == "B") and not asks_for_summary(each)]
    return [each for each in own if each.text.rpartition("Fix add (")[2].startswith(task)]


def row_of(project, task, arm):
    return next(row for row in project.rows if (row["task"], row["cond"]) == (task, arm))


def paid_usd(project):
    others = [attempt for attempt in project.attempts if attempt.void or attempt.purpose == "warm-up"]
    return sum(row["cost_usd"] for row in project.rows) + sum(attempt.cost_usd for attempt in others)


@pytest.mark.slow
@pytest.mark.parametrize("between", ["/clear", "/compact"])
def test_a_step_holds_the_earlier_ones_unless_they_are_cleared_or_compacted(project, serve, between):
    project.converse("sums", *STEPS)
    project.treat(between=between, append_system_prompt="Be terse.")
    stand_in = serve(EACH_FIXES)
    abkit.collect(project.folder, spend=True)

    assert [(row["cond"], row["conversation"], row["step"], row["ok"]) for row in project.rows] == [
        (arm, "sums", step, True) for arm in "AB" for step in (1, 2, 3)
    ]
    before, third = requests_for(stand_in, "two", "A")[-1], requests_for(stand_in, "three", "A")[0]
    assert blocks(third)[: len(blocks(before))] == blocks(before)
    assert "(one)" in third.text and "2999" in third.results[0].text and third.text.count(CODE_HAS_MOVED) == 2
    assert row_of(project, "three", "A")["first_read"] >= before.tokens
    treated = requests_for(stand_in, "three", "B")[0]
    assert "(one)" not in treated.text and "(two)" not in treated.text and not treated.results
    assert (SUMMARY in treated.text) == (between == "/compact")
    assert [row["compactions"] for row in project.rows] == [0, 0, 0, 0, *[between == "/compact"] * 2]
    assert sum(attempt.purpose == "warm-up" for attempt in project.attempts) == 2
    assert paid_usd(project) == pytest.approx(sum(stand_in.served_usd))
    assert not (project.folder / "pending").exists()

    runs = abkit.load(project.folder).set_index(["cond", "step"])
    assert (runs["unexplained_usd"].abs() < 0.05 * runs["cost_usd"]).all()
    assert runs["prompt_usd"]["A", 3] == pytest.approx(runs["prompt_usd"]["A", 2], rel=0.2)
    assert (runs["compaction_usd"] > 0).tolist() == (runs["compactions"] > 0).tolist()


def follow_up(project):
    """Step one fixes add(). Step two has no commit, and its solution brings double() with a test."""
    files = {"tests/double.py": "import calc\n\nassert calc.double(2) == 4\n"}
    files["calc.py"] = "def add(a, b):\n    return a + b\n\n\ndef double(a):\n    return add(a, a)\n"
    project.converse("sums", "one", solution=project.solution)
    project.task("two", conversation="sums", step=5, solution=commit(project.repo, files))


DOUBLE = "test -e tests/double.py -a -s notes.bin && printf 'def double(a):\\n    return add(a, a)\\n' >> calc.py"
NOTES = "printf '\\0\\377' > notes.bin"


@pytest.mark.slow
def test_a_step_with_no_commit_goes_on_from_the_agents_work_and_one_with_a_commit_does_not(project, serve):
    follow_up(project)
    project.task("three", conversation="sums", step=6, commit=project.start)
    stand_in = serve(agent_by_step(one=[f"{FIX}; {NOTES}"], two=[DOUBLE], three=["cat calc.py; ls"]))
    abkit.collect(project.folder, spend=True)
    assert [(row["step"], row["ok"]) for row in project.rows] == [(1, True), (5, True), (6, False)] * 2
    assert CODE_HAS_MOVED not in requests_for(stand_in, "two", "A")[0].text
    seen = requests_for(stand_in, "three", "A")[-1].results[-1].text
    assert "a - b" in seen and "notes.bin" not in seen
    assert read_plan(project.folder).continuing == ["two"]


@pytest.mark.slow
@pytest.mark.parametrize("lanes", ["kept", "lost"])
def test_after_a_kill_a_conversation_goes_on_from_its_last_step_with_a_warm_cache(project, serve, monkeypatch, lanes):
    (gate := project.root / "gate").mkdir()
    follow_up(project)
    project.set(sandbox={"writable": [str(gate)]})
    monkeypatch.setenv("SHOP_TOKEN", token := "shop-0123456789abcdef")
    template, secret = SHAPED["Slack webhook"]
    wait = f"[ -e {gate}/waiting ] || {{ touch {gate}/waiting; sleep 600; }}"
    first = f"{LONG}; echo $SHOP_TOKEN $PWD {template.format(secret)}; {FIX}; {NOTES}"
    stand_in = serve(agent_by_step(one=[first], two=[wait, DOUBLE]))
    command = [sys.executable, "-m", "abkit", "collect", project.folder, "--yes"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as collector:
        wait_for((gate / "waiting").exists)
        collector.send_signal(signal.SIGKILL)
    wait_for(lambda: not project.processes())
    (saved,) = project.folder.glob("pending/after-*")
    assert token.encode() not in saved.read_bytes() and secret.encode() not in saved.read_bytes()
    assert saved.parent.stat().st_mode & 0o077 == 0 and (saved.parent / ".gitignore").read_text() == "*\n"
    as_it_was = requests_for(stand_in, "two", "A")[0]
    if lanes == "lost":
        for log in cache_folder().glob("*/lane-*/*.session"):
            log.unlink()
    stand_in.cache.expires.clear()

    abkit.collect(project.folder, spend=True)
    assert [row["ok"] for row in project.rows] == [True] * 4
    assert sum(not request.results for request in requests_for(stand_in, "one", "A")) == 1
    resumed = requests_for(stand_in, "two", "A")[-1].results[0].text
    workspace = as_it_was.results[0].text.split()[-2]
    assert resumed == as_it_was.results[0].text if lanes == "kept" else workspace in resumed and token not in resumed
    assert row_of(project, "two", "A")["cost_usd"] == pytest.approx(row_of(project, "two", "B")["cost_usd"], rel=0.15)
    assert paid_usd(project) == pytest.approx(sum(stand_in.served_usd), rel=0.02)
    assert not any(token.encode() in data for _, data in contents(project.folder).values() if data)


@pytest.mark.slow
def test_a_void_step_is_tried_again_from_the_same_context_and_a_failed_compaction_is_passed_over(project, serve):
    project.converse("sums", "one", "two")
    project.treat(between="/compact", append_system_prompt="Be terse.")
    failures, outages = [Reply("Busy", status=500)], [Reply("Busy", status=529)]

    def model(request):
        if asks_for_summary(request):
            return outages.pop() if outages else Reply("prompt is too long", status=400)
        return failures.pop() if failures and len(request.results) == 2 else EACH_FIXES(request)

    stand_in = serve(model)
    abkit.collect(project.folder, spend=True)
    assert [(attempt.task, attempt.arm) for attempt in project.attempts if attempt.void] == [("two", "A"), ("two", "B")]
    first, _, again, _ = requests_for(stand_in, "two", "A")
    assert blocks(again) == blocks(first)
    assert [(row["ok"], row["compactions"]) for row in project.rows] == [(True, 0)] * 4
    assert paid_usd(project) == pytest.approx(sum(stand_in.served_usd))


def test_a_step_that_is_cut_off_after_its_compaction_has_not_finished(tmp_path):
    events = [{"type": "system", "subtype": "compact_boundary"}, result(local_command="compact"), assistant()]
    run = parse(write_events(tmp_path / "run.jsonl", *events))
    assert (run.outcome, run.compactions, run.cost_usd) == ("interrupted", [0], 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "refusal"), [({"command": "env claude"}, "invalid"), ({}, "prompt is too long")])
def test_a_context_that_is_refused_fails_its_later_steps_and_blocks_nothing(project, serve, arm, refusal):
    project.converse("sums", "one", "two")
    project.treat(append_system_prompt="Be terse.", **arm)
    serve(lambda each: Reply(refusal, status=400) if "Be terse." in each.text and each.results else EACH_FIXES(each))
    abkit.collect(project.folder, spend=True)
    assert not any(attempt.void for attempt in project.attempts) and not row_of(project, "two", "B")["ok"]
    assert abkit.compare(abkit.load(project.folder)).arms["B"].runs == 2


@pytest.mark.slow
@pytest.mark.parametrize("change", ["name", "commit"])
def test_a_pilot_that_was_cut_short_begins_a_changed_conversation_anew(project, site, change):
    project.converse("sums", *STEPS)
    stop_at(site, "two", "A")
    with pytest.raises(Stopped):
        abkit.plan(project.folder, spend=True)
    project.converse(*(["renamed", *STEPS] if change == "name" else ["sums", *STEPS]))
    if change == "commit":
        project.task("two", conversation="sums", step=2)
    site.agent, paid = lambda job: Run(), len(site.runs)
    abkit.plan(project.folder, spend=True)
    assert [job.task for job in site.runs[paid:]] == [*STEPS, *STEPS]


def test_a_pilot_lays_no_work_on_another_commit(project, site):
    project.converse("sums", "one", "two", commit=None)
    stop_at(site, "two", "A")
    with pytest.raises(Stopped):
        abkit.plan(project.folder, spend=True)
    site.commit = "later"
    with pytest.raises(Stopped, match="Nothing was spent"):
        abkit.plan(project.folder, spend=True)


@pytest.mark.slow
def test_a_login_resumes_a_conversation_and_leaves_no_log_in_the_users_history(
    project, serve, machine, either_sandbox, monkeypatch
):
    project.converse("sums", "one", "two")
    login = {"claudeAiOauth": {"accessToken": "made-up-login", "expiresAt": 4e12, "scopes": ["user:inference"]}}
    (machine / ".claude" / "projects").mkdir(parents=True)
    (machine / ".claude" / ".credentials.json").write_text(json.dumps(login))
    stand_in = serve(EACH_FIXES)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    abkit.collect(project.folder, spend=True)
    resumed = requests_for(stand_in, "two", "A")[0]
    assert "(one)" in resumed.text and "made-up-login" in resumed.headers["authorization"]
    assert not list((machine / ".claude").rglob("*.jsonl"))


@pytest.mark.slow
def test_a_cli_that_would_charge_a_step_for_the_earlier_ones_is_refused_for_free(project, serve, monkeypatch):
    project.converse("sums", "one", "two")
    stand_in, read = serve(EACH_FIXES), worker_run._field
    monkeypatch.setattr(worker_run, "_field", lambda line, name: read(line, name).replace("cost-state", "other"))
    with pytest.raises(AbkitError, match="steps would not add up to its bill"):
        abkit.collect(project.folder, spend=True)
    assert not stand_in.seen


def test_one_arm_goes_through_a_conversation_and_then_the_other_on_one_worker(project, site):
    for name in "wxyz":
        project.converse(name, f"{name}-c", f"{name}-b", f"{name}-a")
    abkit.collect(project.folder, spend=True, jobs=2)
    orders = []
    for name in "wxyz":
        own = [(worker, job) for worker, job, _ in site.started if job.task[0] == name and not job.is_warm_up]
        assert len({worker for worker, _ in own}) == 1
        assert "".join(job.task[-1] for _, job in own) == "cbacba"
        orders.append("".join(job.arm for _, job in own))
    assert sorted(orders) == ["AAABBB", "AAABBB", "BBBAAA", "BBBAAA"]
    handed = {(task, arm): earlier and earlier.context for task, arm, earlier in site.handed}
    assert (handed["w-c", "B"], handed["w-b", "B"], handed["w-a", "A"]) == (None, b"w-c in B", b"w-b in A")
    assert not any("split" in (row["flags"] or "") for row in project.rows)


def stop_at(site, task, arm):
    site.agent = lambda job: Run(error="billing_error") if (job.task, job.arm) == (task, arm) else Run()


def test_a_pause_between_the_two_conversations_splits_every_step(project, site, monkeypatch):
    project.converse("sums", *STEPS)
    stop_at(site, "one", "B")
    with pytest.raises(Stopped):
        abkit.collect(project.folder, spend=True)
    site.agent, now = lambda job: Run(), runner.time.time
    monkeypatch.setattr(runner.time, "time", lambda: now() + 2 * runner.SPLIT_S)
    abkit.collect(project.folder, spend=True)
    assert [row["flags"] == "split" for row in project.rows] == [False] * 3 + [True] * 3


def test_the_budget_reserves_one_step_at_a_time_and_a_stop_counts_whole_conversations(project, site):
    for name in "wxyz":
        project.converse(name, f"{name}-a", f"{name}-b", f"{name}-c")
    project.set(agent={"max_budget_usd": 1}, budget_usd=22.9)
    site.agent = lambda job: Run(usd=1)
    with pytest.raises(Stopped, match="at the budget"):
        abkit.collect(project.folder, spend=True)
    assert len(project.rows) == 22 and site.spent <= 22.9  # a whole conversation's worst case would have stopped at 18
    assert read_plan(project.folder).budget_stop == 9
    project.set(budget_usd=100)
    abkit.collect(project.folder, spend=True)
    assert len(project.rows) == len(site.runs) == 24


def test_a_conversation_whose_context_is_gone_begins_anew_only_once_the_user_knows(project, site, capsys):
    project.converse("sums", *STEPS)
    stop_at(site, "three", "B")
    with pytest.raises(Stopped):
        abkit.collect(project.folder, spend=True)
    shutil.rmtree(project.folder / "pending")
    site.agent, paid = lambda job: Run(), len(site.runs)
    with pytest.raises(Stopped, match="Nothing was spent"):
        abkit.collect(project.folder, spend=True)
    assert "2 finished runs are gone" in capsys.readouterr().err and len(site.runs) == paid
    abkit.collect(project.folder, spend=True)
    assert [(job.task, job.arm) for job in site.runs[paid:]] == [(step, "B") for step in STEPS]
    assert len(project.rows) == 6


@pytest.mark.parametrize("change", [{"step": 9}, {"conversation": "other"}, {"commit": None}])
def test_a_change_to_a_conversation_that_has_begun_is_refused(project, site, change):
    project.converse("sums", *STEPS)
    stop_at(site, "three", "A")
    with pytest.raises(Stopped):
        abkit.collect(project.folder, spend=True)
    project.task("two", **{"conversation": "sums", "step": 2, "commit": project.start} | change)
    with pytest.raises(AbkitError, match="task two: the front matter changed"):
        abkit.collect(project.folder, spend=True)


def test_an_extension_adds_whole_conversations_and_no_step_to_one_that_has_ended(project, site):
    project.converse("sums", "one", "two")
    abkit.collect(project.folder, spend=True)
    project.converse("sums", *STEPS)
    project.converse("more", "four", "five")
    abkit.collect(project.folder, spend=True)
    assert [job.task for job in site.runs[4:]] == ["four", "five"] * 2
    assert read_plan(project.folder).conversations == {"one": "sums", "two": "sums", "four": "more", "five": "more"}


@pytest.mark.slow
def test_a_filter_saves_more_on_a_conversation_than_on_its_tasks_alone(machine):
    assert saving(as_conversation=True) > saving(as_conversation=False) + 0.05 > 0.1


@pytest.mark.parametrize(("commit", "reason"), [("start", "saves"), (None, "success_unproven")])
def test_follow_ups_fail_together_so_they_do_not_prove_that_success_holds(project, site, commit, reason):
    for name in "abcdefgh":
        project.converse(name, f"{name}1", f"{name}2", f"{name}3", commit=commit)
    site.agent = lambda job: Run(usd=(1 if job.arm == "A" else 0.5) + ord(job.task[0]) / 1000)
    abkit.collect(project.folder, spend=True)
    assert abkit.compare(abkit.load(project.folder)).reason == reason
