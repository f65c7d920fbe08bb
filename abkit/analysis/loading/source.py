"""Load a source: an experiment folder, a results file, or Harbor jobs."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from abkit.analysis.costs.cost_split import PARTS, Account, account
from abkit.analysis.loading.graded import graded_runs
from abkit.analysis.loading.observed import observed
from abkit.analysis.loading.origin import with_origin
from abkit.claude.transcript import SUMMARY, Transcript, parse
from abkit.claude.user_prices import read_prices
from abkit.errors import AbkitError
from abkit.formats import experiment, harbor
from abkit.formats.frozen_plan import Plan, read_plan
from abkit.formats.ledger import RUN, Key, read_ledger
from abkit.formats.table import results
from abkit.formats.table.frame import tidy
from abkit.formats.table.results import Row

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    places: list[Path]
    folder: Path | None  # of an experiment's own files, when results.csv is the source
    plan: Plan | None
    runs: pd.DataFrame
    transcripts: dict[Key, Path]
    accounts: dict[Key, Account]


def load(source: Place | Sequence[Place]) -> pd.DataFrame:
    """The runs of an experiment folder, a results file or a list of Harbor job folders, one row each."""
    return read_source(source).runs


def read_source(source: Place | Sequence[Place]) -> Source:
    places = [Path(place) for place in ([source] if isinstance(source, str | os.PathLike) else source)]
    if absent := [place for place in places if not place.exists()]:
        raise AbkitError(
            f"{absent[0]}: no such file or folder. Give an experiment folder, a results file or Harbor jobs."
        )
    folder, plan = None, None
    context: dict[str, Any] = {}
    warnings: list[str] = []
    if len(places) != 1:
        found, beside = harbor.read_jobs(places), places[0].parent
        context = {"arms": list(dict.fromkeys(row["cond"] for row, _ in found))}
    else:
        file = places[0] / results.NAME if places[0].is_dir() else places[0]
        beside = file.parent
        if file.name in (results.NAME, experiment.NAME):  # the plan beside any other file is not its own
            folder, file, plan = beside, beside / results.NAME, read_plan(beside)
        rows, warnings = _rows(file, places[0], plan)
        found = [(row, results.transcript_path(beside, row["task"], row["rep"], row["cond"])) for row in rows]
    if folder and (folder / experiment.NAME).exists():
        config = experiment.read_config(folder)
        context = {"decision": config.decision.model_dump(), "arms": list(config.arms)}

    prices, transcripts, accounts, damaged, strangers = read_prices(beside), {}, {}, 0, 0
    for row, path in found:
        if os.path.isfile(path):  # unlike Path.is_file, false for a name that is too long
            run, key = parse(path, prices=prices), (row["task"], row["rep"], row["cond"])
            if len(places) == 1 and _disagrees(row, run):
                strangers += 1
                continue
            _complete(row, run, prefer_transcript=len(places) > 1, imported=plan is None)
            damaged += run.broken_lines > 0
            transcripts[key] = path
            if run.requests:
                accounts[key] = account(run, prices)
                row |= {f"{part}_usd": getattr(accounts[key], part) for part in PARTS}
    warnings += [f"Broken lines were skipped in {damaged} of the transcripts."] if damaged else []
    warnings += (
        [f"{strangers} of the transcripts give another cost than their row, and were ignored."] if strangers else []
    )

    table = pd.DataFrame([row for row, _ in found])
    runs = tidy(table.reindex(columns=list(dict.fromkeys([*results.COLUMNS, *table.columns]))))
    runs = runs.astype(dict.fromkeys(results.TRUTHS, "boolean"))
    runs = with_origin(runs, str(places[0]), plan, context, warnings)
    return Source(places, folder, plan, runs, transcripts, accounts)


def _rows(file: Path, given: Path, plan: Plan | None) -> tuple[list[Row], list[str]]:
    if plan:
        graded = graded_runs(file.parent, RUN, read_ledger(file.parent).values(), plan)
        return [dict(row) for row in graded.rows.values()], graded.warnings()
    if file.exists():
        rows, warnings = results.read_results(file)
        if not rows:
            raise AbkitError(f"{file}: a header, but no runs. Add one row per run.")
        return rows, warnings
    if harbor.is_job(given):
        raise AbkitError(f"{given}: one Harbor job is one arm. Give two or more job folders, the baseline first.")
    raise AbkitError(f"{file}: no results yet. Run `abkit collect`, or give the folder that holds {results.NAME}.")


def _disagrees(row: Row, run: Transcript) -> bool:
    """Whether the transcript is of some other run. A spreadsheet may have rounded the row's cost."""
    if not row["cost_usd"] or run.cost_estimated:
        return False
    return not math.isclose(row["cost_usd"], run.cost_usd or 0, rel_tol=0.02, abs_tol=0.005)


def _complete(row: Row, run: Transcript, prefer_transcript: bool, imported: bool) -> None:
    """Fill in what the table lacks. A script writes zeros for a run that crashed, so those give way too."""
    if not run.requests and run.cost_usd is None:
        return
    seen = observed(run)
    if run.cost_usd and (not row.get("cost_usd") or (prefer_transcript and not run.cost_estimated)):
        row |= {name: seen[name] for name in (*SUMMARY, "cost_estimated")}
    del seen["cost_estimated"]
    if imported and any(call.filtered for call in run.calls):
        seen["acted"] = True
    if row.get("ok") and run.outcome == "infrastructure":
        seen["outcome"] = "interrupted"  # it was graded a success, so it did run
    row |= {name: value for name, value in seen.items() if row.get(name) in (None, "")}
