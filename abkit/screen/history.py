"""`abkit.History`: where a team's money went, and what is worth testing."""

import tempfile
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from abkit.screen.files import write_made_up
from abkit.screen.findings import Screen, commands, models, parts, projects, prompt, tools, weeks
from abkit.screen.spend import NoHistory, Places, Spend, day_of, read_spend

if TYPE_CHECKING:
    from abkit.report.html import Html


class History:
    """Claude Code's own logs, as DataFrames. It changes no log, and needs no API key and no network.

    A part's cost is its first write and every later read. In each table, `usd` is dollars at list prices, and `share`
    is of the whole bill. `abkit.plot.shares` draws them.

    Args:
        places: Config folders, any folders or files of logs, and summaries that `abkit screen --json` wrote. What
            overlaps counts once. The default is your own config folder.
        since: Leave out the days before this one, such as "2026-03-31". Days are in UTC.
        project: Keep only the work that was done in this folder, or below it.
        until: Leave out the days after this one.
        changed_on: The day on which a change was rolled out. The findings then start with before beside after.
        monthly_usd: The team's bill, to which all dollars a month are scaled. Logged dollars stay as they are.
        or_made_up: If no place is given and you have no history, use a small made-up one, which says that it is.

    Returns:
        An object with the tables `parts`, `tools`, `commands`, `models`, `projects`, `weeks`, `prompt` and `levers`,
        and with `total_usd`, `monthly_usd`, `warnings` and `to_dict()`. A notebook shows its findings.

    Example:
        history = abkit.History(["mine.json", "theirs.json"])
        abkit.plot.shares(history.commands.head(10))
    """

    def __init__(
        self,
        places: Places = None,
        since: date | str | None = None,
        project: str | Path | None = None,
        *,
        until: date | str | None = None,
        changed_on: date | str | None = None,
        monthly_usd: float | None = None,
        or_made_up: bool = False,
    ) -> None:
        day = day_of("changed_on", changed_on)
        try:
            spend = read_spend(places, since, project, until=until)
        except NoHistory:
            if places or since or until or project or not or_made_up:
                raise
            spend = _made_up()
        self._spend = spend.scaled_to(monthly_usd)
        self._screen = Screen(self._spend, day)

    @property
    def total_usd(self) -> float:
        """The whole bill, with estimates for placeholder output counts and for the fees of web searches."""
        return self._spend.total_usd

    @property
    def monthly_usd(self) -> float:
        """The bill for 30 days, which is the sum of each person's own rate, unless you gave it."""
        return self._spend.monthly_usd

    @property
    def warnings(self) -> list[str]:
        """What weakens the figures."""
        return list(self._screen.warnings)

    @property
    def parts(self) -> pd.DataFrame:
        """One row for each `part` of the bill, such as the fixed prompt or Bash output. They add up to it."""
        return parts(self._spend)

    @property
    def tools(self) -> pd.DataFrame:
        """One row for each `tool`: the cost of its inputs and its results."""
        return tools(self._spend)

    @property
    def commands(self) -> pd.DataFrame:
        """One row for each well-known `command`: the cost of its output. All others are in "other"."""
        return commands(self._spend)

    @property
    def models(self) -> pd.DataFrame:
        """One row for each `model`."""
        return models(self._spend)

    @property
    def projects(self) -> pd.DataFrame:
        """One row for each `project`: its folder's base name, or a hash if only a summary has it."""
        return projects(self._spend)

    @property
    def weeks(self) -> pd.DataFrame:
        """One row for each `week`, by its Monday, with the `days` of it that are covered and each part's dollars."""
        return weeks(self._spend)

    @property
    def prompt(self) -> pd.DataFrame:
        """One row for each instruction file, MCP server, skill or hook that the logs name, and whether it `was_used`.

        Summaries do not hold these names.
        """
        return prompt(self._spend)

    @property
    def levers(self) -> pd.DataFrame:
        """One row for each way to save, the largest first.

        `at_most` is a ceiling as a share of the bill, `basis` says what it counts, and `monthly_usd` is the same in
        dollars. `test_usd` is the rough price of an experiment, and `why` explains `worth_testing`.
        """
        table = pd.DataFrame([asdict(lever) for lever in self._screen.levers]).astype({"test_usd": float})
        return table[["name", *table.columns.drop("name")]]

    def section(self, name: str) -> "Html":
        """Return a section of the page: the name of any table, or "next_step". A notebook draws it."""
        from abkit.screen.page import section  # only a notebook should wait for the drawing libraries

        return section(self._screen, name)

    def to_dict(self) -> dict[str, Any]:
        """Return the summary that `abkit screen --json` prints. It holds no prompt, code, path or argument.

        The first call stores a secret key in your config folder for abkit, with which folders are hashed.
        """
        return self._screen.to_dict()

    def __repr__(self) -> str:
        return repr(self._screen)

    def _repr_html_(self) -> str:
        from abkit.screen.page import first_screen

        return first_screen(self._screen)._repr_html_()


def _made_up() -> Spend:
    with tempfile.TemporaryDirectory() as folder:
        write_made_up(Path(folder))
        return read_spend(folder)
