"""Write files for the user: the kit with its notebooks and presets, copies of an experiment, and a rollout."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def packaged(name: str) -> Path:
    """Return the path of a shipped notebook. A wheel holds it inside the package, and a checkout beside it."""
    in_wheel = _PACKAGE / "notebooks" / f"{name}.ipynb"
    if in_wheel.exists():
        return in_wheel
    return _PACKAGE.parent / "notebooks" / in_wheel.name
