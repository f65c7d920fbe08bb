"""Decide what every worker must have installed, and say how one departs from that."""

import re
from collections import Counter

from abkit.errors import AbkitError
from abkit.formats.frozen_plan import Fingerprint
from abkit.harness.freezing import fingerprint
from abkit.harness.session import Session
from abkit.worker.remote.host import Description

_MODELS = "a model variable"


def of_worker(description: Description) -> Fingerprint:
    """Return all that must be the same on every worker."""
    return fingerprint.of_installation(description.installation) | {_MODELS: description.model_variables or ""}


def required(local: Session, found: list[Fingerprint]) -> Fingerprint:
    """Return what is asked of a worker, given what the first ones have.

    Once runs are measured, the plan decides all. Before that, it or else this machine decides the versions. Most of the
    workers decide the rest, as the harness may be a laptop. The sandbox is required if the plan or any worker has it.
    """
    frozen = local.plan.fingerprint if local.plan else {}
    wanted = {key: Counter(each.get(key, "") for each in found).most_common(1)[0][0] for key in found[0]}
    if local.has_begun:
        wanted |= {key: frozen[key] for key in wanted if key in frozen}
    else:
        known = frozen or _of_this_machine(local)
        versions = [fingerprint.CLI_VERSION, *(fingerprint.TOOL_VERSION.format(arm=arm) for arm in local.design.setups)]
        wanted |= {key: known[key] for key in versions if key in known}
        if any(each.get(fingerprint.SANDBOX) == "on" for each in (frozen, *found)):
            wanted[fingerprint.SANDBOX] = "on"
    return wanted | {_MODELS: local.design.site.inputs().model_variables or ""}


def _of_this_machine(local: Session) -> Fingerprint:
    try:
        return fingerprint.of_installation(local.design.installation)
    except AbkitError:  # it need not have Claude Code
        return {}


def require_alike(wanted: Fingerprint, own: Fingerprint) -> None:
    """Raise an error that says how a worker differs."""
    differences = []
    for key in (key for key in own if own[key] != wanted.get(key)):
        values = f" is {own[key] or 'none'} there, not {wanted.get(key) or 'none'}"
        differences.append(key + (" differs" if re.fullmatch("[0-9a-f]{12}", own[key]) else values))
    if differences:
        raise AbkitError(f"{'; '.join(differences)}. Install the same there, and restart it.")
