"""`abkit.review`: judge the quality of the work, blind."""

from pathlib import Path

from ipywidgets import Widget

from abkit.report.review.widget import review_widget


def review(experiment: str | Path, treatment: str | None = None, *, pairs: int = 10, seed: int = 0) -> Widget:
    """Show the diffs of pairs in which both runs passed, with the arms hidden, for you to say which is better.

    Args:
        experiment: The experiment's folder.
        treatment: The arm to review against the baseline. It must be named if there are several.
        pairs: How many pairs to sample. Pairs with identical diffs are skipped.
        seed: The seed of the sample and of the sides that the arms are shown on. If `pairs` or `seed` differs from
            the saved review's, the widget says so, and offers to draw the unjudged pairs again.

    Returns:
        A widget. Each judgement is saved at once, so a review resumes, and the report shows the tally.
        You can undo your judgements until the last pair reveals the arms.

    Example:
        >>> widget = abkit.review("data/example", pairs=5)
    """
    return review_widget(experiment, treatment, pairs=pairs, seed=seed)
