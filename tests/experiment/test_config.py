import pytest

from abkit.errors import AbkitError
from abkit.experiment.config import read_experiment

TOML = 'format = 1\nrepo = "."\ntasks = "my/tasks"\nbudget_usd = 5\n[arms.A]\n[arms.B]\nplacebo = true\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "my" / "tasks").mkdir(parents=True)
    (tmp_path / "my" / "tasks" / "t.md").write_text("Go")

    def read(text, encoding="utf-8"):
        (tmp_path / "experiment.toml").write_bytes(text.encode(encoding))
        return read_experiment(tmp_path)

    return read


def test_only_five_things_are_required(read):
    experiment = read(TOML)
    config = experiment.config
    assert (experiment.baseline, config.reps, config.verify, config.agent.max_turns) == ("A", None, "bin/verify", 40)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_written_on_windows_reads_like_a_clean_one(read, encoding):
    assert read(TOML.replace('"my/tasks"', "'my\\tasks'").replace("\n", "\r\n"), encoding) == read(TOML)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("placebo", "placeb", "line 7: unknown key 'arms.B.placeb'. Did you mean 'placebo'"),
        ("budget_usd", "budget", "line 4: unknown key 'budget'. Did you mean 'budget_usd'"),
        ("= true", "= true\nreps = 4", r"line 8: unknown key 'arms.B.reps'. It belongs above the first \[table\]"),
        ("= true", "= true\nproject_config = true", r"line 8: .* It belongs under \[agent\]\.$"),
        ("= 5", '= 5\ninstall = "x"', r"line 5: .* It belongs under \[arms.NAME\]"),
        ("= 5", "= -5", "line 4: budget_usd is -5"),
        ("= 5", "= nan", "line 4: budget_usd is nan"),
        ("= 5", "= 5\ncommit = 1234e56", "line 5: commit is .* put it in quotes"),
        ("= 5", '= 5\nexclude = ["../x"]', "line 5: exclude is '../x'"),
        ("format = 1", 'format = "1"', "Write that plain number"),
        ("format = 1", "format = 2", "format is 2.*Upgrade"),
        ("my/tasks", "my\\tasks", "line 3: .*with / in place of"),
        ('"."', "“.”", "line 2.*curly quotes"),
        ("placebo = true", 'install = "tool --name “x”"', "line 7: arms.B.install .*curly quotes"),
        ("placebo = true", 'install = "tool\xa0init"', "line 7: arms.B.install .*non-breaking space"),
        ("my/tasks", "nowhere", "tasks names 'nowhere'"),
        ("[arms.A]\n", "", "needs two arms"),
        ("[arms.A]", '[arms."a/b"]', "rename 'a/b'"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(read, old, new, message):
    with pytest.raises(AbkitError, match=f"experiment.toml.*{message}"):
        read(TOML.replace(old, new))
