"""Load a source: an experiment folder, a results file, or Harbor jobs."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from abkit.analysis import verdict
from abkit.analysis.cost_split import PARTS, Account, accounts
from abkit.analysis.record import graded_runs, observed, treatment_acted
from abkit.claude.prices import Prices
from abkit.claude.records import SUMMARY, Transcript
from abkit.claude.stream import parse
from abkit.claude.user_prices import read_prices
from abkit.display import count, listing
from abkit.errors import AbkitError
from abkit.experiment import harbor, results
from abkit.experiment.config import NAME, read_config
from abkit.experiment.frozen_plan import Plan, read_plan
from abkit.experiment.ledger import RUN, Key, read_ledger
from abkit.experiment.table import COLUMNS, TRUTHS, Row, tidy

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    """A source's runs, with its plan and what its transcripts say."""

    places: list[Path]
    folder: Path | None  # of an experiment's own files, when results.csv is the source
    plan: Plan | None
    runs: pd.DataFrame
    transcripts: dict[Key, Path]
    accounts: dict[Key, Account]
    earlier: list["Source"] = field(default_factory=list)  # the same design at earlier dates, the earliest first

    @property
    def name(self) -> str:
        return (self.folder or self.places[0]).resolve().name

    @property
    def began(self) -> str:
        """When the first run started, or else when the plan was frozen, in ISO format. Empty if neither is known."""
        started = set(self.runs["started"].dropna().astype(str)) - {""} if "started" in self.runs else set()
        return min(started, default=self.plan.frozen_at if self.plan else "")

    @property
    def date(self) -> str:
        return self.began[:10]


@dataclass(frozen=True)
class _Stored:
    """A source's rows as they are stored, before any transcript is read."""

    rows: list[tuple[Row, Path]]  # each with the place where its transcript would be
    prices_folder: Path
    is_harbor: bool = False
    folder: Path | None = None
    plan: Plan | None = None
    config: dict[str, Any] = field(default_factory=dict)  # the order of arms and the thresholds, if it has them
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Transcripts:
    """The transcripts that were found, and how many of them had a problem."""

    paths: dict[Key, Path] = field(default_factory=dict)
    accounts: dict[Key, Account] = field(default_factory=dict)
    damaged: int = 0
    of_other_runs: int = 0
    corrected: list[str] = field(default_factory=list)  # the columns in which one overruled its row

    def warnings(self) -> list[str]:
        warnings = []
        if self.damaged:
            warnings.append(f"Broken lines were skipped in {self.damaged} of the transcripts.")
        if self.of_other_runs:
            warnings.append(
                f"{self.of_other_runs} of the transcripts give another cost than their row, and were ignored."
            )
        if self.corrected:
            columns = listing(sorted(set(self.corrected)))
            cells = count(len(self.corrected), "cell")
            warnings.append(f"results.csv differs from the transcripts, which decide, in {cells} of {columns}.")
        return warnings


def read_source(source: Place | Sequence[Place]) -> Source:
    """Return all that is known of an experiment folder, a results file or a list of Harbor job folders.

    Given several experiment folders, it returns the latest, with the others as its `earlier`.
    """
    places = _existing_places(source)
    if len(places) > 1 and any(map(_is_experiment, places)):
        return _read_dates(places)
    if len(places) > 1:
        stored = _read_harbor(places, is_ordered=True)
    elif not _has_own_results(places[0]) and (jobs := harbor.jobs_in(places[0])):
        stored = _read_harbor(jobs, is_ordered=False)
    else:
        stored = _read_results(places[0])
    transcripts = _complete_from_transcripts(stored)
    runs = _table([row for row, _ in stored.rows])
    runs = with_origin(runs, str(places[0]), stored.plan, stored.config, stored.warnings + transcripts.warnings())
    return Source(places, stored.folder, stored.plan, runs, transcripts.paths, transcripts.accounts)


def with_origin(
    runs: pd.DataFrame, source: str, plan: Plan | None, config: dict[str, Any], warnings: list[str]
) -> pd.DataFrame:
    """Return the runs with their source, plan, thresholds and warnings in `attrs`, and their arm's role in a column."""
    if plan:
        baseline, *treatments = plan.arms
        roles = {baseline: verdict.PLANNED_BASELINE} | dict.fromkeys(treatments, verdict.FINISHED)
        roles |= dict.fromkeys(verdict.undecided_treatments(runs, plan), verdict.UNFINISHED)
        runs[verdict.ROLE] = runs["cond"].map(roles)
    elif config.get("arms") and verdict.ROLE not in runs:
        baseline, *treatments = config["arms"]
        roles = {baseline: verdict.BASELINE} | dict.fromkeys(treatments, verdict.TREATMENT)
        runs[verdict.ROLE] = runs["cond"].map(roles)
    runs.attrs = config | {"source": source, "rows": len(runs), "warnings": warnings}
    if plan:
        runs.attrs["plan"] = plan.model_dump_json()
    return runs


def _existing_places(source: Place | Sequence[Place]) -> list[Path]:
    given = [source] if isinstance(source, str | os.PathLike) else source
    places = [Path(place) for place in given]
    for place in places:
        if not place.exists():
            raise AbkitError(
                f"{place}: no such file or folder. Give an experiment folder, a results file or Harbor jobs."
            )
    return places


def _has_own_results(place: Path) -> bool:
    return any((place / name).exists() for name in (results.NAME, NAME))


def _is_experiment(place: Path) -> bool:
    return _has_own_results(place) and not harbor.is_job(place)


def _read_dates(places: list[Path]) -> Source:
    if stray := [place for place in places if not _is_experiment(place)]:
        raise AbkitError(f"{stray[0]}: not an experiment's folder. Give only such folders, or only Harbor jobs.")
    sources = [read_source(place) for place in places]
    for place, source in zip(places, sources, strict=True):
        if not re.match(r"\d{4}-\d\d-\d\d", source.began):  # any other form could put the dates in the wrong order
            raise AbkitError(f"{place}: its runs need a column `started`, with dates in the form 2026-03-31.")
        for kind, names in (("arms", _arms), ("tasks", _tasks)):
            if differing := sorted(names(source) ^ names(sources[0])):
                raise AbkitError(
                    f"{places[0]} and {place} are not one design: they differ in the {kind} {listing(differing)}. "
                    "Report on each alone. `abkit again` writes a copy that can be compared."
                )
    *earlier, latest = sources = sorted(sources, key=lambda source: source.began)
    for one, other in combinations(sources, 2):
        if one.began == other.began and one.runs["cost_usd"].equals(other.runs["cost_usd"]):
            raise AbkitError(f"{one.places[0]} and {other.places[0]} hold the same runs. Give each date once.")
    return replace(latest, places=[source.places[0] for source in sources], earlier=earlier)


def _arms(source: Source) -> set[str]:
    return set(source.plan.arms if source.plan else source.runs["cond"])


def _tasks(source: Source) -> set[str]:
    return set(source.plan.tasks if source.plan else source.runs["task"])


def _read_harbor(jobs: list[Path], is_ordered: bool) -> _Stored:
    """Return the jobs' trials. If the user put the jobs in order, the first is the baseline."""
    rows = harbor.read_jobs(jobs)
    arms = list(dict.fromkeys(row["cond"] for row, _ in rows))
    return _Stored(rows, jobs[0].parent, is_harbor=True, config={"arms": arms} if is_ordered else {})


def _read_results(place: Path) -> _Stored:
    file = place / results.NAME if place.is_dir() else place
    beside = file.parent
    folder, plan = None, None
    if file.name in (results.NAME, NAME):  # the plan beside any other file is not its own
        folder = beside
        file = folder / results.NAME
        plan = read_plan(folder)
    rows, warnings = _rows(file, place, plan)
    with_paths = [(row, results.transcript_path(beside, row["task"], row["rep"], row["cond"])) for row in rows]
    config = _declared(folder) if folder else {}
    return _Stored(with_paths, beside, folder=folder, plan=plan, config=config, warnings=warnings)


def _rows(file: Path, given: Path, plan: Plan | None) -> tuple[list[Row], list[str]]:
    """Return the rows of a results file, and the warnings about it."""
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


def _declared(folder: Path) -> dict[str, Any]:
    """Return the thresholds and the order of arms in the folder's experiment.toml, if it has one."""
    if not (folder / NAME).exists():
        return {}
    config = read_config(folder)
    return {"decision": config.decision.model_dump(), "arms": list(config.arms)}


def _complete_from_transcripts(stored: _Stored) -> _Transcripts:
    """Add to each row what its transcript says, and return the transcripts that were used."""
    prices = read_prices(stored.prices_folder)
    found = _Transcripts()
    for rows in _conversations(stored.rows):
        runs = [_read_transcript(row, path, prices, stored, found) for row, path in rows]
        arm = stored.plan.arms.get(rows[0][0]["cond"]) if stored.plan else None
        # After a step with no transcript, it is not known what the context holds.
        known = list(filter(None, takewhile(bool, runs)))
        splits = accounts(known, prices, is_cleared=bool(arm and arm.between == "/clear"))
        for (row, _), split in zip(rows, splits, strict=False):
            if split.requests:
                found.accounts[row["task"], row["rep"], row["cond"]] = split
                row |= {f"{part}_usd": getattr(split, part) for part in PARTS}
    return found


def _conversations(rows: list[tuple[Row, Path]]) -> list[list[tuple[Row, Path]]]:
    """Return the rows of each arm's way through each conversation, in the order of their steps."""
    groups = defaultdict(list)
    for row, path in rows:
        is_step = row.get("conversation") and row.get("step") not in (None, "")
        name = ("conversation", row["conversation"]) if is_step else ("task", row["task"])
        groups[name, row["rep"], row["cond"]].append((row, path))
    return [sorted(group, key=lambda each: float(each[0].get("step") or 0)) for group in groups.values()]


def _read_transcript(row: Row, path: Path, prices: Prices, stored: _Stored, found: _Transcripts) -> Transcript | None:
    """Return a row's own transcript, if it has one, and add what that says to the row and to `found`."""
    if not os.path.isfile(path):  # unlike Path.is_file, false for a name that is too long
        return None
    run = parse(path, prices=prices)
    if not stored.is_harbor and _disagrees(row, run):
        found.of_other_runs += 1
        return None
    _complete(row, run, stored)
    if stored.plan:
        found.corrected += _correct(row, run, stored.plan)
    found.paths[row["task"], row["rep"], row["cond"]] = path
    if run.broken_lines:
        found.damaged += 1
    return run


def _disagrees(row: Row, run: Transcript) -> bool:
    """Return whether the transcript is of some other run. A spreadsheet may have rounded the row's cost."""
    if not row["cost_usd"] or run.cost_estimated:
        return False
    return not math.isclose(row["cost_usd"], run.cost_usd or 0, rel_tol=0.02, abs_tol=0.005)


def _complete(row: Row, run: Transcript, stored: _Stored) -> None:
    """Fill in what the row lacks. A script writes zeros for a run that crashed, so those give way too."""
    if not run.requests and run.cost_usd is None:
        return
    seen = observed(run)
    overrules_row = stored.is_harbor and not run.cost_estimated
    if run.cost_usd and (overrules_row or not row.get("cost_usd")):
        row |= {name: seen[name] for name in (*SUMMARY, "cost_estimated")}
    del seen["cost_estimated"]
    if stored.plan is None and any(call.filtered for call in run.calls):
        seen["acted"] = True
    if row.get("ok") and run.outcome == "infrastructure":
        seen["outcome"] = "interrupted"  # it was graded a success, so it did run
    row |= {name: value for name, value in seen.items() if row.get(name) in (None, "")}


def _correct(row: Row, run: Transcript, plan: Plan) -> list[str]:
    """Let a planned run's transcript decide the columns that can block a verdict, and return those that differed."""
    facts: Row = {"model": run.model, "cli_version": run.cli_version}
    if row["cond"] in list(plan.arms)[1:] and run.requests:
        facts["acted"] = treatment_acted(run, plan.arms[row["cond"]])
    differing = {name: fact for name, fact in facts.items() if fact not in (None, "") and row.get(name) != fact}
    row |= differing
    return list(differing)


def _table(rows: list[Row]) -> pd.DataFrame:
    """Return the rows as a tidy table, with the columns of results.csv first."""
    table = pd.DataFrame(rows)
    columns = list(dict.fromkeys([*COLUMNS, *table.columns]))
    return tidy(table.reindex(columns=columns)).astype(dict.fromkeys(TRUTHS, "boolean"))
