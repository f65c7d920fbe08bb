"""Tell the user how a long command is going."""

import sys
from types import TracebackType
from typing import Self

from tqdm import tqdm


def say(*lines: object) -> None:
    """Print messages to standard error, which leaves standard output to results."""
    for line in lines:
        tqdm.write(str(line), file=sys.stderr)
    sys.stderr.flush()


class RunsBar:
    """A progress bar of runs and spend. It shows no comparison, since stopping on a good one would bias the verdict."""

    def __init__(self, done: int, total: int) -> None:
        shape = "{n_fmt}/{total_fmt} runs |{bar:20}| at most {remaining} left{postfix}"
        self._bar = tqdm(total=total, initial=done, bar_format=shape, file=sys.stderr, smoothing=0)

    def advance(self, spent_usd: float, budget_usd: float) -> None:
        """Count one more run."""
        self._bar.set_postfix_str(f"${spent_usd:.2f} of ${budget_usd:.2f} spent", refresh=False)
        self._bar.update()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._bar.close()
