import json
import shutil
from pathlib import Path

import pytest

import abkit
from abkit.claude.arm_setup import read_setup
from abkit.experiment.config import read_config, read_experiment
from abkit.harness.free_check import check
from abkit.kit.init import init
from abkit.kit.presets import PRESETS
from abkit.screen import levers
from tests.claude.test_login import SUBSCRIPTION
from tests.support import FIX, TRIM_ALL, agent, contents, hook, write_files

RTK = shutil.which("rtk")


@pytest.fixture
def kit(project, monkeypatch):
    """Lay the kit in the project's repository, with one task and one repetition."""
    monkeypatch.chdir(project.repo)

    def kit(*tools):
        init(Path("ab"), list(tools))
        write_files(project.repo, {"ab/tasks/add.md": f"---\ncommit: {project.start}\n---\nFix add."})
        toml = Path("ab/data", "-".join(tools), "experiment.toml")
        toml.write_text(toml.read_text().replace("# reps = 1 ", "reps = 1 "))
        return toml.parent

    return kit


def test_it_overwrites_nothing_and_prints_the_next_command(project, kit, capsys):
    config = read_config(kit("rtk", "rules", "placebo"))
    assert list(config.arms) == ["concise", "rtk", "rules", "placebo"]
    assert config.verify == "bin/verify" and config.stop_early
    assert capsys.readouterr().out == "Next: abkit tasks mine\n"
    before = contents(project.repo)
    init(Path("ab"), ["rtk", "rules", "placebo"])
    assert contents(project.repo) == before


def test_changes_together_make_one_arm(kit):
    folder = kit("lower_effort+rtk+terse_prose")
    baseline, arm = read_config(folder).arms.values()
    assert (arm.effort, arm.settings, arm.probe, baseline.effort) == ("low", "rtk-hook.json", ["git status"], None)
    assert (arm.append_system_prompt, arm.append_system_prompt_file) == ("Be concise.", "terse_prose.md")
    folder = kit("terse_prose+read_reducer+shorter_context")
    rules = read_setup(read_experiment(folder), folder.name).rules
    assert all((folder / f"{name}.md").read_text().strip() in rules for name in ("terse_prose", "read_reducer"))
    assert read_config(folder).arms[folder.name].env == {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "133000"}


@pytest.mark.parametrize(
    ("tool", "why"),
    [
        ("rtk+placebo", "a placebo is no change"),
        ("rules+terse_prose", "still to be written"),
        ("rtk+rtk", "twice"),
        ("rtk+lower_efort", "Did you mean 'lower_effort'"),
        ("rtk+", "no preset named ''"),
    ],
)
def test_presets_that_cannot_be_one_arm_are_refused_before_anything_is_written(kit, tool, why):
    with pytest.raises(abkit.AbkitError, match=why):
        kit(tool)
    assert not Path("ab").exists()


def test_arms_that_were_measured_are_joined_as_the_user_edited_them_unless_they_conflict(kit):
    measured = kit("lower_effort")
    files = {"a.json": hook("a"), "b.json": hook("b", "", "SessionStart") | {"env": {"X": "1"}}, "c.json": hook("c")}
    write_files(measured, {name: json.dumps(settings) for name, settings in files.items()})
    with (measured / "experiment.toml").open("a") as file:
        file.write("".join(f'[arms.{name}]\nsettings = "{name}.json"\nenv = {{ {name} = "1" }}\n' for name in "abc"))
        file.write('[arms.high]\neffort = "high"\n')
    for tool, why in (("a+c", "both have a hook on commands"), ("lower_effort+high", "set effort differently")):
        with pytest.raises(abkit.AbkitError, match=why):
            init(Path("ab"), [tool])
    init(Path("ab"), ["a+b+high"])
    together = read_experiment("ab/data/a+b+high")
    arm, settings = together.config.arms["a+b+high"], read_setup(together, "a+b+high").settings
    assert list(together.config.arms) == ["concise", "a+b+high"] and together.config.reps == 1
    assert (arm.effort, arm.env) == ("high", {"a": "1", "b": "1"})
    assert list(settings["hooks"]) == ["PreToolUse", "SessionStart"] and settings["env"] == {"X": "1"}


@pytest.mark.slow
def test_the_rules_arm_needs_the_users_rules(kit, capsys):
    folder = kit("rules")
    with pytest.raises(abkit.AbkitError, match=r"rules\.md: the rules file is empty"):
        check(folder)
    (folder / "rules.md").write_text("Never apologise.")
    check(folder)
    assert "Never apologise" in capsys.readouterr().out


def test_a_plugin_that_is_not_installed_is_refused_before_anything_is_written(kit):
    with pytest.raises(abkit.AbkitError, match="not installed"):
        kit("caveman")
    assert not Path("ab").exists()


@pytest.mark.parametrize("as_list", [True, False])
def test_the_copy_of_the_plugin_that_claude_code_lists_is_preferred(kit, machine, as_list):
    install = {"installPath": str(machine / "listed")}
    installed = {"plugins": {"caveman@market": [install] if as_list else install}}
    files = {
        ".claude/plugins/installed_plugins.json": json.dumps(installed),
        ".claude/plugins/cache/market/caveman/2/.claude-plugin/plugin.json": '{"version": "cached"}',
        "listed/.claude-plugin/plugin.json": '{"version": "listed"}',
    }
    write_files(machine, files)
    assert "listed" in (kit("caveman") / "caveman/.claude-plugin/plugin.json").read_text()


@pytest.mark.slow
def test_the_caveman_arm_is_a_pinned_copy_of_the_installed_plugin(kit, machine, serve):
    start = 'echo "CAVEMAN MODE ACTIVE $CAVEMAN_DEFAULT_MODE"'
    start += '; [ -e "$CLAUDE_CONFIG_DIR/.caveman-nudge-shown" ] || echo NUDGE'
    manifest = json.dumps({"name": "caveman", "version": "1.2", **hook(start, "", "SessionStart")})
    write_files(machine, {".claude/plugins/cache/market/caveman/1.2/.claude-plugin/plugin.json": manifest})
    folder, stand_in = kit("caveman"), serve(agent(FIX))
    shutil.rmtree(machine / ".claude")
    abkit.collect(folder, spend=True)
    assert abkit.load(folder).acted.tolist() == [False, True] and "1.2" in abkit.Report(folder).provenance().body
    assert "CAVEMAN MODE ACTIVE full" in stand_in.seen[-1].text and "NUDGE" not in stand_in.seen[-1].text


@pytest.mark.slow
@pytest.mark.skipif(not RTK, reason="rtk is not on the PATH")
def test_the_rtk_arm_with_a_real_rtk(kit, serve, machine):
    folder = kit("rtk")
    recall = "$(rtk err sh -c 'seq 2000; echo error; exit 1' | grep -o 'rtk recall [0-9a-f]*') | wc -l"
    stand_in = serve(agent("git log", "ls -la", f'[ -e "$RTK_DB_PATH" ] && {recall}', FIX))
    toml = folder / "experiment.toml"
    toml.write_text(toml.read_text().replace("reps = 1", "reps = 2"))
    abkit.collect(folder, spend=True)
    plain, filtered = (runs for _, runs in abkit.load(folder).groupby("cond"))
    assert filtered.acted.all() and not plain.acted.any() and plain.claimed_saved.isna().all()
    assert filtered.recalls.tolist() == [1, 1] and filtered.claimed_saved.min() > 1000
    assert not any("rtk init" in result.text for request in stand_in.seen for result in request.results)
    report = abkit.Report(folder)
    assert "Claimed and measured" in report.why().body and "exclude_commands" in report.why().body
    assert "rtk 1." in report.provenance().body or "rtk 0." in report.provenance().body


@pytest.mark.slow
@pytest.mark.parametrize("tool", sorted({kind.preset for kind in levers._KINDS.values()} - {"rtk"}))
def test_each_lever_of_the_screen_has_a_preset_that_passes_the_check(kit, tool, capsys):
    folder = kit(tool)
    if tool == "smaller_prompt":
        with pytest.raises(abkit.AbkitError, match="does not differ"):
            check(folder)
        (folder / "shorter.md").write_text("Rules.")
    if tool == "fresh_conversation":
        for step, name in enumerate(("add", "more"), 1):
            front = f"conversation: sums\nstep: {step}\ncommit: HEAD~"
            Path(f"ab/tasks/{name}.md").write_text(f"---\n{front}\n---\nFix add.")
    check(folder)
    assert tool in PRESETS and "The check passed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("rtk init -g --auto-patch", "rtk"),
        ('npx -y @someone/code-index@1.2 install && echo "it\'s" \\ $name', "code-index"),
        ("curl -fsSL example.com/install | sh", "tool"),
        ("pip install x\n./tools/Concise.sh", "Concise_"),
    ],
)
def test_an_installers_command_is_kept_as_typed(project, monkeypatch, capsys, command, name):
    monkeypatch.chdir(project.repo)
    init(Path("ab"), [], [command])
    config = read_config(Path("ab/data", name))
    assert list(config.arms) == ["concise", name] and config.arms[name].install == command
    assert config.agent.project_config and "claude setup-token" in capsys.readouterr().err


@pytest.mark.slow
def test_the_rtk_arm_works_with_a_login(kit, serve, machine, monkeypatch):
    write_files(machine, {".claude/.credentials.json": SUBSCRIPTION})
    write_files(machine, {"bin/rtk": f"#!/bin/sh\n{TRIM_ALL}\n"})
    monkeypatch.setenv("PATH", f"{machine}/bin", prepend=":")
    folder, stand_in = kit("rtk"), serve(agent("git status"))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    abkit.collect(folder, spend=True)
    assert abkit.load(folder).acted.tolist() == [False, True] and "authorization" in stand_in.seen[-1].headers
