"""The command line. Each command imports what it needs, so that none waits for the others' libraries."""

import contextlib
import gc
import io
import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from abkit.errors import AbkitError

PATH = click.Path(path_type=Path)
experiment = click.argument("experiment", type=PATH)
yes = click.option("--yes", is_flag=True, help="Do not ask first.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def comparing(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--success-margin", type=float, help="The largest drop in success to accept [0.15]."),
        click.option("--min-saving", type=float, help="The smallest saving worth having [0.05]."),
        click.option("--max-cost-rise", type=float, help="The largest rise in cost to accept [0]."),
        click.option("--treatment", help="The arm to judge [all the others]."),
        click.option("--baseline", help="The arm to compare with [the first]."),
        click.argument("source", nargs=-1, required=True, type=PATH),
    ):
        command = option(command)
    return command


def ask() -> bool:
    click.echo("Go on? [y/N] ", nl=False, err=True)
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        raise AbkitError(
            "\nThere is no one to ask, so nothing was spent. To agree in advance, add --yes (with make, YES=1)."
        )
    return answer.strip().lower() in ("y", "yes")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="abkit")
def abkit() -> None:
    """Does this token-saving tool lower our cost per successful task?

    SOURCE is an experiment folder, a results file, or two or more Harbor job folders.
    """


@abkit.command()
@click.argument("files", nargs=-1, required=True, type=click.Path())
def parse(files: tuple[str, ...]) -> None:
    """Print each transcript's cost, tokens and outcome as a line of JSON."""
    from abkit.claude import transcript

    gc.disable()  # parsing makes no cycles, and looking for them takes a fifth of its time
    problems = []
    for file in files:
        try:
            run = transcript.parse(Path(file), totals_only=True)
        except AbkitError as error:
            problems.append(str(error))
            continue
        skipped = {"broken_lines": run.broken_lines, "unknown_events": run.unknown_events}
        if any(skipped.values()) and not (run.turns or run.model or run.cost_usd is not None):
            problems.append(f"{file}: no event of Claude Code's in it. Record one with --output-format stream-json.")
        else:
            print(json.dumps({"file": file, **run.summary(), **skipped}))
    if problems:
        raise AbkitError("\n".join(problems))


@abkit.command()
@comparing
@as_json
def verdict(
    source: tuple[Path, ...], baseline: str | None, treatment: str | None, as_json: bool, **thresholds: Any
) -> None:
    """Say keep, restrict or we don't know."""
    from abkit.analysis.loading.source import load
    from abkit.analysis.verdict import compare_all

    found = compare_all(load(source), baseline, treatment, thresholds)
    print(
        "\n".join(json.dumps(c.to_dict(), allow_nan=False) for c in found) if as_json else "\n\n".join(map(repr, found))
    )


@abkit.command()
@comparing
@click.option("-o", "--output", type=PATH, help="The page to write [NAME.html, in reports/ if there is one].")
def report(source: tuple[Path, ...], output: Path | None, **parameters: Any) -> None:
    """Write the report as one HTML file."""
    from abkit import notebook

    first = source[0].resolve()
    name = (
        first.name if first.is_dir() else first.parent.name if first.stem in ("results", "experiment") else first.stem
    )
    output = output or Path("reports" if Path("reports").is_dir() else "", f"{name}.html")
    notebook.require_kind(output, ".html")
    executed = notebook.run(notebook.packaged("report"), {"source": [str(path) for path in source], **parameters})
    notebook.save(executed.notebook, output)


@abkit.command()
@experiment
def check(experiment: Path) -> None:
    """Prove for free that each arm does what it claims."""
    from abkit.harness import free_check

    free_check.check(experiment)


@abkit.command()
@experiment
@click.option(
    "--from", "source", multiple=True, type=PATH, help="Take the noise from these earlier runs, with no pilot."
)
@click.option("--effect", default=0.2, show_default=True, help="The saving that you care about.")
@click.option("--pilot-tasks", default="", help="How many tasks to pilot, or their names with commas between [all].")
@click.option("--pilot-reps", default=2, show_default=True, help="Pilot runs of each task.")
@as_json
@yes
def plan(experiment: Path, as_json: bool, yes: bool, **options: Any) -> None:
    """Pilot, show the price of an answer, and freeze the plan."""
    from abkit.harness import planning

    is_free = bool(options["source"]) and not sys.stdin.isatty()  # then show the forecast, and freeze nothing
    found = planning.plan(experiment, spend=yes or (not is_free and ask), **options)
    if found and as_json:
        print(json.dumps(found.to_dict(), allow_nan=False))


@abkit.command()
@experiment
@click.option("--jobs", default=1, show_default=True, help="Pairs to run side by side.")
@yes
def collect(experiment: Path, jobs: int, yes: bool) -> None:
    """Run the experiment, or resume it. This costs money."""
    from abkit.harness import collection

    collection.collect(experiment, spend=yes or ask, jobs=jobs)


@abkit.command()
@click.argument("folder", metavar="[DIR]", default="ab", type=PATH)
@click.option(
    "--tool", "tools", multiple=True, type=click.Choice(["rtk", "caveman", "rules", "placebo"]), help="Add an arm."
)
def init(folder: Path, tools: tuple[str, ...]) -> None:
    """Lay the kit in a folder of your repository [ab]."""
    from abkit.scaffold import init

    init.init(folder, list(dict.fromkeys(tools)) or ["placebo"])


@abkit.command()
@experiment
@click.option("--treatment", help="The arm to restrict, if there are several.")
def followup(experiment: Path, treatment: str | None) -> None:
    """Write the experiment that tests a "restrict"."""
    from abkit.scaffold import followup

    followup.followup(experiment, treatment)


@abkit.group()
def tasks() -> None:
    """Find tasks in git history, and prove them sound."""


@tasks.command()
@click.argument("repo", default=".", type=PATH)
@click.option("--verify", help="The command that decides success [the kit's, or detected].")
@click.option("--out", type=PATH, help="Where to write the tasks [the kit's tasks folder].")
@click.option("--limit", default=8, show_default=True, type=click.IntRange(1), help="Stop at this many tasks.")
def mine(repo: Path, verify: str | None, out: Path | None, limit: int) -> None:
    """Draft tasks from commits that change code and tests together."""
    from abkit.scaffold import mine

    mine.mine(repo, verify, out, limit)


@tasks.command("check")
@experiment
def check_tasks(experiment: Path) -> None:
    """Prove each task red at the start, green with its solution, and steady."""
    from abkit.harness import free_check

    free_check.prove_tasks(experiment)


@abkit.command("notebook")
@click.argument("file", type=PATH)
@click.argument("parameters", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("-o", "--output", required=True, type=PATH, help="The .html page or the .ipynb to write.")
@yes
def run_notebook(file: Path, parameters: tuple[str, ...], output: Path, yes: bool) -> None:
    """Run a notebook through papermill, as the make targets do."""
    from abkit import notebook

    notebook.require_kind(output, ".html", ".ipynb")
    values = notebook.typed(file, parameters)
    if "spend" in notebook.declared(file) and "spend" not in values:
        if not yes:  # first for free, which shows the price
            shown = notebook.run(file, values | {"spend": False})
            if not shown.needs_consent or not ask():
                return notebook.save(shown.notebook, output)
        values["spend"] = True
    notebook.save(notebook.run(file, values).notebook, output)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII terminal must not cost the user their verdict
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup's choice stands
            signal.signal(number, signal.default_int_handler)
    try:
        abkit(prog_name="abkit")
    except (AbkitError, OSError) as error:
        message = (
            f"{error.filename}: {error.strerror}. Check the path and its permissions."
            if isinstance(error, OSError)
            else error
        )
        with contextlib.suppress(OSError):  # the terminal may be gone
            click.echo(message, err=True)
        sys.exit(getattr(error, "exit_code", 2))
