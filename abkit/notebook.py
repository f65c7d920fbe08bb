"""Run a notebook through papermill, and export it as a page that opens offline."""

import ast
import asyncio
import logging
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from abkit import kernel
from abkit.errors import INTERRUPTED, AbkitError, Stopped
from abkit.experiment.schema import nearest
from abkit.experiment.text import MB, read_text, write_text
from abkit.progress import Caution, Spend, agrees, say
from abkit.report.export import page

_SIZE_LIMIT = 200 * MB
_SHUTDOWN_WAIT_S = 30
_TRUTHS = {"true": True, "false": False}
_LISTS = ("source", "history", "places")  # the parameters that may be given several times
_PASSED_BY_MAKE = ("source", "experiment")
_HAS_SOCKET_FILES = hasattr(socket, "AF_UNIX")  # Windows has none


class Executed(NamedTuple):
    """A notebook with its outputs."""

    notebook: Any
    needs_consent: bool  # it stopped short of spending, so there is something to ask the user


def declared(path: Path) -> dict[str, str]:
    """Return the notebook's parameters, each with the name of its type."""
    types = {}
    for statement in _parameter_statements(path):
        if isinstance(statement, ast.AnnAssign):
            first_type = ast.unparse(statement.annotation).split()[0]  # the `float` of `float | None`
            types[ast.unparse(statement.target)] = first_type
        elif isinstance(statement, ast.Assign):
            default = statement.value.value if isinstance(statement.value, ast.Constant) else ""
            types[ast.unparse(statement.targets[0])] = type(default).__name__
    return types


def typed(path: Path, assignments: Iterable[str]) -> dict[str, Any]:
    """Return each NAME=VALUE as the type that the notebook declares, so that an arm named 007 stays text.

    A place that is given several times becomes a list.
    """
    types = declared(path)
    values: dict[str, list[Any]] = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        try:
            values.setdefault(name, []).append(_as_type(text, types.get(name, "str")))
        except (ValueError, KeyError):
            raise AbkitError(f"{path}: the parameter {name} is {text!r}. Give a value of type {types[name]}.") from None
        if len(values[name]) > 1 and name not in _LISTS:
            raise AbkitError(f"{path}: the parameter {name} is given twice. Give it once.")
    return {name: given if len(given) > 1 else given[0] for name, given in values.items()}


def run(path: Path, parameters: dict[str, Any]) -> Executed:
    """Run a notebook. What it prints shows live, and abkit's errors keep their message and exit code."""
    known = declared(path)
    if unknown := [name for name in parameters if name not in known]:
        raise AbkitError(f"{path}: there is no parameter {unknown[0]!r}. {nearest(unknown[0], known)}")
    for name in ("papermill", "asyncio"):  # the second would trace each task that an interrupt leaves behind
        logging.getLogger(name).setLevel(logging.CRITICAL)
    short_path = "/tmp" if _HAS_SOCKET_FILES else None  # a socket's path has a low limit
    with tempfile.TemporaryDirectory(dir=short_path) as folder:
        status_file = Path(folder, "status.json")
        try:
            notebook = papermill.execute_notebook(
                _read(path),
                None,
                parameters,
                kernel_name="python3",
                kernel_manager_class=_kernel_manager(Path(folder), status_file),
                progress_bar=False,
                stdout_file=sys.stderr,
                stderr_file=sys.stderr,
            )
        except papermill.PapermillExecutionError as error:
            raise _users_error(error, kernel.read_status(status_file), path) from None
        except (KeyboardInterrupt, DeadKernelError, asyncio.CancelledError):
            raise Stopped(INTERRUPTED) from None
        return Executed(notebook, kernel.read_status(status_file).needs_consent)


def run_with_consent(path: Path, parameters: dict[str, Any], spend: Spend) -> Executed:
    """Run a notebook, and let it spend only with consent. A `spend` among the parameters decides by itself.

    If `spend` is a function that asks the user, the notebook first runs for free, which shows the price.
    """
    overridden = list(_overridden_edits(path, parameters))
    say(*overridden)
    if "spend" in parameters or "spend" not in declared(path):
        return run(path, parameters)
    if spend is not True:
        free = run(path, parameters | {"spend": False})
        if not free.needs_consent:
            return free
        say(*overridden)  # again, since the check and the price have pushed it away from the question
        if not agrees(spend):
            return free
    return run(path, parameters | {"spend": True})


def require_kind(output: Path, *suffixes: str) -> None:
    """Refuse an output that is not a file with one of these suffixes."""
    if output.suffix.lower() not in suffixes or output.is_dir():
        raise AbkitError(f"{output}: cannot be the output. Give a file name that ends in {' or '.join(suffixes)}.")


def save(notebook: Any, output: Path, folder: Path) -> None:
    """Write a notebook as it is to an .ipynb file, and as a page to any other. Its images are found from `folder`."""
    text = nbformat.writes(notebook) if output.suffix == ".ipynb" else page(notebook, folder)
    write_text(output, text)
    print(f"Wrote {output}", file=sys.stderr)


def _read(path: Path) -> Any:
    try:
        return nbformat.reads(read_text(path, _SIZE_LIMIT), as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise AbkitError(
            f"{path}: not a notebook ({error}). Restore it, or let `abkit init` write a new one."
        ) from None


def _parameter_statements(path: Path) -> Iterator[ast.stmt]:
    for cell in _read(path).cells:
        if "parameters" in cell.metadata.get("tags", ()):
            yield from ast.parse(cell.source).body


def _overridden_edits(path: Path, parameters: dict[str, Any]) -> Iterator[Caution]:
    """Yield a warning for each place that the user wrote in the notebook, and that `parameters` replaces."""
    for statement in _parameter_statements(path):
        match statement:
            case ast.AnnAssign(target=ast.Name(name), value=value) | ast.Assign(targets=[ast.Name(name)], value=value):
                given = parameters.get(name)
                if name in _PASSED_BY_MAKE and given and value and _is_other_place(value, str(given), path):
                    yield Caution(
                        f"{path} sets {name} to {ast.unparse(value)}, but this run uses {given}. To choose, give make "
                        f"EXPERIMENT=name for a folder under data/, or run `abkit notebook` with {name}=PLACE."
                    )


def _is_other_place(value: ast.expr, given: str, notebook: Path) -> bool:
    """Return whether the user has edited a parameter to a place that is not the given one."""
    match value:
        case ast.Call(args=[ast.Constant("ABKIT_EXPERIMENT"), ast.Constant(written)]):
            makefile = notebook.resolve().parent.parent / "Makefile"  # `abkit init` gives both the same experiment
            if not makefile.is_file() or f"?= {str(written).removeprefix('../data/')}\n" in read_text(makefile):
                return False
        case ast.Constant(written):
            pass
        case _:
            return True
    # JupyterLab starts beside the notebook, and a command here.
    meanings = {(folder / str(written)).resolve() for folder in (notebook.parent, Path.cwd())}
    return bool(written) and Path(given).resolve() not in meanings


def _as_type(text: str, type_name: str) -> Any:
    if type_name == "int":
        return int(text)
    if type_name == "float":
        return float(text)
    if type_name == "bool":
        return _TRUTHS[text.lower()]
    return text


def _kernel_manager(sockets: Path, status_file: Path) -> type[AsyncKernelManager]:
    """Return a class that starts this Python as the kernel, with the extension that writes `status_file`."""
    address = {"transport": "ipc", "ip": str(sockets / "k")} if _HAS_SOCKET_FILES else {}

    class ThisPython(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            super().__init__(
                kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),  # else a user's own kernel could be chosen
                shutdown_wait_time=_SHUTDOWN_WAIT_S,
                **address,
                **options,
            )

        def start_kernel(self, *args: Any, **options: Any) -> Any:
            options["extra_arguments"] = [*options.get("extra_arguments", ()), f"--ext={kernel.__name__}"]
            options["env"] = os.environ | {kernel.STATUS_VARIABLE: str(status_file)}
            return super().start_kernel(stderr=subprocess.DEVNULL, **options)  # cells' output comes by socket

    return ThisPython


def _users_error(error: papermill.PapermillExecutionError, status: kernel.Status, path: Path) -> AbkitError:
    """Return the error to show for a cell that failed: abkit's own as it was raised, and any other with its cell."""
    if status.error is None:
        return AbkitError(f"{path}, cell {error.exec_count}: {error.ename}: {error.evalue}")
    if status.exit_code == Stopped.exit_code:
        return Stopped(status.error)
    return AbkitError(status.error)
