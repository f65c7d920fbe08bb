"""Tables of where a team's money went."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import date, timedelta

import pandas as pd

from abkit.analysis.costs.tracing import PARTS
from abkit.analysis.history.spend import Spend
from abkit.claude.history.attachments import MCP_SERVER, SKILL
from abkit.formats.summary import Slice


def parts(spend: Spend) -> pd.DataFrame:
    """Return one row for each part of the bill."""
    usd = spend.sums("parts")
    table = _table("part", {part: usd.get(part, 0) for part in PARTS}, spend)
    return pd.concat([table["part"].map(PARTS).rename("name"), table], axis=1)


def tools(spend: Spend) -> pd.DataFrame:
    return _table("tool", spend.sums("tools"), spend)


def commands(spend: Spend) -> pd.DataFrame:
    return _table("command", spend.sums("commands"), spend)


def models(spend: Spend) -> pd.DataFrame:
    return _table("model", _totals(spend, lambda each: each.model), spend)


def projects(spend: Spend) -> pd.DataFrame:
    """Return one row for each project. One that is known only from a summary goes by its hash."""
    table = _table("project", _totals(spend, lambda each: each.project), spend)
    return table.assign(project=[spend.names.projects.get(project, project) for project in table["project"]])


def weeks(spend: Spend) -> pd.DataFrame:
    """Return one row for each week that a history covers, by its Monday, with the dollars of each part."""
    usd: dict[str, dict[str, float]] = {}
    days: dict[str, int] = defaultdict(int)
    for day in sorted(spend.covered_days):
        usd.setdefault(_monday(day), dict.fromkeys(PARTS, 0.0))
        days[_monday(day)] += 1
    for each in spend.summary.slices:
        for part in PARTS:
            usd[_monday(each.day)][part] += each.parts.get(part, 0)
    table = _table("week", {week: sum(its_parts.values()) for week, its_parts in usd.items()}, spend)
    table = table.sort_values("week", ignore_index=True).assign(days=list(days.values()))
    return table.join(pd.DataFrame(usd).T, on="week")


def prompt(spend: Spend) -> pd.DataFrame:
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


def _totals(spend: Spend, name_of: Callable[[Slice], str]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for each in spend.summary.slices:
        totals[name_of(each)] += each.total_usd
    return totals


def _table(column: str, usd: Mapping[str, float], spend: Spend) -> pd.DataFrame:
    """Return dollars by name with their shares of the whole bill, the largest first."""
    table = pd.DataFrame(list(usd.items()), columns=[column, "usd"]).astype({"usd": float})
    return table.assign(share=table["usd"] / spend.total_usd).sort_values("usd", ascending=False, ignore_index=True)
