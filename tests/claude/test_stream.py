import csv
import json
import random

import pytest

from abkit.claude import stream
from abkit.claude.stream import parse
from abkit.errors import AbkitError
from tests.support import assistant, result, write_events

CALL = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "git status"}}
ANSWER = {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "t1", "content": "clean"}]}}
RUN = [assistant(content=[CALL], input_tokens=10), ANSWER, result(usage={"input_tokens": 10, "output_tokens": 7})]


@pytest.fixture
def read(tmp_path):
    return lambda *events: parse(write_events(tmp_path / "run.jsonl", *events))


@pytest.mark.parametrize(
    ("error", "fields", "outcome"),
    [
        ("server_error", {"is_error": True, "api_error_status": 529}, "infrastructure"),
        ("", {"is_error": True, "api_error_status": 401}, "infrastructure"),
        ("invalid_request", {"is_error": True}, "limit"),
        ("max_output_tokens", {"is_error": True}, "limit"),
        ("invalid_request", {"is_error": True, "api_error_status": 400, "terminal_reason": "prompt_too_long"}, "limit"),
        ("", {"subtype": "error_max_turns", "is_error": False}, "limit"),
        ("", {"subtype": "error_during_execution"}, "interrupted"),
        ("", {}, "completed"),
    ],
)
def test_the_outcome_does_not_trust_subtype_success(read, error, fields, outcome):
    assert read(assistant(model="<synthetic>") | {"error": error}, result(**fields)).outcome == outcome


def test_a_stream_cut_in_mid_line_is_estimated_and_flagged(tmp_path):
    path = write_events(tmp_path / "run.jsonl", assistant(input_tokens=1000, output_tokens=100), result())
    path.write_bytes(path.read_bytes()[:-30])
    run = parse(path)
    assert (run.cost_usd, run.cost_estimated, run.outcome, run.broken_lines) == (0.003, True, "interrupted", 1)


def test_a_result_line_needs_no_result_key(read):
    assert (read(result()).cost_usd, read(result()).outcome) == (0.5, "completed")


def test_a_message_repeated_for_each_block_counts_once(read):
    run = read(*(assistant(input_tokens=5, output_tokens=tokens) for tokens in (9, 9, 159)))
    assert (run.input, run.output, run.turns) == (5, 159, 1)


def test_model_usage_beats_usage(read):
    models = {"main": {"outputTokens": 30}, "helper": {"outputTokens": 117}}
    assert read(result(usage={"output_tokens": 30}, modelUsage=models)).output == 147


def test_one_hour_cache_writes_cost_twice_the_input_price(read):
    run = read(assistant(cache_creation_input_tokens=10**6, cache_creation={"ephemeral_1h_input_tokens": 10**6}))
    assert run.cost_usd == 4.0


def test_a_rewrite_is_seen_though_the_call_keeps_its_command(read):
    rewritten = ANSWER | {"tool_result_meta": [{"id": "t1", "input_changed": True}]}
    assert [(call.command, call.filtered) for call in read(RUN[0], rewritten).calls] == [("git status", True)]
    assert not read(*RUN).calls[0].filtered


def test_cost_accumulates_over_result_lines_and_turns_restart(read):
    run = read(result(total_cost_usd=1, num_turns=3, duration_ms=5), result(total_cost_usd=2, duration_ms=6))
    assert (run.cost_usd, run.turns, run.duration_ms) == (2, 4, 11)


def test_the_oldest_name_for_cost_is_read(read):
    assert read({"role": "system", "cost_usd": 0.25}).cost_usd == 0.25


def test_an_empty_stream_has_no_cost_and_is_not_free(read):
    assert (read().cost_usd, read().outcome) == (None, "interrupted")


def test_broken_lines_and_unknown_events_are_counted(tmp_path):
    path = write_events(tmp_path / "run.jsonl", {"type": "news"}, 7, {"type": "assistant"}, *RUN)
    path.write_text("[warn] something\n" + path.read_text() + '{"type": "user", "message": {"content": "\\ud83d"}}\n')
    run = parse(path)
    assert (run.cost_usd, run.broken_lines, run.unknown_events) == (0.5, 3, 1)


LINES = "".join(json.dumps(event) + "\n" for event in RUN)


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(RUN).encode(),
        json.dumps(RUN, indent=2).encode(),
        "\n".join(json.dumps(event, indent=2) for event in RUN).encode(),
        LINES.replace("\n", "\r\n").encode("utf-8-sig"),
        LINES.replace("\n", "\r").encode(),
        LINES.encode("utf-16"),
        LINES.encode("utf-16-le"),
    ],
    ids=["array", "indented array", "jq", "Windows", "old Mac", "PowerShell", "no mark"],
)
def test_every_saved_form_reads_like_the_stream(tmp_path, read, data):
    (tmp_path / "saved").write_bytes(data)
    assert parse(tmp_path / "saved").summary() == read(*RUN).summary()


def test_a_single_indented_result_is_read(tmp_path):
    (tmp_path / "out.json").write_text(json.dumps(result(), indent=2))
    assert parse(tmp_path / "out.json").cost_usd == 0.5


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "LINE_LIMIT", 50)
    with pytest.raises(AbkitError, match="over the limit"):
        parse(write_events(tmp_path / "run.jsonl", *RUN))


def test_no_value_of_the_wrong_type_is_fatal(read):
    chance = random.Random(0)

    def spoil(value):
        if chance.random() < 0.1:
            return chance.choice([None, -1, "x", [], {}, [None], 1e999, True])
        if isinstance(value, dict):
            return {key: spoil(item) for key, item in value.items()}
        return [spoil(item) for item in value] if isinstance(value, list) else value

    for _ in range(300):
        summary = read(*map(spoil, RUN)).summary()
        assert json.loads(json.dumps(summary, allow_nan=False)) == summary and (summary["cost_usd"] or 0) >= 0


def test_recorded_runs_give_what_was_served(shared):
    folder = shared / "transcripts" / "recorded"
    for served in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        run = parse(folder / served["file"])
        assert run.tools == int(served["tool_calls"])
        if served["result_lines"] == "0":
            assert run.cost_estimated and 0 < run.cost_usd <= float(served["true_cost_usd"])
            continue
        assert run.cost_usd == pytest.approx(float(served["true_cost_usd"] or served["cli_cost_usd"]))
        assert [run.input, run.output, run.cache_read] == [
            int(served[f"{k}_tokens"]) for k in ("input", "output", "cache_read")
        ]
        assert run.cache_create == int(served["cache_write_5m_tokens"]) + int(served["cache_write_1h_tokens"])


def test_public_transcripts_give_their_answers(shared):
    runs = {path.name[:2]: parse(path) for path in (shared / "transcripts" / "public").iterdir()}
    killed = runs.pop("09")
    assert killed.outcome == "interrupted" and killed.cost_estimated and killed.cost_usd > 0
    assert {name: (round(run.cost_usd, 8), run.outcome) for name, run in runs.items()} == {
        "01": (0.7542368, "completed"),
        "02": (0.1211318, "completed"),
        "03": (0.027108, "infrastructure"),
        "04": (0.05091335, "completed"),
        "05": (0.1033726, "completed"),
        "06": (0.0763163, "completed"),
        "10": (0.3032225, "completed"),
        "11": (0.031115, "limit"),
    }


def test_a_later_result_line_never_lowers_the_cost(read):
    assert read(result(total_cost_usd=2), result(total_cost_usd=0, is_error=True)).cost_usd == 2
    assert read(result(total_cost_usd=2, session_id="a"), result(total_cost_usd=0.5, session_id="b")).cost_usd == 2.5


def test_output_that_a_content_filter_blocks_is_a_limit_and_counts(read):
    blocked = result(
        is_error=True, api_error_status=400, result="API Error: 400 Output blocked by content filtering policy"
    )
    assert read(RUN[0], assistant(model="<synthetic>") | {"error": "unknown"}, blocked).outcome == "limit"


def test_an_error_in_shutting_down_does_not_undo_a_finished_run(read):
    late = result(subtype="error_during_execution", is_error=True, total_cost_usd=0, num_turns=0)
    assert read(*RUN, late).summary() == read(*RUN).summary()
    assert read(*RUN, assistant("m2"), late).outcome == "interrupted"


def test_a_request_that_the_api_refuses_after_a_first_result_is_still_its_failure(read):
    refused = assistant("m2", model="<synthetic>") | {"error": "rate_limit"}
    assert read(*RUN, refused, result(is_error=True, api_error_status=429)).outcome == "infrastructure"


@pytest.mark.parametrize(
    ("answer", "shown", "acted"),
    [
        ({"hookSpecificOutput": {"updatedToolOutput": "cle"}}, "clean", False),
        ({"hookSpecificOutput": {"updatedToolOutput": {"stdout": "short"}}}, "clean", False),
        ({"hookSpecificOutput": {"updatedToolOutput": {"stdout": "short"}}}, "short", True),
        ({"hookSpecificOutput": {"updatedInput": {"command": "git status"}}}, "clean", False),
        ({"updatedToolOutput": {"stdout": "clean"}}, "clean", False),
    ],
)
def test_a_hook_has_acted_only_if_the_result_shows_it(read, answer, shown, acted):
    response = {"type": "system", "subtype": "hook_response", "outcome": "success", "stdout": json.dumps(answer)}
    content = [{"type": "tool_result", "tool_use_id": "t1", "content": shown}]
    user = {"type": "user", "message": {"content": content}, "tool_use_result": {"stdout": shown}}
    run = read(RUN[0], response, user | {"tool_result_meta": [{"id": "t1"}]})
    assert run.hook_acted == run.calls[0].filtered == acted


def test_the_reported_faults_give_their_outcomes(shared):
    names = ("content-filter", "empty-error-after-success")
    assert [parse(shared / "faults" / f"{name}.jsonl").outcome for name in names] == ["limit", "completed"]


@pytest.mark.parametrize(
    ("text", "is_cut"),
    [("a\n[full diff: rtk git diff --no-compact]", True), ("a\n[12 more lines]", True), ("12 lines", False)],
)
def test_a_filters_marker_shows_a_cut(read, text, is_cut):
    content = [{"type": "tool_result", "tool_use_id": "t1", "content": text}]
    user = {"type": "user", "message": {"content": content}, "tool_result_meta": [{"id": "t1", "input_changed": True}]}
    assert read(RUN[0], user).calls[0].cut == is_cut


def test_replies_to_which_a_relay_gave_one_id_are_each_a_request(read):
    replies = [assistant("relay", cache_read_input_tokens=1000 * turn, input_tokens=5) for turn in (1, 1, 2, 3, 3)]
    assert [request.context for request in read(*replies).requests] == [1005, 2005, 3005]
