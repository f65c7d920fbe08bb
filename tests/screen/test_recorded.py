"""A history that the real CLI wrote, against what the stand-in was sent."""

import base64
import json
import re
import subprocess
from collections import Counter

import pytest

import abkit
from abkit.claude.stand_in import Reply, bash, prompt_blocks, tokens_in
from tests import support
from tests.support import agent, write_files

SECRET = "sk-planted-7f3a9c"
SECTIONS = "levers parts prompt tools commands models projects weeks next_step".split()


@pytest.fixture
def recorded(tmp_path, serve):
    """Run one conversation and resume it, with a secret and a full path wherever a user could put one."""
    work = tmp_path / "client-acme" / "shop"
    write_files(work, {"CLAUDE.md": f"Never print {SECRET}.\n" * 200, f"{SECRET}.py": f"KEY = '{SECRET}'\n" * 300})
    write_files(work, {f"bin/{SECRET}": f"#!/bin/sh\nyes {work} | head -100\n"})
    read = ("Read", {"file_path": f"{work}/{SECRET}.py"})
    steps = [
        Reply(f"I will look in {work} for {SECRET}. " * 20, calls=[bash(f"seq 2000 # {SECRET}"), read]),
        "unused, since the first step had two results",
        f"{work}/bin/{SECRET} --token={SECRET}",
        f"TOKEN={SECRET} git {SECRET} {work}",
    ]
    stand_in = serve(agent(*steps))
    for more in ([], ["--continue"]):
        command = ["claude", "-p", f"Fix add in {work} with {SECRET}", "--allowedTools", "Bash,Read", *more]
        command += ["--model", "claude-sonnet-5-5"]
        subprocess.run(command, cwd=work, check=True, capture_output=True, stdin=subprocess.DEVNULL, timeout=100)
    return stand_in


def true_usd(stand_in):
    """Return what each tool's results cost, from the requests: one write each, and a read in every later one."""
    usd, written = Counter(), set()
    for request in stand_in.seen:
        blocks = list(prompt_blocks(request.body))
        tools = {block["id"]: block["name"] for block in blocks if block.get("type") == "tool_use"}
        for block in blocks:
            if call := block.get("tool_use_id"):
                usd[tools[call]] += tokens_in(block) * (0.1 if call in written else 2.5) / 1e6
                written.add(call)
    return usd


def test_the_split_is_that_of_the_request_bodies_and_nothing_private_is_shown(recorded, tmp_path):
    history = abkit.History()
    summary, parts, truth = history.to_dict(), history.parts.set_index("part")["usd"], true_usd(recorded)
    assert history.models["model"].tolist() == ["claude-sonnet-5-5"]
    assert summary["requests"] == len(recorded.served_usd) == 5
    assert summary["logged_usd"] == pytest.approx(sum(recorded.served_usd))
    assert (parts["bash"], parts["reads"]) == pytest.approx((truth["Bash"], truth["Read"]), rel=0.1)
    assert summary["parts"]["unexplained"] < 0.01 and history.prompt["name"].tolist() == ["CLAUDE.md"]

    page = history._repr_html_() + "".join(history.section(name).body for name in SECTIONS)
    drawn = "".join(base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', page))
    shared = json.dumps(summary)
    assert "shop" in page and "CLAUDE.md" in page and "seq" in drawn
    for private in (SECRET, "client-acme", tmp_path.name):
        assert private not in shared + page + drawn + repr(history)
    assert "shop" not in shared and "CLAUDE.md" not in shared


@pytest.mark.slow
def test_the_command_writes_a_page_and_a_summary_with_nothing_private_and_changes_no_log(recorded, machine, tmp_path):
    def logs():
        return {path: path.stat().st_mtime_ns for path in (machine / ".claude").rglob("*")}

    before = logs()
    done = support.abkit("screen", machine / ".claude", "--json", "-o", tmp_path / "screen.html")
    page = (tmp_path / "screen.html").read_text()
    assert json.loads(done.stdout)["requests"] == 5 and "It is no experiment" in page and "<script" not in page
    assert not re.search(f"{SECRET}|client-acme|{tmp_path.name}", page + done.stdout) and logs() == before
