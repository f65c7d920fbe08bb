"""Run one arm against the stand-in, with its real flags, and keep what the model would have seen."""

import difflib
import re
from dataclasses import dataclass, replace

from abkit.claude import environment
from abkit.claude.transcript import Call, Transcript, parse
from abkit.loopback.server import Conversation, Reply, StandIn, ToolCall
from abkit.worker.files.git import git, names
from abkit.worker.files.workspace import Start
from abkit.worker.lane import Lane
from abkit.worker.process.launcher import Exit, Halted

PROMPT = "This is a check of the set-up."
COMMAND_TIMEOUT_S = 20
_CANARY = "ABKIT_SETTINGS_LOADED"
_READS = re.compile(r"__(get|list|read|search|find|ping|echo)")


@dataclass(frozen=True)
class Probe:
    exit: Exit
    run: Transcript
    first: Conversation | None  # the first request
    last: Conversation | None
    settings_loaded: bool
    calls: dict[str, Call]  # by command, or by the name of another tool
    received: dict[str, str]  # each call's result, as the last request held it
    instruction_files: list[str]

    def acted_on(self, baseline: "Probe") -> list[str]:
        """Return the calls that ran with a hook's input, or whose result a hook changed from the baseline's."""
        changed = self.changed_from(baseline)
        return [name for name, call in self.calls.items() if call.rewritten or (call.replaced and name in changed)]

    def changed_from(self, baseline: "Probe") -> list[str]:
        """Return the filtered calls whose result reached the model otherwise than in the baseline."""
        unfiltered = {name: baseline.received.get(name) for name, call in baseline.calls.items() if not call.filtered}
        filtered = [name for name, call in self.calls.items() if call.filtered]
        return [name for name in filtered if self.received.get(name) != unfiltered.get(name)]

    @property
    def adds_context(self) -> bool:
        """Whether any text that a hook offered the model is in its requests."""
        text = self.last.text if self.last else ""
        delivered = "\n".join([text, *self.received.values()])
        return any(hook.context[:80] in delivered for hook in self.run.hooks if hook.context)

    def hooks_act(self, baseline: "Probe") -> bool:
        return bool(self.acted_on(baseline)) or self.adds_context or any(hook.blocks for hook in self.run.hooks)

    @property
    def instructions(self) -> str:
        """The text of the instruction files that loaded."""
        found = re.search(r"^Contents of .*?</system-reminder>", self.first.text if self.first else "", re.M | re.S)
        return found.group() if found else ""

    @property
    def lines(self) -> list[str]:
        """Of all the text that the model was given, apart from tool results and the running budget."""
        text = self.last.text if self.last else ""
        return [line for line in text.splitlines() if line.strip() and not line.startswith("USD budget")]

    def lines_beyond(self, other: "Probe") -> list[str]:
        return [
            line[1:] for line in difflib.unified_diff(other.lines, self.lines, n=0) if re.match(r"\+(?!\+\+ )", line)
        ]


def probe(lane: Lane, start: Start, arm: str, commands: list[str]) -> Probe:
    seen: list[Conversation] = []
    lane.prepare(start)
    workspace = lane.workspace.path
    readable = next(
        (workspace / n for n in names(git(workspace, "ls-files", "-z")) if n.endswith((".md", ".py", ".php", ".js"))),
        None,
    )
    script: list[ToolCall] = [("Bash", {"command": f"echo loaded=${_CANARY}"})]
    script += [("Bash", {"command": command, "timeout": COMMAND_TIMEOUT_S * 1000}) for command in commands]
    script += [("Read", {"file_path": str(readable), "limit": 200})] if readable and readable.is_file() else []

    def model(conversation: Conversation) -> Reply:
        if PROMPT not in conversation.text or not conversation.body.get("tools"):
            return Reply("OK")  # a call on the side, such as a hook's own
        seen.append(conversation)
        tools = conversation.body["tools"]
        steps = [step for step in script if step[0] in {tool["name"] for tool in tools}] + _mcp_calls(conversation)
        done = len(conversation.results)
        return Reply(calls=steps[done : done + 1]) if done < len(steps) else Reply("Done.")

    setup, path = lane.rig.setups[arm], lane.folder / "probe.jsonl"
    with StandIn(model) as stand_in:
        if setup.settings is not None:  # its `env` beats the process's, so it too must lead to the stand-in
            env = environment.without_access(setup.settings.get("env", {})) | {_CANARY: "yes"}
            setup = replace(setup, settings=setup.settings | {"env": env})
        limit = min(lane.rig.config.agent.timeout_s, 45 + COMMAND_TIMEOUT_S * len(commands))
        env = stand_in.env | {"CLAUDE_CODE_MAX_RETRIES": "1"}
        ended = lane.run_agent(
            arm, PROMPT, path, max_turns=len(script) + 20, timeout_s=limit, setup=setup, stand_in=env
        )
    if ended.ended == "stopped":
        raise Halted
    run = parse(path, keep_text=True)
    canary = next((call for call in run.calls if _CANARY in call.command), None)
    loaded = re.findall(r"^Contents of (.+?)(?: \(.*\))?:$", seen[0].text, re.M) if seen else []
    results = seen[-1].results if seen else []
    return Probe(
        ended,
        run,
        seen[0] if seen else None,
        seen[-1] if seen else None,
        settings_loaded=canary is None
        or canary.failed
        or "loaded=yes" in canary.result
        or bool(run.hooks and canary.filtered),
        calls={call.command or call.tool: call for call in run.calls if call is not canary},
        received={call.command or call.tool: result.text for call, result in zip(run.calls, results, strict=False)},
        instruction_files=[name.removeprefix(f"{workspace}/") for name in loaded],
    )


def _mcp_calls(conversation: Conversation) -> list[ToolCall]:
    """Load any deferred tools. Then, for each server, call one that only reads or that lacks what it requires."""
    deferred = re.findall(r"^mcp__\S+$", conversation.text, re.M)
    tools = [tool for tool in conversation.body["tools"] if tool["name"].startswith("mcp__")]
    incomplete = [tool["name"] for tool in tools if tool.get("input_schema", {}).get("required")]
    reading = [name for name in (*deferred, *(tool["name"] for tool in tools)) if _READS.search(name)]
    by_server = {name.split("__")[1]: name for name in (*incomplete, *reading)}
    load: list[ToolCall] = [("ToolSearch", {"query": f"select:{','.join(deferred)}"})] if deferred else []
    return [*load, *((name, {}) for name in by_server.values())]
