"""Prove that an arm's MCP servers are alive: call each, harmlessly, and read what it answers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abkit.claude.flags import mcp_name
from abkit.loopback.server import Conversation, ToolCall

_ABOUT_ITSELF = {"status", "stats", "info", "health"}
_READS = {*_ABOUT_ITSELF, *"get list read search find ping echo explore query lookup show describe overview".split()}
_WRITES = set(
    "add apply build clear create delete drop edit exec execute generate insert post remove rename replace reset run "
    "send set update write".split()
)
_NOT_READY = re.compile(
    r"\bno (\w+ ){0,2}(project|index|graph|repository|workspace)( is| was| has been)? (loaded|found|open|active)"
    r"|\bno active project|(\bnot|n.t) (yet |been )*(initiali[sz]ed|indexed|built)|updated: never",
    re.I,
)
_OPENING_CHARS = 300  # of an answer; the rest may be the project's own text


@dataclass(frozen=True)
class Sample:
    """Values of the project's own, with which to fill a call's required arguments."""

    workspace: Path
    file: str

    @property
    def _symbol(self) -> str:
        """A name that the file defines, or else the file's own."""
        path = self.workspace / self.file
        text = path.read_bytes().decode(errors="replace") if path.is_file() else ""
        defined = re.search(r"^\W*(?:\w+ )*(?:def|class|function|func|fn) ([A-Za-z]\w+)", text, re.M)
        return defined[1] if defined else path.stem

    def value(self, name: str, schema: Any) -> Any:
        """Return a value that fits an argument's name and schema."""
        schema = schema if isinstance(schema, dict) else {}
        if schema.get("enum"):
            return schema["enum"][0]
        kind = str(schema.get("type"))
        if kind == "array":
            return [self.value(name, schema.get("items"))]
        if re.search("project|repo|root|dir", name, re.I):
            text = str(self.workspace)
        else:
            text = self.file if re.search("file|path", name, re.I) else self._symbol
        return {"integer": 1, "number": 1, "boolean": False, "object": {}}.get(kind, text)


def calls_to(conversation: Conversation, sample: Sample, left_alone: list[str]) -> list[ToolCall]:
    """Return a call that loads any deferred tools, then up to two harmless calls for each server not left alone.

    A call is harmless if its tool's name says that it reads, or if it lacks an argument that the tool requires.
    """
    deferred = re.findall(r"^mcp__\S+$", conversation.text, re.M)
    schemas: dict[str, dict[str, Any]] = {name: {} for name in deferred}
    schemas |= {tool["name"]: tool.get("input_schema", {}) for tool in conversation.body["tools"]}
    calls: list[ToolCall] = [("ToolSearch", {"query": f"select:{','.join(deferred)}"})] if deferred else []
    servers = dict.fromkeys(name.split("__")[1] for name in schemas if name.startswith("mcp__"))
    for server in servers:
        if server not in map(mcp_name, left_alone):
            own = {name: schema for name, schema in schemas.items() if name.startswith(prefix(server))}
            calls += _harmless_calls(own, sample)
    return calls


def prefix(server: str) -> str:
    """Return the start of the names of a server's tools."""
    return f"mcp__{mcp_name(server)}__"


def reads(tool: str) -> bool:
    """Return whether an MCP tool's name says that it only reads."""
    return bool(_words(tool) & _READS) and not _words(tool) & _WRITES


def is_not_ready(answer: str) -> bool:
    """Return whether a tool says that it has nothing to work on."""
    return bool(_NOT_READY.search(answer[:_OPENING_CHARS].replace("\\n", " ")))


def _harmless_calls(schemas: dict[str, dict[str, Any]], sample: Sample) -> Iterator[ToolCall]:
    reading = sorted(filter(reads, schemas), key=lambda name: len(schemas[name].get("required", ())))
    about_itself = [name for name in reading if _words(name) & _ABOUT_ITSELF]
    searching = [name for name in reading if _words(name) & {"search", "find", "explore"}]
    for name in list(dict.fromkeys([*about_itself[:1], *searching[:1], *reading]))[:2]:
        properties = schemas[name].get("properties", {})
        yield name, {key: sample.value(key, properties.get(key)) for key in schemas[name].get("required", ())}
    if not reading:
        yield from [(name, {}) for name, schema in schemas.items() if schema.get("required")][:1]


def _words(tool: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+", tool.split("__", 2)[-1])}
