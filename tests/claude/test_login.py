"""Made-up logins, in the test's own home folder."""

import json

import pytest

from abkit.experiment.config import read_experiment
from abkit.worker.local import open_lanes
from abkit.worker.run import AgentRun, run_agent
from tests.support import agent, write_files

SECRET = "sk-ant-oat01-not-a-real-login"
CONSOLE = json.dumps({"primaryApiKey": SECRET})
SUBSCRIPTION = json.dumps(
    {"claudeAiOauth": {"accessToken": SECRET, "expiresAt": 4e12, "scopes": ["user:inference"]}},
)
PROFILE = {
    ".config/anthropic/configs/team.json": json.dumps({"authentication": {"type": "user_oauth"}}),
    ".config/anthropic/credentials/team.json": json.dumps(
        {"type": "oauth_token", "access_token": SECRET, "expires_at": 4_000_000_000}
    ),
}


@pytest.fixture
def run(project, serve, machine, monkeypatch):
    """Run the agent once with no key, and return who paid and the last request."""

    def run_once(files, *commands, free=False):
        write_files(machine, files)
        for name in files:
            (machine / name).chmod(0o600)
        stand_in = serve(agent(*commands))
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        with open_lanes(read_experiment(project.folder)) as lanes:
            lane, start = lanes.lane(), lanes.starts.by_task["add"]
            lane.prepare(start)
            route = lane.route("A", start, stand_in.env if free else None)
            ended = run_agent(lane, AgentRun("A", start, "Fix add", lane.folder / "run.jsonl", route=route))
            assert ended.passed, ended.log + (lane.folder / "run.jsonl").read_text()
            return lanes.machine.payer, stand_in.seen[-1]

    return run_once


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({".claude.json": CONSOLE}, {}),
        ({"work/.claude.json": CONSOLE}, {"CLAUDE_CONFIG_DIR": "{home}/work"}),
        (PROFILE, {"ANTHROPIC_PROFILE": "team"}),
    ],
    ids=["key", "key in another folder", "profile"],
)
def test_a_console_login_pays_and_its_dollars_are_a_bill(run, either_sandbox, machine, export, files, variables):
    export({name: value.format(home=machine) for name, value in variables.items()})
    payer, request = run(files, "true")
    assert SECRET in request.headers.get("x-api-key", "") + request.headers.get("authorization", "")
    assert "Console" in payer.name and not payer.notional


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["", "CLAUDE_CONFIG_DIR", "CLAUDE_SECURESTORAGE_CONFIG_DIR"])
def test_the_sandbox_allows_what_renewing_a_login_takes(run, sandbox, machine, export, variable):
    name, folder = ("work", f"${variable}") if variable else (".claude", "~/.claude")
    export({variable: str(machine / name)} if variable else {})
    (held := machine / name / ".oauth_refresh.lock").mkdir(parents=True)  # by another session, as the run starts
    renew = (
        f"cd {folder} && rmdir .oauth_refresh.lock && mkdir .oauth_refresh.lock $(pwd -P).lock "
        "&& cp .credentials.json new && echo >> new && mv new .credentials.json && rmdir .oauth_refresh.lock"
    )
    files = {f"{name}/.credentials.json": SUBSCRIPTION, f"{name}/projects/old.jsonl": "history"}
    payer, request = run(files, renew, f"cat {folder}/projects/old.jsonl", f"cat {machine}/{name}/projects/old.jsonl")
    assert [result.failed for result in request.results] == [False, True, True]
    assert (machine / name / ".credentials.json").read_text() == SUBSCRIPTION + "\n" and not held.exists()
    assert payer.notional and request.headers["authorization"] == f"Bearer {SECRET}"


def test_the_free_check_has_no_login(run, either_sandbox):
    files = {".claude/.credentials.json": SUBSCRIPTION, ".claude.json": CONSOLE}
    _, request = run(files, "cat ~/.claude.json ~/.claude/.credentials.json", free=True)
    assert SECRET not in json.dumps([request.headers, request.body])
