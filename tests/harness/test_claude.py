import json

import pytest

from abkit.errors import AbkitError
from abkit.files.experiment import read_experiment
from abkit.harness import claude
from tests.support import write_files


@pytest.mark.parametrize(
    ("variables", "payer"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}, "Amazon Bedrock"),
        ({"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "p", "CLOUD_ML_REGION": "r"}, "Vertex"),
        (
            {"ANTHROPIC_BASE_URL": "https://me:pw@gateway.example", "ANTHROPIC_AUTH_TOKEN": "t"},
            "through gateway.example.",
        ),
    ],
)
@pytest.mark.parametrize("place", ["environment", "settings"])
def test_who_pays_passes_through(project, machine, monkeypatch, variables, payer, place):
    everything = variables | {"CLAUDE_CODE_EFFORT_LEVEL": "max"}
    if place == "settings":
        write_files(machine, {".claude/settings.json": json.dumps({"env": everything})})
    for name, value in everything.items() if place == "environment" else ():
        monkeypatch.setenv(name, value)
    experiment = read_experiment(project.folder)
    env = claude.inherited(experiment)
    assert variables.items() <= env.items() and "CLAUDE_CODE_EFFORT_LEVEL" not in env
    assert payer in str(claude.payer(experiment, env))
    assert not any(name.startswith(("CLAUDE", "ANTHROPIC")) for name in claude.without_access(env))


def test_a_key_helper_is_not_silently_swapped_for_a_login(project, machine):
    write_files(machine, {".claude/settings.json": '{"apiKeyHelper": "vault read"}'})
    with pytest.raises(AbkitError, match="apiKeyHelper"):
        claude.payer(read_experiment(project.folder), {})


def test_rules_as_text_and_in_a_file_are_joined_since_the_cli_would_keep_only_one(project):
    (project.folder / "rules.md").write_text("From the file.")
    project.treat(append_system_prompt="As text.", append_system_prompt_file="rules.md")
    assert claude.read_setup(read_experiment(project.folder), "B").rules == "As text.\n\nFrom the file."
