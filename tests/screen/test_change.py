"""Before and after a change, a closed period, and one person's logs scaled to a team's bill."""

import json
import re
import tarfile
from datetime import date

import pytest

import abkit
from tests import support
from tests.logs import attached, before_keys, reply, says, write_log

DAY = 24 * 60
CHANGED = "2026-03-12"  # day 10
USD = 400_000  # tokens written


def asks(id, day, usd=1.0, model="claude-sonnet-5-5", **fields):
    return [says("do it"), reply(id, write=round(usd * USD), minutes=day * DAY, model=model) | fields]


def work(folder, days=range(21), after=0.7, **fields):
    """One conversation a day. Those after the change cost `after` times as much, and have the fields."""
    for day in days:
        usd = (0.9, 1.1)[day % 2] * (after if day > 10 else 1)
        lines = asks(f"{folder.name}{day}", day, 50 if day == 10 else usd, **(fields if day > 10 else {}))
        write_log(folder / f"{day}.jsonl", *lines, cwd=f"/srv/{folder.name}")
    return folder


def saved(path, history):
    path.write_text(json.dumps(history.to_dict()))
    return path


def change_of(places):
    return abkit.History(places, changed_on=CHANGED).to_dict()["change"]


@pytest.mark.slow
def test_a_fall_is_the_first_thing_said_and_the_mixed_day_is_on_neither_side(tmp_path):
    logs = work(tmp_path / "ana")
    change = json.loads(support.abkit("screen", logs, "--changed-on", CHANGED, "--json").stdout)["change"]
    assert change["before"] == pytest.approx({"days": 10, "monthly_usd": 30, "prompts": 10, "usd_per_prompt": 1})
    assert change["after"] == pytest.approx({"days": 10, "monthly_usd": 21, "prompts": 10, "usd_per_prompt": 0.7})
    assert change["usd_per_prompt_ratio"] == pytest.approx({"estimate": 0.7, "low": 0.63, "high": 0.78}, abs=0.01)
    history = abkit.History(logs, changed_on=CHANGED)
    title = "The bill fell 30%, and a prompt costs 30% less"
    assert repr(history).startswith(title) and "no experiment" in repr(history)
    assert re.findall("<h1.*?>(.*?)<", history._repr_html_()) == [title]
    assert f"The line marks the change, on {CHANGED}" in history.section("weeks").body
    assert change_of(saved(tmp_path / "ana.json", history)) == change


def test_less_work_is_not_called_cheaper_work(tmp_path):
    logs = work(tmp_path / "ana", [*range(11), 11, 12, 15, 16, 19, 20], after=1)
    assert repr(abkit.History(logs, changed_on=CHANGED)).startswith("The bill fell 40%, with no clear change")


def test_sub_agents_and_continuations_are_resampled_with_their_prompts(tmp_path):
    whole, split = tmp_path / "whole", tmp_path / "split"
    for day in range(21):
        usd, session = 1 + day % 4, {"sessionId": f"s{day}"}
        write_log(whole / f"{day}.jsonl", *asks(f"a{day}", day, 0.5 + 2 * usd))
        later = [
            {"type": "system", "subtype": "compact_boundary"},
            says("so far", isCompactSummary=True),
            reply(f"c{day}", write=usd * USD, minutes=day * DAY) | session,
        ]
        write_log(split / f"{day}.jsonl", *asks(f"a{day}", day, 0.5, **session), *later)
        write_log(split / f"agent-{day}.jsonl", *asks(f"b{day}", day, usd, **session))
    for name, expected in change_of(whole).items():
        assert change_of(split)[name] == pytest.approx(expected)


def test_a_conversation_that_straddles_the_date_is_resampled_whole(tmp_path):
    for n in range(8):
        write_log(tmp_path / f"{n}.jsonl", *asks(f"a{n}", n, 1 + n), *asks(f"b{n}", 13 + n, (1 + n) / 2))
    assert change_of(tmp_path)["usd_per_prompt_ratio"] == pytest.approx({"estimate": 0.5, "low": 0.5, "high": 0.5})


@pytest.mark.parametrize(
    ("days", "word"),
    [
        (range(14), "Too few days: the logs cover 3 after"),
        (range(9), "Too few days: the logs cover 0 after"),
        ([0, 5, *range(11, 21)], "Too few conversations: the logs have 2 before"),
    ],
)
def test_too_little_history_gets_a_word_and_no_ratio(tmp_path, days, word):
    history = abkit.History(work(tmp_path / "ana", days), changed_on=CHANGED)
    assert word in repr(history) and word in history._repr_html_() and "Dollars for a prompt" not in repr(history)
    assert set(history.to_dict()["change"]["usd_per_prompt_ratio"].values()) == {None}
    assert "<img" in history.section("weeks").body


def test_a_newcomer_counts_at_their_own_rate_and_is_not_taken_for_the_change(tmp_path):
    places = [work(tmp_path / "ana"), work(tmp_path / "bo", range(13, 21))]
    assert change_of(places)["after"]["monthly_usd"] == pytest.approx(42)
    shown = repr(abkit.History(places, changed_on=CHANGED))
    assert shown.startswith("For 1 of the 2 people, the bill fell 30%") and "as below, the bill rose 40%" in shown
    places[0] = work(tmp_path / "cy", range(9))
    assert repr(abkit.History(places, changed_on=CHANGED)).startswith("The bill fell 29%, but the people differ")


def test_summaries_that_count_no_prompts_give_only_the_bill(tmp_path):
    old = before_keys(saved(tmp_path / "old.json", abkit.History(work(tmp_path / "ana"))), prompts=None, session="")
    assert repr(abkit.History(old, changed_on=CHANGED)).startswith("The bill fell 30%, but a prompt's cost is unknown")
    mixed = abkit.History([old, work(tmp_path / "bo", after=0.5)], changed_on=CHANGED)
    assert mixed.to_dict()["change"]["usd_per_prompt_ratio"]["estimate"] == pytest.approx(0.5)
    assert "left out of a prompt's cost" in repr(mixed)


def test_what_else_changed_is_shown_and_only_well_known_words_are_shared(tmp_path):
    logs = work(tmp_path / "ana", range(16), version="2.1.9", effort="low", model="claude-opus-5-5")
    for day in range(16, 21):
        hooks = [attached("hook_success", hookEvent=event) for event in ("PreToolUse", "secret")]
        write_log(logs / f"{day}.jsonl", *hooks, *asks(f"x{day}", day, version="2.1.10", effort="secret"))
    write_log(logs / "odd.jsonl", *asks("odd", 10, version="1.2.3-secret", effort=7, sessionId="secret"))
    summary = saved(tmp_path / "ana.json", abkit.History(logs, changed_on=CHANGED))
    assert "secret" not in summary.read_text() and "shop" not in summary.read_text()
    shown = re.sub(" +", " ", repr(abkit.History(summary, changed_on=CHANGED)))
    for row in ("Effort: low 0% 50%", "Hook: PreToolUse 0% 50%", "claude-opus-5-5 0% 50%", "2.1.9 to 2.1.10"):
        assert row in shown


def test_periods_that_until_closes_add_up_to_the_whole(tmp_path):
    logs = work(tmp_path / "ana")
    first = abkit.History(logs, until="2026-03-11")
    assert (first.total_usd, first.monthly_usd) == pytest.approx((10, 30)) and "by 1 person" in repr(first)
    halves = [saved(tmp_path / "a.json", first), saved(tmp_path / "b.json", abkit.History(logs, since=CHANGED))]
    assert abkit.History(halves).monthly_usd == pytest.approx(abkit.History(logs).monthly_usd)


def test_scaling_reaches_the_advice_and_is_never_passed_on(tmp_path):
    logs, theirs = work(tmp_path / "ana"), work(tmp_path / "bo")
    own = abkit.History(logs, changed_on=CHANGED)
    scaled = abkit.History(logs, changed_on=CHANGED, monthly_usd=1000 * own.monthly_usd)
    assert scaled.levers["monthly_usd"].tolist() == pytest.approx((1000 * own.levers["monthly_usd"]).tolist())
    assert scaled.levers["worth_testing"].any() and not abkit.History(logs, monthly_usd=1).levers["worth_testing"].any()
    after = scaled.to_dict()["change"]["after"]
    assert (scaled.total_usd, after["monthly_usd"], after["usd_per_prompt"]) == pytest.approx((67, 21_000, 0.7))
    added = [abkit.History([saved(tmp_path / "ana.json", each), theirs]).to_dict() for each in (own, scaled)]
    assert added[0] == added[1] and "change" not in added[0]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"changed_on": "monday"}, "changed_on is 'monday', which is not a date"),
        ({"since": CHANGED, "until": "2026-03-01"}, "before since"),
        ({"until": "2020-01-01"}, "no request matches"),
        ({"monthly_usd": float("nan")}, "a number above 0"),
    ],
)
def test_a_bad_option_is_named(tmp_path, options, error):
    with pytest.raises(abkit.AbkitError, match=error):
        abkit.History(work(tmp_path / "ana", [0]), **options)


def test_a_real_history_made_cheaper_reads_as_that_and_seldom_raises_a_false_alarm(tmp_path):
    if not (path := support.SHARED / "history" / "cclog.tar.xz").exists():
        pytest.skip("the public histories are not at hand")
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path / "logs", filter="data")
    middle = "2025-10-24"
    own = abkit.History(tmp_path / "logs", changed_on=middle).to_dict()
    (summary := tmp_path / "own.json").write_text(json.dumps(own))
    for log in (tmp_path / "logs").rglob("*.jsonl"):
        lines = [
            re.sub(r'(_tokens": ?)(\d+)', lambda found: f"{found[1]}{round(0.7 * int(found[2]))}", line)
            if any(day > middle for day in re.findall(r'"timestamp": ?"(.{10})', line))
            else line
            for line in log.read_text().split("\n")
        ]
        log.write_text("\n".join(lines))
    cheaper = abkit.History(tmp_path / "logs", changed_on=middle).to_dict()["change"]
    for side, name in (("usd_per_prompt_ratio", "estimate"), ("after", "monthly_usd")):
        assert cheaper[side][name] / own["change"][side][name] == pytest.approx(0.7, abs=0.02)

    days = map(date.fromordinal, range(date(2025, 7, 15).toordinal(), date(2025, 11, 29).toordinal(), 7))
    ratios = [abkit.History(summary, changed_on=day).to_dict()["change"]["usd_per_prompt_ratio"] for day in days]
    alarms = [not ratio["low"] < 1 < ratio["high"] for ratio in ratios if ratio["estimate"]]
    assert len(alarms) > 15 and sum(alarms) <= 1
