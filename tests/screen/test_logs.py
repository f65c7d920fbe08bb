import base64
import json
import random
import re
import subprocess
import tarfile
from collections import Counter

import pytest

import abkit
from abkit.claude.stand_in import Reply, bash, prompt_blocks, tokens_in
from abkit.screen import slicing
from abkit.screen.spend import read_spend
from tests import support
from tests.logs import answer, attached, bash_session, call, prose, reply, says, time_at, write_log
from tests.support import agent, write_files

SESSION_USD = (12_020 * 2.5 + 10_000 * 0.1 + 30 * 10) / 1e6


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def history_of(folder):
    def history_of(*lines):
        write_log(folder / "session.jsonl", *lines)
        return abkit.History(folder)

    return history_of


def tokens(history, part, price=2.5):
    """Return a part's dollars as a number of tokens that were written to the cache once."""
    return history.parts.set_index("part")["usd"][part] / price * 1e6


def test_a_result_costs_its_write_and_every_later_read(history_of):
    history = history_of(*bash_session("a"), says("go on"), reply("a3", read=12_020, write=12))
    assert tokens(history, "bash", 2.5 + 0.1) == pytest.approx(2000)
    assert history.commands.set_index("command")["usd"].to_dict() == pytest.approx({"pytest": 2000 * 2.6e-6})


def test_a_message_counts_once_with_its_largest_output_even_across_files(history_of, folder):
    write_log(folder / "z-fork.jsonl", reply("m", prose(9), write=1000, output=70))
    summary = history_of(reply("m", prose(9), write=1000, output=1), reply("m", write=1000, output=50)).to_dict()
    assert (summary["requests"], summary["logged_usd"]) == (1, pytest.approx(1000 * 2.5e-6 + 70 * 10e-6))


def test_a_fork_pays_only_for_its_own_requests(history_of, folder):
    write_log(folder / "fork.jsonl", *bash_session("a"), says("again"), reply("f", read=12_020, write=12))
    assert history_of(*bash_session("a")).total_usd == pytest.approx(SESSION_USD + 12_020 * 0.1e-6 + 12 * 2.5e-6)


def test_a_placeholder_output_is_repaired_from_the_growth_and_said_so(history_of):
    history = history_of(reply("a", prose(4000), write=1000, output=1, stop=None), reply("b", read=1000, write=1200))
    assert history.total_usd - history.to_dict()["logged_usd"] == pytest.approx(1199 * 10e-6)
    assert "placeholder for the output of 1 request" in " ".join(history.warnings)


def test_a_sub_agent_in_progress_lines_counts_once_and_its_totals_never(history_of, folder):
    copies = [{"type": "progress", "data": {"message": line}, "parentToolUseID": "t"} for line in bash_session("s")]
    lines = [*copies, answer("t", "done", toolUseResult={"usage": {"output_tokens": 10**6}})]
    assert history_of(*lines).total_usd == pytest.approx(SESSION_USD)
    write_log(folder / "session" / "subagents" / "deep" / "agent-1.jsonl", *bash_session("s"))
    assert tokens(history_of(*lines), "bash") == pytest.approx(2000)


def test_parallel_results_on_side_branches_go_to_their_own_calls(history_of):
    history = history_of(
        reply("a", call("one", command="ls"), write=1000, output=40),
        answer("one", "x" * 3000),
        reply("a", call("two", "Read"), write=1000, output=40) | {"parentUuid": "0"},
        answer("two", "x" * 1000, toolUseResult={"file": "x" * 30_000}),
        reply("b", read=1000, write=1040),
    )
    assert (tokens(history, "bash"), tokens(history, "reads")) == pytest.approx((750, 250))


def test_empty_thinking_is_the_output_less_what_is_visible(history_of):
    history = history_of(reply("a", {"type": "thinking", "thinking": ""}, prose(350), write=1000, output=1100))
    assert (tokens(history, "thinking", 10), tokens(history, "prose", 10)) == pytest.approx((1000, 100))


def test_an_image_is_sized_by_the_growth(history_of):
    image = [{"type": "image", "source": {"data": "x" * 400_000}}]
    first = reply("a", call("i", "Read"), call("b", command="ls"), write=1000, output=20)
    history = history_of(first, answer("i", image), answer("b", "x" * 1000), reply("b", read=1000, write=1820))
    assert tokens(history, "bash") == pytest.approx(300, rel=0.2) and tokens(history, "unexplained") < 1


def test_a_compaction_starts_afresh_and_is_priced_or_reported(history_of, folder):
    boundary = {"type": "system", "subtype": "compact_boundary", "parentUuid": None, "timestamp": time_at(1)}
    lines = [*bash_session("a"), boundary, says("x" * 1750, isCompactSummary=True), reply("c", write=10_500)]
    history = history_of(*lines)
    assert (tokens(history, "bash"), tokens(history, "compaction")) == pytest.approx((2000, 500))
    assert "Not counted: 1 compaction" in " ".join(history.warnings)
    sent = attached("model_call", source="compact", sent={"model": "claude-sonnet-5-5"})
    came = attached("model_call", source="compact", came={"usage": {"output_tokens": 250}}) | {"timestamp": time_at(1)}
    write_log(folder / "session" / "subagents" / "model-calls" / "calls.jsonl.record", sent, came)
    history = history_of(*lines)
    assert tokens(history, "compaction") == pytest.approx(1500) and "compaction" not in " ".join(history.warnings)


def test_what_is_no_request_is_skipped_and_an_unknown_model_is_named(history_of):
    blob = reply("blob", write=9999) | {"type": "api-request-blob"}
    others = [blob, reply("local", write=9999, model="<synthetic>"), {"type": "cost-state", "totalCostUSD": 99}]
    assert history_of(*others, *bash_session("a")).total_usd == pytest.approx(SESSION_USD)
    history = history_of(*bash_session("a", model="arn:aws:bedrock:eu:123456789012:profile/gpt-9"))
    assert "No price is known for gpt-9, so 100%" in history.warnings[1]
    assert "123456789012" not in json.dumps(history.to_dict())


@pytest.mark.parametrize("seed", range(30))
def test_the_parts_add_up_to_each_days_bill_however_the_context_moves(history_of, seed):
    chance, lines = random.Random(seed), []
    for turn in range(12):
        content = chance.sample(
            [prose(chance.randrange(900)), call(f"c{turn}"), {"type": "thinking"}], chance.randrange(4)
        )
        counts = {name: chance.choice([0, 5, 3000, 20_000]) for name in ("read", "write", "output")}
        line = reply(str(turn), *content, **counts, minutes=400 * turn, stop=chance.choice([None, "end_turn"]))
        lines.append(line | {"parentUuid": chance.choice([None, *map(str, range(len(lines)))])})
        lines.append(chance.choice([answer(f"c{turn}", "x" * chance.randrange(9000)), says("x" * 500)]))
    for each in history_of(*lines).to_dict()["slices"]:
        assert sum(each["parts"].values()) == pytest.approx(each["total_usd"], abs=1e-8)
        assert min(each["parts"].values(), default=0) >= 0


def test_projects_read_side_by_side_give_the_same_sums_even_if_they_share_a_conversation(folder, monkeypatch):
    monkeypatch.setattr(slicing, "LARGE_BYTES", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    for project, names in {"-shop": "ab", "-admin": "c", "-moved": "ad"}.items():
        for name in names:
            write_log(folder / "projects" / project / f"{name}.jsonl", *bash_session(name))
    together = read_spend(folder, may_start_processes=True)
    assert together == read_spend(folder) and together.total_usd == pytest.approx(4 * SESSION_USD)


def test_a_line_with_an_impossible_time_or_count_is_broken(history_of):
    impossible = [
        reply("t") | {"timestamp": "9999-12-31T23:59:59-05:00"},
        reply("n", output=10**18),
        reply("m", read=-1),
    ]
    history = history_of(*bash_session("a"), *impossible)
    assert history.total_usd == pytest.approx(SESSION_USD) and "3 broken lines" in " ".join(history.warnings)


def test_broken_and_unfinished_lines_are_skipped_with_a_word(folder):
    log = write_log(folder / "a.jsonl", *bash_session("a"), says("half of a pair: \ud83d"))
    log.write_bytes(b"\xef\xbb\xbf" + log.read_bytes().replace(b"\n", b"\r\n") + b'\n\0\0oops\n[1]\n{"type": "assis')
    history = abkit.History(folder)
    said = " ".join(history.warnings)
    assert history.total_usd == pytest.approx(SESSION_USD)
    assert "2 broken lines" in said and "Still being written, or cut short: 1 log" in said and "only 1 day" in said


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", b"", "there is no history here"),
        ("a.jsonl", b"hello\n", "could not be read as Claude Code's history"),
        ("a.jsonl", '{"type": "user"}\n'.encode("utf-16"), "a.jsonl: this log is not UTF-8"),
        ("a.json", b"{}", "a.json: not a summary"),
        ("a.json", b'{"format": 2, "slices": []}', "Upgrade abkit"),
    ],
)
def test_what_is_no_history_gets_a_clear_error(folder, name, content, message):
    folder.mkdir()
    (folder / name).write_bytes(content)
    with pytest.raises(abkit.AbkitError, match=message):
        abkit.History(folder)


@pytest.mark.parametrize(
    ("name", "requests", "logged", "repaired", "percents"),
    [
        ("cclog", 878, "33.416", 35.8, {"prompt": 31, "bash": 6.1, "reads": 15, "prose": 4.5}),
        ("spotter", 904, "51.743", 55.7, {"prompt": 22, "bash": 6.7, "reads": 25, "prose": 2.7}),
        ("authgo", 498, "48.040", 48.04, {"prompt": 29, "bash": 14.8, "reads": 9.6, "prose": 4.1}),
        ("recorded", 31, "0.0788589", 0.0788589, {"bash": 11.86}),
    ],
)
def test_a_real_history_gives_its_known_figures(shared, folder, name, requests, logged, repaired, percents):
    with tarfile.open(shared / "history" / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    summary = abkit.History(folder / name).to_dict()
    digits = len(logged.partition(".")[2])
    assert (summary["requests"], f"{summary['logged_usd']:.{digits}f}") == (requests, logged)
    assert summary["total_usd"] == pytest.approx(repaired, rel=0.02) and summary["parts"]["unexplained"] < 0.08
    for part, percent in percents.items():
        assert 100 * summary["parts"][part] == pytest.approx(percent, abs=2 if part in ("bash", "prose") else 4)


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


@pytest.mark.slow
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
    assert json.loads(done.stdout)["requests"] == 5 and "proves nothing" in page and "<script" not in page
    assert not re.search(f"{SECRET}|client-acme|{tmp_path.name}", page + done.stdout) and logs() == before
