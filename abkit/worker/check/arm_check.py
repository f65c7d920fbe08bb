"""Prove for free that each arm does what it claims, and that the arms differ."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from abkit.claude import arm_setup, flags
from abkit.display import count, listing
from abkit.errors import AbkitError
from abkit.formats.frozen_plan import PlannedArm
from abkit.worker import shell
from abkit.worker.check.probe import Probe, probe
from abkit.worker.lane import Lane
from abkit.worker.rig import Rig

DEFAULT_PROBES = ["git status", "git log -3", "ls"]


@dataclass(frozen=True)
class ArmCheck:
    planned: PlannedArm
    tokens: int  # of the first request
    lines: list[str]
    faults: list[str]
    cli_version: str = ""


@dataclass(frozen=True)
class Check:
    arms: dict[str, ArmCheck]

    def __str__(self) -> str:
        blocks = [
            "\n".join([f"Arm {name}{'' if index else ' (baseline)'}", *(f"  {line}" for line in arm.lines)])
            for index, (name, arm) in enumerate(self.arms.items())
        ]
        return "\n".join(blocks)

    def require_passed(self, rig: Rig) -> None:
        faults = [
            f"{rig.experiment.file}, arm {name}: {fault}" for name, arm in self.arms.items() for fault in arm.faults
        ]
        if faults:
            raise AbkitError("\n".join(["The check failed, and nothing was spent.", *faults]))


def check_arms(lane: Lane) -> Check:
    rig = lane.rig
    start = next(iter(rig.starts.values()))
    can_hook = any(setup.settings or setup.plugins for setup in rig.setups.values())
    verifies = list(dict.fromkeys(each.verify for each in rig.starts.values()))[:2] if can_hook else []
    asked = [command for arm in rig.config.arms.values() for command in arm.probe + arm.probe_excluded]
    commands = list(dict.fromkeys([*DEFAULT_PROBES, *asked, *verifies]))
    probes = {arm: probe(lane, start, arm, commands) for arm in rig.config.arms}
    has_memory = (lane.workspace.saved(start) / "files" / "CLAUDE.md").is_file()
    # Instruction files differ from commit to commit, so the baseline is read at each.
    baseline = rig.experiment.baseline
    others = {each.commit: each for each in rig.starts.values() if each.commit != start.commit}
    baselines = {start.task.name: probes[baseline]} | {
        s.task.name: probe(lane, s, baseline, []) for s in others.values()
    }
    return Check({arm: _Reading(rig, arm, probes[arm], baselines, verifies, has_memory).result() for arm in probes})


class _Reading:
    """What one arm's probe shows, beside the baseline's."""

    def __init__(
        self, rig: Rig, name: str, seen: Probe, baselines: dict[str, Probe], verifies: list[str], has_memory: bool
    ) -> None:
        self.rig, self.name, self.verifies, self.has_memory = rig, name, verifies, has_memory
        self.arm, self.setup, self.probe = rig.config.arms[name], rig.setups[name], seen
        baseline = rig.experiment.baseline
        self.is_baseline, self.baselines, self.base = name == baseline, baselines, next(iter(baselines.values()))
        self.base_arm, self.base_setup = rig.config.arms[baseline], rig.setups[baseline]
        self.acted_on = seen.acted_on(self.base)
        self.runs_on_commands = any(hook.event in arm_setup.TOOL_EVENTS for hook in seen.run.hooks)
        self.own_hooks = set(self.setup.probed_hooks) - set(self.base_setup.probed_hooks)

    def result(self) -> ArmCheck:
        here, seen = self.rig.experiment, self.probe
        if seen.first is None:
            said = seen.run.answer or seen.exit.tail.strip() or "it said nothing"
            hang = " A hook may be hanging." if seen.exit.ended == "timeout" else ""
            return ArmCheck(
                PlannedArm(), 0, [], [f"Claude Code sent no request ({said}).{hang} Check agent.command and this arm."]
            )
        faults = [*self.hook_faults(), *self.delivery_faults(), *self.contamination()]
        seen_changes, declared = ([], []) if self.is_baseline or not self.base.first else self.differences()
        if not (self.is_baseline or seen_changes or declared or faults or self.arm.placebo):
            faults.append(
                "it does not differ from the baseline. Correct its set-up, or set `placebo = true` to measure noise."
            )
        hooked = seen.hooks_act(self.base) and not self.base.run.hook_acted
        planned = PlannedArm(
            model=here.model_of(self.name),
            effort=here.effort_of(self.name),
            tool_version=self.rig.tool_version(self.name),
            acts_by="hook" if hooked else "setup" if seen_changes else "unseen" if declared else "nothing",
            placebo=self.arm.placebo,
        )
        lines = list(self.facts())
        if not self.is_baseline:
            unseen = [f"{what} (declared, but the requests cannot show an effect)" for what in declared]
            lines.append(f"differs from the baseline in: {'; '.join(seen_changes or unseen) or 'nothing'}")
        return ArmCheck(planned, seen.first.tokens, lines, faults, seen.run.cli_version)

    def facts(self) -> Iterator[str]:
        seen = self.probe
        assert seen.first
        added = seen.first.tokens - (self.base.first or seen.first).tokens
        yield f"every request starts with about {seen.first.tokens:,} tokens" + (
            "" if self.is_baseline else f" ({added:+,})"
        )
        yield f"instruction files: {', '.join(seen.instruction_files) or 'none'}"
        if self.setup.rules and self.setup.rules in seen.first.text:
            yield "the rules reach the model"
        if seen.run.plugins:
            yield f"plugins loaded: {', '.join(seen.run.plugins)}"
        yield from (f"{text!r} reaches the model" for text in self.arm.expect if seen.last and text in seen.last.text)
        for server, status in seen.run.mcp_servers.items():
            tried = [tool for tool in seen.calls if tool.startswith(f"mcp__{flags.mcp_name(server)}__")]
            permission = (
                "approved (none is safe to try)"
                if not tried
                else "denied"
                if tried[0] in seen.run.denied
                else "permitted"
            )
            yield f"MCP server {server}: {status}, and its tools are {permission}"
        if not self.runs_on_commands:
            yield "no hook runs on commands"
            return
        yield f"hooks act on: {', '.join(self.acted_on) or 'nothing'}"
        if self.acted_on and not seen.changed_from(self.base):
            yield (
                "WARNING: the model received the same results as in the baseline. "
                "List a command with long output in `probe`, to prove that the tool changes something."
            )
        if left := [command for command in self.arm.probe_excluded if command not in self.acted_on]:
            yield f"excluded, and left alone: {', '.join(left)}"
        for verify in self.verifies:
            near_placebo = "" if verify in self.acted_on else "WARNING: "
            yield f"{near_placebo}hooks {'do not ' if near_placebo else ''}act on the verify command: {verify}"

    def hook_faults(self) -> Iterator[str]:
        seen, settings = self.probe, self.setup.settings or {}
        if misspelt := [
            key for key in settings if key != "hooks" and difflib.get_close_matches(key.lower(), ["hooks"])
        ]:
            yield f"{self.arm.settings} has the key {misspelt[0]!r}, which Claude Code ignores. Spell it `hooks`."
        elif self.setup.settings is not None and not seen.settings_loaded:
            yield (
                f"Claude Code ignored all of {self.arm.settings}, as it does when any value has the wrong type. "
                "Correct it."
            )
        elif seen.exit.ended == "timeout":
            yield "the probe timed out, most likely in a hook that hangs. Make the hook answer at once."
        elif (self.setup.commands and seen.run.bare) or (self.setup.probed_hooks and not self.runs_on_commands):
            cause = "The CLI ran under --bare, which turns hooks off: remove it" if seen.run.bare else (
                "Check the event's name and the matcher, which is case-sensitive (`Bash`)"
            )  # fmt: skip
            yield f"no hook in {self.arm.settings} ran. {cause}."
        elif broken := next((hook for hook in seen.run.hooks if hook.outcome != "success"), None):
            how = {2: "blocks the call (exit 2)", 126: "cannot be run", 127: "is missing"}.get(
                broken.exit_code or 0, "fails"
            )
            how = "timed out" if broken.outcome == "cancelled" else how
            yield (
                f"a {broken.event} hook {how}: {broken.stderr.strip()[-200:] or 'no message'}. "
                "Install or mend it; name a file beside experiment.toml as $ABKIT_EXPERIMENT/FILE."
            )
        else:
            yield from self.command_faults()

    def command_faults(self) -> Iterator[str]:
        seen = self.probe
        for command, call in seen.calls.items():
            plain = self.base.calls.get(command, call)
            unrunnable = [bool(re.match(r"Exit code 12[67]\b", each.result)) for each in (call, plain)]
            if (call.filtered and call.failed and not plain.failed) or unrunnable == [True, False]:
                yield (
                    f"the hook rewrites `{command}` into a command that does not run: "
                    f"{' '.join(call.result.split())[:200]}. "
                    "Put its program on the PATH, and approve it in agent.tools."
                )
                return
            if call.tool in seen.run.denied and call.failed and not plain.failed:
                yield (
                    f"`{command}` is blocked in this arm only: {call.result.strip()[:200]}. Let the hook allow it, "
                    "or approve it in agent.tools."
                )
                return
        offers = [hook for hook in seen.run.hooks if hook.new_output is not None]
        if offers and not any(hook.was_applied for hook in offers):
            yield (
                "a hook offers new output, but Claude Code ignores it and the model receives the original. "
                "Give updatedToolOutput the shape of the tool's own result: for Bash, an object with stdout, stderr "
                "and interrupted."
            )
        elif idle := [command for command in self.arm.probe if command not in self.acted_on]:
            yield f"no hook acted on `{idle[0]}`, which `probe` lists. Mend the hook, or list commands that it handles."
        elif self.own_hooks and not self.arm.placebo and not seen.hooks_act(self.base):
            yield f"its hooks acted on none of {', '.join(seen.calls)}. List commands that they handle in `probe`."
        if leaking := [command for command in self.arm.probe_excluded if command in self.acted_on]:
            yield (
                f"the hook still rewrites `{leaking[0]}`, which is excluded. "
                "Check the tool's list of exclusions and its version."
            )

    def delivery_faults(self) -> Iterator[str]:
        seen = self.probe
        text = seen.last.text if seen.last else ""
        if self.setup.rules not in text:
            yield (
                "its rules do not reach the model. Remove any flag in `args` or agent.command that replaces the prompt."
            )
        if absent := [expected for expected in self.arm.expect if expected not in text]:
            yield (
                f"{absent[0]!r}, which `expect` lists, does not reach the model. Check that the tool is on and can run."
            )
        if seen.run.plugin_errors or len(seen.run.plugins) < len(self.setup.plugins):
            yield (
                f"a plugin did not load ({'; '.join(seen.run.plugin_errors) or 'no message'}). "
                "Point plugin_dir at its root."
            )
        servers = [server for plugin in self.setup.plugins for server in arm_setup.plugin_servers(plugin)]
        if dropped := [server for server in servers if server not in self.setup.mcp_servers]:
            yield (
                f"its plugin brings the MCP server {listing(dropped)}, which isolation drops. List it in `mcp_config`."
            )
        for server in self.setup.mcp_servers:
            if (status := seen.run.mcp_servers.get(server, "absent")) != "connected":
                yield f"the MCP server {server} is {status}. Check its command in {self.arm.mcp_config}."
        if denied := [tool for tool in seen.run.denied if tool.startswith("mcp__")]:
            yield f"{denied[0]} is denied. Remove the rule that denies it."
        if self.has_memory and "CLAUDE.md" not in seen.instruction_files:
            yield "the project's CLAUDE.md does not reach the model. Remove the flag or variable that turns it off."

    def contamination(self) -> Iterator[str]:
        if self.is_baseline:
            if self.probe.run.hook_acted and not (self.setup.settings or self.setup.plugins):
                yield (
                    "the baseline is contaminated: a hook acts in it, from managed settings or a wrapper. "
                    "Remove that hook."
                )
            return
        env, added = self.rig.arm_env(self.name), self.setup.rules.removeprefix(self.base_setup.rules).strip()
        tools = [PurePath(name).name for hook in self.own_hooks for name in shell.tools(hook, env)]
        phrases = [
            *(e for e in self.arm.expect if e not in self.base_arm.expect),
            *([added] if len(added) > 40 else []),
        ]
        for task, base in () if self.arm.placebo else self.baselines.items():
            found = [name for name in tools if re.search(rf"(^|[\s`]){re.escape(name)}(`| [a-z<])", base.instructions)]
            if found := found + [phrase for phrase in phrases if phrase in base.instructions]:
                yield (
                    f"the baseline is contaminated: on task {task}, "
                    f"its instructions ({', '.join(base.instruction_files)}) "
                    f"already hold {found[0]!r:.60}. List the file that does in `exclude`."
                )
                return

    def differences(self) -> tuple[list[str], list[str]]:
        """Those that the requests show, and those that are only declared."""
        seen, base = self.probe, self.base
        assert seen.first and base.first
        mine, theirs = seen.first.body, base.first.body
        shown = [
            key
            for key in ("model", "output_config", "thinking", "max_tokens", "tools")
            if mine.get(key) != theirs.get(key)
        ]
        shown = [{"output_config": "effort"}.get(key, key) for key in shown]
        for lines, verb in ((seen.lines_beyond(base), "added"), (base.lines_beyond(seen), "removed")):
            shown += (
                [f"{count(len(lines), 'prompt line')} {verb}, such as {max(lines, key=len)[:60]!r}"] if lines else []
            )
        if changed := set(self.acted_on) ^ set(base.acted_on(base)):
            shown.append(f"hooks acting on {count(len(changed), 'probe')}")
        elif self.acted_on and self.setup.tool_hooks != self.base_setup.tool_hooks:
            shown.append("which hooks act")
        settings_env = [(setup.settings or {}).get("env") for setup in (self.setup, self.base_setup)]
        declared = {"env": self.arm.env != self.base_arm.env or settings_env[0] != settings_env[1]}
        others = [set(setup.commands) - set(setup.probed_hooks) for setup in (self.setup, self.base_setup)]
        declared["hooks that no probe sets off"] = others[0] != others[1]
        declared["args"] = self.arm.args != self.base_arm.args
        return shown, [name for name, differs in declared.items() if differs]
