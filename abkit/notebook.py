"""Run a notebook through papermill, and export it as a page that opens offline."""

import ast
import asyncio
import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from abkit import kernel
from abkit.errors import INTERRUPTED, AbkitError, Stopped
from abkit.formats.schema import nearest
from abkit.formats.text import MB, read_text, write_text

PACKAGE = Path(__file__).parent
_TYPES = {"int": int, "float": float, "bool": lambda text: {"true": True, "false": False}[text.lower()]}


def packaged(name: str) -> Path:
    """From inside a wheel, or else from the checkout."""
    inside = PACKAGE / "notebooks" / f"{name}.ipynb"
    return inside if inside.exists() else PACKAGE.parent / "notebooks" / inside.name


def _read(path: Path) -> Any:
    try:
        return nbformat.reads(read_text(path, 200 * MB), as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise AbkitError(
            f"{path}: not a notebook ({error}). Restore it, or let `abkit init` write a new one."
        ) from None


def declared(path: Path) -> dict[str, str]:
    """The notebook's parameters, each with the first word of its annotation."""
    found = {}
    for cell in _read(path).cells:
        for line in ast.parse(cell.source).body if "parameters" in cell.metadata.get("tags", ()) else ():
            if isinstance(line, ast.AnnAssign):
                found[ast.unparse(line.target)] = ast.unparse(line.annotation).split()[0]
            elif isinstance(line, ast.Assign):
                found[ast.unparse(line.targets[0])] = type(getattr(line.value, "value", "")).__name__
    return found


def typed(path: Path, assignments: Iterable[str]) -> dict[str, Any]:
    """NAME=VALUE by the declared type, so that an arm named 007 stays text."""
    types, values = declared(path), {}
    for name, _, text in (assignment.partition("=") for assignment in assignments):
        try:
            values[name] = _TYPES.get(types.get(name, ""), str)(text)  # type: ignore[operator]
        except (ValueError, KeyError):
            raise AbkitError(f"{path}: the parameter {name} is {text!r}. Give a value of type {types[name]}.") from None
    return values


class Executed(NamedTuple):
    notebook: Any
    needs_consent: bool  # it stopped short of spending, so there is something to ask the user


def run(path: Path, parameters: dict[str, Any]) -> Executed:
    """Run a notebook. What it prints shows live, and abkit's errors come out as they went in."""
    known = declared(path)
    if unknown := [name for name in parameters if name not in known]:
        raise AbkitError(f"{path}: there is no parameter {unknown[0]!r}. {nearest(unknown[0], known)}")
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:  # a socket's path must be short
        status_file = Path(sockets, "status.json")
        status_file.write_text("{}")

        class ThisPython(AsyncKernelManager):
            def __init__(self, **options: Any) -> None:
                specs = KernelSpecManager(kernel_dirs=[])  # else a user's own kernel could win
                super().__init__(
                    kernel_spec_manager=specs, transport="ipc", ip=f"{sockets}/k", shutdown_wait_time=30, **options
                )

            def start_kernel(self, *args: Any, **options: Any) -> Any:
                options["extra_arguments"] = [*options.get("extra_arguments", ()), f"--ext={kernel.__name__}"]
                options["env"] = os.environ | {kernel.STATUS_VARIABLE: str(status_file)}
                return super().start_kernel(stderr=subprocess.DEVNULL, **options)  # cells' output comes by socket

        try:
            notebook = papermill.execute_notebook(
                _read(path),
                None,
                parameters,
                kernel_name="python3",
                kernel_manager_class=ThisPython,
                progress_bar=False,
                stdout_file=sys.stderr,
                stderr_file=sys.stderr,
            )
        except papermill.PapermillExecutionError as error:
            status = json.loads(status_file.read_text())
            if "error" in status:
                error_type = Stopped if status["exit_code"] == Stopped.exit_code else AbkitError
                raise error_type(status["error"]) from None
            raise AbkitError(f"{path}, cell {error.exec_count}: {error.ename}: {error.evalue}") from None
        except (KeyboardInterrupt, DeadKernelError, asyncio.CancelledError):
            raise Stopped(INTERRUPTED) from None
        return Executed(notebook, json.loads(status_file.read_text()).get("needs_consent", False))


def require_kind(output: Path, *suffixes: str) -> None:
    if output.suffix.lower() not in suffixes or output.is_dir():
        raise AbkitError(f"{output}: cannot be the output. Give a file name that ends in {' or '.join(suffixes)}.")


def save(notebook: Any, output: Path) -> None:
    write_text(output, nbformat.writes(notebook) if output.suffix == ".ipynb" else _page(notebook))
    print(f"Wrote {output}", file=sys.stderr)


def _page(notebook: Any) -> str:
    from nbconvert import HTMLExporter

    templates = PACKAGE / "report" / "templates"
    exporter = HTMLExporter(raw_template=(templates / "page.html").read_text(encoding="utf-8"))
    return exporter.from_notebook_node(
        notebook, {"style": (templates / "style.css").read_text(encoding="utf-8").strip()}
    )[0]
