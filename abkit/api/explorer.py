"""`abkit.Explorer`: look at the runs under controls."""

from collections.abc import Sequence

from ipywidgets import Widget

from abkit.analysis.loading.source import Place, read_source
from abkit.report.explore import RunViews


class Explorer:
    """Widgets that describe an experiment's runs, and give no verdict. They follow one choice of arms and tasks.

    Args:
        source: An experiment folder, a results file or Harbor jobs, as for `abkit.load`.
        baseline, treatment: The arms to start with, as for `compare` of `abkit.Results`.

    Returns:
        An object whose methods each return a widget, for a notebook to show.

    Example:
        >>> explorer = abkit.Explorer("data/example")
        >>> widget = explorer.figures()
    """

    def __init__(
        self, source: Place | Sequence[Place], baseline: str | None = None, treatment: str | None = None
    ) -> None:
        self._views = RunViews(read_source(source), baseline, treatment)

    def figures(self) -> Widget:
        """Return distributions, a forest plot and paired differences, under controls for the metric, arms and tasks."""
        return self._views.figures()

    def pair(self) -> Widget:
        """Return one pair's two runs side by side. The pairs whose costs differ most come first."""
        return self._views.pair()
