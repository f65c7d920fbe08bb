"""`abkit.History`: where a team's money went, and what is worth testing. A made-up history can stand in for none."""

import json
import random
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from abkit.claude.records import CHARS_PER_TOKEN, SCRIPTED_ID
from abkit.screen.files import slug
from abkit.screen.findings import Screen, commands, models, parts, projects, prompt, tools, weeks
from abkit.screen.spend import NoHistory, Places, day_of, read_spend

if TYPE_CHECKING:
    from abkit.report.html import Html

# The made-up history.
_START = datetime(2026, 3, 2, 9, tzinfo=UTC)
_PROMPT_TOKENS = 22_000
# A tool, its input, and the usual length of its result.
_CALLS: list[tuple[str, dict[str, str], int]] = [
    ("Read", {"file_path": "src/orders.py"}, 9000),
    ("Grep", {"pattern": "refund"}, 2000),
    ("Edit", {"file_path": "src/orders.py", "new_string": "x" * 1500}, 200),
    ("Bash", {"command": "pytest -q"}, 2500),
    ("Bash", {"command": "git diff"}, 2000),
]
_IN_THE_PROMPT = [
    {"type": "instructions", "files": [{"path": "CLAUDE.md", "content": "x" * 16_000}]},
    {"type": "mcp_instructions_delta", "addedNames": ["tickets"], "addedBlocks": ["x" * 5000]},
]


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
            with tempfile.TemporaryDirectory() as folder:
                write_made_up(Path(folder))
                spend = read_spend(folder)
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


def write_made_up(folder: Path, days: int = 26, sessions_a_day: int = 4) -> None:
    """Write the logs of some weeks of work on two projects. Their message ids mark them as scripted."""
    chance = random.Random(0)
    for day in range(days):
        for session in range(sessions_a_day if day % 7 < 5 else 0):
            name, project = f"{day}-{session}", chance.choice(["/made-up/shop", "/made-up/shop", "/made-up/admin"])
            lines = _session(name, chance, _START + timedelta(days=day, hours=2 * session))
            linked = (
                line
                | {"uuid": f"{name}-{index}", "parentUuid": f"{name}-{index - 1}" if index else None, "cwd": project}
                for index, line in enumerate(lines)
            )
            log = folder / "projects" / slug(project) / f"{name}.jsonl"
            log.parent.mkdir(parents=True, exist_ok=True)
            log.write_text("".join(json.dumps(line) + "\n" for line in linked))


def _session(name: str, chance: random.Random, at: datetime) -> Iterator[dict[str, Any]]:
    yield from ({"type": "attachment", "attachment": attachment} for attachment in _IN_THE_PROMPT)
    yield {"type": "user", "message": {"content": "Mend the refund of a split order."}}
    cached, new = 0, _PROMPT_TOKENS
    for turn in range(chance.randint(10, 70)):
        tool, tool_input, usual_chars = chance.choice(_CALLS)
        call_id, prose = f"{name}-call-{turn}", "x" * chance.randint(0, 250)
        content = [
            {"type": "text", "text": prose},
            {"type": "tool_use", "id": call_id, "name": tool, "input": tool_input},
        ]
        output = (len(prose) + len(json.dumps(tool_input))) // CHARS_PER_TOKEN
        if turn % 2:
            content.append({"type": "thinking", "thinking": ""})
            output += chance.randint(100, 700)
        usage = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": new, "output_tokens": output}
        message = {"id": f"{SCRIPTED_ID}{name}-{turn}", "model": "claude-opus-5-5", "stop_reason": "tool_use"}
        yield {
            "type": "assistant",
            "timestamp": at.isoformat(),
            "message": message | {"content": content, "usage": usage},
        }

        result = "x" * int(usual_chars * chance.uniform(0.2, 1.8))
        block = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        yield {"type": "user", "message": {"content": [block]}}
        cached, new = cached + new, output + len(result) // CHARS_PER_TOKEN
        at += timedelta(seconds=20)
        if chance.random() < 0.03:  # a pause that outlasts the cache
            at += timedelta(minutes=15)
            cached, new = 0, cached + new
