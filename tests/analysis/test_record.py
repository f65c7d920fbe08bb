"""The ledger decides what a run cost and whether it passed, whatever is done to results.csv."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest

import abkit
from abkit.experiment.ledger import append_ledger, key_of, read_ledger
from abkit.experiment.results import read_results
from tests.support import ROOT, cut_short

STORED = ROOT / "tests" / "released" / "format-1"
COMPARED = "task rep cond ok cost_usd kind outcome acted turns output position flags".split()


@pytest.fixture(params=["rows in the ledger", "as first released"])
def folder(request, tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    folder = tmp_path / "data" / "finished"
    if request.param == "rows in the ledger":
        rows = {key_of(row): row for row in read_results(folder / "results.csv")[0]}
        for attempt in read_ledger(folder).values():
            if attempt.purpose == "run":
                append_ledger(folder, replace(attempt, row=rows[attempt.key]))
    return folder


def save(folder, change):
    table = pd.read_csv(folder / "results.csv", dtype={"task": str})
    change(table).to_csv(folder / "results.csv", index=False)


def runs_and_warnings(folder):
    runs = abkit.load(folder)
    warnings = " ".join(abkit.compare(runs).warnings)
    return runs[COMPARED].sort_values(COMPARED[:3]).to_dict("records"), warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda t: t.assign(ok=t.ok.mask(t.index == 1, 0)), "in 1 row: 007 repetition 1 of trim (ok)"),
        (lambda t: t.assign(cost_usd=t.cost_usd.mask(t.index == 0, 9)), "007 repetition 1 of plain (cost_usd)"),
        (lambda t: t.assign(outcome=t.outcome.mask(t.index == 0, "infrastructure")), "of plain (outcome)"),
        (lambda t: t.assign(acted=False), "acted"),
        (lambda t: t[:5], "lacks 7 runs that the ledger has"),
        (lambda t: t.assign(task=t.task.str.lstrip("0")), "nothing on record shows such a run: 7 repetition 1"),
        (lambda t: t.drop(columns="ok"), "results.csv cannot be read"),
    ],
    ids=["ok", "cost", "outcome", "acted", "an older file", "a name turned into a number", "unreadable"],
)
def test_an_edit_changes_no_run_and_is_named(folder, change, warning):
    whole, _ = runs_and_warnings(folder)
    save(folder, change)
    runs, warnings = runs_and_warnings(folder)
    assert runs == whole and warning in warnings


def test_a_spreadsheets_rounding_and_a_column_of_notes_are_no_edit(folder):
    save(folder, lambda table: table.assign(cost_usd=table.cost_usd.round(4), started="25/12/2026", note="mine"))
    assert "results.csv" not in runs_and_warnings(folder)[1] and set(abkit.load(folder).note) == {"mine"}


def test_a_note_stays_with_a_row_that_a_spreadsheet_renamed(folder):
    save(folder, lambda table: table.assign(task=table.task.str.lstrip("0"), note="mine"))
    assert set(abkit.load(folder).note) == {"mine"}


def test_rows_typed_in_do_not_finish_an_experiment(folder):
    whole = (folder / "results.csv").read_text()
    cut_short(folder, 8)
    (folder / "results.csv").write_text(whole)
    comparison = abkit.compare(abkit.load(folder))
    assert comparison.reason == "unfinished" and "nothing on record shows" in " ".join(comparison.warnings)


def test_without_the_ledger_the_verify_logs_still_decide_and_the_costs_are_called_unchecked(folder):
    (folder / "ledger.jsonl").unlink()
    save(folder, lambda table: table.assign(ok=0))
    runs, warnings = runs_and_warnings(folder)
    assert all(run["ok"] for run in runs) and "The ledger has no record of 12 rows" in warnings


def test_collect_rebuilds_the_table_for_free_and_keeps_the_edited_one(folder, machine, capsys):
    whole, _ = runs_and_warnings(folder)
    save(folder, lambda table: table.assign(task=table.task.str.lstrip("0"))[:9])
    edited = (folder / "results.csv").read_bytes()
    abkit.collect(folder)
    assert "Collection is complete: 12 runs" in capsys.readouterr().err
    runs, warnings = runs_and_warnings(folder)
    assert runs == whole and "results.csv" not in warnings
    assert [path.read_bytes() for path in folder.glob("void/*.csv")] == [edited]


def test_runs_that_an_older_ledger_and_table_both_lack_come_back_from_their_files(folder, machine, capsys):
    spent = abkit.load(folder).cost_usd.sum()
    save(folder, lambda table: table[:2])
    lines = (folder / "ledger.jsonl").read_text().splitlines(keepends=True)
    (folder / "ledger.jsonl").write_text("".join(lines[:8]))
    abkit.collect(folder)
    assert "Collection is complete: 12 runs" in capsys.readouterr().err
    assert abkit.load(folder).cost_usd.sum() == pytest.approx(spent)
