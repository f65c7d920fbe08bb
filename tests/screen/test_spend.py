"""A team's dollars a month are the sum of its people's, each over the days on which the history is whole."""

import json
import tarfile

import pytest

import abkit
from tests.logs import before_keys, reply, says, write_log

DAY = 24 * 60


def request(id, day, usd=1):
    return reply(id, input_tokens=int(usd * 500_000), minutes=day * DAY)


@pytest.fixture
def config_of(tmp_path):
    def config_of(name, days, usd=1, cwd=None):
        """A config folder with one conversation on each of these days."""
        cwd = cwd or f"/home/{name}/shop"
        for day in days:
            log = tmp_path / name / "projects" / cwd.replace("/", "-") / f"{day}.jsonl"
            write_log(log, request(f"{name}-{day}", day, usd), cwd=cwd)
        return tmp_path / name

    return config_of


def summary_of(config, name=""):
    path = config.with_name(f"{config.name}{name}.json")
    path.write_text(json.dumps(abkit.History(config).to_dict()))
    return path


def older_summary_of(config, name=""):
    return before_keys(summary_of(config, name), slug=f"-home-{config.name}-shop")


FORMS = pytest.mark.parametrize("form", [lambda config: config, summary_of, older_summary_of])


@FORMS
def test_people_who_cover_different_days_add_their_own_rates(config_of, form):
    places = [
        form(config_of("ana", range(10), usd=2)),
        form(config_of("bo", range(5, 35))),
        form(config_of("cy", [90])),
    ]
    team = abkit.History(places)
    assert team.monthly_usd == pytest.approx(60 + 30 + 30) and "by 3 people" in repr(team)


def test_a_teams_page_says_why_its_month_is_not_its_total_over_its_days(config_of):
    ana, bo = config_of("ana", range(10), usd=2), config_of("bo", range(40, 50))
    for history, is_team in ((abkit.History([ana, bo]), True), (abkit.History(ana), False)):
        assert ("at their own daily rate" in history._repr_html_()) == is_team
        assert ("Shares are of the logged total" in history.section("levers").body) == is_team


def test_a_teams_summary_keeps_its_people_apart(config_of, tmp_path):
    ana, bo = config_of("ana", range(10), usd=2), config_of("bo", range(40, 50))
    (team := tmp_path / "team.json").write_text(json.dumps(abkit.History([ana, bo]).to_dict()))
    assert abkit.History(team).monthly_usd == abkit.History([team, ana]).monthly_usd == pytest.approx(90)


def test_colleagues_who_work_at_one_path_are_still_two(config_of):
    places = [config_of("ana", range(10), cwd="/workspace"), config_of("bo", range(5, 25), cwd="/workspace")]
    assert abkit.History(places).monthly_usd == pytest.approx(60)


def test_colleagues_whose_summaries_without_ids_share_a_project_are_two_once_they_write_new_ones(config_of):
    configs = [config_of("ana", range(10), cwd="/workspace"), config_of("bo", range(5, 25), cwd="/workspace")]
    older = [before_keys(summary_of(config, "-older"), slug="-workspace") for config in configs]
    assert abkit.History(older).monthly_usd == pytest.approx(36)
    assert abkit.History([*older, *map(summary_of, configs)]).monthly_usd == pytest.approx(60)


@pytest.mark.parametrize(
    ("first", "second", "start", "cwd"),
    [
        (summary_of, summary_of, 50, "/home/ana/admin"),  # by the person's id
        (older_summary_of, older_summary_of, 50, None),  # by a project
        (older_summary_of, summary_of, 20, "/home/ana/admin"),  # by a conversation
    ],
)
def test_one_persons_two_months_are_one_rate_with_no_warning(config_of, first, second, start, cwd):
    config = config_of("ana", range(30))
    march = first(config, "-march")
    for log in list(config.rglob("*.jsonl")):
        log.unlink()
    history = abkit.History([march, second(config_of("ana", range(start, start + 30), cwd=cwd), "-april")])
    assert history.monthly_usd == pytest.approx(30) and len(history.warnings) == 1


@FORMS
@pytest.mark.parametrize("is_resumed", [True, False])
def test_days_that_clean_up_has_thinned_do_not_lower_the_rate(config_of, form, is_resumed):
    config = config_of("ana", range(28, 58))
    resumed = [says("Go on"), request("new", 57, usd=3)] if is_resumed else []
    write_log(config / "projects" / "-home-ana-shop" / "old.jsonl", request("old", 0), *resumed)
    history = abkit.History(form(config))
    assert (history.monthly_usd, history.total_usd) == pytest.approx((33, 34) if is_resumed else (30, 31))


def test_one_long_conversation_does_not_make_thinned_days_whole(config_of):
    config = config_of("ana", range(30, 60))
    lines = [line for day in range(60) for line in (says("Go on"), request(f"long-{day}", day, usd=2))]
    write_log(config / "projects" / "-home-ana-shop" / "long.jsonl", *lines)
    assert abkit.History(config).monthly_usd == pytest.approx(90)


def test_logs_that_are_kept_for_longer_all_count(config_of):
    config_of("ana", range(60), usd=2)
    assert abkit.History(config_of("ana", range(60, 90), usd=3)).monthly_usd == pytest.approx(70)


def test_a_projects_rate_counts_the_days_that_went_to_other_projects(config_of):
    config_of("ana", range(30))
    config = config_of("ana", [10.5, 11.5], cwd="/home/ana/admin")
    for place in (config, summary_of(config)):
        assert abkit.History(place, project="/home/ana/admin").monthly_usd == pytest.approx(2)


@pytest.mark.slow
def test_three_real_histories_cost_the_sum_of_their_rates(shared, tmp_path):
    names = ["authgo", "spotter", "cclog"]
    for name in names:
        with tarfile.open(shared / "history" / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
    configs = [tmp_path / name for name in names]
    each = sum(abkit.History(config).monthly_usd for config in configs)
    assert each == pytest.approx(622, abs=2)
    for places in (tmp_path, configs, [summary_of(config) for config in configs]):
        assert abkit.History(places).monthly_usd == pytest.approx(each)


def test_what_a_lever_saves_in_a_month_is_the_sum_of_what_it_saves_each_person(config_of, tmp_path):
    write_log(tmp_path / "bo" / "a.jsonl", reply("bo", output=100_000, model="claude-opus-5-5"), cwd="/home/bo")
    levers = abkit.History([config_of("ana", range(30)), tmp_path / "bo"]).levers.set_index("lever")
    assert levers["monthly_usd"]["cheaper_model"] == pytest.approx(30)


def test_a_project_that_lies_wholly_on_thinned_days_still_has_a_rate(config_of):
    config_of("ana", range(28, 58))
    assert abkit.History(config_of("ana", [0], cwd="/home/ana/old"), project="/home/ana/old").monthly_usd > 0
