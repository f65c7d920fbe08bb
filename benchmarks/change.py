"""Split real histories at dates on which nothing was changed, and again with all later work made 30% cheaper."""

import random
import statistics
import tarfile
from dataclasses import replace

from abkit.analysis.history.change import Change
from abkit.analysis.history.spend import read_spend
from abkit.display import change, percent, span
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


def main():
    archives = {name: SHARED / "history" / f"{name}.tar.xz" for name in ("cclog", "authgo", "spotter")}
    if not all(path.exists() for path in archives.values()):
        print(f"Skipped: the public histories are not in {SHARED}.")
        return
    with scratch() as (root, _):
        for name, path in archives.items():
            with tarfile.open(path) as archive:
                archive.extractall(root / name, filter="data")
        spends = {name: read_spend(root / name) for name in archives}
    days, chance = sorted(spends["cclog"].covered_days), random.Random(0)
    middle = days[len(days) // 2]
    own, cheaper = Change(spends["cclog"], middle), cheaper_after(spends["cclog"], middle)
    for name, each in {"as it is": own, "30% cheaper": cheaper}.items():
        print(f"cclog at {middle}, {name}: a prompt {change(each.ratio.estimate)} ({span(each.ratio)}),", end=" ")
        print(f"the bill {change(each.bill_ratio)}")
    dated = [row(name, [Change(spend, day) for day in sorted(spend.covered_days)]) for name, spend in spends.items()]
    mixed = [
        row(f"{name}, shuffled", [Change(shuffled(spend, days, chance), middle) for _ in range(SHUFFLES)])
        for name, spend in spends.items()
    ]
    head = ["History", "Splits", "Answered", "False alarms", "30% is found", "The bill's median move"]
    table(head, *(cells for cells, _ in dated + mixed))
    read = cheaper.ratio.estimate / own.ratio.estimate
    target(f"30% cheaper reads as that, against the unchanged reading: {change(read)}", abs(read - CHEAPER) < 0.02)
    target("with no drift, at most 8% of the splits are false alarms", max(alarms for _, alarms in mixed) <= 0.08)
