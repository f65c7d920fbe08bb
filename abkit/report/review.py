"""A widget for judging pairs of passing diffs blind.

`Material` is the pairs, less what would give an arm away. `ReviewSession` stores judgements while other open copies may
be storing theirs, and `_Screen` is the buttons.
"""

import fcntl
import random
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import ipywidgets as widgets
from markupsafe import Markup

from abkit.analysis.evidence import values_by_pair
from abkit.analysis.source import Source, read_source
from abkit.analysis.verdict import compare
from abkit.errors import AbkitError
from abkit.experiment.judgements import Choice, Judged, PairKey, Review, read_review, write_review
from abkit.experiment.ledger import Key
from abkit.experiment.results import artifact_path
from abkit.report.explore import Prompt, read_prompts
from abkit.report.html import Html, render

_FILE_START = re.compile(r"^(?=diff --git )", re.M)
_FILE_NAME = re.compile(r'diff --git .* "?b/(.*?)"?$', re.M)
_LOCK = "runs/.review.lock"  # in a folder that is never taken for a part of the project
_CHOICES: dict[Choice, str] = {"left": "Left is better", "equal": "About equal", "right": "Right is better"}
_PAUSE_S = 0.8  # longer than a double click

_Diff = list[tuple[str, str]]  # each file's path, and its part of the diff


def review_widget(experiment: str | Path, treatment: str | None, *, pairs: int, seed: int) -> widgets.Widget:
    """Show a seeded sample with arm and order hidden. Each judgement is saved at once, and a review resumes."""
    if pairs < 1:
        raise AbkitError(f"pairs is {pairs}, which leaves no pair to review. Give 1 or more.")
    return _Screen(ReviewSession(read_material(experiment, treatment), pairs, seed)).widget


@dataclass(frozen=True)
class Material:
    """The pairs of an experiment in which both runs passed and left a diff."""

    folder: Path
    arms: tuple[str, str]
    differing: list[PairKey]
    identical: list[PairKey]
    prompts: dict[str, Prompt]  # without the tasks whose files cannot be read
    diffs: dict[Key, str]
    has_left_out: bool  # any file that marks an arm

    def can_show(self, key: PairKey) -> bool:
        """Return whether both of a pair's diffs could be read."""
        return all((*key, arm) in self.diffs for arm in self.arms)


def read_material(experiment: str | Path, treatment: str | None) -> Material:
    """Return what there is to review of this treatment against the baseline."""
    source = read_source(experiment)
    folder = (source.folder or Path(experiment)).resolve()
    evidence = compare(source.runs, treatment=treatment).evidence
    whole = {}
    for run in evidence.runs[["task", "rep", "cond"]].itertuples(index=False, name=None):
        if (path := artifact_path(folder, run[0], run[1], run[2], "diff")).is_file():
            whole[run] = _by_file(path.read_text(encoding="utf-8", errors="replace"))
    marks = _marks(whole, source)
    diffs = {run: "".join(part for path, part in diff if (run, path) not in marks) for run, diff in whole.items()}

    passed = values_by_pair(evidence.runs, evidence.arms, "ok").eq(1).all(axis=1)
    differing: list[PairKey] = []
    identical: list[PairKey] = []
    for task, rep in passed.index[passed]:
        first, second = (diffs.get((task, rep, arm)) for arm in evidence.arms)
        if first is not None and second is not None:
            (identical if first == second else differing).append((task, int(rep)))
    if not differing and not identical:
        raise AbkitError(f"{experiment}: no pair to review. It takes two passing runs, with their diffs in runs/.")
    return Material(folder, evidence.arms, differing, identical, read_prompts(source), diffs, bool(marks))


def _by_file(diff: str) -> _Diff:
    return [(name[1] if (name := _FILE_NAME.match(part)) else "", part) for part in _FILE_START.split(diff)]


def _marks(diffs: dict[Key, _Diff], source: Source) -> set[tuple[Key, str]]:
    """Return each run's files that tell its arm, which are in a place that the other arm never changes.

    Such a file is a tool's if it is hidden or its place recurs, unless the agent itself named it. One that the agent
    names is its work, and stays, unless the arm writes that very file on most tasks.
    """
    runs_at: dict[PurePosixPath, set[Key]] = defaultdict(set)
    changed = [(run, path) for run, diff in diffs.items() for path, _ in diff if path]
    for run, path in changed:
        for place in _places(path):
            runs_at[place].add(run)
    arms_at = {place: {arm for _, _, arm in runs} for place, runs in runs_at.items()}
    most_tasks = max(len({task for task, _, _ in diffs}) / 2, 1)

    marks = set()
    for run, path in changed:
        own = [place for place in _places(path) if len(arms_at[place]) == 1]
        if not own:
            continue
        is_tools = any(place.name.startswith(".") or len(runs_at[place]) > 1 for place in own)
        is_habit = len({task for task, _, _ in runs_at[own[0]]}) > most_tasks
        calls = source.accounts[run].charges if run in source.accounts else []
        is_named = any(own[0].name in f"{call.file} {call.command}" for call in calls)
        if is_habit or (is_tools and not is_named):
            marks.add((run, path))
    return marks


def _places(path: str) -> list[PurePosixPath]:
    """Return a file, and then the folders that hold it."""
    file = PurePosixPath(path)
    return [file, *file.parents[:-1]]


class ReviewSession:
    """One open copy of a review. Each change reads the file again under a lock, and alters only what it names."""

    def __init__(self, material: Material, pairs: int, seed: int) -> None:
        self.material, self.pairs, self.seed = material, pairs, seed
        self._own: list[Judged] = []  # the judgements made in this copy, the latest last
        self.review = self._read()
        stored = read_review(material.folder, material.arms)
        if stored and stored.is_done != self.review.is_done:  # all that was left is skipped, and the report must know
            with _locked(material.folder):
                self._write(self._read())

    @property
    def can_undo(self) -> bool:
        """Whether this copy has a judgement to take back."""
        return bool(self._own) and self.review.can_undo(self._own[-1])

    @property
    def is_as_asked(self) -> bool:
        """Whether the sample is the one that this copy's `pairs` and `seed` ask for."""
        available = {*self.material.differing, *(pair.key for pair in self.review.pairs)}
        return self.review.sample_seed == self.seed and len(self.review.pairs) == min(self.pairs, len(available))

    @property
    def can_redraw(self) -> bool:
        """Whether drawing the sample as asked would change which pairs are left to judge."""
        return not self.is_as_asked and self._redrawn(self.review).pairs != self.review.pairs

    def judge(self, choice: Choice) -> None:
        """Store the judgement of the pair that this copy shows, unless another copy has judged or changed it."""
        shown, pair = self.review, self.review.next_pair
        assert pair is not None
        with _locked(self.material.folder):
            self.review = self._read()
            if pair not in self.review.pairs or self.review.sides(pair) != shown.sides(pair):
                raise AbkitError(
                    "That click was not saved: another open copy had already judged the pair, or changed the sample."
                )
            self._write(self.review.with_choice(pair.key, choice))
        self._own.append(pair.model_copy(update={"choice": choice}))

    def undo(self) -> None:
        """Take back the latest judgement that this copy made."""
        with _locked(self.material.folder):
            self.review = self._read()
            if not self.can_undo:
                raise AbkitError("Nothing was undone: another open copy has finished the review, or changed it.")
            self._write(self.review.with_choice(self._own[-1].key, None))
        self._own.pop()

    def redraw(self) -> None:
        """Keep every judgement, and draw the rest of the sample as this copy asks."""
        with _locked(self.material.folder):
            self._write(self._redrawn(self._read()))

    def _read(self) -> Review:
        """Return the stored review, or else a new one, without the unjudged pairs that have nothing to compare."""
        material = self.material
        review = read_review(material.folder, material.arms)
        if review is None:
            baseline, treatment = material.arms
            review = self._redrawn(Review(baseline=baseline, treatment=treatment, seed=self.seed, pairs=[]))
        kept = [pair for pair in review.pairs if pair.choice or pair.key not in material.identical]
        skipped = set(material.identical) - {pair.key for pair in kept}
        return review.model_copy(update={"pairs": kept, "identical": len(skipped)})

    def _write(self, review: Review) -> None:
        write_review(self.material.folder, review)
        self.review = review

    def _redrawn(self, review: Review) -> Review:
        judged = {pair.key: pair for pair in review.pairs if pair.choice}
        shuffled = random.Random(self.seed).sample(self.material.differing, len(self.material.differing))
        unjudged = [Judged(task=task, rep=rep) for task, rep in shuffled if (task, rep) not in judged]
        room = max(self.pairs - len(judged), 0)
        revealed = len(judged) if review.is_done else review.revealed
        return review.model_copy(
            update={"pairs": [*judged.values(), *unjudged[:room]], "later_seed": self.seed, "revealed": revealed}
        )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep every other process from changing the folder's reviews."""
    with (folder / _LOCK).open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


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
