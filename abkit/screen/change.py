"""Did the bill fall? Set the days before a change beside those after it, and say what else moved."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import stdtrit

from abkit.display import change, count, in_sentence, listing, percent, span, to_the_cent
from abkit.screen.spend import Spending, times_a_month
from abkit.screen.summary import CLI, EFFORT, FEW_DAYS, HOOK, Person, Slice, days_in
from abkit.stats.estimate import Interval

FEW_CONVERSATIONS = 5
LEVEL = 0.95
MOVED = 0.15  # a share of the conversations that changes by less is shown only for a new set-up
MOST_MOVES = 3  # of one topic
NO_EXPERIMENT = (  # the rate is that of benchmarks/change.py
    "This is no experiment, so it does not show the cause. Work drifts: in one real team's history, 1 date in 4 "
    "showed a clear change in a prompt's cost, with no rollout known. The bill also follows the amount of work."
)
TOO_FEW = "Wait for more days, or add older summaries. Even then, before and after is no experiment."
WHAT_LOGS_SHOW = (
    "If your change is in this table, its row gives the share of conversations that had it. Logs show the model and "
    "MCP calls, and newer ones the effort and the hooks that answered. A rule in CLAUDE.md or a proxy is not counted."
)


@dataclass(frozen=True)
class Side:
    """The whole days on one side of the date."""

    days: list[set[date]]  # of each person
    conversations: dict[str, list[Slice]]  # each with its sub-agents, compactions and forks
    monthly_usd: float

    @property
    def day_count(self) -> int:
        return len(set().union(*self.days))

    @cached_property
    def counted(self) -> dict[str, tuple[float, int]]:
        """The dollars and the prompts of each conversation, without the slices whose prompts nobody counted."""
        known = {name: [each for each in its if each.prompts is not None] for name, its in self.conversations.items()}
        return {
            name: (sum(each.total_usd for each in its), sum(each.prompts or 0 for each in its))
            for name, its in known.items()
            if its
        }

    @property
    def prompted(self) -> int:
        """The number of conversations that have both a prompt and a cost."""
        return sum(usd > 0 and prompts > 0 for usd, prompts in self.counted.values())

    @property
    def prompts(self) -> int | None:
        """None if there was work, and none of its prompts was counted."""
        return None if self.conversations and not self.counted else sum(sent for _, sent in self.counted.values())

    @property
    def usd_per_prompt(self) -> float | None:
        return sum(usd for usd, _ in self.counted.values()) / self.prompts if self.prompts else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "days": self.day_count,
            "monthly_usd": self.monthly_usd if self.day_count else None,
            "prompts": self.prompts,
            "usd_per_prompt": self.usd_per_prompt,
        }


class Answer(NamedTuple):
    """Whether the bill fell."""

    title: str
    why: str


@dataclass(frozen=True)
class Change:
    """A history before and after a day. That day itself had both set-ups, so it is on neither side."""

    spend: Spending
    day: date

    @cached_property
    def sides(self) -> tuple[Side, Side]:
        """Before, and after."""
        summary = self.spend.summary
        together = DisjointSet(name for each in summary.slices for name in (each.conversation, each.session))
        for each in summary.slices:
            if each.session:
                together.merge(each.conversation, each.session)
        sides = []
        for is_on_side in (self.day.__gt__, self.day.__lt__):
            days = [set(filter(is_on_side, days_in(person.periods))) for person in summary.people]
            conversations, usd = defaultdict(list), 0.0
            for each, weight in zip(summary.slices, times_a_month(summary.people, summary.slices, days), strict=True):
                if weight:
                    conversations[together[each.conversation]].append(each)
                    usd += weight * each.total_usd
            sides.append(Side(days, dict(conversations), usd * self.spend.scale))
        return sides[0], sides[1]

    @cached_property
    def too_few(self) -> str:
        """What there is too little of to compare the sides, if anything."""
        for name, side in zip(("before", "after"), self.sides, strict=True):
            if side.day_count < FEW_DAYS:
                return f"days: the logs cover {side.day_count} {name} {self.day}, and each side needs {FEW_DAYS}"
        for name, side in zip(("before", "after"), self.sides, strict=True):
            found = side.prompted if side.counted else len(side.conversations) * bool(side.monthly_usd)
            if found < FEW_CONVERSATIONS:
                return (
                    f"conversations: the logs have {found} {name} {self.day}, and each side needs {FEW_CONVERSATIONS}"
                )
        return ""

    @cached_property
    def ratio(self) -> Interval:
        """Dollars for a prompt, after over before. A jackknife leaves out each conversation, whole."""
        if self.too_few or not all(side.prompts for side in self.sides):
            return Interval()
        names = sorted({name for side in self.sides for name in side.counted})
        sums = np.array([[side.counted.get(name, (0, 0)) for side in self.sides] for name in names])
        signs = np.array([[-1, 1], [1, -1]])  # of the logs of dollars and prompts, before and after
        estimate = (signs * np.log(sums.sum(axis=0))).sum()
        without_each = (signs * np.log(sums.sum(axis=0) - sums)).sum(axis=(1, 2))
        error = np.sqrt((len(names) - 1) * without_each.var())
        margin = error * stdtrit(min(side.prompted for side in self.sides) - 1, (1 + LEVEL) / 2)
        return Interval(*np.exp([estimate, estimate - margin, estimate + margin]).tolist())

    @property
    def bill_ratio(self) -> float | None:
        before, after = self.sides
        return None if self.too_few else after.monthly_usd / before.monthly_usd

    @cached_property
    def answer(self) -> Answer:
        """Whether the bill fell. If people came or went, it is about the others, since a newcomer is no rise."""
        if self.bill_ratio is None:
            return Answer("Too little history to tell", f"Too few {self.too_few}.")
        summary, ratio = self.spend.summary, self.ratio
        bill = f"The bill {'fell' if self.bill_ratio < 1 else 'rose'} {percent(abs(self.bill_ratio - 1))}"
        bill = "The bill held level" if abs(self.bill_ratio - 1) < 0.01 else bill
        why = f"Dollars for a prompt changed by {change(ratio.estimate)} ({percent(LEVEL)} interval: {span(ratio)})."
        steady = [
            person
            for person, *days in zip(summary.people, *(side.days for side in self.sides), strict=True)
            if min(map(len, days)) >= FEW_DAYS
        ]
        if len(steady) < len(summary.people):
            who = f"{len(steady)} of the {len(summary.people)} people"
            if (theirs := self._of(steady)).too_few:
                why = f"Only {who} had {FEW_DAYS} days of logs on each side, with too little work to compare."
                return Answer(f"{bill}, but the people differ", why)
            whole = f"The others lack {FEW_DAYS} days of logs on one side. With them, as below, {in_sentence(bill)}."
            return Answer(f"For {who}, {in_sentence(theirs.answer.title)}", f"{theirs.answer.why} {whole}")
        if ratio.estimate is None:
            why = "These summaries count no prompts, so less work and cheaper work look alike. Have them written again."
            return Answer(f"{bill}, but a prompt's cost is unknown", why)
        if not ratio.below(1) and not ratio.above(1):
            return Answer(f"{bill}, with no clear change in a prompt's cost", f"{why} That could be chance.")
        is_cheaper = ratio.estimate < 1
        prompt = f"a prompt costs {percent(abs(ratio.estimate - 1))} {'less' if is_cheaper else 'more'}"
        return Answer(f"{bill}, {'and' if is_cheaper == (self.bill_ratio < 1) else 'but'} {prompt}", why)

    def _of(self, people: list[Person]) -> "Change":
        """Return the change for only these people."""
        own = {name for person in people for name in person.conversations}
        slices = [each for each in self.spend.summary.slices if each.conversation in own]
        summary = self.spend.summary.model_copy(update={"people": people, "slices": slices})
        return Change(replace(self.spend, summary=summary), self.day)

    @property
    def figures(self) -> list[list[str]]:
        """The sides as a table, under its header. Too little history gets counts, and no rates."""
        before, after = self.sides
        rows = [["", "Before", "After"]]
        if not self.too_few:
            rows.append(
                ["Dollars a month", *(f"${side.monthly_usd:,.{2 * (side.monthly_usd < 100)}f}" for side in self.sides)]
            )
        if self.ratio.estimate:
            rows.append(["Dollars for a prompt", *(to_the_cent(side.usd_per_prompt or 0) for side in self.sides)])
        rows.append(
            ["Prompts", *("not counted" if side.prompts is None else f"{side.prompts:,}" for side in self.sides)]
        )
        rows.append(["Days", f"{before.day_count:,}", f"{after.day_count:,}"])
        rows.append(["People", *(str(sum(map(bool, side.days))) for side in self.sides)])
        return rows

    @cached_property
    def moves(self) -> list[list[str]]:
        """What else changed, as a table under its header: the CLI, and each share of conversations that moved."""
        signs = [self._signs(side) for side in self.sides]
        if self.too_few or not all(signs):
            return []
        rows = [["Conversations with", "Before", "After"]]
        before, after = (Counter(sign for its in side for sign in its) for side in signs)
        shares = {sign: (before[sign] / len(signs[0]), after[sign] / len(signs[1])) for sign in sorted(before | after)}
        shown: Counter[str] = Counter()
        for (topic, name), (was, now) in sorted(shares.items(), key=lambda item: -abs(item[1][1] - item[1][0])):
            is_new_setup = not was and topic in ("model", "tools", EFFORT, HOOK)  # even if few took it up
            if topic != CLI and (is_new_setup or abs(now - was) >= MOVED) and shown[topic] < MOST_MOVES:
                shown[topic] += 1
                rows.append([f"{topic.capitalize()}: {name}", percent(was), percent(now)])
        rows[1:] = sorted(rows[1:])
        rows.append(
            ["CLI version", *(_range([name for topic, name in side if topic == CLI]) for side in (before, after))]
        )
        rows.append(["All conversations", *(f"{len(side):,}" for side in signs)])
        return rows

    @property
    def also_moved(self) -> str:
        """One sentence on the table of what else changed."""
        *shares, (_, was, now), _ = self.moves[1:]
        topics = [*dict.fromkeys(name.split(":")[0].lower() for name, *_ in shares), *["CLI version"] * (was != now)]
        if not topics:
            return "The logs show no other large difference between the sides, and no sign of the change itself."
        return f"The sides also differ in: {listing(topics, 10)}."

    @property
    def tables(self) -> list[tuple[list[list[str]], str]]:
        """Each table, with the words that go under it."""
        if not self.moves:
            return [(self.figures, TOO_FEW if self.too_few else NO_EXPERIMENT)]
        return [(self.figures, f"{NO_EXPERIMENT} {self.also_moved}"), (self.moves, WHAT_LOGS_SHOW)]

    def _signs(self, side: Side) -> list[set[tuple[str, str]]]:
        """Return what the logs show of each conversation's set-up, as topics and names."""
        people, projects = self.spend.summary.people, self.spend.names.projects
        person_of = {name: number for number, person in enumerate(people, 1) for name in person.conversations}
        found = []
        for slices in side.conversations.values():
            signs: set[tuple[str, str]] = set()
            for each in slices:
                signs.add(("sub-agent's model" if each.is_sub_agent else "model", each.model))
                if each.rewritten_usd:
                    signs.add((HOOK, "rewrote a command"))
                if each.tools.get("MCP tools"):
                    signs.add(("tools", "called an MCP server"))
                if not each.is_sub_agent:
                    signs |= {(topic, name) for topic, names in each.setup.items() for name in names}
                    signs.add(("project", projects.get(each.project, each.project)))
                    signs.add(("person", f"no. {person_of[each.conversation]}"))
            if any(each.prompts != 0 and not each.is_sub_agent for each in slices):
                found.append(signs if any(topic == EFFORT for topic, _ in signs) else {*signs, (EFFORT, "not logged")})
        return found

    def cautions(self) -> Iterator[str]:
        """Yield what weakens the comparison. They name no folder, since they go into the summary."""
        slices = [each for side in self.sides for its in side.conversations.values() for each in its]
        if self.ratio.estimate and (usd := sum(each.total_usd for each in slices if each.prompts is None)):
            yield f"Some summaries count no prompts, so their {to_the_cent(usd)} is left out of a prompt's cost."
        days = {each.day for each in self.spend.summary.slices} - {each.day for each in slices} - {self.day}
        if days:
            yield f"Left out of before and after: {count(len(days), 'early day')} whose logs may have partly expired."

    def to_dict(self) -> dict[str, Any]:
        before, after = self.sides
        return {"before": before.to_dict(), "after": after.to_dict(), "usd_per_prompt_ratio": asdict(self.ratio)}


def _range(versions: list[str]) -> str:
    ordered = sorted(versions, key=lambda version: [int(number) for number in re.findall(r"\d{1,9}", version)])
    return " to ".join(dict.fromkeys([*ordered[:1], *ordered[-1:]])) or "not logged"
