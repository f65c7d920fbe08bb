"""Find what is wrong with an arm. Each fault is a sentence that names the cause and the fix."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath

from abkit import shell
from abkit.claude.arm_setup import commands_in, plugin_servers
from abkit.claude.environment import BASE_URL, PROVIDERS
from abkit.claude.flags import SERVER_WAIT_S
from abkit.claude.payer import Login
from abkit.claude.prices import PRICES, is_priced
from abkit.claude.records import Call
from abkit.claude.stand_in import cost_of
from abkit.claude.user_prices import read_prices
from abkit.display import count, listing
from abkit.worker.check.probe import PROMPT, ProbedArm, prefix
from abkit.worker.command import Ending

_NEEDED_CLI = "2.1.358"  # the version that the tests drive
_HOOK_EXITS = {2: "blocks the call (exit 2)", 126: "cannot be run", 127: "is missing"}
_NEEDS_PROJECT_CONFIG = re.compile(r"\.mcp\.json|\.claude/(settings|skills|agents|commands)")
_NOT_READY = re.compile(
    r"\bno (\w+ ){0,2}(project|index|graph|repository|workspace)( is| was| has been)? (loaded|found|open|active)"
    r"|\bno active project|(\bnot|n.t) (yet |been )*(initiali[sz]ed|indexed|built)|updated: never",
    re.I,
)
_OPENING_CHARS = 300  # of an answer; the rest may be the project's own text
_SHORTEST_TELLING_RULES = 40  # characters; shorter rules could be in the baseline's instructions by chance


def no_request(arm: ProbedArm) -> str:
    """Return the fault of an arm whose CLI never reached the stand-in."""
    if arm.config.proxy and arm.exit.ending is Ending.UNSTARTED:
        how, _, output = arm.exit.log.partition("\n")
        return f"{how}. Make `proxy` listen on that port of 127.0.0.1, and stay in the foreground.\n{output}".strip()
    said = arm.run.answer or arm.exit.tail.strip() or "it said nothing"
    if arm.config.proxy or arm.config.command:
        fix = "Make the tool send requests on to $ABKIT_UPSTREAM, by an option or by a variable in the arm's `env`."
        if arm.config.command:
            fix += " A wrapper must also pass on the flags that follow it: many need `--` at the end of `command`."
        return f"no request reached the stand-in ({said}). {fix}"
    hang = " A hook may be hanging." if arm.exit.ending is Ending.TIMEOUT else ""
    return f"Claude Code sent no request ({said}).{hang} Check agent.command and this arm."


def faults(arm: ProbedArm) -> Iterator[str]:
    """Yield the faults of an arm whose requests reached the stand-in."""
    if fault := _running_fault(arm) or _call_fault(arm):  # a hook that did not run properly hides its other faults
        yield fault
    else:
        yield from _reach_faults(arm)
    yield from _delivery_faults(arm)
    yield from _billing_faults(arm)
    if arm.config.brings_tool:
        yield from _installer_faults(arm)
        yield from _route_faults(arm)


def _running_fault(arm: ProbedArm) -> str | None:
    """Return why the arm's settings were ignored, or a hook did not run to its end."""
    for key in arm.setup.settings or ():
        if key != "hooks" and difflib.get_close_matches(key.lower(), ["hooks"]):
            return f"{arm.config.settings} has the key {key!r}, which Claude Code ignores. Spell it `hooks`."
    if arm.setup.settings is not None and not arm.settings_loaded:
        return (
            f"Claude Code ignored all of {arm.config.settings}, as it does when any value has the wrong type. "
            "Correct it."
        )
    none_ran = f"no hook in {arm.config.settings} ran."
    if arm.exit.ending is Ending.TIMEOUT:
        return "the probe timed out, most likely in a hook that hangs. Make the hook answer at once."
    if arm.setup.commands and arm.run.bare:
        return f"{none_ran} The CLI ran under --bare, which turns hooks off: remove it."
    if arm.setup.probed_hooks and not arm.has_hooks_on_calls:
        return f"{none_ran} Check the event's name and the matcher, which is case-sensitive (`Bash`)."
    for hook in arm.run.hooks:
        turns_call_away = hook.exit_code == 2 and arm.installed_hooks  # as a tool may mean to
        if hook.outcome != "success" and not turns_call_away:
            how = "timed out" if hook.outcome == "cancelled" else _HOOK_EXITS.get(hook.exit_code or 0, "fails")
            return (
                f"a {hook.event} hook {how}: {hook.stderr.strip()[-200:] or 'no message'}. "
                "Install or mend it; name a file beside experiment.toml as $ABKIT_EXPERIMENT/FILE."
            )
    return None


def _call_fault(arm: ProbedArm) -> str | None:
    """Return the fault of the first call that works in the baseline and not in this arm."""
    # An installer's hooks may mean to turn calls away, as long as they let some commands run.
    turns_some_away = arm.installed_hooks and any(call.command and not call.failed for call in arm.calls.values())
    for command, call in arm.calls.items():
        unhooked = arm.baseline.calls.get(command, call)
        fails_here_only = call.failed and not unhooked.failed
        if (call.filtered and fails_here_only) or (_cannot_run(call) and not _cannot_run(unhooked)):
            said = " ".join(call.result.split())[:200]
            return (
                f"the hook rewrites `{command}` into a command that does not run: {said}. "
                "Put its program on the PATH, and approve it in agent.tools."
            )
        if call.filtered and unhooked.failed and not call.failed and not _cannot_run(unhooked):
            return (
                f"`{command}` fails in the baseline, and the hook turns its exit code into 0, so the agent would take "
                "a failure for a success. Make the hook keep the exit code, or leave that command alone."
            )
        if fails_here_only and call.tool in arm.run.denied and not turns_some_away:
            return (
                f"`{command}` is blocked in this arm only: {call.result.strip()[:200]}. Let the hook allow it, "
                "or approve it in agent.tools."
            )
    return None


def _cannot_run(call: Call) -> bool:
    return bool(re.match(r"Exit code 12[67]\b", call.result))


def _reach_faults(arm: ProbedArm) -> Iterator[str]:
    """Yield a fault if the hooks miss a command that they must act on, and if they act on an excluded one."""
    offers = [hook for hook in arm.run.hooks if hook.new_output is not None]
    missed = [command for command in arm.config.probe if command not in arm.acted_on]
    if arm.config.proxy:
        missed = [command for command in missed if command not in arm.changed_by_proxy]
    if offers and not any(hook.was_applied for hook in offers):
        yield (
            "a hook offers new output, but Claude Code ignores it and the model receives the original. "
            "Give updatedToolOutput the shape of the tool's own result: for Bash, an object with stdout, stderr "
            "and interrupted."
        )
    elif missed and arm.config.proxy:
        yield f"the proxy did not change the result of `{missed[0]}`, which `probe` lists. List one that it changes."
    elif missed:
        yield f"no hook acted on `{missed[0]}`, which `probe` lists. Mend the hook, or list commands that it handles."
    elif arm.own_hooks and not arm.config.placebo and not arm.hooks_act:
        yield f"its hooks acted on none of {', '.join(arm.calls)}. List commands that they handle in `probe`."
    if leaking := [command for command in arm.config.probe_excluded if command in arm.acted_on]:
        yield (
            f"the hook still rewrites `{leaking[0]}`, which is excluded. "
            "Check the tool's list of exclusions and its version."
        )


def _delivery_faults(arm: ProbedArm) -> Iterator[str]:
    """Yield a fault for each part of the arm, or of the project's instructions, that does not reach the model."""
    setup = arm.setup
    if setup.rules not in arm.text:
        yield "its rules do not reach the model. Remove any flag in `args` or agent.command that replaces the prompt."
    if absent := [expected for expected in arm.config.expect if expected not in arm.text_and_answers]:
        yield f"{absent[0]!r}, which `expect` lists, does not reach the model. Check that the tool is on and can run."
    if arm.run.plugin_errors or len(arm.run.plugins) < len(setup.plugins):
        said = "; ".join(arm.run.plugin_errors) or "no message"
        yield f"a plugin did not load ({said}). Point plugin_dir at its root."
    yield from _server_faults(arm)
    if arm.has_instructions and not {"CLAUDE.md", "AGENTS.md"} & set(arm.instruction_files):
        yield "the project's CLAUDE.md does not reach the model. Remove the flag or variable that turns it off."
    for name in arm.instruction_files:
        folder = Path(name.partition("/.claude/")[0]) if "/.claude/" in name else Path(name).parent
        if folder in arm.lane.workspace.path.parents:
            yield f"{name}, of a parent folder, reaches the model. Set XDG_CACHE_HOME to a folder outside that one."
            break


def _server_faults(arm: ProbedArm) -> Iterator[str]:
    brought = [server for plugin in arm.setup.plugins for server in plugin_servers(plugin)]
    dropped = [server for server in brought if server not in arm.setup.mcp_servers]
    if dropped and not arm.sources.loaded:
        yield f"its plugin brings the MCP server {listing(dropped)}, which isolation drops. List it in `mcp_config`."
    for server in dict.fromkeys([*arm.setup.mcp_servers, *arm.sources.servers, *arm.own_servers]):
        if server in arm.teams_servers:
            continue
        status = arm.run.mcp_servers.get(server, "absent")
        answers = [call.result for name, call in arm.calls.items() if name.startswith(prefix(server))]
        dead = [answer for answer in answers if _NOT_READY.search(answer[:_OPENING_CHARS].replace("\\n", " "))]
        if status != "connected" and server in arm.setup.mcp_servers:
            yield f"the MCP server {server} is {status}. Check its command in {arm.config.mcp_config}."
        elif status != "connected":
            command = "".join(commands_in([source.servers.get(server) for source in arm.sources.loaded])[:1]) or "it"
            yield (
                f"the MCP server {server} is {status}. "
                f"Make sure that `{command}` starts within {SERVER_WAIT_S} s, with an empty home folder."
            )
        elif dead and not any(expected in answer for expected in arm.config.expect for answer in answers):
            yield (
                f"the MCP server {server} has nothing to work on. It answers {' '.join(dead[0].split())[:120]!r}. Add "
                "the command that builds its index to `install`. "
                "If that answer is right, list a part of it in `expect`."
            )
    if denied := [tool for tool in arm.run.denied if tool.startswith("mcp__")]:
        yield f"{denied[0]} is denied. Remove the rule that denies it, or list it in agent.tools."


def _billing_faults(arm: ProbedArm) -> Iterator[str]:
    """Yield each way in which the arm's cost would not be the one that the experiment means to measure."""
    experiment, update = arm.lane.experiment, f"Update Claude Code to {_NEEDED_CLI} or later."
    version, model, ttl = arm.run.cli_version, arm.run.model, experiment.config.cache.ttl
    lifetimes = arm.requests[-1].cache_lifetimes
    if arm.is_baseline and (others := set(lifetimes.values()) - {ttl}):
        yield (
            f"cache.ttl is {ttl}, but Claude Code {version} asks for {listing(sorted(others))}. {update} "
            "If it is that new, remove the variable that sets the lifetime."
        )
    expected = (arm.sent or arm.baseline.requests or arm.requests)[-1].cache_lifetimes
    if arm.config.brings_tool and (uncached := [part for part in expected if part not in lifetimes]):
        yield (
            f"its tool drops `cache_control` from the {listing(uncached)}, so every request would pay the full price "
            "for that. Update the tool, or turn on its option that keeps the cache."
        )

    if hidden := _hidden_costs(arm):
        yield (
            f"its tool {', and '.join(hidden)}. Neither the verdict nor the budget could see its true cost. "
            "Turn that part of the tool off."
        )

    has_other_model = len(set(map(experiment.model_of, experiment.config.arms))) > 1
    if arm.run.price_guessed and has_other_model:
        yield (
            f"Claude Code {version} has to guess the price of {model}, so its cost cannot be set against another "
            "model's. Use a name of the model that it knows, or update it."
        )
    elif is_priced(model) and arm.reported == arm.billed:
        tables = (PRICES, read_prices(experiment.folder))
        true_usd = [sum(cost_of(bill.model, bill.usage, prices) for bill in arm.bills) for prices in tables]
        if not any(math.isclose(arm.run.cost_usd or 0, usd, rel_tol=0.02) for usd in true_usd):
            yield (
                f"Claude Code {version} reports ${arm.run.cost_usd or 0:.4f} for calls to {model} that cost "
                f"${true_usd[0]:.4f}. {update} If it is that new and the price has changed, put that in prices.toml."
            )


def _hidden_costs(arm: ProbedArm) -> list[str]:
    """Return why the cost that Claude Code reports for this arm is not what the API would bill.

    A probe is a short conversation, so calls that a tool makes only in a long one go unseen.
    """
    reported = arm.reported
    if not arm.config.brings_tool or reported == arm.billed:
        return []
    found = []
    own_calls = len(arm.bills) - (len(arm.sent) or len(arm.run.requests))
    if own_calls > 0:
        found.append(f"made {count(own_calls, 'API call')} of its own, which Claude Code does not count")
    for_agent = sum((bill.tokens for bill in arm.bills if bill.is_for_agent), Counter[str]())
    if reported != for_agent and (own_calls <= 0 or len(arm.requests) == len(arm.run.requests)):
        found.append(f"altered the reported usage ({_shifts(for_agent, reported)})")
    return found


def _shifts(true: Counter[str], told: Counter[str]) -> str:
    return ", ".join(
        f"{name} from {true[name]:,} to {told[name]:,} tokens" for name in told if true[name] != told[name]
    )


def _installer_faults(arm: ProbedArm) -> Iterator[str]:
    """Yield why what an installer or a wrapper writes would not be in force in a paid run."""
    payer = arm.lane.machine.payer
    if arm.sources.home and payer.login not in (None, Login.ABSENT):
        yield (
            f"its tool keeps Claude Code's configuration in a home folder of its own, where {payer.name} cannot be "
            "used. Run `claude setup-token` and export the token as CLAUDE_CODE_OAUTH_TOKEN, or export "
            "ANTHROPIC_API_KEY."
        )
    settings = [each for source in arm.sources.loaded for each in source.settings]
    if arm.installed_hooks and any(each.get("disableAllHooks") for each in settings):
        yield "its installer's hooks cannot run, because the project's settings have disableAllHooks. Remove that."
    written = arm.installed.config_files if arm.installed else []
    unread = [name for name in written if _NEEDS_PROJECT_CONFIG.match(name)]
    if unread and arm.sources.project is None:
        yield (
            f"its installer wrote {listing(unread, 3)} in the project, where no run looks. "
            "Set agent.project_config = true."
        )
    version, baseline_version = arm.run.cli_version, arm.baseline.run.cli_version
    if baseline_version and version != baseline_version:
        yield (
            f"it starts Claude Code {version}, and the baseline {baseline_version}, so no verdict could be given. "
            "Make its `command` and agent.command start the same one."
        )


def _route_faults(arm: ProbedArm) -> Iterator[str]:
    """Yield each way in which requests would pass the proxy by, or go where the check has not followed them."""

    def addresses(each: ProbedArm) -> set[str]:
        return {str(source.env[BASE_URL]) for source in each.sources.loaded if BASE_URL in source.env}

    payer = arm.lane.machine.payer
    if arm.config.proxy:
        if payer.name in PROVIDERS.values():
            yield f"its proxy would be bypassed: with {payer.name}, Claude Code ignores {BASE_URL}. Pay with a key."
        elif BASE_URL in (arm.setup.settings or {}).get("env", {}):
            yield f"its proxy would be bypassed, because {arm.config.settings} sets {BASE_URL}. Remove that."
        elif len(arm.sent) < len(arm.run.requests):
            yield (
                "its proxy is bypassed: Claude Code's requests reached the stand-in without it. "
                f"Remove whatever sets {BASE_URL} in the arm's `command` or in managed settings."
            )
    elif addresses(arm) - addresses(arm.baseline) and not arm.config.command:
        yield (
            f"its installer sets {BASE_URL}, so the tool is a proxy that nothing would start. "
            "Give the command that starts it as `proxy`."
        )


def resuming_faults(arm: ProbedArm, resumed: ProbedArm) -> Iterator[str]:
    """Yield what is wrong with a second prompt, which went on from the arm's probe."""
    fix = f"Update Claude Code to {_NEEDED_CLI} or later, and let any wrapper pass its flags on unchanged."
    compacts = arm.config.between == "/compact"
    if not (resumed.requests and (resumed.run.compactions if compacts else resumed.text.count(PROMPT) > 1)):
        said = resumed.run.answer if resumed.run.is_error else resumed.exit.tail.strip()
        verb = "compact" if compacts else "resume"
        yield f"Claude Code cannot {verb} a conversation in this arm ({said or 'it began a new one'}). {fix}"
    elif resumed.reported != resumed.billed and arm.reported == arm.billed:
        yield (
            f"Claude Code misreports the usage of a later prompt ({_shifts(resumed.billed, resumed.reported)}), "
            f"so a conversation's steps would not add up to its bill. {fix}"
        )


def contamination(arm: ProbedArm, baselines: list[ProbedArm]) -> str | None:
    """Return how the baseline already has this arm's tool, if it does, given its probes on several tasks."""
    if arm.is_baseline:
        may_have_hooks = arm.setup.settings or arm.setup.plugins or arm.config.brings_tool or arm.has_unmarked_hooks
        if arm.run.hook_acted and not may_have_hooks:
            return "a hook acts in it, from managed settings or a wrapper. Remove that hook."
        return None
    if arm.config.placebo:
        return None
    if found := _in_project_settings(arm):
        return f"the project's own {found}. Remove it, or list that file in `exclude`."
    phrases = [phrase for phrase in arm.config.expect if phrase not in arm.baseline.config.expect]
    added_rules = arm.setup.rules.removeprefix(arm.baseline.setup.rules).strip()
    if len(added_rules) > _SHORTEST_TELLING_RULES:
        phrases.append(added_rules)
    for baseline in baselines:
        signs = [name for name in arm.programs if names_program(baseline.instructions, name)]
        signs += [phrase for phrase in phrases if phrase in baseline.instructions]
        if signs:
            return (
                f"on task {baseline.start.task.name}, its instructions ({', '.join(baseline.instruction_files)}) "
                f"already hold {signs[0]!r:.60}. List the file that does in `exclude`."
            )
    return None


def _in_project_settings(arm: ProbedArm) -> str | None:
    project = arm.baseline.sources.project
    if project is None:
        return None
    own_servers = {*arm.setup.mcp_servers, *(arm.sources.home.servers if arm.sources.home else ()), *arm.programs}
    rewrote_servers = arm.installed is not None and ".mcp.json" in arm.installed.config_files
    if rewrote_servers and arm.sources.project and arm.sources.project.servers == project.servers:
        own_servers |= set(project.servers)  # it wrote what was already there
    for name, server in project.servers.items():
        if name in own_servers or _starts_one_of(commands_in(server), arm):
            return f".mcp.json already has the server {name}"
    own_hooks = {*arm.own_hooks, *arm.installed_hooks}  # the project's own are marked, so none is left out as shared
    for command in project.hook_commands:
        if command in own_hooks or _starts_one_of([command], arm):
            return f".claude/settings.json already has the hook {command!r:.60}"
    return None


def _starts_one_of(commands: list[str], arm: ProbedArm) -> bool:
    started = {PurePath(name).name for command in commands for name in shell.installed_tools(command, arm.env)}
    return not started.isdisjoint(arm.programs)


def names_program(text: str, program: str) -> bool:
    """Return whether instructions give a program's name as they would a command."""
    return bool(re.search(rf"(^|[\s`]){re.escape(program)}(`| [a-z<])", text))
