"""Whatever a request is billed for is counted, once."""

import pytest

import abkit
from tests.logs import answer, call, prose, reply, says, write_log

DAY = 24 * 60


@pytest.fixture
def history_of(tmp_path):
    def history_of(*logs):
        for number, lines in enumerate(logs):
            write_log(tmp_path / "logs" / f"{number}.jsonl", *lines)
        return abkit.History(tmp_path / "logs")

    return history_of


def plain(*content, model="claude-opus-4-6", **usage):
    """A request that costs $0.525 at $5 and $25 for a million tokens."""
    return reply("m", *content, model=model, output=1000, **{"input_tokens": 100_000} | usage)


OWN = {"type": "message", "input_tokens": 100_000, "output_tokens": 1000}
ADVICE = {"type": "advisor_message", "model": "claude-opus-4-6", "input_tokens": 70_000, "output_tokens": 2000}
TWICE = [OWN | {"output_tokens": 400}, ADVICE, OWN | {"output_tokens": 600}]


@pytest.mark.parametrize(
    ("fields", "usd"),
    [
        ({"model": "anthropic/claude-opus-4.6"}, 0.525),
        ({"model": "anthropic/claude-4.5-haiku-20251001"}, 0.105),
        ({"model": "claude-opus-5", "speed": "fast"}, 1.05),
        ({"model": "claude-opus-4-6", "speed": "fast"}, 3.15),
        ({"model": "anthropic/claude-opus-5-fast"}, 1.05),
        ({"model": "anthropic/claude-opus-5-fast", "speed": "fast"}, 1.05),
        ({"inference_geo": "us"}, 0.5775),
        ({"inference_geo": "global", "speed": "standard"}, 0.525),
        ({"server_tool_use": {"web_search_requests": 3}, "inference_geo": "us"}, 0.6075),
        ({"iterations": [OWN]}, 0.525),
        ({"iterations": [OWN, ADVICE]}, 0.925),
        ({"iterations": [OWN, ADVICE | {"model": "claude-fable-5"}, ADVICE]}, 1.725),
        ({"iterations": [OWN, ADVICE], "model": "claude-opus-5", "speed": "fast", "inference_geo": "us"}, 1.595),
        ({"iterations": TWICE}, 1.425),
        ({"iterations": TWICE, "input_tokens": 200_000}, 1.425),
    ],
)
def test_a_request_costs_what_the_api_bills_however_often_it_is_logged(history_of, fields, usd):
    lines = [plain(prose(9), **fields)] * 2
    history = history_of(lines, lines)
    summary = history.to_dict()
    assert (summary["requests"], summary["logged_usd"], history.parts["usd"].sum()) == pytest.approx((1, usd, usd))
    assert len(history.warnings) == 2  # that it is one day, and at list prices


def test_an_advisor_is_counted_under_its_own_model(history_of):
    history = history_of([plain(model="claude-haiku-4-5", iterations=[OWN, ADVICE])])
    by_model = history.models.set_index("model")["usd"].to_dict()
    assert by_model == pytest.approx({"claude-opus-4-6": 0.4, "claude-haiku-4-5": 0.105})


def test_the_fee_for_a_search_that_no_usage_counts_is_added_unless_it_failed(history_of):
    refused = answer("no", "Denied")
    refused["message"]["content"][0]["is_error"] = True
    history = history_of([plain(call("yes", "WebSearch"), call("no", "WebSearch")), answer("yes", "Found"), refused])
    assert (history.to_dict()["logged_usd"], history.total_usd) == pytest.approx((0.525, 0.535))


def relayed(minutes=0, requests=6):
    lines = []
    for n in range(1, requests + 1):
        usage = {"input_tokens": 10_000 * n, "output": 100, "minutes": minutes + n, "model": "claude-opus-4-6"}
        lines += [says("Go on"), reply("msg_relay", prose(9), **usage), reply("msg_relay", prose(5), **usage)]
    return lines


def test_replies_that_a_relay_gives_one_id_are_each_counted(history_of):
    summary = history_of(relayed()).to_dict()
    assert (summary["requests"], summary["total_usd"]) == (6, pytest.approx(1.065))


def test_a_relays_fork_is_a_copy_and_its_other_conversations_are_not(history_of):
    summary = history_of(relayed(), relayed(requests=4), relayed(minutes=60), relayed(DAY, requests=1)).to_dict()
    assert (summary["requests"], summary["total_usd"]) == (13, pytest.approx(2 * 1.065 + 0.0525))


@pytest.mark.parametrize("first_count", [0, 99_000])
def test_a_reply_whose_size_a_gateway_corrects_in_its_last_line_is_one_request(history_of, first_count):
    first = reply("m", prose(9), input_tokens=first_count, model="claude-opus-4-6", stop=None)
    summary = history_of([first, plain(prose(9))]).to_dict()
    assert (summary["requests"], summary["total_usd"]) == (1, pytest.approx(0.525))
