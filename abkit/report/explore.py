"""Widgets for exploring runs: by metric, arms and tasks, and one pair at a time."""

import os
from typing import Any, NamedTuple

import ipywidgets as widgets
from markupsafe import Markup

from abkit import plot
from abkit.analysis import tables
from abkit.analysis.cautions import before_exploring
from abkit.analysis.evidence import Evidence, measured, values_by_pair
from abkit.analysis.source import Source
from abkit.analysis.tables import COST, EFFORT, ranked
from abkit.analysis.verdict import compare_all
from abkit.claude.stream import parse
from abkit.errors import AbkitError
from abkit.experiment.config import Experiment, read_config
from abkit.experiment.results import artifact_path
from abkit.experiment.table import tidy
from abkit.experiment.tasks import read_tasks
from abkit.experiment.text import digest
from abkit.report.figures import figure
from abkit.report.html import Html, nothing, render
from abkit.stats.estimate import ALPHA


class Prompt(NamedTuple):
    """A task's prompt, as its file has it now."""

    text: str
    has_changed: bool  # since the plan was frozen


def read_prompts(source: Source) -> dict[str, Prompt]:
    """Return the prompts by task. Results are often shared without their tasks, so a missing file is no error."""
    if source.folder is None:
        return {}
    try:
        experiment = Experiment(source.folder.resolve(), read_config(source.folder), tasks=[])
    except AbkitError:
        return {}
    frozen = source.plan.fingerprint if source.plan else {}
    prompts = {}
    for place in experiment.config.tasks:
        try:
            tasks = read_tasks([experiment.path(place)])
        except AbkitError:
            continue
        for task in tasks:
            planned = frozen.get(f"task {task.name}: the prompt")
            prompts[task.name] = Prompt(task.prompt, has_changed=planned not in (None, digest(task.prompt)))
    return prompts


class RunViews:
    """Views of a source that follow one choice of arms and tasks. They describe, and give no verdict."""

    def __init__(self, source: Source, baseline: str | None, treatment: str | None) -> None:
        self._source = source
        self._runs = tidy(self._source.runs)
        comparisons = ranked(compare_all(self._source.runs, baseline, treatment, {}))
        self._cautions = before_exploring(comparisons)
        arms = list(dict.fromkeys([*comparisons[0].evidence.arms, *self._runs["cond"]]))
        self._prompts = read_prompts(source)
        tasks = sorted(self._runs["task"].unique())
        metrics = [COST, *(metric for metric in EFFORT if self._runs[metric.column].notna().any())]
        self._metric = widgets.Dropdown(description="Metric", options=[(metric.name, metric) for metric in metrics])
        self._baseline = widgets.Dropdown(description="Baseline", options=arms)
        self._treatment = widgets.Dropdown(description="Treatment", options=arms, value=arms[1])
        self._tasks = widgets.SelectMultiple(
            description="Tasks", options=tasks, value=tasks, rows=min(max(len(tasks), 1), 6)
        )

    def figures(self) -> widgets.Widget:
        """Return distributions, a forest plot and paired differences, under controls for the metric, arms and tasks."""
        view = widgets.HTML()

        def draw(_: Any = None) -> None:
            banners = Markup().join(render("parts", "banner", text=caution) for caution in self._cautions)
            view.value = Html(banners + self._figures())._repr_html_()

        for control in (self._metric, self._baseline, self._treatment, self._tasks):
            control.observe(draw, "value")
        draw()
        return widgets.VBox(
            [widgets.HBox([widgets.VBox([self._metric, self._baseline, self._treatment]), self._tasks]), view]
        )

    def pair(self) -> widgets.Widget:
        """Return one pair's two runs side by side. The pairs whose costs differ most come first."""
        choice, view = widgets.Dropdown(description="Pair", layout={"width": "36em"}), widgets.HTML()

        def draw(_: Any = None) -> None:
            sides = [self._side(arm, *choice.value) for arm in self._arms] if choice.value else []
            prompt = self._prompts.get(choice.value[0]) if choice.value else None
            view.value = Html(render("runs", "side_by_side", sides=sides, prompt=prompt))._repr_html_()

        def offer(_: Any = None) -> None:
            costs = values_by_pair(self._chosen(), self._arms, "cost_usd")
            gaps = (costs["treatment"] - costs["baseline"]).abs().sort_values(ascending=False)
            choice.options = [(f"{task}, repetition {rep}", (task, rep)) for task, rep in gaps.index]
            choice.index = 0 if len(gaps) else None
            draw()

        choice.observe(draw, "value")
        for control in (self._baseline, self._treatment, self._tasks):
            control.observe(offer, "value")
        offer()
        return widgets.VBox([choice, view])

    @property
    def _arms(self) -> tuple[str, str]:
        return self._baseline.value, self._treatment.value

    def _chosen(self) -> Any:
        return self._runs[self._runs["cond"].isin(self._arms) & self._runs["task"].isin(self._tasks.value)]

    def _figures(self) -> Markup:
        metric = self._metric.value
        evidence = Evidence(measured(self._chosen(), metric.column), self._arms)
        if not evidence.tasks:
            return nothing("Choose two different arms, and a task that both ran.")
        figures = [
            figure(plot.distributions, tables.runs(evidence), metric.column),
            figure(plot.forest, tables.by_task(evidence, ALPHA, metric)),
            figure(plot.differences, tables.by_pair(evidence, {}, metric), unit=metric.column),
        ]
        return Markup().join(each.body for each in figures)

    def _side(self, arm: str, task: str, rep: int) -> dict[str, Any]:
        runs, folder = self._runs, self._source.folder
        row = runs[(runs["task"] == task) & (runs["rep"] == rep) & (runs["cond"] == arm)].iloc[0]
        transcript = self._source.transcripts.get((task, rep, arm))
        diff = artifact_path(folder, task, rep, arm, "diff") if folder else None
        account = self._source.accounts.get((task, rep, arm))
        turns = []
        if transcript and account:
            charges = iter(account.charges)  # in the order of the calls
            for request, priced in zip(parse(transcript, keep_text=True).requests, account.requests, strict=True):
                calls = [(call, next(charges).usd) for call in request.calls]
                turns.append({"text": request.text, "usd": priced.cost_usd, "calls": calls})
        return {
            "arm": arm,
            "row": row,
            "turns": turns,
            "diff": diff.read_text(encoding="utf-8", errors="replace") if diff and os.path.isfile(diff) else "",
        }
