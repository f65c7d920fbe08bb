"""Read and write review.json: the blind judgements of diffs."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Literal, Self

from abkit.display import count
from abkit.experiment.schema import Stored, read_stored, write_stored
from abkit.experiment.text import FORMAT

NAME = "review.json"
Choice = Literal["left", "right", "equal"]
PairKey = tuple[str, int]  # the task and the repetition


class Judged(Stored):
    """One pair in a review, with the side that was judged better, once it is judged."""

    task: str
    rep: int
    choice: Choice | None = None

    @property
    def key(self) -> PairKey:
        """The task and the repetition."""
        return self.task, self.rep


class Review(Stored):
    """A blind review of one treatment's diffs against the baseline's."""

    baseline: str
    treatment: str
    seed: int  # of the sides, and of the first sample
    pairs: list[Judged]
    later_seed: int | None = None  # of the sample, if it was drawn again
    revealed: int = 0  # how many of the first pairs were in a tally before the sample grew
    identical: int = 0  # how many passing pairs were skipped because their diffs are the same

    @property
    def sample_seed(self) -> int:
        """The seed with which the sample was last drawn."""
        return self.seed if self.later_seed is None else self.later_seed

    @property
    def judged(self) -> int:
        """How many pairs have been judged."""
        return sum(pair.choice is not None for pair in self.pairs)

    @property
    def is_done(self) -> bool:
        """Whether every pair has been judged."""
        return self.judged == len(self.pairs)

    @property
    def next_pair(self) -> Judged | None:
        """The first pair that is left to judge."""
        return next((pair for pair in self.pairs if pair.choice is None), None)

    def can_undo(self, pair: Judged) -> bool:
        """Return whether this judgement stands, and has never been in a tally."""
        return not self.is_done and pair in self.pairs[self.revealed :]

    def with_choice(self, key: PairKey, choice: Choice | None) -> Self:
        """Return the review with one pair's judgement set or removed."""
        changed = Judged(task=key[0], rep=key[1], choice=choice)
        return self.model_copy(update={"pairs": [changed if pair.key == key else pair for pair in self.pairs]})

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
        skipped = f" It skipped {count(self.identical, 'pair')} with identical diffs." if self.identical else ""
        if not self.pairs:
            return f"A blind review found nothing to judge.{skipped}"
        better: Counter[str] = Counter()
        for pair in self.pairs:
            left, right = self.sides(pair)
            if pair.choice == "left":
                better[left] += 1
            elif pair.choice == "right":
                better[right] += 1
        return (
            f"In a blind review of {count(len(self.pairs), 'pair')} of passing diffs, {self.treatment} was better in "
            f"{better[self.treatment]}, {self.baseline} in {better[self.baseline]}, "
            f"and {len(self.pairs) - better.total()} were equal.{skipped}"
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
    """Store a review in place of any earlier one of the same two arms. Hold a lock from the read to the write."""
    arms = {review.baseline, review.treatment}
    others = [other for other in _read_all(folder) if {other.baseline, other.treatment} != arms]
    write_stored(folder / NAME, Reviews(reviews=[*others, review]))


def _read_all(folder: Path) -> list[Review]:
    stored = read_stored(Reviews, folder / NAME)
    return stored.reviews if stored else []
