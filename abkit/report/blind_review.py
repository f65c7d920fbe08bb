"""A widget for judging pairs of passing diffs blind."""

import random
from pathlib import Path

import ipywidgets as widgets

from abkit.analysis import describe
from abkit.analysis.loading.source import read_source
from abkit.analysis.verdict import compare
from abkit.errors import AbkitError
from abkit.formats.judgements import Choice, Judged, Review, read_review, write_review
from abkit.formats.table.results import artifact_path
from abkit.report.html import Html, render

_BUTTONS: dict[Choice, str] = {"left": "Left is better", "equal": "About equal", "right": "Right is better"}


def review_widget(experiment: str | Path, treatment: str | None, *, pairs: int, seed: int) -> widgets.Widget:
    """Show a seeded sample with arm and order hidden. Each judgement is saved at once, and a review resumes."""
    source = read_source(experiment)
    folder, evidence = source.folder or Path(experiment), compare(source.runs, treatment=treatment).evidence
    passed = describe.by_pair(evidence.runs, evidence.arms, "ok").eq(1).all(axis=1)
    both = [
        key
        for key in passed.index[passed]
        if all(artifact_path(folder, key[0], key[1], arm, "diff").exists() for arm in evidence.arms)
    ]
    if not both or pairs < 1:
        raise AbkitError(f"{experiment}: no pair to review. It takes two passing runs, with their diffs in runs/.")
    sample = [Judged(task=task, rep=int(rep)) for task, rep in random.Random(seed).sample(both, min(pairs, len(both)))]
    state = read_review(folder, evidence.arms) or Review(
        baseline=evidence.arms[0], treatment=evidence.arms[1], seed=seed, pairs=sample
    )
    view, buttons = widgets.HTML(), widgets.HBox([widgets.Button(description=label) for label in _BUTTONS.values()])

    def draw() -> None:
        if state.is_done:
            buttons.layout.display = "none"
            view.value = Html(render("runs", "tally", text=state.tally()))._repr_html_()
            return
        pair = state.pairs[state.judged]
        paths = [artifact_path(folder, pair.task, pair.rep, arm, "diff") for arm in state.sides(pair)]
        diffs = [path.read_text(encoding="utf-8", errors="replace") for path in paths]
        view.value = Html(
            render("runs", "blind", number=state.judged + 1, total=len(state.pairs), task=pair.task, diffs=diffs)
        )._repr_html_()

    def judge(button: widgets.Button) -> None:
        if not state.is_done:
            choice = next(choice for choice, label in _BUTTONS.items() if label == button.description)
            state.pairs[state.judged] = state.pairs[state.judged].model_copy(update={"choice": choice})
            write_review(folder, state)
            draw()

    for button in buttons.children:
        button.on_click(judge)
    draw()
    return widgets.VBox([buttons, view])
