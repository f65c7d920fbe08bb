"""The docs say what the code does: nothing is left out, and nothing is made up."""

import re
import tomllib

import click
import pytest

import abkit
from abkit import cli, notebook
from abkit.experiment.config import Agent, Arm, Cache, Cluster, Config, Decision, Sandbox
from tests.support import EXAMPLE, ROOT

REFERENCE = (ROOT / "docs" / "reference.md").read_text()
EXPERIMENT_TOML = re.findall(r"```toml\n(.*?)```", REFERENCE, re.S)[0]


def table(heading):
    """Return the rows of the reference's table whose first heading is this, each as its two cells."""
    (body,) = re.findall(rf"^\| {re.escape(heading)} \|.*\n\|[-|]+\n((?:\|.*\n)+)", REFERENCE, re.M)
    return [re.split(r"(?<!\\)\|", line)[1:3] for line in body.splitlines()]


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


def commands_in(group, words=()):
    """Return every command by its full name, such as `tasks mine`."""
    found = {}
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            found |= commands_in(command, (*words, name))
        else:
            found[" ".join((*words, name))] = command
    return found


def documented_usages():
    """Return each command's usage from its own row, with the options that a sentence says it also takes."""
    usages = {}
    for first_cell, _ in table("Command"):
        name, usage = re.fullmatch(r"abkit ([a-z]+(?: [a-z]+)?)(.*)", code_in(first_cell)[0]).groups()
        usages[name] = usage
    for names, options in re.findall(r"^(`.*`) also take ([^.]*)\.", REFERENCE, re.M):
        for name in code_in(names):
            usages[name] += " " + " ".join(code_in(options))
    return usages


def keys_of(model):
    return {field.alias or name for name, field in model.model_fields.items()}


COMMANDS = commands_in(cli.abkit)


@pytest.fixture(scope="module")
def verdict_json():
    return abkit.compare(abkit.load(EXAMPLE)).to_dict()


def test_the_readmes_example_prints_what_it_says(monkeypatch, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    monkeypatch.chdir(ROOT)
    exec(code)
    assert capsys.readouterr().out == code.rpartition("# ")[2]


def test_the_references_example_saves_a_plot_and_its_numbers(monkeypatch, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", REFERENCE, re.S)
    monkeypatch.chdir(tmp_path)
    exec(code.replace("data/example", str(EXAMPLE)), {"abkit": abkit})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["forest.csv", "forest.png"]


def test_each_plot_has_a_row():
    assert set(re.findall(r"`(\w+)` \|$", REFERENCE.split("| Table |")[1].split("\n\n")[0], re.M)) == set(
        abkit.plot.__all__
    )


def test_each_command_has_a_row_and_each_row_a_command():
    assert documented_usages().keys() == COMMANDS.keys()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_row_has_its_options_and_no_others(name):
    options = {parameter.opts[0] for parameter in COMMANDS[name].params if isinstance(parameter, click.Option)}
    assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", documented_usages()[name])) == options


def test_each_notebooks_row_has_its_parameters_and_no_others():
    documented = {code_in(name)[0]: set(code_in(parameters)) for name, parameters in table("Notebook")}
    assert documented == {path.stem: set(notebook.declared(path)) for path in (ROOT / "notebooks").glob("*.ipynb")}


def test_the_public_names_are_those_with_a_row():
    documented = {call.partition("(")[0] for calls, _ in table("Name") for call in code_in(calls)}
    assert documented == set(abkit.__all__)


def test_the_keys_of_a_verdict_are_those_with_a_row(verdict_json):
    documented = {key for keys, _ in table("Key of `verdict --json`") for key in code_in(keys)}
    assert documented == verdict_json.keys() - {"confidence"}  # which the row of the intervals describes


def test_a_verdict_keys_row_has_its_inner_keys_and_no_others(verdict_json):
    documented = {key: set(code_in(value)) for keys, value in table("Key of `verdict --json`") for key in code_in(keys)}
    assert documented["arms"] == verdict_json["arms"]["trim"].keys()
    assert documented["paired"] == verdict_json["paired"].keys()
    assert documented["tasks"] == verdict_json["tasks"][0].keys()
    assert documented["cost_share"] == verdict_json["cost_share"]["trim"].keys()
    for interval in ("cost_ratio", "cost_ratio_new_tasks", "success_delta"):
        assert documented[interval] == {*verdict_json[interval], "confidence"}
    assert "confidence" in verdict_json


def test_each_table_of_an_experiment_is_shown_with_its_keys_and_no_others():
    shown = tomllib.loads(EXPERIMENT_TOML)
    assert shown.keys() == keys_of(Config)
    tables = {"agent": Agent, "cache": Cache, "sandbox": Sandbox, "cluster": Cluster, "decision": Decision}
    for name, model in tables.items():
        assert shown[name].keys() == keys_of(model)
    in_example = {key for arm in shown["arms"].values() for key in arm}
    in_rows = {key for keys, _ in table("Other keys of an arm") for key in code_in(keys)}
    assert in_example | in_rows == keys_of(Arm)


def test_the_reference_shows_the_real_defaults():
    without_examples = re.sub(r"(?m)^\w+ = [^#\n]*# e\.g\.(;.*)?$", "", EXPERIMENT_TOML)
    config = Config.model_validate(tomllib.loads(without_examples))
    assert config.model_dump(exclude_defaults=True).keys() == {"format", "repo", "tasks", "budget_usd", "arms"}
