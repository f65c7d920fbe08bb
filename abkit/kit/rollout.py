"""Print the patch that gives a whole team a treatment that was kept, and what each person must do besides.

The repository is only read. Standard output has the patch alone, so that it can be piped to `git apply`.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from datetime import date
from itertools import pairwise
from pathlib import Path
from string import Template
from typing import Any

from abkit import shell
from abkit.analysis.cautions import scripted
from abkit.analysis.comparison import Comparison
from abkit.analysis.source import read_source
from abkit.analysis.verdict import compare_all
from abkit.claude import discovery, environment, flags
from abkit.claude.arm_setup import commands_in, files_in, files_used, merged
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.experiment.config import Experiment, later_copy, read_experiment
from abkit.experiment.frozen_plan import Plan, changes
from abkit.experiment.text import digest
from abkit.harness.fingerprint import (
    INSTALLED,
    PROGRAMS,
    RTK_CONFIG,
    TOOL_VERSION,
    Design,
    of_installation,
    pinned_commit,
    stale_changes,
)
from abkit.kit.patch import SECRET_OPTION, Patch
from abkit.progress import Caution, Facts, say
from abkit.stats.verdict_rule import LEAVE_OFF
from abkit.worker import rtk, tree
from abkit.worker.git import git_text, top_level
from abkit.worker.local import LocalLanes, open_lanes

SETTINGS, SERVERS = ".claude/settings.json", ".mcp.json"
_INSTRUCTIONS = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")  # a new CLAUDE.md would hide an AGENTS.md
_IN_DAILY_USE = {environment.PORT: "8787", environment.UPSTREAM: "https://api.anthropic.com", environment.LANE: "1"}
_AS_TYPED = {"GIT_LITERAL_PATHSPECS": "0"}  # `git check-ignore` refuses literal paths


def rollout(place: Path, treatment: str | None) -> None:
    """Print the patch for a treatment that was kept, or only instructions for one that has a scope."""
    experiment = read_experiment(place)
    comparison = _usable(experiment, treatment)
    arm, plan = comparison.treatment, comparison.evidence.plan
    if plan is None or arm not in experiment.config.arms:
        raise AbkitError(f"{place}: nothing shows what {arm} was when it ran. Restore plan.json and [arms.{arm}].")
    with open_lanes(experiment, pinned_commit(plan, experiment)) as site:
        _require_unchanged(site, plan, arm)
        say(*map(Caution, [*scripted(comparison.evidence), *_staleness(site, plan)]))
        change = _Change(site, plan, comparison)
        if comparison.scope:
            say(*change.for_a_scope())
            return
        change.for_all_work()
    patch = change.patch.diff()
    sys.stdout.buffer.write(patch)
    sys.stdout.flush()
    say(*change.instructions(has_patch=bool(patch)))


def _usable(experiment: Experiment, treatment: str | None) -> Comparison:
    """Return the comparison to roll out. Raises an error unless its verdict, and any later one, is to use the tool."""
    place = os.path.relpath(experiment.folder)
    found = compare_all(read_source(experiment.folder).runs, None, treatment, {})
    usable = [each for each in found if each.verdict == "keep"] or [each for each in found if each.scope]
    if not usable:
        reasons = [f"{each.treatment}: {each.title}. {each.why} {each.next_step}" for each in found]
        raise AbkitError("\n".join([f"{place}: only a treatment that was kept can be rolled out.", *reasons]))
    if len(usable) > 1:
        names = [each.treatment for each in usable]
        raise AbkitError(
            f"{place}: {listing(names)} each save, and savings do not add up. Name one with --treatment, or test them "
            f"together with `abkit init --tool {shlex.quote('+'.join(names))}`."
        )
    if (later := later_copy(experiment.folder)) and (later / "results.csv").exists():
        (again,) = compare_all(read_source(later).runs, None, usable[0].treatment, {})
        if again.reason in LEAVE_OFF or again.scope not in ([], usable[0].scope):
            raise AbkitError(f"{place}: it was measured again in {later.name}, which says: {again.title}. {again.why}")
    return usable[0]


def _require_unchanged(site: LocalLanes, plan: Plan, arm: str) -> None:
    """Raise an error if the treatment is not what was run. A newer program on the PATH only makes it stale."""
    experiment, machine = site.machine.experiment, site.machine
    design, programs = Design(experiment, site), PROGRAMS.format(arm=arm)
    of_machine = [programs, *(key.format(arm=arm) for key in (TOOL_VERSION, INSTALLED))]
    frozen = {key: value for key, value in plan.fingerprint.items() if key not in of_machine}
    now = design.fingerprint(with_installation=False)
    if config := machine.rtk_config(arm):
        now[RTK_CONFIG.format(arm=arm)] = digest(config)
    if (frozen_files := plan.arms[arm].files) is not None:
        files = design.files_of(arm)
        for name in frozen_files | files:
            key = f"arm {arm}: {name}"
            frozen[key], now[key] = digest(frozen_files.get(name)), digest(files.get(name))
    elif design.files_of(arm):  # this plan has one hash of the arm's files and programs together
        frozen[programs], now[programs] = plan.fingerprint.get(programs, ""), machine.programs_digest(arm)
    is_own = re.compile(rf"(^| of )arm {re.escape(arm)}(: |$)").search
    frozen, now = ({key: each[key] for key in filter(is_own, each)} for each in (frozen, now))
    if changed := changes(frozen, now):
        raise AbkitError(
            f"{experiment.file}: {arm} is no longer what was measured, since {'; '.join(changed)}. Undo that, or "
            f"measure it as it is with `abkit again {shlex.quote(os.path.relpath(experiment.folder))}`."
        )


def _staleness(site: LocalLanes, plan: Plan) -> Iterator[str]:
    """Yield a sentence on what else has changed since the runs, without running any installer."""
    design = Design(site.machine.experiment, site)
    installed = [INSTALLED.format(arm=arm) for arm in plan.arms]
    now = {key: value for key, value in plan.fingerprint.items() if key in installed}
    try:
        now |= design.fingerprint(with_installation=False) | of_installation(design.installation)
    except AbkitError as error:
        yield f"whether these results are stale is not known. {error}"
        return
    if stale := stale_changes(plan, design.experiment, now):
        yield f"since this was measured, {listing(stale)}. `abkit again` shows whether it still holds."


class _Change:
    """A treatment as the files that it changes in the repository, and the steps that each person takes."""

    def __init__(self, site: LocalLanes, plan: Plan, comparison: Comparison) -> None:
        self._site, self._plan, self._comparison, self._name = site, plan, comparison, comparison.treatment
        self._experiment, self._setup = site.machine.experiment, site.machine.setups[self._name]
        self._arm, self._repo = self._experiment.config.arms[self._name], self._experiment.repo
        self._model, self._effort = self._experiment.model_of(self._name), self._experiment.effort_of(self._name)
        self._scripts = ".claude/hooks/" + re.sub(r"[^\w.+-]", "_", self._name)  # for the experiment's own files
        self._place = f"{self._experiment.file}, arm {self._name}"
        self.patch = Patch(self._repo, site.machine.scrubber.text)
        self._variable = ""  # that names their folder in place of ABKIT_EXPERIMENT, if any of them uses that
        self._steps: list[str] = []
        self._undoing: list[str] = []

    def for_all_work(self) -> None:
        """Work out the files and the steps."""
        needs_installer = bool(self._arm.install) and not self._take_over_installer()
        used = files_used(self._experiment, self._name, with_installer=needs_installer)
        for name, path in used.items():
            self._copy(path, f"{self._scripts}/{name}")
        if "ABKIT_EXPERIMENT" in json.dumps([self._setup.settings, self._setup.mcp]) and not used:
            raise AbkitError(
                f"{self._experiment.file}: {self._name} uses $ABKIT_EXPERIMENT, and abkit cannot tell for which files. "
                "Copy them, and the arm's settings, into the repository by hand."
            )
        for plugin in self._setup.plugins:
            for path in files_in(plugin):
                self._copy(path, f".claude/skills/{plugin.name}/{path.relative_to(plugin)}")
        self._add_settings()
        self.patch.require_fit_to_share(self._setup.rules, f"{self._place}, its rules")
        instructions = next(filter(self.patch.has, _INSTRUCTIONS), "CLAUDE.md")
        self.patch.append(instructions, self._setup.rules)
        if self._variable and (needs_installer or self._has_own_route):
            self._steps.append(f'export {self._variable}="$PWD/{self._scripts}"')
        if self._setup.plugins or self._setup.mcp:
            self._steps.append("Trust the folder when Claude Code asks: its plugins and MCP servers wait for that.")
        self._add_steps(f"$PWD/{self._scripts}", needs_installer)

    def for_a_scope(self) -> list[str | Facts]:
        """Return how to start Claude Code with the treatment, for the kinds of work on which it saves."""
        arm, folder = self._arm, os.path.relpath(self._experiment.folder, self._repo)
        self._add_steps(f"$PWD/{folder}", bool(arm.install))
        words = ["--model", self._model, "--effort", self._effort]
        words += ["--append-system-prompt", self._setup.rules] if self._setup.rules else []
        files = [("--settings", arm.settings), ("--mcp-config", arm.mcp_config)]
        for flag, path in [*files, *(("--plugin-dir", path) for path in arm.plugin_dir)]:
            words += [flag, os.path.relpath(self._experiment.path(path), self._repo)] if path else []
        variables = [f'ABKIT_EXPERIMENT="$PWD/{folder}"'] if arm.settings or arm.mcp_config else []
        if config := self._site.machine.rtk_config(self._name):
            variables.append(f'XDG_CONFIG_HOME="$PWD/{os.path.relpath(config.parents[1], self._repo)}"')
        variables += [self._assignment(*each, f"$PWD/{folder}") for each in arm.env.items() if not self._has_own_route]
        start = " ".join([*variables, "claude", shlex.join(words)])
        kinds = listing(self._comparison.scope, len(self._comparison.scope))
        return [
            f"{self._name} saves only on work of the kind {kinds}, so there is no patch for all work.",
            Facts("For that work alone, from the repository's root", [f"Start with: {start}", *self._steps]),
            *([Facts("For all other work", self._undoing)] if self._undoing else []),
            f"This scope was chosen from the data. Confirm it with `abkit followup {shlex.quote(folder)}`.",
        ]

    def instructions(self, has_patch: bool) -> list[str | Facts]:
        """Return what to do with the patch, what each person does, and how to undo both."""
        said: list[str | Facts] = ["The repository has nothing to change."]
        undoing, file = self._undoing, shlex.quote(f"{Path(self._scripts).name}.patch")
        if has_patch:
            place = os.path.relpath(self._experiment.folder, top_level(self._repo) or self._repo)
            command = shlex.join(["abkit", "rollout", place, "--treatment", self._name])
            said = [
                f"The patch makes daily use equal {self._name}, with {self._model} at {self._effort} effort.",
                Facts("At the repository's root, apply it and commit", [f"{command} > {file}", f"git apply {file}"]),
            ]
            ignored = git_text(self._repo, "check-ignore", *self.patch.files, check=False, env=_AS_TYPED).splitlines()
            if ignored:
                said.append(f"Git ignores {listing(ignored, 3)}, so use `git add --force`.")
            undoing = [f"Revert that commit. Or keep {file}, and run `git apply -R {file}`.", *undoing]
        if dropped := self._only_in_baseline():
            self._steps.append(f"Remove what only the baseline had, wherever you have it: {listing(dropped, 12)}.")
        if excluded := self._experiment.config.exclude:
            said.append(f"The runs did not have {listing(excluded)}, which the patch leaves as it is.")
        sections = {"Each person": self._steps, "To undo it": undoing}
        said += [Facts(title, lines) for title, lines in sections.items() if lines]
        return [*said, f"In a month, see whether the bill fell: abkit screen --changed-on {date.today()}"]

    @property
    def _has_own_route(self) -> bool:
        """Whether each person starts a proxy or a wrapper, which the arm's variables are then for."""
        return bool(self._arm.proxy or self._arm.command)

    def _only_in_baseline(self) -> list[str]:
        """Return the names of what the experiment gave the baseline, and not the treatment."""

        def parts(name: str) -> dict[str, None]:
            arm, setup = self._experiment.config.arms[name], self._site.machine.setups[name]
            settings = setup.settings or {}
            named = [*arm.env, *settings.get("env", {}), *(key for key in settings if key not in ("env", "hooks"))]
            named += [*commands_in(settings), *setup.mcp_servers, *arm.plugin_dir, *arm.args, *arm.tool_commands]
            return dict.fromkeys(f"`{self._for_a_shell(each, '.')}`" for each in [*named, *filter(None, [arm.between])])

        return [part for part in parts(self._comparison.baseline) if part not in parts(self._name)]

    def _take_over_installer(self) -> bool:
        """Add what the installer writes, and return True, if that is only the project's own set-up."""
        written = self._plan.arms[self._name].installed
        if shell.installed_tools(str(self._arm.install), {}) or any(name.startswith("~") for name in written):
            return False
        lane, start = self._site.lane(), self._site.starts.of(self._experiment.tasks[0].name, self._name)
        lane.install(start)
        if not start.before_install or lane.install_record(start).other_files:
            return False
        lane.restore(start.before_install)
        for name in lane.install_record(start).config_files:
            old, new = (tree.read(lane.workspace.files_at(at), [name])[name] for at in (start.before_install, start))
            self.patch.carry_over(name, old, new)
        return True

    def _add_settings(self) -> None:
        """Merge the model, the effort, the variables, the settings and the MCP servers into the repository's."""
        settings: dict[str, Any] = self._portable(self._setup.settings or {}, "${CLAUDE_PROJECT_DIR}")
        variables = {} if self._has_own_route else dict(self._arm.env)
        variables |= (self._setup.settings or {}).get("env", {})
        settings |= {"model": self._model, "effortLevel": self._effort, "env": {}}
        for name, value in variables.items():
            line = f"{name}={value}"
            if "$" in str(value) or environment.is_access(name) or self.patch.scrubbed(line) != line:
                self._steps.append(f"export {self._assignment(name, str(value), f'$PWD/{self._scripts}')}")
                self._undoing.append(f"Remove the export of {name}, and open a new shell.")
            else:
                settings["env"][name] = value
        overriding = {"ANTHROPIC_MODEL": self._model, "CLAUDE_CODE_EFFORT_LEVEL": self._effort}
        teams = discovery.Discovered([json.loads(self.patch.json_text(SETTINGS))]).env
        settings["env"] |= {name: value for name, value in overriding.items() if name in teams or value == "max"}
        if self._effort == "max":  # the setting does not take it
            del settings["effortLevel"]
        if not settings["env"]:
            del settings["env"]
        exports = {self._variable: self._scripts} if self._variable else {}
        if config := self._site.machine.rtk_config(self._name):
            self._copy(config, f"{self._scripts}/{rtk.CONFIG}")
            self._steps.append(f"On macOS, copy {self._scripts}/rtk to ~/Library/Application Support.")
            exports["XDG_CONFIG_HOME"] = self._scripts
        lines = [f'export {name}="${{CLAUDE_PROJECT_DIR}}/{folder}"; ' for name, folder in exports.items()]
        for _, hook in discovery.Discovered([settings]).hooks:
            if "command" in hook and "args" not in hook:
                hook["command"] = "".join(lines) + hook["command"]
        if self._variable:  # a command that a hook has rewritten runs in the agent's shell, which needs it too
            for_the_shell = {
                "type": "command",
                "command": f'{lines[0]}export -p | grep {self._variable} >> "$CLAUDE_ENV_FILE"',
            }
            settings = merged(settings, {"hooks": {"SessionStart": [{"hooks": [for_the_shell]}]}})
        if servers := self._portable(self._setup.mcp_servers, "${CLAUDE_PROJECT_DIR:-.}"):
            for server in servers.values():
                if self._variable and "command" in server:
                    server.setdefault("env", {})[self._variable] = f"${{CLAUDE_PROJECT_DIR:-.}}/{self._scripts}"
            shared = {name: self._without_secrets(each) for name, each in servers.items()}
            self.patch.merge_json(SERVERS, {"mcpServers": shared}, self._place)
            allowed = [f"mcp__{flags.mcp_name(name)}" for name in servers]
            settings = merged(settings, {"enabledMcpjsonServers": list(servers), "permissions": {"allow": allowed}})
        self.patch.merge_json(SETTINGS, settings, self._place)

    def _without_secrets(self, server: dict[str, Any]) -> dict[str, Any]:
        """Return an MCP server that takes each secret in its variables, headers and options from a variable."""
        for table in (server.get("env", {}), server.get("headers", {})):
            for name, value in table.items():
                if self.patch.has_secret(f"{name}: {value}"):
                    table[name] = self._own_variable(name)
        words = server.get("args", [])
        for place, (flag, word) in enumerate(pairwise(["", *words])):
            if SECRET_OPTION.match(f"{flag} {word}"):
                words[place] = self._own_variable(flag)
            elif SECRET_OPTION.match(word) and (name := word.partition("=")[0]) != word:
                words[place] = f"{name}={self._own_variable(name)}"
        return server

    def _own_variable(self, name: str) -> str:
        variable = re.sub(r"\W", "_", name).strip("_").upper()
        self._steps.append(f"export {variable}=YOUR_OWN")
        return f"${{{variable}}}"

    def _add_steps(self, folder: str, needs_installer: bool) -> None:
        """Add what no commit can do for a person. `folder` is where the experiment's own files then are."""
        arm, planned, steps = self._arm, self._plan.arms[self._name], []
        programs = [name for command in self._setup.commands for name in shell.tools(command, {}) if "/" not in name]
        if needed := list(dict.fromkeys(programs)):
            version = f" It was measured with {planned.tool_version}." if planned.tool_version else ""
            steps.append(f"Have {listing(needed)} on the PATH.{version}")
        variables = [self._assignment(*each, folder) for each in arm.env.items()]
        if needs_installer:
            steps.append(f"At the repository's root, run: {self._for_a_shell(str(arm.install), folder)}")
            self._undoing.append(
                f"Uninstall the tool. It wrote {listing(planned.installed, 12) or 'no configuration'}."
            )
        if arm.proxy:
            address = f"{environment.BASE_URL}=http://127.0.0.1:{_IN_DAILY_USE[environment.PORT]}"
            steps += [
                f"Keep this running: {' '.join([*variables, self._for_a_shell(arm.proxy, folder)])}",
                f"export {address}",
            ]
            self._undoing.append(f"Stop the proxy, and unset {environment.BASE_URL}.")
        if arm.command or arm.args:
            words = [*variables, self._for_a_shell(arm.command, folder)] if arm.command else ["claude"]
            steps.append(
                f"Start Claude Code as: {' '.join([*words, self._for_a_shell(shlex.join(arm.args), folder)])}".strip()
            )
            self._undoing.append("Start plain `claude` again.")
        if arm.between:
            when = "between unrelated tasks" if self._comparison.limit else "before each new prompt"
            steps.append(f"Type {arm.between} {when}.")
            self._undoing.append(f"Stop typing {arm.between}.")
        self._steps += steps

    def _assignment(self, name: str, value: str, folder: str) -> str:
        if self.patch.has_secret(f"{name}={value}"):
            return f"{name}=YOUR_OWN"
        return f"{name}={json.dumps(self._for_a_shell(value, folder), ensure_ascii=False)}"

    def _for_a_shell(self, text: str, folder: str) -> str:
        """Return a command or a value with no secret, and with daily use's values for abkit's variables."""
        return Template(self.patch.scrubbed(text)).safe_substitute(_IN_DAILY_USE, ABKIT_EXPERIMENT=folder)

    def _portable(self, value: Any, project: str) -> Any:
        """Return a JSON value whose paths hold in any checkout, which goes by the name `project` there."""
        text, scripts = json.dumps(value, ensure_ascii=False), f"{project}/{self._scripts}"
        text = re.sub(r"\$ABKIT_EXPERIMENT\b|\$\{ABKIT_EXPERIMENT\}", scripts, text)
        for path, name in ((self._experiment.folder, scripts), (self._repo, project), (Path.home(), "${HOME}")):
            text = text.replace(f"{path}/", f"{name}/")
        return json.loads(text)

    def _copy(self, path: Path, target: str) -> None:
        """Add one of the experiment's files. In any language, one variable's name can take the place of another."""
        data = path.read_bytes()
        if re.fullmatch(r"\.env(\.(?!example|sample).+)?", path.name):
            raise AbkitError(f"{path}: the patch would hold this file of secrets. Move it out of the tool's folder.")
        self.patch.require_fit_to_share(data.decode(errors="replace"), path)
        if b"ABKIT_EXPERIMENT" in data:
            self._variable = "HOOKS_OF_" + re.sub(r"\W", "_", self._name, flags=re.ASCII).upper()
            data = data.replace(b"ABKIT_EXPERIMENT", self._variable.encode())
        self.patch.put(target, tree.Blob(path.stat().st_mode, data))
