"""Each silent failure of the CLI must be a loud one before any money is spent."""

import json

import pytest

from abkit.errors import AbkitError
from abkit.experiment.config import read_experiment
from abkit.harness.free_check import check
from abkit.worker.local import open_lanes
from tests.lookalikes import server
from tests.support import TRIM_ALL, Project, agent, commit, hook, rewriting, write_files

TRIM = hook(TRIM_ALL)


def answering(event="PostToolUse", **answer):
    return hook(f"echo '{json.dumps({'hookSpecificOutput': {'hookEventName': event, **answer}})}'", event=event)


def plugin(folder, says="LOOKALIKE ACTIVE"):
    hooks = {
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": 'sh "${CLAUDE_PLUGIN_ROOT}/start.sh"'}]}]}
    }
    files = {
        ".claude-plugin/plugin.json": '{"name": "terse"}',
        "hooks/hooks.json": json.dumps(hooks),
        "start.sh": f"echo {says}",
    }
    write_files(folder / "plugin", files)


@pytest.mark.slow
def test_it_shows_what_each_arm_does_and_calls_no_paid_api(project, serve, capsys):
    paid = serve(agent())
    project.treat(TRIM | {"env": paid.env}, append_system_prompt="Be terse. " * 40, env=paid.env)
    check(project.folder)
    shown = capsys.readouterr().out
    for fact in (
        "instruction files: CLAUDE.md",
        "hooks act on: git status",
        "act on the verify command: bin/verify",
        "(+1",
    ):
        assert fact in shown
    assert paid.seen == [] and [path.name for path in sorted(project.folder.iterdir())] == [
        "experiment.toml",
        "hook.json",
    ]


@pytest.mark.slow
def test_it_warns_when_the_hook_misses_the_verify_command(project, capsys):
    project.treat(hook(f"grep -q 'git status' && {rewriting('echo trimmed')}; true"))
    check(project.folder)
    assert "WARNING: hooks do not act on the verify command: bin/verify" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "arm", "message"),
    [
        ('{"hooks": ', {}, "hook.json, line 1: not valid JSON"),
        ({"hook": TRIM["hooks"]}, {}, "Spell it `hooks`"),
        (hook(rewriting("echo trimmed"), matcher="bash"), {}, "no hook in hook.json ran.*case-sensitive"),
        (hook(rewriting("echo trimmed"), event="PreTooluse"), {}, "no hook in hook.json ran|ignored all"),
        (TRIM | {"cleanupPeriodDays": "soon"}, {}, "ignored all of hook.json"),
        (TRIM, {"args": ["--bare"]}, "ran under --bare"),
        (TRIM, {"args": ["--settings", "other.json"]}, "args has --settings"),
        (hook("no-such-filter hook claude"), {}, "hook is missing"),
        (hook("exit 1"), {}, "hook fails"),
        (hook("echo no >&2; exit 2"), {}, "blocks the call"),
        (hook(rewriting("no-such-filter git status")), {}, "into a command that does not run"),
        (answering(updatedToolOutput="SHORTER"), {}, "Claude Code ignores it and the model receives the original"),
        (hook("""echo '{"additionalContext": "Be brief."}'"""), {}, "acted on none"),
        (hook("true"), {"env": {"A": "1"}}, "acted on none"),
        (TRIM, {"probe_excluded": ["git diff"]}, "still rewrites `git diff`, which is excluded"),
        (None, {}, "does not differ from the baseline"),
        (None, {"plugin_dir": "nowhere"}, "nowhere does not exist"),
        (None, {"version_command": "no-such-filter --version", "placebo": True}, "version_command exited 127"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_a_broken_arm_is_refused(project, settings, arm, message):
    project.treat(settings, **arm)
    with pytest.raises(AbkitError, match=message):
        check(project.folder)


@pytest.mark.slow
def test_new_output_in_the_right_shape_acts(project, capsys):
    project.treat(answering(updatedToolOutput={"stdout": "SHORTER", "stderr": "", "interrupted": False}))
    check(project.folder)
    assert "hooks act on: git status" in capsys.readouterr().out


@pytest.mark.slow
def test_a_hook_that_also_echoes_output_cannot_be_seen_to_act_in_a_run(project):
    echo = "import json, sys; out = json.load(sys.stdin)['tool_response']; out['stdout'] = out['stdout'][:60]; "
    echo += "print(json.dumps({'hookSpecificOutput': {'hookEventName': 'PostToolUse', 'updatedToolOutput': out}}))"
    project.treat(hook(f'python3 -c "{echo}"', event="PostToolUse"), probe="seq 200")
    with open_lanes(read_experiment(project.folder)) as lanes:
        found = lanes.check_arms().arms["B"]
    assert (found.faults, found.acts_by) == ([], "unseen")


@pytest.mark.slow
def test_a_verify_that_may_only_lack_a_program_is_warned_of(project, capsys):
    project.set(verify="python3 -m pytset")
    with open_lanes(read_experiment(project.folder)) as lanes:
        lanes.require_sound_tasks()
    assert "may fail only because something is not installed" in capsys.readouterr().err


@pytest.mark.slow
def test_a_time_in_the_output_is_not_taken_for_a_change(project, capsys):
    project.treat(hook(f"""grep -q '"date +%N"' && {rewriting("true; date +%N")}; true"""), probe=["date +%N"])
    check(project.folder)
    assert "WARNING: the model received the same results as in the baseline" in capsys.readouterr().out


@pytest.mark.slow
def test_a_rewrite_that_changes_no_result_is_warned_of(project, capsys):
    project.treat(hook(f"""grep -q '"ls"' && {rewriting("true; ls")}; true"""))
    check(project.folder)
    assert "WARNING: the model received the same results as in the baseline" in capsys.readouterr().out


@pytest.mark.slow
def test_a_hook_that_hangs_is_refused(project):
    project.treat(hook("sleep 600"))
    project.set(agent={"timeout_s": 4})
    with pytest.raises(AbkitError, match="hook that hangs"):
        check(project.folder)
    assert project.processes() == []


@pytest.mark.slow
def test_a_narrow_approval_that_denies_the_rewritten_command_is_refused(project):
    project.treat(hook(f"grep -q status && {rewriting('python3 -c 1')}; true"))
    project.set(agent={"tools": ["Bash(git *)", "Bash(echo *)", "Read"]})
    with pytest.raises(AbkitError, match=r"approve it in agent\.tools"):
        check(project.folder)


@pytest.mark.slow
def test_equal_arms_pass_as_a_placebo(project, capsys):
    project.treat(placebo=True)
    check(project.folder)
    assert "differs from the baseline in: nothing" in capsys.readouterr().out


@pytest.mark.slow
def test_a_variable_that_cannot_be_expanded_is_warned_of(project, capsys):
    project.set(agent={"env": {"REDIS_URL": "redis://localhost/$ABKIT_LANES"}})
    check(project.folder)
    assert "WARNING: agent.env.REDIS_URL holds $ABKIT_LANES" in capsys.readouterr().out


@pytest.mark.slow
def test_a_baseline_that_is_told_to_use_the_tool_is_refused_until_that_file_is_excluded(tmp_path, machine):
    project = Project(tmp_path, {"CLAUDE.md": "Ask if unsure.\n"})
    told = {"CLAUDE.md": "@RTK.md\n", "RTK.md": "Always use `rtk git status`.\n", "calc.py": ""}
    project.task("later", commit=commit(project.repo, told, "Use rtk everywhere"))
    write_files(project.folder, {"rtk": f"#!/bin/sh\n{TRIM_ALL}\n"})
    project.treat(hook('if true; then "$ABKIT_EXPERIMENT/rtk" hook claude; fi'))
    with pytest.raises(AbkitError, match=r"baseline is contaminated: on task later.*RTK\.md.*`exclude`"):
        check(project.folder)
    project.set(exclude=["RTK.md"])
    check(project.folder)


@pytest.mark.slow
def test_a_plugin_must_reach_the_model(project, capsys):
    plugin(project.folder)
    project.treat(plugin_dir="plugin", expect="LOOKALIKE ACTIVE")
    check(project.folder)
    assert "plugins loaded: terse" in capsys.readouterr().out
    plugin(project.folder, says="OK")
    write_files(project.folder, {"plugin/.mcp.json": '{"mcpServers": {"notes": {"command": "true"}}}'})
    with pytest.raises(AbkitError, match=r"(?s)does not reach the model.*MCP server notes, which isolation drops"):
        check(project.folder)


@pytest.mark.slow
def test_mcp_tools_are_permitted(project, capsys):
    write_files(project.folder, {"mcp.json": json.dumps({"mcpServers": {"my.notes": server("list_notes")}})})
    project.treat(mcp_config="mcp.json")
    check(project.folder)
    assert "MCP server my.notes: connected, and its tools are permitted" in capsys.readouterr().out


@pytest.mark.slow
def test_a_hook_program_in_the_hidden_repository_stays_usable(project, sandbox, capsys):
    commit(project.repo, {"tools/trim": f"#!/bin/sh\n{TRIM_ALL}\n"})
    project.treat(hook(str(project.repo / "tools" / "trim")))
    check(project.folder)
    assert "hooks act on: git status" in capsys.readouterr().out


@pytest.mark.slow
def test_a_hook_that_no_probe_sets_off_passes_as_unproven(project, capsys):
    project.treat(hook("true", matcher="Edit|Write", event="PostToolUse"))
    check(project.folder)
    assert "hooks that no probe sets off (declared" in capsys.readouterr().out


@pytest.mark.slow
def test_an_arm_that_changes_a_setting_and_also_drops_the_baselines_rules_is_warned_of(project, capsys):
    project.set(arms={"A": {"append_system_prompt": "Be concise."}, "B": {"effort": "low"}})
    check(project.folder)
    assert "WARNING: it lacks the baseline's rules" in capsys.readouterr().out
