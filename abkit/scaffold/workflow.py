"""Write the GitHub Actions workflow that measures an experiment again when its results are stale."""

import json
import re
from pathlib import Path

from abkit.errors import AbkitError
from abkit.scaffold.presets import TEMPLATES
from abkit.worker.files.starts import NOT_THE_USERS

_RECORD = ("plan.json", "ledger.jsonl", "results.csv", "review.json", "pilot/results.csv")  # all that a resume needs


def workflow(repo: Path, experiment: Path, abkit_source: str) -> tuple[Path, str]:
    """Return the path and the text of the workflow for the experiment in this folder of a kit."""
    if not experiment.resolve().is_relative_to(repo):
        raise AbkitError(f"{experiment}: a workflow sees only the repository. Lay the kit inside {repo}.")
    inside = experiment.resolve().relative_to(repo)
    if not re.fullmatch(r"[\w+./ -]+", str(inside)):
        raise AbkitError(f"{experiment}: a workflow cannot name this folder. Use letters, digits, spaces, - and _.")
    name = "abkit-" + re.sub(r"[. ]", "-", inside.name)
    values = {
        "TITLE": name,
        "EXPERIMENT": str(inside),
        "PAGE": str(inside.parent.parent / "reports" / f"{inside.name}.html"),
        "BRANCH": f"{name}-results",
        "SOURCE": abkit_source,
    }
    text = (TEMPLATES / "workflow.yml").read_text(encoding="utf-8")
    for key, value in values.items():
        text = text.replace(f"@{key}@", json.dumps(value, ensure_ascii=False))
    text = text.replace("@STORED@", ",".join(NOT_THE_USERS)).replace("@RECORD@", ",".join(_RECORD))
    return repo / ".github" / "workflows" / f"{name}.yml", text
