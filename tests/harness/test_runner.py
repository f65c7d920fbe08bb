import pytest

import abkit
from abkit.analysis.record import was_used
from abkit.claude.records import Call, Request, Transcript
from abkit.errors import Stopped
from abkit.experiment.frozen_plan import PlannedArm
from abkit.worker.protocol import ArmCheck
from tests.harness.fake_site import Run

SERVER = ArmCheck("call", 1000, calls=["mcp__index__"])


@pytest.mark.parametrize("arm_check", [SERVER, ArmCheck("hook", 1000)], ids=["server", "hook"])
def test_collection_pauses_once_if_five_runs_never_use_the_tool(project, site, arm_check):
    site.arm_check = arm_check
    project.set(reps=8)
    with pytest.raises(Stopped, match="not used in any of the first 5 runs of B"):
        abkit.collect(project.folder, spend=True)
    assert len(project.rows) == 10
    abkit.collect(project.folder, spend=True)
    assert len(project.rows) == 16 and abkit.compare(abkit.load(project.folder)).reason == "not_applied"


def test_one_use_is_enough_to_go_on(project, site):
    site.arm_check = SERVER
    site.agent = lambda job: Run(calls=["mcp__index__search"] * (len(site.runs) in (8, 9)))
    project.set(reps=8)
    abkit.collect(project.folder, spend=True)
    assert "7 runs (7 in B) never used the tool." in abkit.compare(abkit.load(project.folder)).warnings


@pytest.mark.parametrize(
    ("tool", "given", "is_use"),
    [
        ("Bash", {"command": "cd src && /opt/bin/graph explore add"}, True),
        ("Bash", {"command": "grep graph notes.md"}, False),
        ("Bash", {"command": "graphviz --version"}, False),
        ("Skill", {"skill": "explore"}, True),
        ("Skill", {"skill": "deploy"}, False),
        ("mcp__indexer__search", {}, False),
    ],
)
def test_a_use_is_a_call_of_the_arms_own_program_skill_or_server(tool, given, is_use):
    run = Transcript(requests=[Request("", "", calls=[Call(tool, given, 0)])])
    assert was_used(run, PlannedArm(calls=["Bash:graph", "Skill:explore", "mcp__index__"])) == is_use
