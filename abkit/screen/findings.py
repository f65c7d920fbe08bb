"""What the screen finds in a team's spending: its figures, cautions and tables, and how they are printed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from abkit.analysis.tracing import PARTS
from abkit.claude import prices
from abkit.claude.user_prices import PRICES_FILE
from abkit.display import count, listing, percent, printable, to_the_cent
from abkit.experiment.text import FORMAT
from abkit.screen.levers import Lever, NextStep, assumptions, levers, next_step
from abkit.screen.logs import MCP_SERVER, SKILL
from abkit.screen.spend import Spending
from abkit.screen.summary import FEW_DAYS, Slice, days_in, underpriced

if TYPE_CHECKING:
    from abkit.screen.change import Change

MADE_UP = "This history is made up: these figures say nothing of any real team."
_CEILINGS = (
    "These are ceilings, not promises: what would go if a part vanished and nothing else changed. A real tool saves "
    "less, and can cost more if it adds turns. The levers overlap, so they do not add up."
)
_LARGE_UNEXPLAINED = 0.1


@dataclass(frozen=True, repr=False)
class Screen:
    """What a history says about saving."""

    spend: Spending
    changed_on: date | None = None

    @cached_property
    def change(self) -> "Change | None":
        if self.changed_on is None:
            return None
        from abkit.screen.change import Change  # only this should wait for scipy

        return Change(self.spend, self.changed_on)

    @cached_property
    def levers(self) -> list[Lever]:
        return levers(self.spend)

    @cached_property
    def next_step(self) -> NextStep:
        return next_step(self.spend, self.levers)

    @property
    def is_made_up(self) -> bool:
        return any(each.is_scripted for each in self.spend.summary.slices)

    @cached_property
    def warnings(self) -> list[str]:
        """What weakens the figures. They name no log and no folder, since they go into the summary."""
        own = f", but for those in {PRICES_FILE}" if self.spend.has_own_prices else ""
        basis = f"Dollars are list prices of {prices.DATE}{own}. On a subscription they are not your bill."
        return [*self.cautions_on_the_bill, *_cautions(self.spend), *_gaps(self.spend), basis]

    @property
    def cautions_on_the_bill(self) -> list[str]:
        """What could make the dollars a month far off."""
        on_change = self.change.cautions() if self.change else ()
        return [
            *([MADE_UP] if self.is_made_up else []),
            *filter(None, [self.scaling]),
            *_doubts(self.spend),
            *on_change,
        ]

    @property
    def extent(self) -> str:
        """How much history there is."""
        spend, periods = self.spend, self.spend.summary.periods
        dates = " to ".join(dict.fromkeys([str(periods[0][0]), str(max(last for _, last in periods))]))
        people = len(spend.summary.people)
        requests = f"{count(spend.sum('requests'), 'request')} by {people} {'person' if people == 1 else 'people'}"
        return f"{to_the_cent(spend.total_usd)} for {requests} in {count(spend.days, 'day')}, {dates}"

    @property
    def scaling(self) -> str:
        """How the dollars a month were scaled, if they were."""
        if (spend := self.spend).scale == 1:
            return ""
        return (
            f"Dollars a month are scaled from these logs' own {to_the_cent(spend.monthly_usd / spend.scale)} to the "
            f"{to_the_cent(spend.monthly_usd)} that you gave{', over both sides together' if self.change else ''}. "
            "They hold only if the team works like this."
        )

    @property
    def ceilings(self) -> str:
        """How to read the levers' figures."""
        if len(self.spend.summary.people) == 1:
            return _CEILINGS
        return f"{_CEILINGS} Shares are of the logged total, and dollars a month add up each person's own rate."

    def to_dict(self) -> dict[str, Any]:
        """Return the summary that `abkit screen --json` prints, and keep the key of its hashes for the next one."""
        spend = self.spend
        spend.owner.keep()
        return {
            "format": FORMAT,
            "requests": spend.sum("requests"),
            "logged_usd": round(spend.sum("logged_usd"), 9),
            "total_usd": round(spend.total_usd, 9),
            "monthly_usd": spend.monthly_usd,
            **({"change": self.change.to_dict()} if self.change else {}),
            "parts": spend.shares,
            "levers": [asdict(lever) for lever in self.levers],
            "next_step": self.next_step._asdict(),
            "warnings": [*([self.change.answer.why] if self.change and self.change.too_few else []), *self.warnings],
            **spend.summary.model_dump(mode="json"),
        }

    def __repr__(self) -> str:
        shares = sorted(self.spend.shares.items(), key=lambda item: -item[1])
        lines = list(_before_and_after(self.change)) if self.change else []
        scaled = ", scaled from" if self.scaling else ":"
        lines += [f"About {to_the_cent(self.spend.monthly_usd)} a month{scaled} {self.extent}.", "", "Where it went:"]
        lines += [f"  {percent(share):>5}  {PARTS[part]}" for part, share in shares]
        lines += ["", "What each lever could save at most:"]
        for lever in self.levers:
            ceiling = f"{percent(lever.at_most):>5}  {lever.name}, {to_the_cent(lever.monthly_usd)} a month"
            lines += [f"  {ceiling}: {lever.advice}.", f"{'':9}{lever.why}"]
        lines += [
            "",
            self.ceilings,
            assumptions(self.spend),
            "",
            *(f"Note: {printable(text)}" for text in self.warnings),
        ]
        return "\n".join([*lines, "", f"Next: {self.next_step.text}", f"  {self.next_step.command}"])


def _before_and_after(change: "Change") -> Iterator[str]:
    yield from (f"{change.answer.title}: before and after {change.day}.", change.answer.why, "")
    for rows, note in change.tables:
        cells = [[printable(cell) for cell in row] for row in rows]
        name, before, after = (max(map(len, column)) for column in zip(*cells, strict=True))
        yield from (f"  {row[0]:<{name}}  {row[1]:>{before}}  {row[2]:>{after}}" for row in cells)
        yield from ("", note, "")
    yield f"Both sides together (for advice on today's set-up alone, give --since {change.day}):"


def _doubts(spend: Spending) -> Iterator[str]:
    people = spend.summary.people
    if few := [days for person in people if (days := len(days_in(person.periods)) or spend.days) < FEW_DAYS]:
        whose = "The logs" if len(people) == 1 else f"The logs of {len(few)} of the {len(people)} people"
        yield f"{whose} cover only {count(max(few), 'day')}, so their dollars a month are a rough guess."
    if spend.empty_files:
        yield f"Empty, and so not counted: {listing(spend.empty_files, 20)}. Have each such summary written again."
    yield from underpriced(spend.summary)
    if guessed := [each for each in spend.summary.slices if not each.is_priced]:
        share = percent(sum(each.total_usd for each in guessed) / spend.total_usd)
        yield (
            f"No price is known for {listing(sorted({each.model for each in guessed}), 20)}, so {share} of these "
            "dollars are a guess. Put a prices.toml in the folder where you run abkit."
        )


def _cautions(spend: Spending) -> Iterator[str]:
    if repaired := spend.sum("estimated_requests"):
        searches = sum(usage.estimated_searches for each in spend.summary.slices for usage in each.usage)
        added = to_the_cent(max(spend.total_usd - spend.sum("logged_usd") - searches * prices.SEARCH_USD, 0))
        yield (
            f"The log has only a placeholder for the output of {count(repaired, 'request')}. It was estimated from the "
            f"context's growth, which adds {added}."
        )
    if spend.shares["unexplained"] > _LARGE_UNEXPLAINED:
        yield f"The logs do not explain {percent(spend.shares['unexplained'])} of the bill, so any part may be larger."
    if (rewritten := spend.sum("rewritten_usd") / spend.total_usd) > 0.1 * spend.shares["bash"] > 0:
        share = percent(rewritten / spend.shares["bash"])
        yield f"A hook already rewrites the commands behind {share} of the Bash output, so it may be filtered already."


def _gaps(spend: Spending) -> Iterator[str]:
    gaps = spend.summary.gaps
    if gaps.broken_lines:
        yield f"Skipped: {count(gaps.broken_lines, 'broken line')}. Any request in them is not counted."
    if gaps.unfinished_files:
        yield f"Still being written, or cut short: {count(gaps.unfinished_files, 'log')}. The last line was skipped."
    if gaps.unreadable_files:
        yield f"Could not be opened: {count(gaps.unreadable_files, 'log')}. Check the permissions."
    if gaps.unpriced_compactions:
        yield f"Not counted: {count(gaps.unpriced_compactions, 'compaction')} whose cost is not in the logs."


def parts(spend: Spending) -> pd.DataFrame:
    """Return one row for each part of the bill."""
    usd = spend.sums("parts")
    table = _table("part", {part: usd.get(part, 0) for part in PARTS}, spend)
    return pd.concat([table["part"].map(PARTS).rename("name"), table], axis=1)


def tools(spend: Spending) -> pd.DataFrame:
    """Return one row for each tool."""
    return _table("tool", spend.sums("tools"), spend)


def commands(spend: Spending) -> pd.DataFrame:
    """Return one row for each well-known command."""
    return _table("command", spend.sums("commands"), spend)


def models(spend: Spending) -> pd.DataFrame:
    """Return one row for each model."""
    return _table("model", _totals(spend, lambda each: each.model), spend)


def projects(spend: Spending) -> pd.DataFrame:
    """Return one row for each project. One that is known only from a summary goes by its hash."""
    table = _table("project", _totals(spend, lambda each: each.project), spend)
    return table.assign(project=[spend.names.projects.get(project, project) for project in table["project"]])


def weeks(spend: Spending) -> pd.DataFrame:
    """Return one row for each week that a history covers, by its Monday, with the dollars of each part."""
    days = pd.Series([_monday(day) for day in spend.covered_days]).value_counts().sort_index()
    slices = spend.summary.slices
    usd = pd.DataFrame([each.parts for each in slices], [_monday(each.day) for each in slices], list(PARTS), float)
    usd = usd.groupby(level=0).sum().reindex(days.index, fill_value=0)
    table = _table("week", dict(zip(usd.index, usd.sum(axis=1), strict=True)), spend)
    return table.sort_values("week", ignore_index=True).assign(days=days.to_numpy()).join(usd, on="week")


def prompt(spend: Spending) -> pd.DataFrame:
    """Return one row for each thing that the team put in the prompt, as far as the logs on this machine name them."""
    names = spend.names
    rows = [
        (name, kind, usd, usd / spend.total_usd, (kind, name) in names.used if kind in (MCP_SERVER, SKILL) else None)
        for (kind, name), usd in names.prompt_usd.items()
    ]
    table = pd.DataFrame(rows, columns=["name", "kind", "usd", "share", "was_used"])
    table = table.astype({"usd": float, "share": float, "was_used": "boolean"})
    return table.sort_values("usd", ascending=False, ignore_index=True)


def _monday(day: date) -> str:
    return str(day - timedelta(days=day.weekday()))


def _totals(spend: Spending, name_of: Callable[[Slice], str]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for each in spend.summary.slices:
        totals[name_of(each)] += each.total_usd
    return totals


def _table(column: str, usd: Mapping[str, float], spend: Spending) -> pd.DataFrame:
    """Return dollars by name with their shares of the whole bill, the largest first."""
    table = pd.DataFrame(list(usd.items()), columns=[column, "usd"]).astype({"usd": float})
    return table.assign(share=table["usd"] / spend.total_usd).sort_values("usd", ascending=False, ignore_index=True)
