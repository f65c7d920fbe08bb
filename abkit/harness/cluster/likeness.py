"""Decide what every worker must have installed, and say how one departs from that."""

import contextlib
from collections import Counter

from abkit.errors import AbkitError
from abkit.formats.frozen_plan import Fingerprint, changes
from abkit.harness.freezing import fingerprint
from abkit.harness.session import Session
from abkit.worker.remote.host import Description

_MODELS = "a model variable"


def of_worker(description: Description) -> Fingerprint:
    """Return all that must be the same on every worker."""
    return fingerprint.of_installation(description.installation) | {_MODELS: description.model_variables or ""}


def required(local: Session, found: list[Fingerprint]) -> Fingerprint:
    """Return what is asked of a worker, given what the first ones have.

    Once runs are measured, the plan decides all. Before that, it or else this machine decides the versions, and most
    of the workers decide the rest: the harness may be a laptop that is unlike them.
    """
    usual = {key: Counter(each.get(key, "") for each in found).most_common(1)[0][0] for key in found[0]}
    known = dict(local.plan.fingerprint) if local.plan else {}
    if not known:
        with contextlib.suppress(AbkitError):  # this machine need not have Claude Code
            known = fingerprint.of_installation(local.design.installation)
    fixed = {key: known[key] for key in usual if key in known and (local.has_begun or "version" in key)}
    return usual | fixed | {_MODELS: local.design.site.inputs().model_variables or ""}


def require_alike(wanted: Fingerprint, own: Fingerprint) -> None:
    """Raise an error that says how a worker differs."""
    if differences := changes(wanted, own, whole=False):
        raise AbkitError(
            f"from what this experiment uses, {'; '.join(differences)}. Install the same there, and restart it."
        )
