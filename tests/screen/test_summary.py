"""Summaries add up across people and months, take the reader's prices, and give no folder away."""

import json
import subprocess
import sys

import pytest

import abkit
from abkit.screen.summary import hashed
from tests import support
from tests.logs import bash_session, before_keys, reply, says, write_log, write_prices

DAY = 24 * 60


@pytest.fixture
def summary_of(tmp_path):
    def summary_of(name, *sessions, **options):
        for number, lines in enumerate(sessions):
            write_log(tmp_path / name / f"{number}.jsonl", *lines, **options)
        path = tmp_path / f"{name}.json"
        path.write_text(json.dumps(abkit.History(tmp_path / name).to_dict()))
        return path

    return summary_of


def test_a_summary_gives_the_same_screen_as_its_logs(summary_of):
    path = summary_of("mine", bash_session("a"), bash_session("b", 9 * DAY))
    assert abkit.History(path).to_dict() == json.loads(path.read_text())


def test_overlapping_months_and_people_count_each_request_once(summary_of, tmp_path):
    expired, growing, theirs = bash_session("a"), bash_session("b", 20 * DAY), bash_session("c", 29 * DAY)
    grown = [*growing, says("more"), reply("b3", read=12_020, write=15, minutes=20 * DAY + 1)]
    grown += [says("next day"), reply("b4", write=12_050, minutes=21 * DAY)]
    parts = [summary_of("march", expired, growing), summary_of("april", grown), summary_of("theirs", theirs)]
    whole = json.loads(summary_of("whole", expired, grown, theirs).read_text())
    for places in (parts, parts[::-1], [*parts, *parts, tmp_path / "april"]):
        assert abkit.History(places).to_dict()["slices"] == whole["slices"]


def test_months_that_no_history_covers_do_not_lower_the_monthly_rate(summary_of, tmp_path):
    march = summary_of("march", bash_session("a"), bash_session("b", 29 * DAY))
    june = summary_of("june", bash_session("c", 90 * DAY), bash_session("d", 119 * DAY))
    both = abkit.History([march, june])
    assert both.monthly_usd == pytest.approx(abkit.History(march).total_usd)
    assert both.monthly_usd == pytest.approx(abkit.History([tmp_path / "march", tmp_path / "june"]).monthly_usd)
    assert both.weeks["days"].sum() == 60 and both.weeks["usd"].sum() == pytest.approx(both.total_usd)


def test_a_date_or_a_project_narrows_logs_and_summaries_alike(summary_of, tmp_path):
    shop = summary_of("shop", bash_session("a"), bash_session("b", 9 * DAY))
    admin = summary_of("admin", bash_session("c"), cwd="/srv/admin")
    for places in ([shop, admin], [tmp_path / "shop", tmp_path / "admin"]):
        assert abkit.History(places, since="2026-03-05").to_dict()["requests"] == 2
        assert abkit.History(places, project="/srv/shop").to_dict()["requests"] == 4
        with pytest.raises(abkit.AbkitError, match="no request matches"):
            abkit.History(places, since="2027-01-01")
    with pytest.raises(abkit.AbkitError, match="Write it as 2026-03-31"):
        abkit.History(shop, since="last week")


def test_a_summary_that_powershell_saved_reads_and_an_edited_one_is_refused(summary_of):
    path = summary_of("mine", bash_session("a"))
    summary = json.loads(path.read_text())
    path.write_text(json.dumps(summary), encoding="utf-16")
    assert abkit.History(path).to_dict() == summary
    summary["slices"][0]["total_usd"] = 5
    path.write_text(json.dumps(summary))
    with pytest.raises(abkit.AbkitError, match=r"mine\.json.*do not add up"):
        abkit.History(path)


def test_a_made_up_history_stands_in_only_when_asked_and_says_so(machine):
    with pytest.raises(abkit.AbkitError, match="there is no history here"):
        abkit.History()
    assert 'class="banner">This history is made up' in abkit.History(or_made_up=True)._repr_html_()
    write_log(machine / ".claude" / "projects" / "-srv-shop" / "a.jsonl", *bash_session("a"))
    assert abkit.History(or_made_up=True).projects["project"].tolist() == ["shop"]


def test_a_folder_gives_its_summaries_at_any_depth_in_any_case_and_no_other_json(summary_of, tmp_path):
    (team := tmp_path / "team" / "ana").mkdir(parents=True)
    summary_of("ana", bash_session("a"), bash_session("b", 20 * DAY)).rename(team / "MARCH.JSON")
    summary_of("bo", bash_session("c")).rename(team.parent / "agent-bo.json")
    (team / "package.json").write_text('{"name": "notes"}')
    assert abkit.History(team.parent).to_dict()["requests"] == 6
    assert abkit.History(team / "MARCH.JSON").to_dict()["requests"] == 4


def test_a_projects_folder_is_read_whatever_json_lies_in_it(tmp_path):
    log = write_log(tmp_path / "projects" / "shop" / "a.jsonl", *bash_session("a"))
    log.with_name("notes.json").write_text('{"todo": []}')
    log.with_name("draft.json").write_text("[1, // not even JSON")
    assert abkit.History(log.parent).to_dict()["requests"] == 2


def test_an_empty_summary_is_named_and_one_cut_short_is_refused(summary_of, tmp_path):
    whole = summary_of("ana", bash_session("a"))
    (theirs := tmp_path / "bo.json").touch()
    assert "Empty, and so not counted: bo.json" in repr(abkit.History(tmp_path))
    with pytest.raises(abkit.AbkitError, match=r"bo\.json: this summary is empty"):
        abkit.History([whole, theirs])
    theirs.write_text(whole.read_text()[:200])
    with pytest.raises(abkit.AbkitError, match=r"bo\.json, line 1: not valid JSON"):
        abkit.History(tmp_path)


@pytest.mark.slow
def test_the_file_that_the_output_goes_to_is_no_empty_summary(summary_of, tmp_path):
    summary_of("ana", bash_session("a"))
    with (tmp_path / "all.json").open("w") as output:
        subprocess.run([sys.executable, "-m", "abkit", "screen", tmp_path, "--json"], stdout=output, check=True)
    assert "all.json" not in " ".join(json.loads((tmp_path / "all.json").read_text())["warnings"])


@pytest.mark.parametrize(
    ("cwd", "project", "other"),
    [
        (r"C:\Users\dev\shop\api", r"C:\Users\dev\shop", r"C:\Users\dev\sho"),
        (r"c:\Users\dev\shop", "C:/users/dev/Shop/", r"D:\Users\dev\shop"),
        (r"\\files\work\shop\api", r"\\files\work\shop", r"\\files\work\admin"),
        ("/srv/shop-old/api", "/srv/shop-old/", "/srv/shop"),
        ("/srv/shop", "/srv", "."),
    ],
)
def test_a_project_takes_in_its_subfolders_on_any_system(summary_of, tmp_path, cwd, project, other):
    for place in (summary_of("mine", bash_session("a"), cwd=cwd), tmp_path / "mine"):
        assert abkit.History(place, project=project).to_dict()["requests"] == 2
        with pytest.raises(abkit.AbkitError, match="no request matches"):
            abkit.History(place, project=other)


@pytest.mark.slow
def test_only_its_author_can_confirm_a_summarys_folder(summary_of, machine, tmp_path, monkeypatch):
    mine = summary_of("mine", bash_session("a"))
    (key,) = machine.rglob("summary-key.json")
    assert key.stat().st_mode & 0o077 == 0 and json.loads(key.read_text())["key"] not in mine.read_text()
    assert hashed("-srv-shop") not in mine.read_text()
    again = json.loads(support.abkit("screen", tmp_path / "mine", "--project", "/srv/shop", "--json").stdout)
    assert again == json.loads(mine.read_text())

    monkeypatch.setenv("HOME", str(tmp_path / "colleague"))
    theirs = abkit.History(tmp_path / "mine").to_dict()
    assert theirs["people"][0]["ids"] != again["people"][0]["ids"]
    assert not set(theirs["slices"][0]["folders"]) & set(again["slices"][0]["folders"])
    with pytest.raises(abkit.AbkitError, match=r"mine\.json: .* only the summary's author"):
        abkit.History(mine, project="/srv/shop")


def test_a_screen_that_writes_no_summary_stores_nothing(machine, tmp_path):
    before = set(machine.rglob("*"))
    assert "a month" in repr(abkit.History(write_log(tmp_path / "a.jsonl", *bash_session("a"))))
    assert set(machine.rglob("*")) == before


def test_a_summary_with_no_key_is_narrowed_and_passed_on_without_its_guessable_hash(summary_of):
    path = before_keys(summary_of("mine", bash_session("a")))
    passed_on = abkit.History(path, project="/srv/shop").to_dict()
    assert passed_on["requests"] == 2 and hashed("-srv-shop") not in json.dumps(passed_on)


def test_a_summary_that_named_a_model_otherwise_is_not_added_to_its_own_logs(summary_of, tmp_path):
    path = before_keys(summary_of("mine", bash_session("a", model="claude-opus-4.6")), model="claude-opus-4")
    assert abkit.History([path, tmp_path / "mine"]).models["model"].tolist() == ["claude-opus-4-6"]


@pytest.mark.parametrize("model", ["anthropic/claude-opus-4.6", "acme/unheard-9"])
def test_the_readers_prices_hold_for_a_summary_as_for_its_logs(summary_of, tmp_path, monkeypatch, model):
    paused = [reply(id, write=50_000, output=9, minutes=20 * n, model=model) for n, id in enumerate("xyz")]
    path = summary_of("mine", bash_session("a", model=model, speed="fast", inference_geo="us"), paused)
    listed = abkit.History(path).total_usd
    monkeypatch.chdir(write_prices(tmp_path, model, input=7, output=11, cache_read=0.3, write_5m=9, write_1h=13))
    summary, logs = abkit.History(path), abkit.History(tmp_path / "mine")
    assert summary.total_usd == pytest.approx(logs.total_usd) and summary.total_usd != pytest.approx(listed)
    assert summary.parts["usd"].sum() == pytest.approx(summary.total_usd) and summary.warnings == logs.warnings
    for lever in ("cache_lifetime", "cheaper_model"):
        ours, theirs = (each.levers.set_index("lever")["at_most"][lever] for each in (summary, logs))
        assert ours == pytest.approx(theirs) and ours > 0


def test_prices_are_refused_for_a_summary_that_lacks_the_tokens(summary_of, tmp_path, monkeypatch):
    path = before_keys(summary_of("mine", bash_session("a")))
    monkeypatch.chdir(write_prices(tmp_path, "claude-haiku-4-5"))
    assert abkit.History(path).to_dict()["requests"] == 2
    write_prices(tmp_path, "claude-sonnet-5-5")
    with pytest.raises(abkit.AbkitError, match=r"mine\.json: this summary has no token counts"):
        abkit.History(path)


def test_a_broken_key_is_named_and_not_replaced(summary_of, machine):
    path = summary_of("mine", bash_session("a"))
    next(machine.rglob("summary-key.json")).write_text("{")
    with pytest.raises(abkit.AbkitError, match=r"summary-key\.json: cannot read the key"):
        abkit.History(path)
