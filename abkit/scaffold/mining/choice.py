"""Choose the commit to try next: a fix or a feature, a recent one, and of a size that the tasks still lack."""

from bisect import bisect_left
from collections import Counter
from datetime import date

from abkit.scaffold.mining import subjects
from abkit.scaffold.mining.commits import Commit

RECENT_YEARS = 2
SIZE_LIMITS = (10, 50)  # the most lines of code in a small change, and in a medium one


def best(commits: list[Commit], kept: list[Commit], newest: date) -> Commit:
    """Return the commit that best adds to those kept. `commits` are newest first, and the first of equals wins."""
    kept_of_size = Counter(map(_size, kept))

    def rank(commit: Commit) -> tuple[bool, int, int]:
        return subjects.is_upkeep(commit.subject), periods_old(commit, newest), kept_of_size[_size(commit)]

    return min(commits, key=rank)


def periods_old(commit: Commit, newest: date) -> int:
    """Return how many whole periods of RECENT_YEARS lie between a commit and the day of the newest: 0 is recent."""
    return max(0, (newest - commit.day).days) // (365 * RECENT_YEARS)


def _size(commit: Commit) -> int:
    return bisect_left(SIZE_LIMITS, commit.code_lines)
