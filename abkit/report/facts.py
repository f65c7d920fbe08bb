"""State the facts of an experiment: the checks on it, and where its figures come from."""

import shlex
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from abkit.analysis import describe
from abkit.analysis.comparison import Comparison
from abkit.analysis.loading.source import Source
from abkit.analysis.wording.cautions import about_flags
from abkit.display import change, count, dollars, listing, percent
from abkit.formats.judgements import read_review
from abkit.formats.ledger import read_ledger

Fact = tuple[str, str]
UNKNOWN = "Not recorded."


def checks(source: Source, c: Comparison) -> Iterator[Fact]:
    evidence, runs = c.evidence, c.evidence.runs
    treated = runs[runs["cond"] == c.treatment]
    acted = f"In {treated['acted'].sum():.0f} of {count(len(treated), 'run')}" if treated["acted"].notna().any() else ""
    if acted and treated["filtered"].sum():
        filtered, commands = treated[["filtered", "commands"]].sum()
        acted += f", on {percent(filtered / max(commands, 1))} of {count(commands, 'command')}"
    yield "The tool acted", f"{acted}." if acted else UNKNOWN

    reads = runs["first_read"].dropna()
    planned = f"Planned {source.plan.cache.regime}, with a TTL of {source.plan.cache.ttl}. " if source.plan else ""
    yield (
        "Cache",
        f"{planned}The first request read from the cache in {(reads > 0).sum()} of {count(len(reads), 'run')}."
        if len(reads)
        else UNKNOWN,
    )

    order, first = (
        describe.order_effect(runs, evidence.arms),
        describe.by_pair(runs, evidence.arms, "position").dropna(),
    )
    led = f"{c.baseline} went first in {(first['baseline'] < first['treatment']).sum()} of {count(len(first), 'pair')}."
    yield "Order effect", f"Going second in a pair changed cost by {change(order)}; {led}" if order else UNKNOWN

    if attempts := read_ledger(source.folder) if source.folder else {}:
        void = Counter(attempt.arm for attempt in attempts.values() if attempt.void and attempt.purpose == "run")
        yield "Void attempts, repeated", f"{', '.join(f'{void[arm]} in {arm}' for arm in evidence.arms)}."
    if (runs["outcome"] != "").any():
        stopped = runs[runs["outcome"].isin(["limit", "interrupted"])]
        yield "Stopped at a limit or cut off", f"{evidence.per_arm(stopped)}. They count." if len(stopped) else "None."
    if source.transcripts or source.plan:
        yield "Flags", " ".join(about_flags(evidence)) or "None raised."
    review = read_review(source.folder, evidence.arms) if source.folder else None
    yield "Quality of the diffs", review.tally() if review else "No blind review was done."


def provenance(source: Source, c: Comparison, options: dict[str, object]) -> Iterator[Fact]:
    plan, runs = source.plan, c.evidence.recorded
    for arm in c.evidence.arms:
        models = _distinct(runs.loc[runs["cond"] == arm, "model"])
        planned = plan.arms[arm] if plan else None
        facts = [models or planned.model, f"effort {planned.effort}", planned.tool_version] if planned else [models]
        yield f"Arm {arm}", ", ".join(filter(None, facts)) or "Model not recorded."
    yield "Claude Code", _distinct(runs["cli_version"]) or UNKNOWN
    yield "Dates", dates(runs) or UNKNOWN
    yield "Holds for", "These versions and dates only. `abkit check` says when the installed CLI or tool is another."
    if plan:
        yield "Start commits", listing(sorted({commit[:10] for commit in plan.tasks.values()}), 12)
        looks = f", with looks after {listing([str(look) for look in plan.looks], 20)}" if len(plan.looks) > 1 else ""
        extended = f" Extended to {listing([str(reps) for reps in plan.extensions])}." if plan.extensions else ""
        judged = f" Judged on {runs['rep'].max()}." if len(plan.looks) > 1 and c.reason != "unfinished" else ""
        yield (
            "Plan",
            f"{count(len(plan.tasks), 'task')} × {count(plan.reps, 'repetition')}{looks}, "
            f"frozen on {plan.frozen_at[:10]} by abkit {plan.abkit_version}.{extended}{judged}",
        )
        yield "Sandbox", "On." if plan.sandboxed else "Off: the agent ran with the user's rights."
    yield (
        "Thresholds",
        ", ".join(f"{name} {percent(value)}" for name, value in c.decision) + f"; {100 * c.confidence:.3g}% intervals.",
    )

    spend: Counter[str] = Counter()
    for attempt in (read_ledger(source.folder) if source.folder else {}).values():
        spend.update({"void attempts" if attempt.void else f"{attempt.purpose}s": attempt.cost_usd or 0})
    parts = f": {', '.join(f'{dollars(usd)} on {name}' for name, usd in spend.most_common())}" if spend else ""
    payer = f" Paid by {plan.payer}{', so the dollars are notional' if plan.notional else ''}." if plan else ""
    payer = " Served by the stand-in: nothing was paid." if "scripted" in c.evidence.flags else payer
    yield "Spend, all arms", f"{dollars(sum(spend.values()) or source.runs['cost_usd'].sum())}{parts}.{payer}"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
    yield (
        "Reproduce",
        f"`{shlex.join(['abkit', 'report', *map(_shareable, source.places), *flags])}` with abkit {version('abkit')}",
    )


def dates(runs: pd.DataFrame) -> str:
    days = runs["started"].dropna().astype(str).str[:10] if "started" in runs else pd.Series(dtype=str)
    days = days[days != ""]
    return " to ".join(dict.fromkeys([days.min(), days.max()])) if len(days) else ""


def _distinct(column: pd.Series) -> str:
    return listing(sorted(set(column) - {""}))


def _shareable(place: Path) -> str:
    """A report is forwarded, so it names no folder outside the working one."""
    full, here = place.resolve(), Path.cwd()
    return str(full.relative_to(here)) if full.is_relative_to(here) and here.parent != here else full.name
