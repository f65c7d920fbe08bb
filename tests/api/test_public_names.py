import doctest
import inspect
import subprocess
import sys
from operator import attrgetter

import pytest

import abkit
from abkit.harness import collection, planning
from tests.support import EXAMPLE, ROOT

PLOTS = [f"plot.{name}" for name in abkit.plot.__all__]


@pytest.mark.parametrize("name", [*sorted(set(abkit.__all__) - {"AbkitError", "plot"}), *PLOTS])
def test_the_help_gives_every_argument_the_result_and_an_example(name):
    public = attrgetter(name)(abkit)
    arguments, result = public.__doc__.split("Args:")[1].split("Returns:")
    assert [argument for argument in inspect.signature(public).parameters if argument not in arguments] == []
    assert f"abkit.{name}(" in result.split("Example:")[1]


@pytest.mark.parametrize(
    "name",
    [
        "load",
        "compare",
        "Report",
        "Explorer",
        "review",
        "Results",
        "Results.ranking",
        "Results.compare",
        "figure",
        "plot.forest",
    ],
)
def test_an_example_that_costs_nothing_prints_what_it_says(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    example = doctest.DocTestParser().get_doctest(attrgetter(name)(abkit).__doc__, {"abkit": abkit}, name, None, None)
    outcome = doctest.DocTestRunner(verbose=False).run(example)
    assert outcome.attempted and not outcome.failed


def test_plan_and_collect_take_the_harnesss_arguments_and_defaults():
    for public, inner in [(abkit.plan, planning.plan), (abkit.collect, collection.collect)]:
        shown, own = inspect.signature(public).parameters, inspect.signature(inner).parameters
        assert all(shown[name].default == own[name].default for name in own.keys() - {"team"})


@pytest.mark.slow
def test_a_verdict_imports_no_drawing_library_and_no_slow_statistics():
    script = f"""
import sys, abkit, abkit.cli
abkit.cli.abkit(["verdict", {str(EXAMPLE)!r}, "--json"], standalone_mode=False)
abkit.compare(abkit.load({str(EXAMPLE)!r}))
print({{"matplotlib", "jinja2", "ipywidgets", "scipy.stats", "scipy.optimize"}} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "set()"
