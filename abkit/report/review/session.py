"""Change a blind review on behalf of one open copy, while other copies may be changing it too."""

import fcntl
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from abkit.errors import AbkitError
from abkit.formats.judgements import Choice, Judged, Review, read_review, write_review
from abkit.report.review.material import Material

_LOCK = "runs/.review.lock"  # in a folder that is never taken for a part of the project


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
