"""Run one arm against the stand-in, with its real flags, and keep what the model would have seen."""

import difflib
import re
from dataclasses import dataclass, replace
from pathlib import Path

from abkit.claude import environment
from abkit.claude.arm_setup import Setup
from abkit.claude.transcript import Call, Transcript, parse
from abkit.loopback.server import Conversation, Reply, StandIn, ToolCall
from abkit.worker.ending import Ending, Halted
from abkit.worker.files.git import git, names
from abkit.worker.files.starts import Start
from abkit.worker.lane import AgentRun, Lane
from abkit.worker.process.command import Exit

PROMPT = "This is a check of the set-up."
COMMAND_TIMEOUT_S = 20
_CANARY = "ABKIT_SETTINGS_LOADED"  # a variable that the arm's settings set, unless the CLI ignores them
_READS = re.compile(r"__(get|list|read|search|find|ping|echo)")


@dataclass(frozen=True)
class Probe:
    """One scripted run, in which the model tried some commands."""

    exit: Exit
    run: Transcript
    requests: list[Conversation]
    workspace: Path

    @property
    def calls(self) -> dict[str, Call]:
        """The calls, by their command or by the name of another tool."""
        return {_name(call): call for call in self.run.calls if _CANARY not in call.command}

    @property
    def received(self) -> dict[str, str]:
        """Each call's result, as the last request held it."""
        results = self.requests[-1].results if self.requests else []
        return {_name(call): result.text for call, result in zip(self.run.calls, results, strict=False)}

    @property
    def first_text(self) -> str:
        """The first request's text, apart from the tools."""
        return self.requests[0].text if self.requests else ""

    @property
    def text(self) -> str:
        """All the text that the model was given, apart from the tools and their results."""
        return self.requests[-1].text if self.requests else ""

    @property
    def settings_loaded(self) -> bool:
        """False only if the run proves that the CLI ignored the arm's settings file."""
        canary = next((call for call in self.run.calls if _CANARY in call.command), None)
        if canary is None or canary.failed:
            return True
        return "loaded=yes" in canary.result or canary.filtered

    @property
    def instruction_files(self) -> list[str]:
        loaded = re.findall(r"^Contents of (.+?)(?: \(.*\))?:$", self.first_text, re.M)
        return [name.removeprefix(f"{self.workspace}/") for name in loaded]

    @property
    def instructions(self) -> str:
        """The text of the instruction files that loaded."""
        found = re.search(r"^Contents of .*?</system-reminder>", self.first_text, re.M | re.S)
        return found.group() if found else ""

    @property
    def adds_context(self) -> bool:
        """Whether any text that a hook offered the model is in its requests."""
        delivered = "\n".join([self.text, *self.received.values()])
        return any(hook.context[:80] in delivered for hook in self.run.hooks if hook.context)

    def changed_from(self, baseline: "Probe") -> list[str]:
        """Return the filtered calls whose result reached the model otherwise than in the baseline."""
        unfiltered = {name: baseline.received.get(name) for name, call in baseline.calls.items() if not call.filtered}
        filtered = [name for name, call in self.calls.items() if call.filtered]
        return [name for name in filtered if self.received.get(name) != unfiltered.get(name)]

    def acted_on(self, baseline: "Probe") -> list[str]:
        """Return the calls that ran with a hook's input, or whose result a hook changed from the baseline's."""
        changed = self.changed_from(baseline)
        return [name for name, call in self.calls.items() if call.rewritten or name in changed]

    def lines_beyond(self, other: "Probe") -> list[str]:
        """Return the lines of text that the model was given here, and not in the other probe."""
        diff = difflib.unified_diff(other._lines, self._lines, n=0)
        return [line[1:] for line in diff if line.startswith("+") and not line.startswith("+++ ")]

    @property
    def _lines(self) -> list[str]:
        return [line for line in self.text.splitlines() if line.strip() and not line.startswith("USD budget")]


def probe(lane: Lane, start: Start, arm: str, commands: list[str]) -> Probe:
    """Run an arm on a task's start, with a model that tries these commands, a read, and each MCP server."""
    lane.prepare(start)
    model = _ScriptedModel(_script(lane.workspace.path, commands))
    with StandIn(model) as stand_in:
        run = AgentRun(
            arm,
            PROMPT,
            lane.folder / "probe.jsonl",
            max_turns=len(model.script) + 20,
            timeout_s=min(lane.experiment.config.agent.timeout_s, 45 + COMMAND_TIMEOUT_S * len(commands)),
            setup=_with_canary(lane.machine.setups[arm]),
            stand_in=stand_in.env | {"CLAUDE_CODE_MAX_RETRIES": "1"},
        )
        ended = lane.run_agent(run)
    if ended.ending is Ending.STOPPED:
        raise Halted
    return Probe(ended, parse(run.transcript, keep_text=True), model.requests, lane.workspace.path)


class _ScriptedModel:
    """Makes the calls of a script one by one, and keeps the requests."""

    def __init__(self, script: list[ToolCall]) -> None:
        self.script = script
        self.requests: list[Conversation] = []

    def __call__(self, conversation: Conversation) -> Reply:
        if PROMPT not in conversation.text or not conversation.body.get("tools"):
            return Reply("OK")  # a call on the side, such as a hook's own
        self.requests.append(conversation)
        offered = {tool["name"] for tool in conversation.body["tools"]}
        steps = [(tool, given) for tool, given in self.script if tool in offered] + _mcp_calls(conversation)
        done = len(conversation.results)
        return Reply(calls=[steps[done]]) if done < len(steps) else Reply("Done.")


def _name(call: Call) -> str:
    return call.command or call.tool


def _script(workspace: Path, commands: list[str]) -> list[ToolCall]:
    script: list[ToolCall] = [("Bash", {"command": f"echo loaded=${_CANARY}"})]
    script += [("Bash", {"command": command, "timeout": COMMAND_TIMEOUT_S * 1000}) for command in commands]
    texts = [name for name in names(git(workspace, "ls-files", "-z")) if name.endswith((".md", ".py", ".php", ".js"))]
    if texts and (workspace / texts[0]).is_file():
        script.append(("Read", {"file_path": str(workspace / texts[0]), "limit": 200}))
    return script


def _with_canary(setup: Setup) -> Setup:
    """Return the set-up with the canary in its settings. Their `env` beats the process's, so its keys go too."""
    if setup.settings is None:
        return setup
    env = environment.without_access(setup.settings.get("env", {})) | {_CANARY: "yes"}
    return replace(setup, settings=setup.settings | {"env": env})


def _mcp_calls(conversation: Conversation) -> list[ToolCall]:
    """Return a call that loads any deferred tools, then one harmless call for each server.

    A call is harmless if its tool's name says that it reads, or if it lacks an argument that the tool requires.
    """
    deferred = re.findall(r"^mcp__\S+$", conversation.text, re.M)
    tools = [tool for tool in conversation.body["tools"] if tool["name"].startswith("mcp__")]
    incomplete = [tool["name"] for tool in tools if tool.get("input_schema", {}).get("required")]
    reading = [name for name in (*deferred, *(tool["name"] for tool in tools)) if _READS.search(name)]
    by_server = {name.split("__")[1]: name for name in (*incomplete, *reading)}
    load: list[ToolCall] = [("ToolSearch", {"query": f"select:{','.join(deferred)}"})] if deferred else []
    return [*load, *((name, {}) for name in by_server.values())]
