"""A widget for judging pairs of passing diffs blind."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ipywidgets as widgets
from markupsafe import Markup

from abkit.errors import AbkitError
from abkit.formats.judgements import Choice
from abkit.report.html import Html, render
from abkit.report.review.material import read_material
from abkit.report.review.session import ReviewSession

_CHOICES: dict[Choice, str] = {"left": "Left is better", "equal": "About equal", "right": "Right is better"}
_PAUSE_S = 0.8  # longer than a double click


def review_widget(experiment: str | Path, treatment: str | None, *, pairs: int, seed: int) -> widgets.Widget:
    """Show a seeded sample with arm and order hidden. Each judgement is saved at once, and a review resumes."""
    if pairs < 1:
        raise AbkitError(f"pairs is {pairs}, which leaves no pair to review. Give 1 or more.")
    return _Screen(ReviewSession(read_material(experiment, treatment), pairs, seed)).widget


class _Screen:
    """The buttons and the pair that they judge.

    A double click counts once. Each pair has buttons of its own, so a second click that waited for a busy kernel
    comes from a button that is gone. And new buttons are off for a moment, so it cannot land on one of those.
    """

    def __init__(self, session: ReviewSession) -> None:
        self._session = session
        self._buttons = widgets.HBox(layout={"flex_flow": "row wrap"})
        self._view = widgets.HTML()
        self.widget = widgets.VBox([self._buttons, self._view])
        _enable(self._draw(problem=""))

    def _click(self, action: Callable[[], None], button: widgets.Button) -> None:
        if button not in self._buttons.children:
            return
        problem = ""
        try:
            action()
        except AbkitError as error:  # JupyterLab would hide an error that is raised here
            problem = str(error)
        except OSError as error:
            problem = f"That click was not saved ({error.strerror}). Check that you can write to the experiment."
        timer = threading.Timer(_PAUSE_S, _enable, [self._draw(problem)])
        timer.daemon = True
        timer.start()

    def _draw(self, problem: str) -> list[widgets.Button]:
        """Show the review as it stands with every button off, and return the buttons that may be turned on."""
        session = self._session
        shown, usable = [], []
        if pair := session.review.next_pair:
            offered = _CHOICES if session.material.can_show(pair.key) else {}
            choices = [self._button(label, partial(session.judge, choice)) for choice, label in offered.items()]
            undo = self._button("Undo", session.undo)
            undo.layout.margin = "2px 2px 2px 2em"
            shown, usable = [*choices, undo], choices
            if session.can_undo:
                usable.append(undo)
        if session.can_redraw:
            redraw = self._button(f"Use pairs={session.pairs}, seed={session.seed}", session.redraw)
            shown.append(redraw)
            usable.append(redraw)
        notices = render("review", "notices", session=session, problem=problem)
        self._view.value = Html(notices + self._body())._repr_html_()
        self._buttons.children = shown
        return usable

    def _body(self) -> Markup:
        review, material = self._session.review, self._session.material
        pair = review.next_pair
        if pair is None:
            return render("review", "tally", review=review)
        if not material.can_show(pair.key):  # the name of the file would give an arm away
            missing = f"A diff of {pair.task}, repetition {pair.rep}, is not in {material.folder / 'runs'}."
            return render("parts", "banner", text=f"{missing} Restore it, and run this cell again.")
        diffs = [material.diffs[*pair.key, arm] for arm in review.sides(pair)]
        prompt = material.prompts.get(pair.task)
        return render(
            "review",
            "blind",
            review=review,
            task=pair.task,
            prompt=prompt,
            diffs=diffs,
            has_left_out=material.has_left_out,
        )

    def _button(self, label: str, action: Callable[[], None]) -> widgets.Button:
        button = widgets.Button(description=label, disabled=True, layout={"width": "auto", "min_width": "9em"})
        button.on_click(partial(self._click, action))
        return button


def _enable(buttons: list[widgets.Button]) -> None:
    for button in buttons:
        button.disabled = False
