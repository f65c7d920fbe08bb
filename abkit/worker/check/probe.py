"""Run one arm against the stand-in, with its real flags, and keep what the model would have seen."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from abkit import shell
from abkit.claude import discovery, environment
from abkit.claude.arm_setup import TOOL_EVENTS, Setup
from abkit.claude.environment import BASE_URL
from abkit.claude.flags import SERVER_WAIT_S, Sources, mcp_name
from abkit.claude.records import Call, Transcript
from abkit.claude.stand_in import Conversation, Reply, StandIn, Tap, ToolCall
from abkit.claude.stream import parse
from abkit.experiment.config import Arm
from abkit.worker.command import Ending, Exit, Halted
from abkit.worker.git import git, names
from abkit.worker.installed import Record
from abkit.worker.lane import Lane
from abkit.worker.protocol import Handover
from abkit.worker.run import AgentRun, run_agent
from abkit.worker.starts import Start

# Prove that an arm's MCP servers are alive: call each, harmlessly, and read what it answers.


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


PROMPT = "This is a check of the set-up."
COMMAND_TIMEOUT_S = 20
_CANARY = "ABKIT_SETTINGS_LOADED"  # a variable that the arm's settings set, unless the CLI ignores them
_CODE = (".py", ".php", ".js", ".ts", ".go", ".rs", ".java", ".rb")
USAGE_KEYS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_create": "cache_creation_input_tokens",
}


class Bill(NamedTuple):
    """What the stand-in would have billed for one reply."""

    model: str
    usage: dict[str, Any]
    is_for_agent: bool

    @property
    def tokens(self) -> Counter[str]:
        """The usage, under a transcript's names for it."""
        return Counter({name: self.usage[key] for name, key in USAGE_KEYS.items()})


@dataclass(frozen=True)
class Probe:
    """One scripted run, in which the model tried some commands."""

    exit: Exit
    run: Transcript
    requests: list[Conversation]
    workspace: Path
    sent: list[Conversation]  # the same requests before a proxy had them, if there was one
    bills: list[Bill]
    handover: Handover  # for a probe that goes on from this one

    @property
    def reported(self) -> Counter[str]:
        """The tokens that Claude Code says were used."""
        return Counter({name: getattr(self.run, name) for name in USAGE_KEYS})

    @property
    def billed(self) -> Counter[str]:
        """The tokens that the stand-in would have billed."""
        return sum((bill.tokens for bill in self.bills), Counter[str]())

    @property
    def calls(self) -> dict[str, Call]:
        """The calls, by their command or by the name of another tool."""
        return {_name(call): call for call in self.run.calls if _CANARY not in call.command}

    @property
    def received(self) -> dict[str, str]:
        """Each call's result, as the last request held it."""
        return self._results_in(self.requests)

    @property
    def changed_by_proxy(self) -> list[str]:
        """The calls whose result the proxy changed on its way to the model."""
        return [name for name, text in self._results_in(self.sent).items() if self.received.get(name) != text]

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
    def settings_loaded(self) -> bool:
        """False only if the run proves that the CLI ignored the arm's settings file."""
        canary = next((call for call in self.run.calls if _CANARY in call.command), None)
        if canary is None or canary.failed:
            return True
        return "loaded=yes" in canary.result or canary.filtered

    @property
    def instruction_files(self) -> list[str]:
        loaded = re.findall(r"^Contents of (.+?)(?: \(.*\))?:$", self.first_text, re.M)
        home = f"{self.workspace.parent}/home/"
        return [name.removeprefix(f"{self.workspace}/").replace(home, "~/") for name in loaded]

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
        unfiltered = {name: baseline._result(name) for name, call in baseline.calls.items() if not call.filtered}
        filtered = [name for name, call in self.calls.items() if call.filtered]
        return [name for name in filtered if self._result(name) != unfiltered.get(name)]

    def _result(self, name: str) -> str | None:
        """Return what the model received for a call, without its numbers: a test's time differs from run to run."""
        return re.sub(r"\d+", "0", self.received[name]) if name in self.received else None

    def acted_on(self, baseline: "Probe") -> list[str]:
        """Return the calls that ran with a hook's input, or whose result a hook changed from the baseline's."""
        changed = self.changed_from(baseline)
        return [name for name, call in self.calls.items() if call.rewritten or name in changed]

    def lines_beyond(self, other: "Probe") -> list[str]:
        """Return the lines of text that the model was given here, and not in the other probe."""
        diff = difflib.unified_diff(other._lines, self._lines, n=0)
        return [line[1:] for line in diff if line.startswith("+") and not line.startswith("+++ ")]

    def _results_in(self, requests: list[Conversation]) -> dict[str, str]:
        results = requests[-1].results if requests else []
        return {_name(call): result.text for call, result in zip(self.run.calls, results, strict=False)}

    @property
    def _lines(self) -> list[str]:
        return [line for line in self.text.splitlines() if line.strip() and not line.startswith("USD budget")]


def probe(lane: Lane, start: Start, arm: str, commands: list[str], earlier: Handover | None = None) -> Probe:
    """Run an arm on a task's start, with a model that tries these commands, a read, and the arm's MCP servers."""
    config, session = lane.experiment.config, lane.folder / "probe.log"
    session.unlink(missing_ok=True)
    with ExitStack() as servers_up:
        stand_in = servers_up.enter_context(_MeteredStandIn())
        variables = stand_in.env | {"CLAUDE_CODE_MAX_RETRIES": "1"}
        lane.prepare(start, variables)
        route, sources = lane.route(arm, start, variables), lane.sources(arm, start)
        tap = servers_up.enter_context(Tap(route.port)) if config.arms[arm].proxy else None

        sample = Sample(lane.workspace.path, _sample_file(lane.workspace.path, start))
        stand_in.model = model = _ScriptedModel(_script(sample, commands), sample, _teams_servers(lane, start))
        setup = lane.machine.setups[arm]
        wait_s = SERVER_WAIT_S if sources.servers or setup.mcp_servers or config.arms[arm].command else 0
        run = AgentRun(
            arm,
            start,
            PROMPT,
            lane.folder / "probe.jsonl",
            max_turns=len(model.script) + 20,
            timeout_s=min(config.agent.timeout_s, 45 + wait_s + COMMAND_TIMEOUT_S * len(commands)),
            setup=_with_canary(setup),
            route=route,
            tap_port=tap.port if tap else None,
            earlier=earlier,
            keep_session_in=session if lane.experiment.has_conversations else None,
        )
        ended = run_agent(lane, run)
    if ended.ending is Ending.STOPPED:
        raise Halted
    sent = list(filter(_is_the_agents, tap.requests)) if tap else []
    transcript = parse(run.transcript, keep_text=True)
    handover = Handover(session.stem, session.read_bytes() if session.exists() else b"")
    return Probe(ended, transcript, model.requests, lane.workspace.path, sent, stand_in.bills, handover)


class _MeteredStandIn(StandIn):
    """A stand-in that keeps what it would have billed."""

    def __init__(self) -> None:
        super().__init__(lambda _: Reply("OK"))
        self.bills: list[Bill] = []

    def message(self, body: dict[str, Any], reply: Reply) -> dict[str, Any]:
        message = super().message(body, reply)
        self.bills.append(Bill(body["model"], message["usage"], _is_the_agents(Conversation(body))))
        return message


class _ScriptedModel:
    """Makes the calls of a script one by one, and keeps the requests."""

    def __init__(self, script: list[ToolCall], sample: Sample, teams_servers: list[str]) -> None:
        self.script, self._sample, self._teams_servers = script, sample, teams_servers
        self.requests: list[Conversation] = []

    def __call__(self, conversation: Conversation) -> Reply:
        if not _is_the_agents(conversation):
            return Reply("OK")
        self.requests.append(conversation)
        offered = {tool["name"] for tool in conversation.body["tools"]}
        steps = [(tool, given) for tool, given in self.script if tool in offered]
        steps += calls_to(conversation, self._sample, left_alone=self._teams_servers)
        done = len(conversation.results)
        return Reply(calls=[steps[done]]) if done < len(steps) else Reply("Done.")


def _is_the_agents(conversation: Conversation) -> bool:
    """Return whether a request is the agent's next turn, and not a call on the side, such as a hook's own."""
    return PROMPT in conversation.text and bool(conversation.body.get("tools"))


def _teams_servers(lane: Lane, start: Start) -> list[str]:
    """Return the project's own MCP servers. They may lead to real systems, so no probe calls them."""
    if not lane.experiment.config.agent.project_config:
        return []
    return list(discovery.in_project(lane.workspace.files_at(start.before_install or start)).servers)


def _name(call: Call) -> str:
    return call.command or call.tool


def _sample_file(workspace: Path, start: Start) -> str:
    """Return a file to read and to ask about: code if there is any, and of that a file that the solution changes."""
    tracked = [name for name in names(git(workspace, "ls-files", "-z")) if (workspace / name).is_file()]
    texts = [name for name in tracked if name.endswith((*_CODE, ".md"))]
    return min(
        texts, key=lambda name: (name.endswith(".md"), start.is_protected(name), name not in start.fix), default=""
    )


def _script(sample: Sample, commands: list[str]) -> list[ToolCall]:
    script: list[ToolCall] = [("Bash", {"command": f"echo loaded=${_CANARY}"})]
    script += [("Bash", {"command": command, "timeout": COMMAND_TIMEOUT_S * 1000}) for command in commands]
    if sample.file:
        script.append(("Read", {"file_path": str(sample.workspace / sample.file), "limit": 200}))
    return script


def _with_canary(setup: Setup) -> Setup:
    """Return the set-up with the canary in its settings. Their `env` beats the process's, so its keys go too."""
    if setup.settings is None:
        return setup
    env = environment.without_access(setup.settings.get("env", {})) | {_CANARY: "yes"}
    return replace(setup, settings=setup.settings | {"env": env})


# An arm as it is declared, and as its probe showed it.


@dataclass(frozen=True)
class ProbedArm:
    """One arm beside the baseline."""

    config: Arm
    setup: Setup
    env: dict[str, str]
    probe: Probe
    sources: Sources
    installed: Record | None
    has_instructions: bool  # its workspace has a CLAUDE.md
    other: "ProbedArm | None" = None  # the baseline, unless this is it

    @property
    def is_baseline(self) -> bool:
        return self.other is None

    @property
    def baseline(self) -> "ProbedArm":
        return self.other or self

    @cached_property
    def acted_on(self) -> list[str]:
        """The probe's calls that a hook changed."""
        return self.probe.acted_on(self.baseline.probe)

    @property
    def hooks_act(self) -> bool:
        """Whether any hook changed what ran, or what the model received."""
        return bool(self.acted_on) or self.probe.adds_context or any(hook.blocks for hook in self.probe.run.hooks)

    @property
    def echoes_output(self) -> bool:
        """Whether a hook hands back output that it has not changed. A transcript cannot then show when it acted."""
        return any(call.replaced and name not in self.acted_on for name, call in self.probe.calls.items())

    @property
    def has_hooks_on_calls(self) -> bool:
        """Whether any hook ran before or after a call."""
        return any(hook.event in TOOL_EVENTS for hook in self.probe.run.hooks)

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
    def may_have_hooks(self) -> bool:
        """Whether the experiment gives it hooks that a transcript does not show as the project's."""
        return bool(self.setup.settings or self.setup.plugins or self.config.brings_tool or self.has_unmarked_hooks)

    @property
    def has_unmarked_hooks(self) -> bool:
        """Whether the project has hooks that a transcript cannot tell from an arm's."""
        project = self.baseline.sources.project
        return project is not None and project.has_unmarked_hooks

    @property
    def hooks_are_its_own(self) -> bool:
        """Whether any hook that acts in one of its runs, and is not marked as the project's, is the treatment's."""
        return not (self.baseline.probe.run.hook_acted or self.has_unmarked_hooks)

    @property
    def removes_instructions(self) -> bool:
        """Whether it lacks some of the baseline's instructions."""
        return any(line not in self.probe.instructions for line in self.baseline.probe.instructions.splitlines())

    @property
    def installs_address(self) -> bool:
        """Whether its installer points Claude Code at another address."""

        def addresses(arm: ProbedArm) -> set[str]:
            return {str(source.env[BASE_URL]) for source in arm.sources.loaded if BASE_URL in source.env}

        return bool(addresses(self) - addresses(self.baseline))

    @property
    def teams_servers(self) -> list[str]:
        """The project's own MCP servers."""
        project = self.baseline.sources.project
        return list(project.servers) if project else []

    @property
    def own_servers(self) -> list[str]:
        """The MCP servers that its runs have, and the baseline's lack."""
        return [name for name in self.probe.run.mcp_servers if name not in self.baseline.probe.run.mcp_servers]

    @property
    def own_extensions(self) -> dict[str, list[str]]:
        """The skills and agents that its runs have, and the baseline's lack."""
        own, baseline = self.probe.run.extensions, self.baseline.probe.run.extensions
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
