"""Read and write review.json: the blind judgements of diffs."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Literal

from abkit.formats.schema import Stored, read_json, validate
from abkit.formats.text import FORMAT, write_text

NAME = "review.json"
Choice = Literal["left", "right", "equal"]


class Judged(Stored):
    task: str
    rep: int
    choice: Choice | None = None


class Review(Stored):
    baseline: str
    treatment: str
    seed: int
    pairs: list[Judged]

    @property
    def judged(self) -> int:
        return sum(pair.choice is not None for pair in self.pairs)

    @property
    def is_done(self) -> bool:
        return self.judged == len(self.pairs)

    def sides(self, pair: Judged) -> tuple[str, str]:
        """The arms on the left and on the right. They follow from the seed, so the file does not give them away."""
        swap = hashlib.sha256(f"{self.seed} {pair.task} {pair.rep}".encode()).digest()[0] % 2
        return (self.treatment, self.baseline) if swap else (self.baseline, self.treatment)

    def tally(self) -> str:
        if not self.is_done:
            return f"A blind review is under way: {self.judged} of {len(self.pairs)} pairs are judged."
        better = Counter(self.sides(pair)[pair.choice == "right"] for pair in self.pairs if pair.choice != "equal")
        return (
            f"In a blind review of {len(self.pairs)} pairs of passing diffs, {self.treatment} was better in "
            f"{better[self.treatment]}, {self.baseline} in {better[self.baseline]}, "
            f"and {len(self.pairs) - better.total()} were equal."
        )


class Reviews(Stored):
    format: int = FORMAT
    reviews: list[Review] = []


def _all(folder: Path) -> list[Review]:
    return validate(Reviews, read_json(folder / NAME), folder / NAME, "").reviews if (folder / NAME).exists() else []


def read_review(folder: Path, arms: tuple[str, str]) -> Review | None:
    return next((review for review in _all(folder) if {review.baseline, review.treatment} == set(arms)), None)


def write_review(folder: Path, review: Review) -> None:
    others = [
        other for other in _all(folder) if (other.baseline, other.treatment) != (review.baseline, review.treatment)
    ]
    write_text(folder / NAME, Reviews(reviews=[*others, review]).model_dump_json(indent=1) + "\n")
