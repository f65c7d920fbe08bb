import json
import os
import shutil

import pytest

import abkit
from abkit.screen.levers import pairs_to_detect
from abkit.screen.slicing import CommandSample
from tests.logs import answer, attached, bash_session, call, reply, says, write_log
from tests.support import write_files


@pytest.fixture
def history_of(tmp_path):
    def history_of(*lines):
        return abkit.History(write_log(tmp_path / "session.jsonl", *lines))

    return history_of


def lever(history, name):
    return history.levers.set_index("lever").loc[name]


def saved_usd(history, name):
    return lever(history, name)["at_most"] * history.total_usd


def paused(minutes, hour, was_cached):
    """Three requests with pauses between, whose context stays the same."""
    later = {"read": 100_000} if was_cached else {"write": 100_000}
    first = reply("a", write=100_000, hour=hour)
    return [first, *(reply(id, **later, hour=hour, minutes=n * minutes) for n, id in enumerate("bc", 1))]


def test_the_other_lifetime_saves_what_the_same_requests_would_really_cost(history_of):
    with_an_hour = history_of(*paused(20, hour=True, was_cached=True))
    history = history_of(*paused(20, hour=False, was_cached=False))
    assert saved_usd(history, "cache_lifetime") == pytest.approx(history.total_usd - with_an_hour.total_usd)
    assert history.to_dict()["next_step"]["command"] == "export CLAUDE_CODE_PROMPT_CACHE_TTL=1h"
    more = history.total_usd / with_an_hour.total_usd - 1
    assert lever(with_an_hour, "cache_lifetime")["why"] == f"It would have cost {more:.0%} more."


@pytest.mark.parametrize("minutes", [2, 90])
def test_a_miss_that_an_hour_would_not_mend_is_no_saving(history_of, minutes):
    assert lever(history_of(*paused(minutes, hour=False, was_cached=False)), "cache_lifetime")["at_most"] == 0


def test_claude_codes_own_prompt_is_not_removable_and_unused_things_are_named(history_of):
    assert saved_usd(history_of(reply("a", write=19_000)), "smaller_prompt") == 0
    assert saved_usd(history_of(reply("a", write=30_000)), "smaller_prompt") == pytest.approx(10_000 * 2.5e-6)
    tools = [{"name": name, "description": "x" * 700} for name in ("Bash", "mcp__tickets__find", "mcp__docs__find")]
    history = history_of(
        attached("instructions", files=[{"path": "/home/me/shop/CLAUDE.md", "content": "x" * 3500}]),
        attached("skill_listing", content="- deploy: Ships it\n- init: Is bundled", names=["deploy", "init"]),
        {"type": "api-request-shape", "shape": {"tools": tools}},
        reply("a", call("c", "mcp__docs__find"), write=50_000),
    )
    prompt = history.prompt.set_index("name")
    assert prompt["was_used"].dropna().to_dict() == {"docs": True, "tickets": False, "deploy": False}
    assert prompt["usd"]["CLAUDE.md"] == pytest.approx(1000 * 2.5e-6)
    assert saved_usd(history, "smaller_prompt") == pytest.approx(prompt["usd"].sum(), rel=1e-4)


def test_a_shorter_context_and_a_cheaper_model_are_priced_from_the_tokens(history_of):
    opus = {"model": "claude-opus-5-5"}  # twice the price of Sonnet 5.5
    history = history_of(reply("a", write=150_000, **opus), reply("b", read=150_000, **opus))
    assert saved_usd(history, "shorter_context") == pytest.approx(50_000 * 0.2e-6)
    assert lever(history, "cheaper_model")["at_most"] == pytest.approx(0.5)


def test_a_fresh_conversation_saves_at_most_the_carrying_of_what_earlier_prompts_added(history_of, tmp_path):
    first = [says("Go."), reply("a", write=20_000), reply("b", read=20_000, write=30_000)]
    assert saved_usd(history_of(*first), "fresh_conversation") == 0
    history = history_of(*first, says("Next."), reply("c", read=50_000, write=9000), reply("d", read=59_000))
    assert saved_usd(history, "fresh_conversation") == pytest.approx(2 * 30_000 * 0.1e-6, rel=1e-3)

    older = history.to_dict()
    for each in older["slices"]:
        del each["earlier_prompts_usd"]
    (tmp_path / "older.json").write_text(json.dumps(older))
    assert "fresh_conversation" not in set(abkit.History(tmp_path / "older.json").levers["lever"])


def test_a_lever_is_worth_testing_only_for_a_team_that_spends_enough(history_of):
    def month(scale):
        first = reply("a", call("c", command="pytest"), write=1000)
        return history_of(first, answer("c", "x" * 1500 * scale), reply("b", read=1000, write=1000 * scale))

    small, large = month(1), month(1500)
    assert not small.levers["worth_testing"].any() and "--json" in small.to_dict()["next_step"]["command"]
    assert lever(large, "bash_filter")["worth_testing"]
    assert large.to_dict()["next_step"]["command"] == "abkit init --tool rtk"


def test_a_test_is_priced_at_what_one_of_the_teams_prompts_costs(tmp_path):
    opus = {"model": "claude-opus-5-5", "write": 20_000}  # $0.10 a request, and Sonnet costs half
    write_log(tmp_path / "a.jsonl", says("Fix it"), reply("a", **opus), says("And this"), reply("b", **opus))
    write_log(tmp_path / "a" / "subagents" / "agent-1.jsonl", says("Look it up"), reply("c", **opus))
    history = abkit.History(tmp_path)
    assert lever(history, "cheaper_model")["test_usd"] == pytest.approx(2 * 22 * 0.15)
    assert "a run costs $0.15, as one of your prompts does" in " ".join(repr(history).split())


def test_the_pairs_for_a_test_lie_between_those_of_the_calibrated_sets():
    """At 48 pairs, the benchmark keeps a 20% saving 62 to 76% of the time on coding work. So 80% takes more."""
    assert 48 < pairs_to_detect(0.2) < 2 * 48 and pairs_to_detect(0.45) == 22


@pytest.fixture
def fake_rtk(tmp_path, monkeypatch):
    """An RTK that rewrites git commands alone."""
    write_files(tmp_path, {"bin/rtk": '#!/bin/sh\ncase "$3" in git*) echo "rtk $3";; *) exit 1;; esac\n'})
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


def test_rtks_reach_is_the_output_of_the_commands_that_it_would_rewrite(tmp_path, fake_rtk):
    for name, command in {"a": "git diff", "b": "pytest"}.items():
        write_log(tmp_path / "logs" / f"{name}.jsonl", *bash_session(name, command=command))
    history = abkit.History(tmp_path / "logs")
    assert lever(history, "rtk")["at_most"] == pytest.approx(lever(history, "bash_filter")["at_most"] / 2)


def test_a_sample_of_many_commands_weighs_each_by_its_cost(fake_rtk):
    sample = CommandSample()
    for number in range(5000):
        sample.add(*(("git log", 9) if number % 10 == 0 else ("ls", 1)))
    assert sample.rtk_share() == pytest.approx(0.5, abs=0.06)


@pytest.mark.skipif(not shutil.which("rtk"), reason="RTK is not installed")
def test_the_real_rtk_answers_without_running_a_command(tmp_path):
    sample = CommandSample()
    sample.add("git diff", 3)
    sample.add(f"touch {tmp_path}/ran", 1)
    assert sample.rtk_share() == 0.75 and not (tmp_path / "ran").exists()


def test_a_prompt_that_other_conversations_keep_cached_for_an_hour_is_not_free_at_five_minutes(history_of):
    starts = [reply(str(n), read=30_000, write=3000, hour=True, minutes=20 * n) for n in range(5)]
    history = history_of(*(start | {"parentUuid": None} for start in starts))
    assert lever(history, "cache_lifetime")["at_most"] == 0


def test_the_advised_lifetime_is_not_charged_to_sub_agents_which_it_does_not_reach(tmp_path):
    def history(hour):
        write_log(tmp_path / "a.jsonl", *paused(20, hour=hour, was_cached=hour))
        for n in range(6):
            write_log(tmp_path / "a" / "subagents" / f"agent-{n}.jsonl", reply(f"sub{n}", write=50_000))
        return abkit.History(tmp_path)

    today, advised = history(hour=False), history(hour=True)
    assert saved_usd(today, "cache_lifetime") == pytest.approx(today.total_usd - advised.total_usd)
    assert today.to_dict()["next_step"]["command"] == "export CLAUDE_CODE_PROMPT_CACHE_TTL=1h"


def test_the_cheaper_model_is_tested_against_the_one_that_was_priced_and_a_newer_one_is_named(history_of):
    lines = [reply(str(n), input_tokens=1000, output=100_000, model="claude-opus-4-7") for n in range(3)]
    history = history_of(*lines, reply("h", input_tokens=1000, model="claude-haiku-4-5"))
    step = history.to_dict()["next_step"]
    assert step["command"] == "abkit init --tool cheaper_model --model claude-opus-4-7"
    assert "at most 60%" in step["text"] and "The newer Opus alone, claude-opus-5-6, is 20% cheaper" in step["text"]
    assert "newer" not in repr(history_of(reply("a", output=100_000, model="claude-opus-5-5")))


def test_what_claude_code_writes_in_the_users_place_is_no_prompt(tmp_path):
    lines = [says("Fix it"), reply("a", write=20_000), says("The skill's text", isMeta=True), reply("b", write=20_000)]
    write_log(tmp_path / "a.jsonl", *lines)
    assert sum(each["prompts"] for each in abkit.History(tmp_path).to_dict()["slices"]) == 1
