"""Does this token-saving tool lower our cost per successful task? A paired A/B for Claude Code.

Data flows one way: tasks and experiment.toml → harness → files on disk → analysis → report.

- `files`: one module for each kind of file that is read or stored.
- `harness`: runs the agent (`plan`, `collect`); `standin` lets it do so for free.
- `source`: turns stored files into a table of runs (`load`).
- `analysis`: pure functions from runs to a verdict (`compare`).
- `report`: pages and widgets (`Report`, `Explorer`, `review`).
- `kit`: lays the kit in a repository, mines tasks, and writes follow-ups.
- `cli` and `notebook`: the command line, and papermill.

The names in `__all__` are the whole API. They load on first use, so that `abkit parse` starts without pandas.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from abkit.analysis.loading.source import load
    from abkit.analysis.verdict import compare
    from abkit.errors import AbkitError
    from abkit.harness.collection import collect
    from abkit.harness.planning import plan
    from abkit.report.blind_review import review
    from abkit.report.explore import Explorer
    from abkit.report.sections import Report

__all__ = ["AbkitError", "Explorer", "Report", "collect", "compare", "load", "plan", "review"]

_HOMES = {
    "AbkitError": "errors",
    "Explorer": "report.explore",
    "Report": "report.sections",
    "collect": "harness.collection",
    "compare": "analysis.verdict",
    "load": "analysis.loading.source",
    "plan": "harness.planning",
    "review": "report.blind_review",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'abkit' has no attribute {name!r}")
    return getattr(import_module(f"abkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
