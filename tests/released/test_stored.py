"""Experiments that format 1 stored open, report and resume."""

import json
from pathlib import Path

import pandas as pd
import pytest

import abkit
from tests.support import RELEASED_EXAMPLE, contents
from tests.support import abkit as run_abkit

SECTIONS = "verdict success cost tasks distributions differences effort why checks provenance".split()


def page(source):
    report = abkit.Report(source)
    return "".join(getattr(report, section)()._repr_html_() for section in SECTIONS)


@pytest.mark.parametrize(
    ("name", "reason", "words"),
    [
        ("finished", "too_wide", "trim 1.0"),
        ("stopped", "unfinished", "with 2 of 4 runs"),
        ("piloted", "unfinished", "with 0 of 4 runs"),
        ("reviewed", "too_few_runs", "1 of 2 pairs are judged"),
    ],
)
def test_it_opens_and_reports_without_being_changed(kit, name, reason, words):
    before = contents(kit)
    assert abkit.compare(abkit.load(f"data/{name}")).reason == reason
    assert words in page(f"data/{name}")
    assert contents(kit) == before


def test_every_stored_value_is_loaded(kit):
    stored = pd.read_csv("data/finished/results.csv", dtype={"task": str}, keep_default_na=False)
    loaded = abkit.load("data/finished")
    for column in stored:
        assert loaded[column].tolist() == stored[column].tolist(), column
    assert [warning for warning in abkit.compare(loaded).warnings if "results.csv" in warning] == []


def test_a_finished_experiment_has_nothing_to_resume(kit, runs_paid_for):
    before = contents(kit)
    abkit.collect("data/finished", spend=True)
    assert runs_paid_for() == 0 and contents(kit) == before


@pytest.mark.slow
def test_a_stopped_experiment_resumes_with_the_runs_that_are_left(kit, runs_paid_for):
    before = abkit.load("data/stopped")
    abkit.collect("data/stopped", spend=True)
    runs = abkit.load("data/stopped")
    assert runs_paid_for() == 2 and runs.ok.tolist() == [True] * 4
    assert runs.cost_usd[:2].tolist() == before.cost_usd.tolist()


def test_a_pilot_is_not_paid_for_again_and_its_plan_is_collected(kit, runs_paid_for):
    assert "From 4 runs" in abkit.plan("data/piloted").to_dict()["basis"]
    abkit.collect("data/piloted", spend=True)
    assert runs_paid_for() == len(abkit.load("data/piloted")) == 4


def test_a_review_goes_on_where_it_stopped(kit):
    def shown(widget):
        return str(getattr(widget, "value", "")) + "".join(shown(child) for child in getattr(widget, "children", ()))

    assert "Pair 2 of 2" in shown(abkit.review("data/reviewed", pairs=2))


@pytest.mark.slow
def test_the_examples_verdict_has_its_keys_and_figures():
    released = json.loads((Path(__file__).parent / "format-1" / "example-verdict.json").read_text())
    found = json.loads(run_abkit("verdict", RELEASED_EXAMPLE, "--json").stdout)

    def assert_has(keys, value):
        if isinstance(keys, list):
            assert_has(keys[0], value[0])
        elif keys:
            for key, inner in keys.items():
                assert_has(inner, value[key])

    assert_has(released["keys"], found)
    assert {key: found[key] for key in released["values"]} == released["values"]
    for key, interval in released["intervals"].items():
        assert found[key] == pytest.approx(interval)
