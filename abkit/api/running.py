"""`abkit.plan`, `abkit.collect` and `abkit.review`: price an experiment, run it, and judge its work blind."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from abkit.analysis.power import Outlook
from abkit.analysis.source import Place
from abkit.errors import AbkitError
from abkit.harness import collection, planning
from abkit.screen.bill import read_bill
from abkit.screen.spend import Places

if TYPE_CHECKING:
    from ipywidgets import Widget


class PlanResult(Outlook):
    """A forecast that draws itself in a notebook, which the harness that makes it cannot do."""

    __doc__ = Outlook.__doc__

    def _repr_html_(self) -> str:
        from abkit.report.sections import forecast  # only a notebook should wait for the drawing libraries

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
        team=read_bill(history, monthly_usd),
    )
    if found is None:
        return None
    return PlanResult(**vars(found))


def collect(
    experiment: str | Path,
    *,
    spend: bool | Callable[[], bool] = False,
    jobs: int = 1,
    cluster: Any = None,
    insecure: bool = False,
) -> None:
    """Check an experiment for free and show its price. Then, if you agree to spend, run it or resume it.

    Args:
        experiment: The folder that holds experiment.toml.
        spend: Money is spent only if this is True, or is a function that returns True once the price is shown.
        jobs: How many pairs to run side by side on this machine.
        cluster: A Dask scheduler's address, or a `distributed.Client`. Each thread of its workers then runs one pair
            at a time. This needs `abkit[cluster]`.
        insecure: Allow a cluster whose network is not encrypted.

    Returns:
        Nothing. Each run is stored in the folder as it finishes, and `abkit.load` reads them.

    Example:
        abkit.collect("ab/data/rtk")  # only shows the price
        abkit.collect("ab/data/rtk", spend=True, jobs=4)
        abkit.collect("ab/data/rtk", spend=True, cluster="tls://scheduler:8786")
    """
    if cluster is None:
        collection.collect(experiment, spend, jobs)
    elif jobs != 1:
        raise AbkitError("On a cluster, each worker's --nthreads says how many pairs it runs at once. Leave jobs out.")
    else:
        from abkit.cluster.dispatch import collect_on_cluster

        collect_on_cluster(experiment, spend, cluster, insecure)


def review(experiment: str | Path, treatment: str | None = None, *, pairs: int = 10, seed: int = 0) -> "Widget":
    """Show the diffs of pairs in which both runs passed, with the arms hidden, for you to say which is better.

    Args:
        experiment: The experiment's folder.
        treatment: The arm to review against the baseline. It must be named if there are several.
        pairs: How many pairs to sample. Pairs with identical diffs are skipped.
        seed: The seed of the sample and of the sides that the arms are shown on. If `pairs` or `seed` differs from
            the saved review's, the widget says so, and offers to draw the unjudged pairs again.

    Returns:
        A widget. Each judgement is saved at once, so a review resumes, and the report shows the tally.
        You can undo your judgements until the last pair reveals the arms.

    Example:
        >>> widget = abkit.review("data/example", pairs=5)
    """
    from abkit.report.review import review_widget  # only a notebook should wait for the widgets

    return review_widget(experiment, treatment, pairs=pairs, seed=seed)
