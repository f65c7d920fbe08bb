import re
import tomllib

import abkit
from abkit import cli, notebook
from abkit.formats.experiment import Config
from tests.support import EXAMPLE, ROOT

REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def test_the_readmes_example_prints_what_it_says(monkeypatch, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    monkeypatch.chdir(ROOT)
    exec(code)
    assert capsys.readouterr().out == code.rpartition("# ")[2]


def test_the_reference_shows_the_real_defaults():
    shown = re.findall(r"```toml\n(.*?)```", REFERENCE, re.S)[0]
    config = Config.model_validate(tomllib.loads(re.sub(r"(?m)^\w+ = [^#\n]*# e\.g\.(;.*)?$", "", shown)))
    assert config.model_dump(exclude_defaults=True).keys() == {"format", "repo", "tasks", "budget_usd", "arms"}


def test_the_reference_names_every_command_option_parameter_and_key():
    commands = [*cli.abkit.commands.values(), *cli.tasks.commands.values()]
    names = [command.name for command in commands] + [
        p.opts[0] for c in commands for p in c.params if p.opts[0][0] == "-"
    ]
    names += [name for path in (ROOT / "notebooks").glob("*.ipynb") for name in notebook.declared(path)]
    names += [*abkit.__all__, *abkit.compare(abkit.load(EXAMPLE)).to_dict()]
    assert [name for name in names if name not in REFERENCE] == []
