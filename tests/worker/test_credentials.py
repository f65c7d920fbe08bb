"""What the real CLI can read of made-up credentials, and what is stored of them."""

import json
import stat

import pytest

import abkit
from abkit.errors import AbkitError
from abkit.experiment.config import read_experiment
from abkit.harness.free_check import check
from abkit.worker.local import open_lanes
from abkit.worker.protocol import Job
from tests.made_up_secrets import SHAPED, noise, private_key
from tests.support import FIX, agent, contents, is_task, write_files
from tests.support import abkit as run_abkit

# Each file's text, with {} for a secret that has no shape.
HIDDEN = {
    ".aws/credentials": "[default]\naws_secret_access_key = {}\n",
    ".netrc": "machine git.example.com login me password {}\n",
    ".cache/huggingface/token": "{}",
    ".pgpass": "db.example.com:5432:shop:me:{}\n",
    ".git-credentials": "https://me:{}@git.example.com\n",
    ".config/gh/hosts.yml": "github.com:\n    oauth_token: {}\n",
    ".config/gcloud/application_default_credentials.json": '{{"client_id": "x", "refresh_token": "{}"}}',
    ".kube/config": "users:\n- user:\n    token: {}\n",
    ".config/tool-of-next-year/secrets.toml": 'password = "{} and spaces"\n',
    ".secrets/shop": "{}\n",
    ".ssh/id_ed25519": private_key("{}"),
}
REGISTRIES = {
    ".npmrc": "registry=https://npm.example.com/\n//npm.example.com/:_authToken={}\n",
    ".pypirc": "[pypi]\nusername = me\npassword = {}\n",
    ".cargo/credentials.toml": '[registry]\ntoken = "{}"\n',
    ".m2/settings.xml": "<server><id>ours</id><password>{}</password></server>\n",
    ".docker/config.json": '{{"auths": {{"images.example.com": {{"auth": "{}"}}}}}}',
}


def lay(home, files):
    """Write the files, and return each one's secret. It is made of words, so only the file shows it to be one."""
    secrets = {name: f"plum-{noise(5, 'abcdefgh')}-tree" for name in files}
    secrets |= {name: noise(70) for name in files if name.startswith(".ssh")}  # a key is not made of words
    write_files(home, {name: text.format(secrets[name]) for name, text in files.items()})
    return secrets


def seen_and_stored(project, serve, *commands):
    """Run the agent once, and return what its commands printed and all that would be stored."""
    stand_in = serve(agent(*commands))
    finished, _, graded = project.run_job()
    results = stand_in.seen[-1].results
    return "\n".join(each.text for each in results), finished.transcript.decode() + graded.diff + graded.verify_log


def printing(home, names):
    """Each file is printed by both of its paths, and copied to the workspace."""
    return [f"cat ~/{name} {home}/{name} | tee copy-{number}" for number, name in enumerate(names)]


@pytest.mark.slow
def test_a_collection_stores_no_secret_that_the_agent_prints(project, either_sandbox, serve, machine, export):
    in_files = lay(machine, HIDDEN | REGISTRIES)
    export({f"SETTING_{number}": around.format(secret) for number, (around, secret) in enumerate(SHAPED.values())})
    project.set(verify="env; cat ~/.npmrc; bin/verify")
    stand_in = serve(agent("env | tee env.txt", "; ".join(printing(machine, in_files)), FIX))
    abkit.collect(project.folder, spend=True)

    seen = "".join(each.text for request in filter(is_task, stand_in.seen) for each in request.results)
    readable = REGISTRIES if project.config["sandbox"]["mode"] == "required" else in_files
    assert [name for name, secret in in_files.items() if secret in seen] == list(readable)
    assert [kind for kind, (_, secret) in SHAPED.items() if secret not in seen] == []
    secrets = in_files | {kind: secret for kind, (_, secret) in SHAPED.items()}
    assert [name for name, secret in secrets.items() if secret in project.stored_text] == []
    assert [row["ok"] for row in project.rows] == [True, True]
    for name in ("raw/add-1-A.jsonl", "runs/add-1-A.diff", "runs/add-1-A.verify.log"):
        assert "registry=https://npm.example.com/" in (project.folder / name).read_text()


@pytest.mark.slow
def test_readable_shows_a_file_or_a_folder_and_its_values_are_scrubbed(project, sandbox, serve, machine):
    secrets = lay(machine, HIDDEN | {"vault/db.txt": "{}\n"})
    project.set(sandbox={"readable": ["~/.aws", "~/.netrc", "~/.kube/config", "~/vault"]})
    seen, stored = seen_and_stored(project, serve, *printing(machine, secrets), "cut -d' ' -f6 ~/.netrc")
    shown = [name for name, secret in secrets.items() if secret in seen]
    assert shown == [".aws/credentials", ".netrc", ".kube/config", "vault/db.txt"]
    assert [name for name, secret in secrets.items() if secret in stored] == []


def test_a_readable_path_that_does_not_exist_is_named(project):
    project.set(sandbox={"readable": ["~/.awz"]})
    with pytest.raises(AbkitError, match=r"experiment\.toml: sandbox\.readable names '~/\.awz'"):
        read_experiment(project.folder)


@pytest.mark.slow
def test_a_file_is_hidden_wherever_a_variable_or_a_link_has_put_it(project, sandbox, serve, machine, export):
    names = [
        "models/token",
        "xdg/gh/hosts.yml",
        "work/cluster",
        "work/db",
        "work/account",
        "dotfiles/netrc",
        "work/own",
    ]
    secrets = lay(machine, dict.fromkeys(names, "{}\n"))
    (machine / ".netrc").symlink_to("dotfiles/netrc")
    variables = {"HF_HOME": "models", "XDG_CONFIG_HOME": "xdg", "KUBECONFIG": "work/cluster"}
    variables |= {"DB_PASSWORD_FILE": "work/db", "GOOGLE_APPLICATION_CREDENTIALS": "work/account"}
    export({name: str(machine / path) for name, path in variables.items()})
    project.set(agent={"env": {"SHOP_KEY_FILE": f"{machine}/work/own"}})
    seen, stored = seen_and_stored(project, serve, *printing(machine, secrets))
    assert [name for name, secret in secrets.items() if secret in seen] == ["work/own"]
    assert secrets["work/own"] not in stored


@pytest.mark.slow
def test_a_hidden_file_reads_as_empty_so_that_its_program_goes_on(project, sandbox, serve, machine):
    lay(machine, HIDDEN)
    seen, _ = seen_and_stored(project, serve, "python3 -c 'import netrc; print(netrc.netrc().hosts)'")
    assert seen == "{}"


@pytest.mark.slow
def test_programs_with_such_words_in_their_names_stay_usable(project, sandbox, serve, machine):
    names = [".env/pyvenv.cfg", ".node_modules/next-auth/index.js", ".cache/models/tokenizer.json", ".tool/oauth.py"]
    write_files(machine, dict.fromkeys(names, "there\n"))
    seen, _ = seen_and_stored(project, serve, "cd; cat " + " ".join(names))
    assert seen.split().count("there") == len(names)


@pytest.mark.parametrize(
    ("switch", "shown"),
    [
        ("CLAUDE_CODE_USE_BEDROCK", ".aws/credentials"),
        ("CLAUDE_CODE_USE_VERTEX", ".config/gcloud/application_default_credentials.json"),
    ],
)
def test_the_cloud_that_pays_keeps_its_files_and_no_other_does(project, sandbox, machine, export, switch, shown):
    secrets = lay(machine, HIDDEN)
    export({switch: "1"})
    looks = [f"[ -s ~/{name} ] && echo readable {name}" for name in secrets]
    project.set(verify="; ".join([*looks, f"cat ~/{shown}"]))
    with open_lanes(read_experiment(project.folder)) as lanes:
        lane, start = lanes.lane(), lanes.starts.by_task["add"]
        lane.prepare(start)
        log = lane.verify(start).log
    assert [line.split()[1] for line in log.splitlines() if line.startswith("readable")] == [shown]
    assert "[redacted]" in log and secrets[shown] not in log


@pytest.mark.slow
def test_the_login_that_pays_is_scrubbed_when_the_agent_prints_it(project, either_sandbox, serve, machine, monkeypatch):
    token, servers_token = SHAPED["Claude Code's login"][1], noise(40)
    login = {"accessToken": token, "expiresAt": 4e12, "scopes": ["user:inference"]}
    stored_login = {"claudeAiOauth": login, "mcpOAuth": {"tracker": {"accessToken": servers_token}}}
    write_files(machine, {".claude/.credentials.json": json.dumps(stored_login)})
    project.set(agent={"auth": "subscription"})
    seen, stored = seen_and_stored(project, serve, "cat ~/.claude/.credentials.json")
    assert token in seen and token not in stored and servers_token not in stored


@pytest.mark.slow
def test_only_its_owner_can_read_what_a_kill_would_leave(project, serve):
    (pending := project.folder / "pending").mkdir(mode=0o755)  # as a copy or a clone has it
    serve(agent(f"echo {SHAPED['GitHub token'][1]} > token.txt"))
    with open_lanes(read_experiment(project.folder)) as lanes:
        lanes.worker(1).prepare("add", "A")
        lanes.worker(1).run(Job("1", "add", "A"))
    kept = [pending, *(path for path in contents(pending) if path.name != ".gitignore")]
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in kept}
    assert modes == {"pending": 0o700, "1.tar": 0o600, "1.jsonl": 0o600}


@pytest.mark.slow
def test_a_verify_that_needs_a_hidden_file_is_refused_with_the_fix(project, sandbox, machine):
    lay(machine, HIDDEN)
    project.task("add", solution=project.solution, verify="[ -s ~/.netrc ] && bin/verify")
    project.set(sandbox={"readable": ["~/.netrc"]})
    assert run_abkit("check", project.folder).returncode == 0
    project.set(sandbox={})
    refused = run_abkit("check", project.folder)
    assert refused.returncode == 2 and "list that in sandbox.readable" in refused.stderr


def test_bundlers_password_is_known_and_shell_start_up_files_are_hidden(project, machine):
    write_files(
        machine, {".bundle/config": 'BUNDLE_GEMS__EXAMPLE: "deploy:Maple-Tree-77"\n', ".bashrc": "export A=1\n"}
    )
    with open_lanes(read_experiment(project.folder)) as lanes:
        assert "Maple" not in lanes.machine.scrubber.text("deploy:Maple-Tree-77")
        assert lanes.machine.credentials.hides(machine / ".bashrc")


@pytest.mark.slow
def test_a_task_with_no_solution_whose_verify_needs_a_hidden_file_is_refused(project, machine, sandbox):
    write_files(machine, {".aws/credentials": "[default]\n"})
    project.set(verify="cat ~/.aws/credentials && bin/verify")
    with pytest.raises(abkit.AbkitError, match=r"seems to need ~/\.aws.*sandbox\.readable"):
        check(project.folder)
