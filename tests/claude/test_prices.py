import json
import subprocess
from types import SimpleNamespace

import pytest

from abkit.claude.prices import GUESS, LONG_CONTEXT, PRICES, SEARCH_USD, Price, is_priced, price_of, with_premiums
from abkit.claude.stand_in import Reply
from abkit.claude.user_prices import read_prices
from abkit.errors import AbkitError
from example.demo import bundled_cli
from tests.logs import write_prices


def usage_of(context):
    """Every kind of token has its own count, so that one wrong price shows in the total."""
    return {
        "input_tokens": context - 31_000,
        "cache_read_input_tokens": 20_000,
        "cache_creation_input_tokens": 11_000,
        "cache_creation": {"ephemeral_5m_input_tokens": 7_000, "ephemeral_1h_input_tokens": 4_000},
    }


def ask(cli, event, answer_type):
    print(json.dumps(event), file=cli.stdin, flush=True)
    return next(answer for answer in map(json.loads, cli.stdout) if answer["type"] == answer_type)


def say(cli, text):
    return ask(cli, {"type": "user", "message": {"role": "user", "content": text}}, "result")


@pytest.fixture
def charge(serve, machine, monkeypatch):
    """Returns what the real CLI charges for one request, and that request's plain list price."""
    stand_in = serve(lambda conversation: Reply("Done."))
    monkeypatch.setenv("CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP", "1")  # else a newer model answers for Opus 4
    monkeypatch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
    formats = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    command = [bundled_cli(), "-p", "--bare", "--tools", "", *formats]

    def charge(model, usage):
        change = {"subtype": "set_model", "model": model}
        ask(cli, {"type": "control_request", "request_id": model, "request": change}, "control_response")
        stand_in.cache = SimpleNamespace(meter=lambda body: usage)
        say(cli, "/clear")  # the total starts again from nothing
        result = say(cli, "Hello")
        assert stand_in.seen[-1].body["model"] == model
        assert [used["costBasis"] != "unknown" for used in result["modelUsage"].values()] == [is_priced(model)]
        return result["total_cost_usd"], stand_in.served_usd[-1]

    with subprocess.Popen(command, cwd=machine, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cli:
        yield charge


@pytest.mark.slow
def test_every_price_is_what_the_cli_charges(charge):
    for model in [*PRICES, "claude-unheard-9"]:
        for context in (LONG_CONTEXT, LONG_CONTEXT + 1, 900_000):
            charged, listed = charge(model, usage_of(context))
            assert listed == pytest.approx(charged, rel=1e-9), (model, context)


@pytest.mark.slow
def test_every_premium_and_fee_is_what_the_cli_charges(charge):
    extras = {"speed": "fast", "inference_geo": "us", "server_tool_use": {"web_search_requests": 3}}
    for model, price in PRICES.items():
        charged, listed = charge(model, usage_of(50_000) | extras)
        premium = with_premiums(price, model, is_fast=True, is_us_only=True).input / price.input
        assert premium * listed + 3 * SEARCH_USD == pytest.approx(charged, rel=1e-9), model


@pytest.mark.parametrize(
    ("spelt", "model"),
    [
        ("anthropic/claude-opus-4.6", "claude-opus-4-6"),
        ("anthropic/claude-4.5-haiku-20251001", "claude-haiku-4-5"),
        ("anthropic/claude-3.7-sonnet:thinking", "claude-3-7-sonnet"),
        ("anthropic--claude-4-sonnet", "claude-sonnet-4"),
        ("databricks-claude-sonnet-4-5", "claude-sonnet-4-5"),
        ("global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("claude-opus-4-20250514", "claude-opus-4"),
        ("claude-opus-4-6-1m", "claude-opus-4-6"),
        ("Claude Opus 4.5", "claude-opus-4-5"),
        ("team_claude_opus_5_5_eu", "claude-opus-5-5"),
    ],
)
def test_a_gateways_spelling_has_the_models_price(spelt, model):
    assert is_priced(spelt) and price_of(spelt) == PRICES[model]


@pytest.mark.parametrize("ending", ["4.9", "4-10", "46", "4p6", "4-next", "4-100", "5.5.1"])
def test_a_name_is_not_priced_as_an_older_model_that_it_starts_with(ending):
    assert not is_priced(f"claude-opus-{ending}")


@pytest.mark.parametrize(
    ("model", "price"),
    [
        ("claude-fable-5[1m]", Price(10, 50, 1, 12.5, 20)),
        ("us.anthropic.claude-3-5-haiku-20241022-v1:0", Price(0.8, 4, 0.08, 1, 1.6)),
        ("claude-sonnet-4-5@20250929", Price(3, 15, 0.3, 3.75, 6)),
    ],
)
def test_a_model_is_known_under_its_longer_names(model, price):
    assert is_priced(model) and price_of(model) == price


def test_the_users_price_makes_a_model_known_and_holds_for_any_context():
    own = Price(1, 2, 3, 4, 5)
    prices = {**PRICES, "ours": own, "claude-haiku-5-5": own}
    assert (is_priced("ours"), price_of("ours"), is_priced("ours", prices)) == (False, GUESS, True)
    assert price_of("claude-haiku-5-5", prices, context=500_000) == own


def test_the_users_price_holds_for_other_spellings_and_a_dotted_name_needs_quotes(tmp_path):
    prices = read_prices(write_prices(tmp_path, "claude-opus-4.6"))
    assert price_of("anthropic/claude-4.6-opus", prices) == Price(1, 2, 3, 4, 5)
    file = tmp_path / "prices.toml"
    file.write_text(file.read_text().replace('"', ""))
    with pytest.raises(AbkitError, match=r"line 2: .* dot in quotes"):
        read_prices(tmp_path)
