"""Run one arm against the stand-in, with its real flags, and keep what the model would have seen.

The scripted model tries some commands, reads a file, and calls each of the arm's MCP servers harmlessly.
"""

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

from abkit import shell
from abkit.claude import discovery, environment
from abkit.claude.arm_setup import TOOL_EVENTS, Setup
from abkit.claude.flags import SERVER_WAIT_S, Sources, mcp_name
from abkit.claude.records import Call, Transcript
from abkit.claude.stand_in import ModelInput, Reply, StandIn, Tap, ToolCall
from abkit.claude.stream import parse
from abkit.experiment.config import Arm
from abkit.worker.command import Ending, Exit, Halted
from abkit.worker.git import git, names
from abkit.worker.installed import Record
from abkit.worker.lane import Lane
from abkit.worker.protocol import Handover
from abkit.worker.run import AgentRun, run_agent
from abkit.worker.starts import Start

PROMPT = "This is a check of the set-up."
_COMMAND_TIMEOUT_S = 20
_CANARY = "ABKIT_SETTINGS_LOADED"  # a variable that the arm's settings set, unless the CLI ignores them
_CODE = (".py", ".php", ".js", ".ts", ".go", ".rs", ".java", ".rb")
_USAGE_KEYS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_create": "cache_creation_input_tokens",
}

_ABOUT_ITSELF = {"status", "stats", "info", "health"}
_READS = {*_ABOUT_ITSELF, *"get list read search find ping echo explore query lookup show describe overview".split()}
_WRITES = set(
    "add apply build clear create delete drop edit exec execute generate insert post remove rename replace reset run "
    "send set update write".split()
)


class Bill(NamedTuple):
    """What the stand-in would have billed for one reply."""

    model: str
    usage: dict[str, Any]
    is_for_agent: bool

    @property
    def tokens(self) -> Counter[str]:
        """The usage, under a transcript's names for it."""
        return Counter({name: self.usage[key] for name, key in _USAGE_KEYS.items()})


@dataclass(frozen=True)
class ProbedArm:
    """One arm beside the baseline: as it is declared, and as one scripted run showed it."""

    lane: Lane
    name: str
    start: Start
    sources: Sources
    installed: Record | None
    has_instructions: bool  # its workspace has a CLAUDE.md
    exit: Exit
    run: Transcript
    requests: list[ModelInput]
    sent: list[ModelInput]  # the same requests before a proxy had them, if there was one
    bills: list[Bill]
    handover: Handover  # for a probe that goes on from this one
    other: "ProbedArm | None"  # the baseline, unless this is it

    @property
    def is_baseline(self) -> bool:
        return self.other is None

    @property
    def baseline(self) -> "ProbedArm":
        return self.other or self

    @property
    def config(self) -> Arm:
        return self.lane.experiment.config.arms[self.name]

    @property
    def setup(self) -> Setup:
        return self.lane.machine.setups[self.name]

    @cached_property
    def env(self) -> dict[str, str]:
        return self.lane.machine.arm_env(self.name)

    # What the model was given.

    @property
    def first_text(self) -> str:
        """The first request's text, apart from the tools."""
        return self.requests[0].text if self.requests else ""

    @property
    def text(self) -> str:
        """All the text that the model was given, apart from the tools and their results."""
        return self.requests[-1].text if self.requests else ""

    @property
    def text_and_answers(self) -> str:
        """That text, and what the MCP tools answered."""
        return "\n".join([self.text, *(text for name, text in self.received.items() if name.startswith("mcp__"))])

    @property
    def instruction_files(self) -> list[str]:
        """The names of the instruction files that loaded."""
        loaded = re.findall(r"^Contents of (.+?)(?: \(.*\))?:$", self.first_text, re.M)
        home = f"{self.lane.confinement.home}/"
        return [name.removeprefix(f"{self.lane.workspace.path}/").replace(home, "~/") for name in loaded]

    @property
    def instructions(self) -> str:
        """The text of the instruction files that loaded."""
        found = re.search(r"^Contents of .*?</system-reminder>", self.first_text, re.M | re.S)
        return found.group() if found else ""

    @property
    def removes_instructions(self) -> bool:
        """Whether it lacks some of the baseline's instructions."""
        return any(line not in self.instructions for line in self.baseline.instructions.splitlines())

    def lines_beyond(self, other: "ProbedArm") -> list[str]:
        """Return the lines of text that the model was given here, and not in the other probe."""
        diff = difflib.unified_diff(other._lines, self._lines, n=0)
        return [line[1:] for line in diff if line.startswith("+") and not line.startswith("+++ ")]

    # What the calls gave.

    @cached_property
    def calls(self) -> dict[str, Call]:
        """The calls, by their command or by the name of another tool."""
        return {_name(call): call for call in self.run.calls if _CANARY not in call.command}

    @cached_property
    def received(self) -> dict[str, str]:
        """Each call's result, as the last request held it."""
        return self._results_in(self.requests)

    @property
    def changed_by_proxy(self) -> list[str]:
        """The calls whose result the proxy changed on its way to the model."""
        return [name for name, text in self._results_in(self.sent).items() if self.received.get(name) != text]

    @property
    def reported(self) -> Counter[str]:
        """The tokens that Claude Code says were used."""
        return Counter({name: getattr(self.run, name) for name in _USAGE_KEYS})

    @property
    def billed(self) -> Counter[str]:
        """The tokens that the stand-in would have billed."""
        return sum((bill.tokens for bill in self.bills), Counter[str]())

    # What its hooks did.

    @property
    def settings_loaded(self) -> bool:
        """False only if the run proves that the CLI ignored the arm's settings file."""
        canary = next((call for call in self.run.calls if _CANARY in call.command), None)
        if canary is None or canary.failed:
            return True
        return "loaded=yes" in canary.result or canary.filtered

    @cached_property
    def changed_by_hooks(self) -> list[str]:
        """The filtered calls whose result reached the model otherwise than in the baseline."""

        def result(arm: ProbedArm, name: str) -> str | None:  # without numbers: a test's time differs from run to run
            return re.sub(r"\d+", "0", arm.received[name]) if name in arm.received else None

        unfiltered = {
            name: result(self.baseline, name) for name, call in self.baseline.calls.items() if not call.filtered
        }
        return [
            name for name, call in self.calls.items() if call.filtered and result(self, name) != unfiltered.get(name)
        ]

    @cached_property
    def acted_on(self) -> list[str]:
        """The calls that ran with a hook's input, or whose result a hook changed."""
        return [name for name, call in self.calls.items() if call.rewritten or name in self.changed_by_hooks]

    @property
    def hooks_act(self) -> bool:
        """Whether any hook changed what ran, or what the model received."""
        delivered = "\n".join([self.text, *self.received.values()])
        adds_context = any(hook.context[:80] in delivered for hook in self.run.hooks if hook.context)
        return bool(self.acted_on) or adds_context or any(hook.blocks for hook in self.run.hooks)

    @property
    def echoes_output(self) -> bool:
        """Whether a hook hands back output that it has not changed. A transcript cannot then show when it acted."""
        return any(call.replaced and name not in self.acted_on for name, call in self.calls.items())

    @property
    def has_hooks_on_calls(self) -> bool:
        """Whether any hook ran before or after a call."""
        return any(hook.event in TOOL_EVENTS for hook in self.run.hooks)

    @property
    def has_unmarked_hooks(self) -> bool:
        """Whether the project has hooks that a transcript cannot tell from an arm's."""
        project = self.baseline.sources.project
        return project is not None and project.has_unmarked_hooks

    @property
    def hooks_are_its_own(self) -> bool:
        """Whether any hook that acts in one of its runs, and is not marked as the project's, is the treatment's."""
        return not (self.baseline.run.hook_acted or self.has_unmarked_hooks)

    # What it has, and the baseline lacks.

    @property
    def own_hooks(self) -> set[str]:
        """The commands of the hooks that a probe must set off, and that the baseline lacks."""
        return set(self.setup.probed_hooks) - set(self.baseline.setup.probed_hooks)

    @property
    def installed_hooks(self) -> dict[str, str]:
        """The hooks that its installer added, each as its command with its event."""

        def hooks(arm: ProbedArm) -> dict[str, str]:
            return {str(hook.get("command")): event for source in arm.sources.loaded for event, hook in source.hooks}

        return {command: event for command, event in hooks(self).items() if command not in hooks(self.baseline)}

    @property
    def own_servers(self) -> list[str]:
        """The MCP servers that its runs have, and the baseline's lack."""
        return [name for name in self.run.mcp_servers if name not in self.baseline.run.mcp_servers]

    @property
    def own_extensions(self) -> dict[str, list[str]]:
        """The skills and agents that its runs have, and the baseline's lack."""
        own, baseline = self.run.extensions, self.baseline.run.extensions
        found = {kind: sorted({*own.get(kind, ())} - {*baseline.get(kind, ())}) for kind in ("skills", "agents")}
        return {kind: names for kind, names in found.items() if names}

    @property
    def programs(self) -> list[str]:
        """The names of the programs that its hooks and commands are about, and the baseline's are not."""

        def of_commands(arm: ProbedArm) -> list[str]:
            return [name for command in arm.config.tool_commands for name in shell.installed_tools(command, arm.env)]

        names = [name for hook in sorted(self.own_hooks) for name in shell.tools(hook, self.env)]
        names += [name for name in of_commands(self) if name not in of_commands(self.baseline)]
        return list(dict.fromkeys(PurePath(name).name for name in names))

    @property
    def teams_servers(self) -> list[str]:
        """The project's own MCP servers."""
        project = self.baseline.sources.project
        return list(project.servers) if project else []

    def _results_in(self, requests: list[ModelInput]) -> dict[str, str]:
        results = requests[-1].results if requests else []
        return {_name(call): result.text for call, result in zip(self.run.calls, results, strict=False)}

    @property
    def _lines(self) -> list[str]:
        return [line for line in self.text.splitlines() if line.strip() and not line.startswith("USD budget")]


def probe(
    lane: Lane,
    task: str,
    arm: str,
    commands: list[str],
    baseline: ProbedArm | None = None,
    earlier: Handover | None = None,
) -> ProbedArm:
    """Run an arm on a task's start, with a model that tries these commands. `earlier` is a probe to go on from."""
    config, start, setup = lane.experiment.config, lane.starts.of(task, arm), lane.machine.setups[arm]
    session = lane.folder / "probe.log"
    session.unlink(missing_ok=True)
    if setup.settings is not None:  # their `env` beats the process's, so its keys go too
        env = environment.without_access(setup.settings.get("env", {})) | {_CANARY: "yes"}
        setup = replace(setup, settings=setup.settings | {"env": env})
    with ExitStack() as servers_up:
        stand_in = servers_up.enter_context(_MeteredStandIn())
        variables = stand_in.env | {"CLAUDE_CODE_MAX_RETRIES": "1"}
        lane.prepare(start, variables)
        route, sources = lane.route(arm, start, variables), lane.sources(arm, start)
        tap = servers_up.enter_context(Tap(route.port)) if config.arms[arm].proxy else None
        stand_in.model = model = _ScriptedModel(lane, start, commands)
        wait_s = SERVER_WAIT_S if sources.servers or setup.mcp_servers or config.arms[arm].command else 0
        run = AgentRun(
            arm,
            start,
            PROMPT,
            lane.folder / "probe.jsonl",
            max_turns=len(model.script) + 20,
            timeout_s=min(config.agent.timeout_s, 45 + wait_s + _COMMAND_TIMEOUT_S * len(commands)),
            setup=setup,
            route=route,
            tap_port=tap.port if tap else None,
            earlier=earlier,
            keep_session_in=session if lane.experiment.has_conversations else None,
        )
        ended = run_agent(lane, run)
    if ended.ending is Ending.STOPPED:
        raise Halted
    instructions = lane.workspace.files_at(start) / "CLAUDE.md"
    return ProbedArm(
        lane,
        arm,
        start,
        sources,
        installed=lane.install_record(start) if start.installed_for else None,
        has_instructions=instructions.is_file() and bool(instructions.read_bytes().strip()),
        exit=ended,
        run=parse(run.transcript, keep_text=True),
        requests=model.requests,
        sent=list(filter(_is_the_agents, tap.requests)) if tap else [],
        bills=stand_in.bills,
        handover=Handover(session.stem, session.read_bytes() if session.exists() else b""),
        other=baseline,
    )


class _MeteredStandIn(StandIn):
    """A stand-in that keeps what it would have billed."""

    def __init__(self) -> None:
        super().__init__(lambda _: Reply("OK"))
        self.bills: list[Bill] = []

    def message(self, body: dict[str, Any], reply: Reply) -> dict[str, Any]:
        message = super().message(body, reply)
        self.bills.append(Bill(body["model"], message["usage"], _is_the_agents(ModelInput(body))))
        return message


class _ScriptedModel:
    """Makes the calls of a script one by one, then some to the MCP servers, and keeps the requests."""

    def __init__(self, lane: Lane, start: Start, commands: list[str]) -> None:
        self.requests: list[ModelInput] = []
        self._workspace = workspace = lane.workspace.path
        # The file to read and to ask about: code if there is any, and of that a file that the solution changes.
        tracked = [name for name in names(git(workspace, "ls-files", "-z")) if (workspace / name).is_file()]
        texts = [name for name in tracked if name.endswith((*_CODE, ".md"))]
        self._file = min(
            texts, key=lambda name: (name.endswith(".md"), start.is_protected(name), name not in start.fix), default=""
        )
        self.script: list[ToolCall] = [("Bash", {"command": f"echo loaded=${_CANARY}"})]
        self.script += [("Bash", {"command": command, "timeout": _COMMAND_TIMEOUT_S * 1000}) for command in commands]
        if self._file:
            self.script.append(("Read", {"file_path": str(workspace / self._file), "limit": 200}))
        self._left_alone = []  # the project's own servers, which may lead to real systems
        if lane.experiment.config.agent.project_config:
            project = discovery.in_project(lane.workspace.files_at(start.before_install or start))
            self._left_alone = list(map(mcp_name, project.servers))

    def __call__(self, request: ModelInput) -> Reply:
        if not _is_the_agents(request):
            return Reply("OK")
        self.requests.append(request)
        offered = {tool["name"]: tool.get("input_schema", {}) for tool in request.body["tools"]}
        steps = [(tool, given) for tool, given in self.script if tool in offered]
        if deferred := re.findall(r"^mcp__\S+$", request.text, re.M):
            steps.append(("ToolSearch", {"query": f"select:{','.join(deferred)}"}))
        schemas: dict[str, dict[str, Any]] = {name: {} for name in deferred} | offered
        for server in dict.fromkeys(name.split("__")[1] for name in schemas if name.startswith("mcp__")):
            if server not in self._left_alone:
                steps += self._harmless_calls(
                    {name: each for name, each in schemas.items() if name.startswith(prefix(server))}
                )
        done = len(request.results)
        return Reply(calls=[steps[done]]) if done < len(steps) else Reply("Done.")

    def _harmless_calls(self, schemas: dict[str, dict[str, Any]]) -> Iterator[ToolCall]:
        """Yield up to two calls of tools whose names say that they read, or else one that lacks a required argument."""
        reading = sorted(filter(reads, schemas), key=lambda name: len(schemas[name].get("required", ())))
        about_itself = [name for name in reading if _words(name) & _ABOUT_ITSELF]
        searching = [name for name in reading if _words(name) & {"search", "find", "explore"}]
        for name in list(dict.fromkeys([*about_itself[:1], *searching[:1], *reading]))[:2]:
            properties = schemas[name].get("properties", {})
            yield name, {key: self._value(key, properties.get(key)) for key in schemas[name].get("required", ())}
        if not reading:
            yield from [(name, {}) for name, schema in schemas.items() if schema.get("required")][:1]

    def _value(self, name: str, schema: Any) -> Any:
        """Return a value of the project's own that fits an argument's name and schema."""
        schema = schema if isinstance(schema, dict) else {}
        if schema.get("enum"):
            return schema["enum"][0]
        kind, path = str(schema.get("type")), self._workspace / self._file
        if kind == "array":
            return [self._value(name, schema.get("items"))]
        if re.search("project|repo|root|dir", name, re.I):
            text = str(self._workspace)
        elif re.search("file|path", name, re.I):
            text = self._file
        else:  # a name that the file defines, or else the file's own
            code = path.read_bytes().decode(errors="replace") if path.is_file() else ""
            defined = re.search(r"^\W*(?:\w+ )*(?:def|class|function|func|fn) ([A-Za-z]\w+)", code, re.M)
            text = defined[1] if defined else path.stem
        return {"integer": 1, "number": 1, "boolean": False, "object": {}}.get(kind, text)


def prefix(server: str) -> str:
    """Return the start of the names of a server's tools."""
    return f"mcp__{mcp_name(server)}__"


def reads(tool: str) -> bool:
    """Return whether an MCP tool's name says that it only reads."""
    return bool(_words(tool) & _READS) and not _words(tool) & _WRITES


def _words(tool: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+", tool.split("__", 2)[-1])}


def _is_the_agents(request: ModelInput) -> bool:
    """Return whether a request is the agent's next turn, and not a call on the side, such as a hook's own."""
    return PROMPT in request.text and bool(request.body.get("tools"))


def _name(call: Call) -> str:
    return call.command or call.tool
