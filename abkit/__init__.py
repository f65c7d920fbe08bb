"""Does this token-saving tool lower our cost per successful task? A paired A/B for Claude Code.

`History` reads your Claude Code logs, and says for free what is worth testing.
To run an experiment, `plan` prices it and `collect` runs it. Both spend money only if you tell them to.
To judge one, `load` reads its runs as a DataFrame and `compare` gives the verdict:

    runs = abkit.load("data/example")
    abkit.compare(runs).verdict  # "keep", "restrict" or "unknown"

`Results` gives runs, requests and tool calls as DataFrames, and the tables behind every figure. `plot` draws them.
In a notebook, `figure` puts a plot on a page, `Report` gives the report's tables and sections, `Explorer` shows the
runs under controls, and `review` has you judge pairs of diffs blind.
Bad input raises `AbkitError`.

These names are the whole API, and each has its own help. docs/architecture.md maps the code behind them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from abkit import plot
    from abkit.api.report import Explorer, Report
    from abkit.api.results import Results, compare, load
    from abkit.api.running import collect, plan, review
    from abkit.errors import AbkitError
    from abkit.report.figures import figure
    from abkit.screen.history import History

__all__ = [
    "AbkitError",
    "Explorer",
    "History",
    "Report",
    "Results",
    "collect",
    "compare",
    "figure",
    "load",
    "plan",
    "plot",
    "review",
]

# Each name is imported on first use, so that `abkit parse` starts without pandas.
_MODULES = {
    "AbkitError": "abkit.errors",
    "Explorer": "abkit.api.report",
    "History": "abkit.screen.history",
    "Report": "abkit.api.report",
    "Results": "abkit.api.results",
    "collect": "abkit.api.running",
    "compare": "abkit.api.results",
    "figure": "abkit.report.figures",
    "load": "abkit.api.results",
    "plan": "abkit.api.running",
    "review": "abkit.api.running",
}


def __getattr__(name: str) -> object:
    if name == "plot":
        return import_module("abkit.plot")
    if name not in _MODULES:
        raise AttributeError(f"module 'abkit' has no attribute {name!r}")
    if name in ("plan", "collect", "review"):
        import_module("abkit.errors").require_unix(f"abkit.{name}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
