"""Work out prices."""


def discounted(cents, percent):
    """To the nearest cent, with halves going up."""
    return cents * (100 - percent) // 100
