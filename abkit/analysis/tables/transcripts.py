"""Tables of what happened inside runs and conversations: requests, tool calls, and every start of the agent."""

from dataclasses import asdict

import pandas as pd

from abkit.analysis.costs.commands import prefix
from abkit.analysis.costs.cost_split import PricedRequest
from abkit.analysis.describe import is_measured
from abkit.analysis.loading.source import Source
from abkit.formats.ledger import read_ledger

KEY = ["task", "rep", "cond"]
_CALL = ["turn", "tool", "family", "program", "command", "file", "result_chars"]
_CALL_TRUTHS = ["failed", "filtered", "cut", "is_rerun"]
_ATTEMPT = [
    "id",
    *KEY,
    "purpose",
    "position",
    "lane",
    "started",
    "ended",
    "cost_usd",
    "cost_estimated",
    "outcome",
    "void",
    "worker",
]


def requests(source: Source) -> pd.DataFrame:
    """Return one row for each API request of each run that has a transcript."""
    rows = [
        (*key, turn, *request)
        for key, account in source.accounts.items()
        for turn, request in enumerate(account.requests, 1)
    ]
    table = pd.DataFrame(rows, columns=[*KEY, "turn", *PricedRequest._fields])
    table = table.astype({"rep": int, "turn": int, "is_subagent": bool, "cost_usd": float})
    table["context"] = table["input"] + table["cache_read"] + table["cache_create"]
    table["cumulative_usd"] = table.groupby(KEY)["cost_usd"].cumsum()
    return table


def calls(source: Source) -> pd.DataFrame:
    """Return one row for each tool call of each run that has a transcript."""
    rows = []
    for key, account in source.accounts.items():
        for call in account.charges:
            program = prefix(call.command) if call.command else call.tool
            what = (call.turn, call.tool, call.family, program, call.command, call.file, call.result_chars)
            rows.append((*key, *what, call.failed, call.filtered, call.cut, call.is_rerun, call.usd))
    table = pd.DataFrame(rows, columns=[*KEY, *_CALL, *_CALL_TRUTHS, "cost_usd"])
    return table.astype({"rep": int, "turn": int, "cost_usd": float, **dict.fromkeys(_CALL_TRUTHS, bool)})


def along_conversations(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the runs that have this measure and are steps of a longer conversation, with their `prompt`, from 1."""
    runs = runs.reset_index(drop=True)
    steps = runs[runs["conversation"].fillna("").ne("") & runs["step"].notna()]
    steps = steps.assign(prompt=steps.groupby("conversation")["step"].rank(method="dense").astype(int))
    steps = steps[steps.groupby("conversation")["prompt"].transform("max") > 1]
    return steps[is_measured(steps, column)].sort_values("prompt")


def attempts(source: Source) -> pd.DataFrame:
    """Return one row for each start of the agent in the ledger: runs, pilot runs and warm-ups, void or not."""
    entries = read_ledger(source.folder).values() if source.folder else ()
    table = pd.DataFrame([asdict(attempt) | {"cond": attempt.arm} for attempt in entries], columns=_ATTEMPT)
    for column in ("started", "ended"):
        table[column] = pd.to_datetime(table[column].astype(float), unit="s", utc=True)
    return table.astype({"rep": int, "cost_usd": float})
