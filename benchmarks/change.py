"""Split real histories at every date, and again with later work made 30% cheaper. HISTORY=place adds your own."""

import os
import random
import statistics
import tarfile
from dataclasses import replace

from abkit.display import change, percent, span
from abkit.screen.change import Change
from abkit.screen.spend import read_spend
from abkit.screen.summary import FEW_DAYS
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.support import SHARED

CHEAPER = 0.7
SHUFFLES = 400


def with_slices(spend, slices, **others):
    return replace(spend, summary=spend.summary.model_copy(update={"slices": slices, **others}))


def cheaper_after(spend, day):
    slices = [
        each.model_copy(update={"total_usd": each.total_usd * CHEAPER}) if each.day > day else each
        for each in spend.summary.slices
    ]
    return Change(with_slices(spend, slices), day)


def shuffled(spend, days, chance):
    """Return a history in which each conversation has a random day, so that nothing drifts."""
    day_of = {session: chance.choice(days) for session in sorted({each.session for each in spend.summary.slices})}
    slices = [each.model_copy(update={"day": day_of[each.session]}) for each in spend.summary.slices]
    people = [person.model_copy(update={"periods": [(days[0], days[-1])]}) for person in spend.summary.people]
    return with_slices(spend, slices, people=people)


def row(name, splits):
    """Return a row of the table, with the share of false alarms."""
    answered = [each for each in splits if each.ratio.estimate]
    if not answered:
        return [name, len(splits), 0, "", "", ""], 0
    alarms = statistics.mean(each.ratio.below(1) or each.ratio.above(1) for each in answered)
    found = statistics.mean(cheaper_after(each.spend, each.day).ratio.below(1) for each in answered)
    bill = statistics.median(abs(each.bill_ratio - 1) for each in answered)
    return [name, len(splits), len(answered), percent(alarms), percent(found), percent(bill)], alarms


def measure(name, spend):
    days, chance = sorted(spend.covered_days), random.Random(0)
    middle = days[len(days) // 2]
    dated, _ = row(name, [Change(spend, day) for day in days])
    mixed, alarms = row("shuffled", [Change(shuffled(spend, days, chance), middle) for _ in range(SHUFFLES)])
    table(["History", "Splits", "Answered", "False alarms", "30% is found", "The bill's median move"], dated, mixed)
    own, cheaper = Change(spend, middle), cheaper_after(spend, middle)
    if own.ratio.estimate:
        for state, each in {"as it is": own, "30% cheaper": cheaper}.items():
            prompt = f"{change(each.ratio.estimate)} ({span(each.ratio)})"
            print(f"At {middle}, {state}: a prompt {prompt}, the bill {change(each.bill_ratio)}")
        read = cheaper.ratio.estimate / own.ratio.estimate
        target(f"30% cheaper reads as that, against the unchanged reading: {change(read)}", abs(read - CHEAPER) < 0.02)
        target("with no drift, at most 8% of the splits are false alarms", alarms <= 0.08)


def main():
    for path in sorted(SHARED.glob("history/*.tar.xz")):
        with scratch() as (root, _), tarfile.open(path) as archive:
            archive.extractall(root / "logs", filter="data")
            if len((spend := read_spend(root / "logs")).covered_days) > 2 * FEW_DAYS:
                measure(path.name.split(".")[0], spend)
    if place := os.environ.get("HISTORY"):
        measure(place, read_spend(place))
    elif not SHARED.exists():
        print("Skipped: give a history with HISTORY=place.")
