import re
import shutil

import pytest
import seaborn as sns

import abkit
from abkit import plot
from tests.support import EXAMPLE, cut_short, made_up_runs


@pytest.fixture(scope="module")
def report():
    return abkit.Report(EXAMPLE)


def titles(figure):
    return re.findall(r"<figcaption>([^<]*)", figure.body)


def report_on(runs, folder):
    runs.to_csv(folder / "runs.csv", index=False)
    return abkit.Report(folder / "runs.csv")


@pytest.mark.slow
def test_part_of_a_table_is_not_said_to_be_the_whole(report):
    tasks = abkit.figure(plot.forest, report.table("by_task").head(2))
    assert titles(tasks) == ["Cost per success: lower with trim on 2 of 2 tasks"]
    assert "overall change" not in tasks.body and "overall change" in report.tasks().body
    split = report.table("cost_split")
    assert titles(abkit.figure(plot.waterfall, split))[0].startswith("A success goes from")
    assert titles(abkit.figure(plot.waterfall, split.head(1)))[0].startswith("What these parts cost")


def test_the_users_own_words_replace_the_finding_and_stay_text(report):
    body = abkit.figure(plot.distributions, report.table("runs"), title="<Mine>", alt="Dots", note="Look.").body
    assert '&lt;Mine&gt;</figcaption><img alt="Dots"' in body and body.endswith("<p>Look.</p>") and "<table" not in body


def test_a_plot_of_the_users_own_needs_a_title(report):
    runs = report.table("runs")
    with pytest.raises(abkit.AbkitError, match="Give it a title"):
        abkit.figure(sns.scatterplot, runs, x="turns", y="cost_usd")
    assert '<img alt="Mine"' in abkit.figure(sns.scatterplot, runs, x="turns", y="cost_usd", title="Mine").body


def test_each_treatment_gets_a_figure(tmp_path):
    by_task = report_on(made_up_runs(0.5, tasks=2, reps=2, arms="ABC"), tmp_path).table("by_task")
    best, other = titles(abkit.figure(plot.forest, by_task))
    assert best == "Cost per success: lower with B on 2 of 2 tasks" and "lower with C on" in other


def test_an_edited_table_of_an_unfinished_experiment_is_still_held_back(tmp_path):
    cut_short(shutil.copytree(EXAMPLE, tmp_path / "cut"), 60)
    unfinished = abkit.Report(tmp_path / "cut")
    table = unfinished.table("by_task").nlargest(3, "share")
    assert table.empty and "Held back" in abkit.figure(plot.forest, table).body
    for section in (unfinished.success, unfinished.cost, unfinished.effort, unfinished.why):
        assert section().body.count("<p") == 1


def test_a_table_that_is_not_there_names_the_nearest(report):
    with pytest.raises(abkit.AbkitError, match="Did you mean 'by_task'"):
        report.table("by_tasks")


def test_an_argument_that_the_plot_does_not_take_is_refused(report):
    with pytest.raises(abkit.AbkitError, match="does not take"):
        abkit.figure(plot.forest, report.table("by_task"), "turns")


def test_a_title_counts_the_tasks_that_are_tied(report):
    by_task = report.table("by_task", "turns")
    ties = (by_task["baseline"] == by_task["treatment"]).sum()
    assert ties and titles(abkit.figure(plot.forest, by_task))[0].endswith(f"and the same on {ties}")
