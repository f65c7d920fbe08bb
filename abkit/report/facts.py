"""State the facts of an experiment: the checks on it, and where its figures come from."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from abkit.analysis.cautions import about_flags
from abkit.analysis.comparison import Comparison
from abkit.analysis.evidence import Evidence, order_effect, values_by_pair
from abkit.analysis.source import Source
from abkit.display import change, count, dollars, duration, listing, percent, tasks_in
from abkit.experiment.frozen_plan import Plan
from abkit.experiment.judgements import read_review
from abkit.experiment.ledger import RUN, STAYED_AWAY, Attempt, read_ledger
from abkit.report.html import render

_Fact = tuple[str, str]
_UNKNOWN = "Not recorded."


def merged(comparisons: list[Comparison], facts_of: Callable[[Comparison], Iterator[_Fact]]) -> Markup:
    """Return the facts of all comparisons as one list. A fact that differs among them names its treatments."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for comparison in comparisons:
        for name, fact in facts_of(comparison):
            found[name][fact].append(comparison.treatment)
    facts = []
    for name, versions in found.items():
        named = [f"{', '.join(treatments)}: {fact}" for fact, treatments in versions.items()]
        facts.append((name, list(versions) if len(versions) == 1 else named))
    return render("parts", "facts", facts=facts)


def checks(source: Source, comparison: Comparison) -> Iterator[_Fact]:
    """Yield each check on the experiment."""
    evidence, runs = comparison.evidence, comparison.evidence.runs
    if source.plan and source.plan.arms[comparison.treatment].calls:
        treated = evidence.treatment_runs
        used = len(treated) - (evidence.flagged("unused")["cond"] == comparison.treatment).sum()
        yield "The tool was used", f"In {used} of {count(len(treated), 'run')}."
    else:
        yield "The tool acted", _acted(evidence.treatment_runs)
    yield "Cache", _cache(runs, source.plan)
    yield "Order effect", _order(evidence)
    if attempts := _attempts(source):
        void = Counter(attempt.arm for attempt in attempts if attempt.void and attempt.purpose == RUN)
        yield "Void attempts, repeated", f"{', '.join(f'{void[arm]} in {arm}' for arm in evidence.arms)}."
    if any(attempt.place for attempt in attempts):
        yield "Lost with a worker", _lost(attempts)
    if (runs["outcome"] != "").any():
        stopped = runs[runs["outcome"].isin(["limit", "interrupted"])]
        yield "Stopped at a limit or cut off", f"{evidence.per_arm(stopped)}. They count." if len(stopped) else "None."
    if source.transcripts or source.plan:
        yield "Flags", " ".join(about_flags(evidence)) or "None raised."
    review = read_review(source.folder, evidence.arms) if source.folder else None
    yield "Quality of the diffs", review.tally() if review else "No blind review was done."


def _lost(attempts: list[Attempt]) -> str:
    repeated = [attempt for attempt in attempts if attempt.void == STAYED_AWAY and attempt.purpose == RUN]
    said = "No finished run was paid for again."
    if repeated:
        usd = dollars(sum(attempt.cost_usd or 0 for attempt in repeated))
        said = f"{count(len(repeated), 'run')}, booked at {usd}, had to be paid for again."
    cut_off = [attempt for attempt in attempts if attempt.lost_at and attempt.void and attempt.purpose == RUN]
    if len(cut_off) > len(repeated):
        said += f" {count(len(cut_off) - len(repeated), 'unfinished attempt')} had to be started again."
    if unknown := [attempt for attempt in attempts if attempt.lost_at and not attempt.outcome]:
        said += f" The spend has {count(len(unknown), 'attempt')} at the worst case, for lack of a true cost."
    return said


def _acted(treated: pd.DataFrame) -> str:
    if treated["acted"].isna().all():
        return _UNKNOWN
    acted = f"In {treated['acted'].sum():.0f} of {count(len(treated), 'run')}"
    filtered, commands = treated[["filtered", "commands"]].sum()
    if filtered:
        acted += f", on {percent(filtered / max(commands, 1))} of {count(commands, 'command')}"
    return f"{acted}."


def _cache(runs: pd.DataFrame, plan: Plan | None) -> str:
    reads = runs["first_read"].dropna()
    if reads.empty:
        return _UNKNOWN
    seen = f"The first request read from the cache in {(reads > 0).sum()} of {count(len(reads), 'run')}."
    return f"Planned {plan.cache.regime}, with a TTL of {plan.cache.ttl}. {seen}" if plan else seen


def _order(evidence: Evidence) -> str:
    effect = order_effect(evidence.runs, evidence.arms)
    if not effect:
        return _UNKNOWN
    positions = values_by_pair(evidence.runs, evidence.arms, "position").dropna()
    led = (positions["baseline"] < positions["treatment"]).sum()
    return (
        f"Going second in a pair changed cost by {change(effect)}; "
        f"{evidence.arms[0]} went first in {led} of {count(len(positions), 'pair')}."
    )


def provenance(source: Source, comparison: Comparison, options: dict[str, object]) -> Iterator[_Fact]:
    """Yield what the figures were measured with. `options` are those that the report was asked for with."""
    plan, runs = source.plan, comparison.evidence.recorded
    yield f"Baseline, {comparison.baseline}", _arm(runs, comparison.baseline, plan)
    yield _treatment_title(source, comparison), _arm(runs, comparison.treatment, plan)
    yield "Claude Code", _distinct(runs["cli_version"]) or _UNKNOWN
    if "worker" in runs and (workers := runs["worker"].replace("", None).value_counts().sort_index()).any():
        yield "Workers", listing([f"{name} ({count(number, 'run')})" for name, number in workers.items()], 12)
    yield "Dates", dates(runs) or _UNKNOWN
    yield "Holds for", "These versions and dates only. `abkit check` says when the installed CLI or tool is another."
    if plan:
        yield "Start commits", listing(sorted({commit[:10] for commit in plan.tasks.values()}), 12)
        if plan.project_config:
            yield "Project's set-up", f"Every arm had the repository's own, as of commit {plan.commit[:10]}."
        yield "Plan", _plan(plan, comparison)
        yield "Sandbox", "On." if plan.sandboxed else "Off: the agent ran with the user's rights."
    thresholds = ", ".join(f"{name} {percent(value)}" for name, value in comparison.decision)
    yield "Thresholds", f"{thresholds}; {100 * comparison.confidence:.3g}% intervals."
    yield "Spend, all arms", _spend(source, is_scripted="scripted" in comparison.evidence.flags)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
    command = shlex.join(["abkit", "report", *map(_shareable, source.places), *flags])
    yield "Reproduce", f"`{command}` with abkit {version('abkit')}"


def dates(runs: pd.DataFrame) -> str:
    """Return the day of the runs, or their first and last days, or nothing if they have none."""
    if "started" not in runs:
        return ""
    days = sorted(set(runs["started"].dropna().astype(str).str[:10]) - {""})
    return " to ".join(dict.fromkeys([days[0], days[-1]])) if days else ""


def _treatment_title(source: Source, comparison: Comparison) -> str:
    is_the_only_one = source.runs["cond"].nunique() <= 2
    return f"Treatment, {comparison.treatment}" if is_the_only_one else "Treatment"


def _arm(runs: pd.DataFrame, arm: str, plan: Plan | None) -> str:
    models = _distinct(runs.loc[runs["cond"] == arm, "model"])
    if plan is None:
        return models or "Model not recorded."
    planned = plan.arms[arm]
    said = ", ".join(filter(None, [models or planned.model, f"effort {planned.effort}", planned.tool_version]))
    if planned.commands:
        commands = [command.replace("`", "'") for command in planned.commands]  # backticks mark code
        said += ", with " + listing([f"`{command}`" for command in commands])
        said += "" if planned.tool_version else " (its version was not recorded)"
    if planned.install_s is not None:
        said += f". Its installer took {duration(planned.install_s)} for a typical task, which the runs do not include"
        said += f", and wrote {listing(planned.installed)}." if planned.installed else "."
    return said


def _plan(plan: Plan, comparison: Comparison) -> str:
    has_looks = len(plan.looks) > 1
    tasks = list(plan.tasks)[: min(plan.frozen_tasks, plan.looks[-1])]
    said = f"{tasks_in(len(tasks), len(set(map(plan.conversation_of, tasks))))} × {count(plan.reps, 'repetition')}"
    if has_looks:
        said += f", with looks after {listing([str(look) for look in plan.looks], 20)} pairs"
    said += f", frozen on {plan.frozen_at[:10]} by abkit {plan.abkit_version}."
    if plan.extensions:
        said += f" Extended to {listing([str(each.pairs) for each in plan.extensions])} pairs."
    if has_looks and comparison.reason != "unfinished":
        said += f" Judged on {count(comparison.evidence.recorded_pairs, 'pair')}."
    return said


def _spend(source: Source, is_scripted: bool) -> str:
    by_purpose: dict[str, float] = defaultdict(float)
    for attempt in _attempts(source):
        by_purpose["void attempts" if attempt.void else f"{attempt.purpose}s"] += attempt.cost_usd or 0
    said = dollars(sum(by_purpose.values()) or source.runs["cost_usd"].sum())
    if by_purpose:
        dearest_first = sorted(by_purpose.items(), key=lambda item: -item[1])
        said += f": {', '.join(f'{dollars(usd)} on {purpose}' for purpose, usd in dearest_first)}"
    if is_scripted:
        return f"{said}. Served by the stand-in: nothing was paid."
    if source.plan is None:
        return f"{said}."
    notional = ", so the dollars are notional" if source.plan.notional else ""
    return f"{said}. Paid by {source.plan.payer}{notional}."


def _attempts(source: Source) -> list[Attempt]:
    return list(read_ledger(source.folder).values()) if source.folder else []


def _distinct(column: pd.Series) -> str:
    return listing(sorted(set(column) - {""}))


def _shareable(place: Path) -> str:
    """Return a path that names no folder outside the working one, since a report is forwarded."""
    full, here = place.resolve(), Path.cwd()
    is_below_here = full.is_relative_to(here) and here.parent != here
    return str(full.relative_to(here)) if is_below_here else full.name
