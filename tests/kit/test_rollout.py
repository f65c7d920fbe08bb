"""From a keep to a patch, with which plain Claude Code does what the treatment did. The verdicts are made up."""

import json
import os
import random
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

import abkit
from abkit.claude.arm_setup import read_setup
from abkit.experiment.config import read_experiment
from abkit.harness import collection
from abkit.kit.copies import followup
from abkit.kit.init import init
from abkit.kit.presets import PRESETS
from abkit.kit.rollout import rollout
from abkit.worker.local import LocalLanes
from abkit.worker.protocol import ArmCheck, Check
from example import demo
from tests.harness.fake_site import FakeSite, FakeWorker, Run
from tests.lookalikes import SERVER
from tests.made_up_secrets import SHAPED
from tests.support import RELEASED_EXAMPLE, TRIM_ALL, agent, commit, contents, git, hook, write_files
from tests.support import abkit as run_abkit

TEAMS = {"permissions": {"allow": ["Bash"]}, "env": {"TEAM": "ours"}} | hook("echo TEAM-HOOK", "", "SessionStart")
TOKEN = SHAPED["GitHub token"][1]


@pytest.fixture
def measure(project, monkeypatch):
    """Freeze a real plan for an experiment, and collect runs in which each treatment costs this share."""
    settings = json.dumps(TEAMS, indent=4) + "\n"
    project.start = commit(project.repo, {".claude/settings.json": settings, "calc.py": "add = int.__sub__\n"})
    project.set(commit=project.start, reps=8)
    for name in "bc":
        project.task(name)
    monkeypatch.chdir(project.repo)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key-of-the-test")

    def measure(folder=project.folder, share=lambda job: 0.5):
        noise, fake = random.Random(0), FakeSite()
        fake.experiment = experiment = read_experiment(folder)
        fake.agent = lambda job: Run(noise.uniform(0.1, 0.11) * (1 if job.arm == experiment.baseline else share(job)))

        def start_workers(lanes, count):
            worker = FakeWorker(fake, 1)
            worker.installation = cache(lanes.machine.installation)
            return [worker]

        with monkeypatch.context() as patched:
            checks = dict.fromkeys(experiment.config.arms, ArmCheck("setup"))
            patched.setattr(LocalLanes, "start_workers", start_workers)
            patched.setattr(LocalLanes, "check_arms", lambda lanes: Check(checks, lanes.machine.payer))
            patched.setattr(LocalLanes, "require_sound_tasks", lambda lanes, jobs: None)
            patched.setattr(collection, "require_able_to_act", lambda *_: None)
            abkit.collect(folder, spend=True)
        return folder

    return measure


@pytest.fixture
def roll(project, capsysbinary):
    """Return an experiment's patch and what was said, once it is seen that the repository was only read."""

    def roll(folder=project.folder, treatment=None):
        before = contents(project.repo)
        capsysbinary.readouterr()
        rollout(folder, treatment)
        assert contents(project.repo) == before
        out, err = capsysbinary.readouterr()
        assert not any(text in out.decode() for text in (str(project.root), "ABKIT_", "ab/data"))
        return out, err.decode()

    return roll


def files_of(folder):
    return {path: data for path, (_, data) in contents(folder).items() if data and ".git" not in path.parts}


@pytest.fixture
def daily(project, serve, machine):
    """Apply a patch to a copy of the repository, and return the last request of plain Claude Code there."""

    def daily(patch, *steps):
        copy = project.root / "a colleague's"
        git(project.root, "clone", "-q", project.repo, copy)
        before = files_of(copy)
        subprocess.run(["git", "apply", "--allow-empty"], input=patch, cwd=copy, check=True)
        (machine / ".claude.json").write_text(json.dumps({"projects": {str(copy): {"hasTrustDialogAccepted": True}}}))
        stand_in = serve(agent(*steps))
        env = os.environ | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        subprocess.run(["claude", "-p"], input=b"Fix add", cwd=copy, env=env, check=True, capture_output=True)
        subprocess.run(["git", "apply", "--allow-empty", "-R"], input=patch, cwd=copy, check=True)
        assert files_of(copy) == before
        return stand_in.seen[-1]

    return daily


def lay_kit(project, *tools, **options):
    init(Path("ab"), list(tools), **options)
    shutil.copytree(project.tasks, "ab/tasks", dirs_exist_ok=True)
    (folder,) = Path("ab/data").iterdir()
    toml = folder / "experiment.toml"
    toml.write_text(toml.read_text().replace("# reps = 1 ", "reps = 8 "))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("tool", [*PRESETS, "lower_effort+cheaper_model"])
def test_plain_claude_code_gets_each_preset(project, machine, measure, roll, daily, tool, monkeypatch):
    says_mode = hook('echo "CAVEMAN MODE ACTIVE $CAVEMAN_DEFAULT_MODE"', "", "SessionStart")
    plugin = {
        ".claude/plugins/cache/market/caveman/1/.claude-plugin/plugin.json": json.dumps({"name": "caveman"} | says_mode)
    }
    write_files(machine, plugin | {"bin/rtk": f'#!/bin/sh\n[ "$1" = hook ] || exec echo rtk 1.0\n{TRIM_ALL}\n'})
    monkeypatch.setenv("PATH", f"{machine}/bin:{os.environ['PATH']}")
    folder = lay_kit(project, tool)
    shutil.rmtree(machine / ".claude")
    for name in {"rules.md", "shorter.md"} & set(os.listdir(folder)):
        (folder / name).write_text("Never apologise.\n")
    patch, said = roll(measure(folder))
    request = daily(patch, "echo $TEAM $CLAUDE_CODE_AUTO_COMPACT_WINDOW")

    experiment = read_experiment(folder)
    assert request.body["model"] == experiment.model_of(tool)
    assert request.body["output_config"]["effort"] == experiment.effort_of(tool)
    assert read_setup(experiment, tool).rules in request.text and "TEAM-HOOK" in request.text
    assert request.results[0].text == {"rtk": "trimmed", "shorter_context": "ours 133000"}.get(tool, "ours")
    assert ("Project rules." in request.text) == (tool != "smaller_prompt")
    assert ("Never apologise." in request.text) == (tool in ("rules", "smaller_prompt"))
    assert ("CAVEMAN MODE ACTIVE full" in request.text) == (tool == "caveman")
    assert ("Type /clear" in said, "Have rtk on the PATH" in said) == (tool == "fresh_conversation", tool == "rtk")


@pytest.mark.tools
def test_plain_claude_code_gets_a_real_rtk_with_its_exclusions(project, measure, roll, daily):
    folder = lay_kit(project, "rtk")
    write_files(folder, {"rtk/config.toml": '[hooks]\nexclude_commands = ["git log"]\n'})
    patch, _ = roll(measure(folder))
    status, log = daily(patch, "git status", "git log -1").results
    assert "On branch" not in status.text and "main" in status.text and "Author:" in log.text


@pytest.mark.slow
def test_a_hook_and_a_server_come_with_their_files_and_without_their_secrets(project, measure, roll, daily):
    command = '"$ABKIT_EXPERIMENT/tool/filter.sh"'
    server = {"command": "python3", "args": ["${ABKIT_EXPERIMENT}/server.py", "find", "echo found", "0"]}
    files = {"tool/filter.sh": '#!/bin/sh\n. "$ABKIT_EXPERIMENT/tool/rules.sh"\n', "tool/rules.sh": TRIM_ALL}
    files |= {"server.py": SERVER, "mcp.json": json.dumps({"mcpServers": {"index": server | {"env": {"GH": TOKEN}}}})}
    write_files(project.folder, files | {"notes.txt": "Not a part of the tool."})
    project.treat(
        hook(command), mcp_config="mcp.json", env={"MODE": "brief", "SHOP_TOKEN": "shop-0123456789abcdef"}, effort="max"
    )
    patch, said = roll(measure())
    assert not any(text in patch.decode() + said for text in (TOKEN, "shop-0123", "notes.txt"))
    assert "export GH=YOUR_OWN" in said and "export SHOP_TOKEN=YOUR_OWN" in said and b'"MODE": "brief"' in patch
    request = daily(patch, "ls", ("mcp__index__find", {"query": "add"}))
    assert [result.text for result in request.results] == ["trimmed", "found"]
    assert request.body["output_config"]["effort"] == "max"


def test_a_secret_in_a_script_is_refused(project, measure, roll):
    write_files(project.folder, {"hook.sh": f"curl -u me:{TOKEN} localhost\n"})
    project.treat(hook("sh $ABKIT_EXPERIMENT/hook.sh"))
    with pytest.raises(abkit.AbkitError, match=r"hook.sh: the patch would hold a secret") as refusal:
        roll(measure())
    assert TOKEN not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "data"), [(".env", b"DB_PASSWORD=Summer!"), ("index.bin", b"\0\377 " + TOKEN.encode())]
)
def test_a_secret_in_a_tools_folder_is_refused(project, measure, roll, name, data):
    write_files(project.folder, {"tool/run.sh": "true"})
    (project.folder / "tool" / name).write_bytes(data)
    project.treat(hook('cd "$ABKIT_EXPERIMENT/tool" && sh run.sh'))
    with pytest.raises(abkit.AbkitError, match=f"{name}: the patch would hold"):
        roll(measure())


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ['cd "$ABKIT_EXPERIMENT" && sh "my hook.sh"', 'sh "$ABKIT_EXPERIMENT/my hook.sh" lib']
)
def test_a_script_comes_along_however_it_is_named_and_a_log_does_not(project, measure, roll, command):
    write_files(project.folder, {"my hook.sh": ". ./lib/part.sh", "lib/part.sh": "true"})
    project.treat(hook(command))
    measure()
    write_files(project.folder, {"lib/state.log": "written since"})
    patch, _ = roll()
    assert b"hooks/B/my hook.sh" in patch and b"hooks/B/lib/part.sh" in patch and b"state.log" not in patch


@pytest.mark.slow
def test_the_teams_own_text_stays_and_a_server_of_the_same_name_is_replaced(project, measure, roll):
    theirs = (
        '{\r\n\t"mcpServers": {\r\n\t\t"a": {"command": "a", "args": ["1"]},\r\n\t\t"b": {"url": "x"}\r\n\t}\r\n}\r\n'
    )
    server = {"command": "b", "args": ["--api-key", "Zx81kQp0aLm3Vb7Ty2Rw"]}
    write_files(project.folder, {"mcp.json": json.dumps({"mcpServers": {"b": server}})})
    project.set(arms={"A": {"env": {"MAX_THINKING_TOKENS": "9"}}, "B": {"mcp_config": "mcp.json"}})
    measure()
    Path(".mcp.json").write_bytes(theirs.encode("utf-8-sig"))
    Path(".claude/settings.json").write_text("")
    patch, said = roll()
    subprocess.run(["git", "apply"], input=patch, check=True, capture_output=True)
    assert Path(".mcp.json").read_bytes().startswith(theirs.partition('"b"')[0].encode())
    assert json.loads(Path(".mcp.json").read_text())["mcpServers"]["b"] == server | {
        "args": ["--api-key", "${API_KEY}"]
    }
    assert "export API_KEY=YOUR_OWN" in said and "only the baseline had, wherever you have it: `MAX_THINKING" in said


@pytest.mark.slow
def test_an_installer_and_a_proxy_are_steps_for_each_person(project, measure, roll):
    install, proxy = "mkdir ~/.claude && echo Use it. > ~/.claude/CLAUDE.md", "tool --port $ABKIT_PORT"
    project.treat(install=install, proxy=proxy, env={"TARGET": "$ABKIT_UPSTREAM"})
    patch, said = roll(measure())
    assert b"TARGET" not in patch and f"run: {install}" in said and "It wrote ~/.claude/CLAUDE.md" in said
    assert 'TARGET="https://api.anthropic.com" tool --port 8787' in said and "unset ANTHROPIC_BASE_URL" in said


@pytest.mark.slow
def test_a_shorter_file_keeps_what_the_team_has_added_since_unless_they_collide(project, measure, roll):
    lines = "".join(f"Rule {number}.\n" for number in range(9))
    project.set(commit=commit(project.repo, {"CLAUDE.md": lines}))
    project.treat(install="sed -i.bak 2d CLAUDE.md && rm CLAUDE.md.bak")
    measure()
    commit(project.repo, {"CLAUDE.md": f"{lines}A new rule.\n"})
    subprocess.run(["git", "apply"], input=roll()[0], check=True)
    assert Path("CLAUDE.md").read_text() == lines.replace("Rule 1.\n", "") + "A new rule.\n"
    assert roll()[0] == b""
    commit(project.repo, {"CLAUDE.md": lines.replace("Rule 1.", "Rule one.")})
    with pytest.raises(abkit.AbkitError, match=r"CLAUDE\.md: it has changed since the runs"):
        roll()


@pytest.mark.slow
def test_rules_go_to_the_file_that_a_link_leads_to_in_its_own_line_endings(project, measure, roll):
    measure()
    Path("CLAUDE.md").unlink()
    Path("CLAUDE.md").symlink_to("AGENTS.md")
    Path("AGENTS.md").write_bytes(b"Caf\xe9 rules.\r\nNo last newline")
    subprocess.run(["git", "apply"], input=rollout_bytes(project), check=True, capture_output=True)
    assert Path("CLAUDE.md").read_bytes() == b"Caf\xe9 rules.\r\nNo last newline\r\n\r\nBe terse.\r\n"
    assert (
        Path("CLAUDE.md").is_symlink() and '\n    "env": {\n        "TEAM"' in Path(".claude/settings.json").read_text()
    )


def rollout_bytes(project):
    return run_abkit("rollout", project.folder, text=False, input=b"", check=True).stdout


@pytest.mark.parametrize("change", ["rules", "script", "helper", "settings"])
def test_a_treatment_that_has_changed_since_its_runs_is_refused(project, measure, roll, change):
    write_files(project.folder, {"script": "cat helper.txt", "helper.txt": "one", "rules": "Be terse."})
    project.treat(hook("sh $ABKIT_EXPERIMENT/script"), append_system_prompt_file="rules")
    measure()
    (project.folder / {"helper": "helper.txt", "settings": "hook.json"}.get(change, change)).write_text("{}")
    with pytest.raises(abkit.AbkitError, match="B is no longer what was measured"):
        roll()


@pytest.mark.slow
def test_other_staleness_is_only_stated(project, measure, roll, monkeypatch):
    project.treat(append_system_prompt="Be terse.", version_command="echo ${TOOL:-1.0}")
    measure()
    assert "WARNING" not in roll()[1]
    monkeypatch.setenv("TOOL", "2.0")
    patch, said = roll()
    assert patch and "the tool's version changed from 1.0 to 2.0" in said


@pytest.mark.slow
@pytest.mark.parametrize(("share", "title"), [(1.0, "We don't know"), (2.0, "leave it off")])
def test_any_other_verdict_is_refused_with_its_reason(measure, roll, share, title):
    with pytest.raises(abkit.AbkitError, match=f"(?s)only a treatment that was kept.*{title}"):
        roll(measure(share=lambda job: share * {"add": 0.8, "b": 1, "c": 1.2}[job.task]))


@pytest.mark.slow
def test_a_later_date_that_says_to_leave_it_off_is_heeded(project, measure, roll):
    later = shutil.copytree(project.folder, project.folder.with_name("trial-2027-03-01"))
    measure(later, share=lambda job: 2)
    with pytest.raises(abkit.AbkitError, match="measured again in trial-2027-03-01"):
        roll(measure())


@pytest.mark.slow
def test_a_scope_gets_instructions_and_no_patch(project, measure, roll):
    for name in ("add", "b", "c", "d", "e", "f"):
        project.task(name, kind="logs" if name < "d" else "bug")
    patch, said = roll(measure(share=lambda job: 0.5 if job.task < "d" else 1.3))
    assert patch == b"" and "only on work of the kind logs" in said and "--append-system-prompt 'Be terse.'" in said


@pytest.mark.slow
def test_of_several_that_are_kept_one_must_be_named_and_the_page_says_how_to_test_them_together(project, measure, roll):
    project.set(arms={"A": {}, "B": {"effort": "low"}, "C": {"append_system_prompt": "Be terse."}}, reps=10)
    page = abkit.Report(measure(share=lambda job: 0.5 if job.arm == "B" else 0.6)).verdict().body
    assert all(text in page for text in ("do not add up", "abkit init --tool B+C", "abkit rollout --treatment B"))
    with pytest.raises(abkit.AbkitError, match="Name one with --treatment"):
        roll()
    patch, _ = roll(treatment="C")
    assert b"+Be terse." in patch and b"low" not in patch.replace(b"allow", b"")


@pytest.mark.slow
def test_a_follow_up_that_was_kept_brings_its_excluded_commands(project, measure, roll, daily, tmp_path):
    example = demo.lay_out(tmp_path / "demo")
    shutil.copytree(RELEASED_EXAMPLE, example, dirs_exist_ok=True)
    followup(example, None)
    shutil.copytree(example.with_name("example-restricted") / "restricted", project.folder / "restricted")
    shutil.copy(example / "trim.py", project.folder)
    project.set(arms={"A": {}, "B": {"settings": "restricted/settings.json"}})
    commit(project.repo, {"long.txt": "a line\n" * 500})
    patch, _ = roll(measure())
    assert b"excluded.txt" in patch
    whole, _, cut = daily(patch, "cat long.txt", "cd tests", "python3 -m unittest -h").results
    assert whole.text.count("a line") == 500 and "lines cut" in cut.text
