"""`abkit.plan`: the price of an answer, which draws itself."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from abkit.analysis.history.spend import Places
from abkit.analysis.loading.source import Place
from abkit.analysis.power import Outlook
from abkit.analysis.tables.sizes import by_size
from abkit.harness import planning


class PlanResult(Outlook):
    """What an experiment would cost and would be likely to answer. In a notebook it draws itself.

    Attributes:
        effect: The saving that was planned for.
        tasks: The number of tasks that was chosen.
        reps: How often each of them is run.
        options: For each size, its `tasks`, `conversations` and `reps`, each verdict's `chances`, `usd` and `hours`.
        ceiling: The most that a tool could save by trimming Bash output or prose, or None without transcripts.
        basis: A sentence on the runs that the forecast rests on.
        warnings: What the chosen size cannot answer.
        mixes: With a history, the `shares` of cost of the team, of all tasks, and of each task.
        frozen: Whether this call wrote plan.json.
    """

    @property
    def by_size(self) -> pd.DataFrame:
        """One row for each size, in `tasks` and `reps`: the `chance` of the right verdict, its range, and `usd`.

        `abkit.plot.power` draws it.
        """
        return by_size(self)

    def _repr_html_(self) -> str:
        from abkit.report.planning import forecast  # only a notebook should wait for the drawing libraries

        return forecast(self)._repr_html_()


def plan(
    experiment: str | Path,
    *,
    effect: float | None = None,
    source: Place | Sequence[Place] | None = None,
    pilot_tasks: str = "",
    pilot_reps: int = 2,
    spend: bool | Callable[[], bool] = False,
    history: Places = None,
    monthly_usd: float | None = None,
) -> PlanResult | None:
    """Forecast the price and the chance of each verdict for each size of an experiment, and freeze its plan.

    Args:
        experiment: The folder that holds experiment.toml.
        effect: The saving that you care about, as a fraction. A negative one is a rise in cost. The default is what
            the earlier runs, the models' prices or the history say of the tool, or else 0.2.
        source: Earlier runs to take the noise from, as for `abkit.load`. Without them, a pilot runs the baseline.
        pilot_tasks: How many tasks to pilot, or their names with commas between. The default is a sample.
            It takes their whole conversations, and a longest one.
        pilot_reps: How many times the pilot runs each task.
        spend: The pilot is paid for, and the plan frozen, only if this is True, or is a function that returns True.
        history: The team's logs or summaries, as for `abkit.History`. Each task's mix of costs is set beside theirs.
        monthly_usd: What the team spends in a month, to say what the effect is worth. The default is the history's.

    Returns:
        The forecast, as attributes and as `to_dict()`. In a notebook it draws itself. It is None if a pilot is needed
        and was not agreed to.

    Example:
        forecast = abkit.plan("ab/data/rtk", effect=0.15, spend=True)
        print(forecast.tasks, forecast.warnings)
    """
    found = planning.plan(
        experiment,
        effect=effect,
        source=source,
        pilot_tasks=pilot_tasks,
        pilot_reps=pilot_reps,
        spend=spend,
        history=history,
        monthly_usd=monthly_usd,
    )
    if found is None:
        return None
    return PlanResult(**vars(found))
