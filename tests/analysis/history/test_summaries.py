"""Summaries add up across people and months."""

import json

import pytest

import abkit
from tests.logs import bash_session, reply, says, write_log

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


def test_a_folder_gives_its_summaries_at_any_depth_and_warns_if_their_days_differ(summary_of, tmp_path):
    (team := tmp_path / "team" / "ana").mkdir(parents=True)
    summary_of("ana", bash_session("a"), bash_session("b", 20 * DAY)).rename(team / "march.json")
    summary_of("bo", bash_session("c")).rename(team.parent / "agent-bo.json")
    (team.parent / "all.json").touch()
    summary = abkit.History(team.parent).to_dict()
    said = " ".join(summary["warnings"])
    assert summary["requests"] == 6 and "cover different days" in said and "Only 2 of the 21 days" in said
