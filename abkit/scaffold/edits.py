"""Notice when a command overrides the experiment that the user wrote in a notebook."""

import ast
import re
from pathlib import Path

from abkit.progress import Caution

PLACES = ("source", "experiment")  # the parameters that the make targets always pass


def overridden_edit(notebook: Path, name: str, written: ast.expr, given: object) -> Caution | None:
    """Return a warning if the user edited this parameter in the notebook, and the command gives another place."""
    match written:
        case ast.Call(args=[ast.Constant("ABKIT_EXPERIMENT"), fallback]):
            if not _is_edited_fallback(notebook, fallback):
                return None
            written = fallback
    if isinstance(written, ast.Constant) and (not written.value or _is_same_place(notebook, written.value, given)):
        return None
    return Caution(
        f"{notebook} sets {name} to {ast.unparse(written)}, but the command overrides that: this run uses {given}. "
        "With make, choose a folder under data/ with EXPERIMENT=name. For any other place, run "
        f"`abkit notebook` with {name}=PLACE."
    )


def _is_edited_fallback(notebook: Path, fallback: ast.expr) -> bool:
    """Return whether the fallback departs from the kit's Makefile. `abkit init` gives both the same experiment."""
    makefile = notebook.resolve().parent.parent / "Makefile"
    text = makefile.read_text(encoding="utf-8", errors="replace") if makefile.is_file() else ""
    default = re.search(r"^EXPERIMENT \?= (\S+)", text, re.M)
    if default is None:
        return False
    return not (isinstance(fallback, ast.Constant) and fallback.value == f"../data/{default[1]}")


def _is_same_place(notebook: Path, written: object, given: object) -> bool:
    """Return whether both name one place. JupyterLab starts in the notebook's folder, and a command in this one."""
    meanings = {(folder / str(written)).resolve() for folder in (notebook.parent, Path.cwd())}
    return Path(str(given)).resolve() in meanings
