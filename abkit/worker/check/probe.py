"""Run one arm against the stand-in, with its real flags, and keep what the model would have seen."""

import difflib
import re
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from abkit.claude import discovery, environment
from abkit.claude.arm_setup import Setup
from abkit.claude.sources import SERVER_WAIT_S
from abkit.claude.transcript import Call, Transcript, parse
from abkit.loopback.server import Conversation, Reply, StandIn, ToolCall
from abkit.loopback.tap import Tap
from abkit.worker.check import servers
from abkit.worker.ending import Ending, Halted
from abkit.worker.files.git import git, names
from abkit.worker.files.starts import Start
from abkit.worker.lane import AgentRun, Lane
from abkit.worker.process.command import Exit
from abkit.worker.protocol import Handover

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

        sample = servers.Sample(lane.workspace.path, _sample_file(lane.workspace.path, start))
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
        ended = lane.run_agent(run)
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

    def __init__(self, script: list[ToolCall], sample: servers.Sample, teams_servers: list[str]) -> None:
        self.script, self._sample, self._teams_servers = script, sample, teams_servers
        self.requests: list[Conversation] = []

    def __call__(self, conversation: Conversation) -> Reply:
        if not _is_the_agents(conversation):
            return Reply("OK")
        self.requests.append(conversation)
        offered = {tool["name"] for tool in conversation.body["tools"]}
        steps = [(tool, given) for tool, given in self.script if tool in offered]
        steps += servers.calls_to(conversation, self._sample, left_alone=self._teams_servers)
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


def _script(sample: servers.Sample, commands: list[str]) -> list[ToolCall]:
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
