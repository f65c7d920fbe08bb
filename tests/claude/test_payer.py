import json

import pytest

from abkit.claude import environment
from abkit.claude.payer import find_payer, login_kind
from abkit.errors import AbkitError
from abkit.experiment.config import read_experiment
from tests.support import write_files


def payer_of(project):
    experiment = read_experiment(project.folder)
    env = environment.inherited(experiment)
    cli = [experiment.config.agent.command]
    return find_payer(experiment, env, lambda: login_kind(cli, env | environment.pinned(experiment)))


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}, "Amazon Bedrock"),
        ({"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "p", "CLOUD_ML_REGION": "r"}, "Vertex"),
        ({"CLAUDE_CODE_USE_MANTLE": "true"}, "Mantle"),
        ({"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1", "ANTHROPIC_AWS_WORKSPACE_ID": "w"}, "Platform on AWS"),
        ({"CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "1", "ANTHROPIC_GOOGLE_CLOUD_PROJECT": "p"}, "on Google Cloud"),
        ({"CLAUDE_CODE_USE_GATEWAY": "1", "ANTHROPIC_AUTH_TOKEN": "t"}, "organisation's gateway"),
        ({"CLAUDE_CODE_USE_BEDROCK": "no", "ANTHROPIC_API_KEY": "k", "ANTHROPIC_PROFILE": "p"}, "the key in"),
        ({"ANTHROPIC_BASE_URL": "https://me:pw@gate.example", "ANTHROPIC_AUTH_TOKEN": "t"}, "through gate.example."),
    ],
)
@pytest.mark.parametrize("place", ["environment", "settings"])
def test_a_payer_that_bills_is_named_and_reaches_runs_but_not_the_check(project, export, variables, name, place):
    export(variables, place)
    payer, env = payer_of(project), environment.inherited(read_experiment(project.folder))
    assert name in str(payer) and not payer.notional
    assert variables.items() <= env.items()
    assert not any(name.startswith(("CLAUDE", "ANTHROPIC")) for name in environment.without_access(env))


def test_asking_for_the_subscription_drops_every_other_payer(project, export):
    export(
        dict.fromkeys(
            [*environment.PROVIDERS, *environment.PROFILES, *environment.KEYS, "CLAUDE_CODE_OAUTH_TOKEN"], "1"
        )
    )
    project.set(agent={"auth": "subscription"})
    assert payer_of(project).notional
    assert set(filter(environment.is_access, environment.inherited(read_experiment(project.folder)))) == {
        "CLAUDE_CODE_OAUTH_TOKEN"
    }


def test_a_console_login_is_not_billed_in_place_of_the_subscription(project, machine):
    write_files(machine, {".claude.json": json.dumps({"primaryApiKey": "sk-ant-api03-made-up"})})
    project.set(agent={"auth": "subscription"})
    with pytest.raises(AbkitError, match=r"Console account .* would be billed"):
        payer_of(project)


def test_no_login_is_not_called_a_subscription(project):
    payer = payer_of(project)
    assert "not logged in" in str(payer) and not payer.notional


def test_a_cli_that_cannot_say_who_pays_is_not_called_a_subscription(project):
    project.set(agent={"command": "false"})
    assert str(payer_of(project)) == "the account that Claude Code is logged in to."


def test_a_key_helper_is_not_silently_swapped_for_a_login(project, machine):
    write_files(machine, {".claude/settings.json": '{"apiKeyHelper": "vault read"}'})
    with pytest.raises(AbkitError, match="apiKeyHelper"):
        payer_of(project)
