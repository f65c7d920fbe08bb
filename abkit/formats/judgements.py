"""Read and write review.json: the blind judgements of diffs."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Literal

from abkit.formats.schema import Stored, read_stored, write_stored
from abkit.formats.text import FORMAT

NAME = "review.json"
Choice = Literal["left", "right", "equal"]


class Judged(Stored):
    """One pair in a review, with the side that was judged better, once it is judged."""

    task: str
    rep: int
    choice: Choice | None = None


class Review(Stored):
    """A blind review of one treatment's diffs against the baseline's."""

    baseline: str
    treatment: str
    seed: int
    pairs: list[Judged]

    @property
    def judged(self) -> int:
        """How many pairs have been judged."""
        return sum(pair.choice is not None for pair in self.pairs)

    @property
    def is_done(self) -> bool:
        """Whether every pair has been judged."""
        return self.judged == len(self.pairs)

    def sides(self, pair: Judged) -> tuple[str, str]:
        """Return the arms on the left and on the right. They follow from the seed, so the file does not show them."""
        random_byte = hashlib.sha256(f"{self.seed} {pair.task} {pair.rep}".encode()).digest()[0]
        if random_byte % 2:
            return self.treatment, self.baseline
        return self.baseline, self.treatment

    def tally(self) -> str:
        """Return a sentence with the result, or with the progress while pairs are left to judge."""
        if not self.is_done:
            return f"A blind review is under way: {self.judged} of {len(self.pairs)} pairs are judged."
        better: Counter[str] = Counter()
        for pair in self.pairs:
            left, right = self.sides(pair)
            if pair.choice == "left":
                better[left] += 1
            elif pair.choice == "right":
                better[right] += 1
        return (
            f"In a blind review of {len(self.pairs)} pairs of passing diffs, {self.treatment} was better in "
            f"{better[self.treatment]}, {self.baseline} in {better[self.baseline]}, "
            f"and {len(self.pairs) - better.total()} were equal."
        )


class Reviews(Stored):
    """The content of review.json."""

    format: int = FORMAT
    reviews: list[Review] = []


def read_review(folder: Path, arms: tuple[str, str]) -> Review | None:
    """Return the review of these two arms, in either order, or None if none has been started."""
    for review in _read_all(folder):
        if {review.baseline, review.treatment} == set(arms):
            return review
    return None


def write_review(folder: Path, review: Review) -> None:
    """Store a review in place of any earlier one of the same baseline and treatment."""
    arms = (review.baseline, review.treatment)
    others = [other for other in _read_all(folder) if (other.baseline, other.treatment) != arms]
    write_stored(folder / NAME, Reviews(reviews=[*others, review]))


def _read_all(folder: Path) -> list[Review]:
    stored = read_stored(Reviews, folder / NAME)
    return stored.reviews if stored else []
