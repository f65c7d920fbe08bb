import pytest

from abkit.claude import environment
from abkit.experiment.config import read_experiment
from abkit.worker.local import open_lanes


@pytest.mark.parametrize("place", ["environment", "settings"])
def test_what_a_connection_needs_reaches_a_run_and_the_check_and_nothing_else_does(project, export, place):
    needed = {
        "CLAUDE_CODE_CERT_STORE": "system",
        "CLAUDE_CODE_PROXY_RESOLVES_HOSTS": "1",
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": "our-haiku",
        "ANTHROPIC_SMALL_FAST_MODEL": "our-haiku",
        "AZURE_TENANT_ID": "t",
    }
    export(needed | {"CLAUDE_CODE_EFFORT_LEVEL": "max", "ANTHROPIC_MODEL": "opus"}, place)
    with open_lanes(read_experiment(project.folder)) as lanes:
        env = environment.without_access(lanes.machine.arm_env("B"))
    assert needed.items() <= env.items() and not {"CLAUDE_CODE_EFFORT_LEVEL", "ANTHROPIC_MODEL"} & set(env)


def test_each_variable_that_cannot_be_expanded_gets_one_warning(project):
    known = "$HOME/${ABKIT_LANE}/$ABKIT_EXPERIMENT costs $5 or $$NONE"
    project.set(agent={"env": {"FINE": known, "URL": "db/$ABKIT_LAME/$ABKIT_LAME", "DB_PASSWORD": "my$ecret"}})
    project.treat(env={"FINE": "$URL", "PORT": "${HOME:-80}", "DAY": "$(date)"})
    warnings = environment.unknown_variables(read_experiment(project.folder))
    assert [warning.partition(",")[0] for warning in warnings] == [
        "agent.env.URL holds $ABKIT_LAME",
        "agent.env.DB_PASSWORD holds a $NAME",
        "arms.B.env.PORT holds ${HOME:-80}",
        "arms.B.env.DAY holds $(date)",
    ]
