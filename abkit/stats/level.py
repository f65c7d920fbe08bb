"""The error rate that an experiment is allowed, and each treatment's share of it."""

ALPHA = 0.05


def alpha_per_treatment(treatments: int) -> float:
    """Return the two-sided level for each of this many treatments, which share the error rate equally."""
    return ALPHA / max(treatments, 1)
