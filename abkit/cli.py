"""The command line. Each command imports what it needs, so that none waits for the others' libraries."""

import contextlib
import gc
import io
import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

from abkit.errors import AbkitError, require_unix

_ON_ANY_SYSTEM = ("screen", "verdict", "report", "parse", "notebook")
PATH = click.Path(path_type=Path)
experiment_argument = click.argument("experiment", type=PATH)
yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def comparison_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the source, the arms and the thresholds of a comparison."""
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


def bill_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the ways to tell the team's monthly bill."""
    history = click.option("--history", multiple=True, type=click.Path(), help="The team's logs, or a summary of them.")
    monthly_usd = click.option("--monthly-usd", type=float, help="What the team spends in a month [the history's].")
    return history(monthly_usd(command))


class _PresetOption(click.Option):
    """An option whose help lists the presets, which are imported only for that."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from abkit.kit.presets import PRESETS

        self.help = f"Add an arm, or one with several as A+B: {', '.join(PRESETS)}."
        return super().get_help_record(ctx)


def ask() -> bool:
    """Ask the user whether to go on, and return the answer."""
    click.echo("Go on? [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        raise AbkitError(
            "\nThere is no one to ask, so nothing was spent. To agree in advance, add --yes (with make, YES=1)."
        )
    return answer.strip().lower() in ("y", "yes")


def _consent(yes: bool) -> bool | Callable[[], bool]:
    """Return True if --yes was given, and otherwise the function that asks."""
    return True if yes else ask


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="abkit")
@click.pass_context
def abkit(context: click.Context) -> None:
    """Does this token-saving tool lower our cost per successful task?

    SOURCE is an experiment folder, several of one design at different dates, a results file, or two or more Harbor
    job folders.
    """
    if context.invoked_subcommand not in _ON_ANY_SYSTEM:
        require_unix(f"`abkit {context.invoked_subcommand}`")


@abkit.command()
@click.argument("files", nargs=-1, required=True, type=click.Path())
def parse(files: tuple[str, ...]) -> None:
    """Print each transcript's cost, tokens and outcome as a line of JSON."""
    gc.disable()  # parsing makes no cycles, so looking for them only slows it
    problems = []
    for file in files:
        try:
            print(json.dumps(_transcript_summary(file)))
        except AbkitError as error:
            problems.append(str(error))
    if problems:
        raise AbkitError("\n".join(problems))


def _transcript_summary(file: str) -> dict[str, Any]:
    from abkit.claude import stream

    run = stream.parse(Path(file), totals_only=True)
    has_known_events = run.turns or run.model or run.cost_usd is not None
    if (run.broken_lines or run.unknown_events) and not has_known_events:
        raise AbkitError(f"{file}: no event of Claude Code's in it. Record one with --output-format stream-json.")
    return {"file": file, **run.summary(), "broken_lines": run.broken_lines, "unknown_events": run.unknown_events}


@abkit.command()
@click.argument("places", metavar="[PLACE]...", nargs=-1, type=click.Path())
@click.option("--since", metavar="DATE", help="Leave out the days before this one, such as 2026-03-31.")
@click.option("--until", metavar="DATE", help="Leave out the days after this one.")
@click.option("--changed-on", metavar="DATE", help="Set the days before this one beside those after it.")
@click.option("--monthly-usd", type=float, help="Scale dollars a month to the team's bill.")
@click.option("--project", metavar="FOLDER", help="Keep only the work that was done in this folder.")
@click.option("--json", "as_json", is_flag=True, help="Print a summary that is safe to share.")
@click.option("-o", "--output", type=PATH, help="The page to write.")
def screen(
    places: tuple[str, ...],
    since: str | None,
    until: str | None,
    changed_on: str | None,
    monthly_usd: float | None,
    project: str | None,
    as_json: bool,
    output: Path | None,
) -> None:
    """Say where the money went and what is worth testing, for free.

    PLACE is a config folder of Claude Code, any of its logs, or a summary. The default is your own config folder.
    """
    from abkit.claude.environment import login_folder
    from abkit.screen.findings import Screen
    from abkit.screen.spend import day_of, read_spend

    day = day_of("changed_on", changed_on)
    if output:
        named = list(places) or [str(login_folder())]
        days = {"since": since, "until": until, "changed_on": changed_on}
        _write_page("screen", {"places": named, "project": project, "monthly_usd": monthly_usd, **days}, output)
    if as_json or not output:
        spend = read_spend(places, since, project, may_start_processes=True, until=until)
        found = Screen(spend.scaled_to(monthly_usd), day)
        print(json.dumps(found.to_dict(), allow_nan=False) if as_json else found)


@abkit.command()
@comparison_options
@bill_options
@json_option
def verdict(
    source: tuple[Path, ...],
    baseline: str | None,
    treatment: str | None,
    history: tuple[str, ...],
    monthly_usd: float | None,
    as_json: bool,
    **thresholds: Any,
) -> None:
    """Say keep, restrict or we don't know."""
    from abkit.analysis.dates import with_dates
    from abkit.analysis.source import read_source
    from abkit.analysis.verdict import compare_all
    from abkit.screen.bill import read_bill, with_bill

    results = read_source(source)
    comparisons = compare_all(results.runs, baseline, treatment, thresholds)
    comparisons = with_dates(comparisons, results, thresholds)
    comparisons = with_bill(comparisons, results, read_bill(history, monthly_usd))
    if as_json:
        print("\n".join(json.dumps(comparison.to_dict(), allow_nan=False) for comparison in comparisons))
    else:
        print("\n\n".join(repr(comparison) for comparison in comparisons))


@abkit.command()
@comparison_options
@bill_options
@click.option("-o", "--output", type=PATH, help="The page to write [NAME.html, in reports/ if there is one].")
def report(source: tuple[Path, ...], history: tuple[str, ...], output: Path | None, **parameters: Any) -> None:
    """Write the report as one HTML file."""
    places = {"source": [str(path) for path in source], "history": list(history)}
    _write_page("report", places | parameters, output or _default_page(source[0]))


def _write_page(name: str, parameters: dict[str, Any], output: Path) -> None:
    """Run one of abkit's own notebooks, and export it."""
    from abkit import notebook
    from abkit.kit import packaged

    notebook.require_kind(output, ".html")
    file = packaged(name)
    notebook.save(notebook.run(file, parameters).notebook, output, file.parent)


def _default_page(source: Path) -> Path:
    """Return NAME.html, in reports/ if there is one. An experiment's own files are named after their folder."""
    source = source.resolve()
    if source.is_dir():
        name = source.name
    elif source.stem in ("results", "experiment"):
        name = source.parent.name
    else:
        name = source.stem
    folder = Path("reports") if Path("reports").is_dir() else Path()
    return folder / f"{name}.html"


@abkit.command()
@experiment_argument
@click.option("--fail-if-stale", is_flag=True, help="Exit with 4 unless there are results for today's set-up.")
def check(experiment: Path, fail_if_stale: bool) -> None:
    """Prove for free that each arm does what it claims."""
    from abkit.harness import free_check

    free_check.check(experiment, fail_if_stale)


@abkit.command()
@experiment_argument
@click.option(
    "--from", "source", multiple=True, type=PATH, help="Take the noise from these earlier runs, with no pilot."
)
@click.option("--effect", type=float, help="The saving that you care about [what is known of the tool, or else 0.2].")
@click.option(
    "--pilot-tasks", default="", help="How many tasks to pilot, or their names with commas between [a sample]."
)
@click.option("--pilot-reps", default=2, show_default=True, help="Pilot runs of each task.")
@bill_options
@json_option
@yes_option
def plan(experiment: Path, as_json: bool, yes: bool, **options: Any) -> None:
    """Pilot, show the price of an answer, and freeze the plan."""
    from abkit.api import running

    # With --from there is no pilot to pay for, so a script gets the forecast unasked, and freezes it only with --yes.
    is_free_in_a_script = bool(options["source"]) and not sys.stdin.isatty()
    spend = yes if is_free_in_a_script else _consent(yes)
    forecast = running.plan(experiment, spend=spend, **options)
    if forecast and as_json:
        print(json.dumps(forecast.to_dict(), allow_nan=False))


@abkit.command()
@experiment_argument
@click.option("--jobs", default=1, show_default=True, help="Pairs to run side by side.")
@click.option("--cluster", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
@click.option("--insecure", is_flag=True, help="Allow a cluster whose network is not encrypted.")
@yes_option
def collect(experiment: Path, yes: bool, **where: Any) -> None:
    """Run the experiment, or resume it. This costs money."""
    from abkit.api import running

    running.collect(experiment, spend=_consent(yes), **where)


@abkit.command()
@click.argument("folder", metavar="[DIR]", default="ab", type=PATH)
@click.option("--tool", "tools", multiple=True, metavar="NAME", cls=_PresetOption)
@click.option("--install", "installers", multiple=True, metavar="COMMAND", help="Add an arm that this command sets up.")
@click.option("--model", help="The baseline's model: the one that your team uses today.")
@click.option("--ci", is_flag=True, help="Also write a GitHub Actions workflow that keeps the answer up to date.")
def init(folder: Path, tools: tuple[str, ...], installers: tuple[str, ...], model: str | None, ci: bool) -> None:
    """Lay the kit in a folder of your repository [ab]."""
    from abkit.kit import init

    init.init(folder, list(dict.fromkeys(tools)), installers, ci, model)


@abkit.command()
@experiment_argument
def again(experiment: Path) -> None:
    """Write and plan a dated copy, to see if the answer still holds."""
    from abkit.kit import copies

    copies.again(experiment)


@abkit.command()
@experiment_argument
@click.option("--treatment", help="The arm to restrict, if there are several.")
def followup(experiment: Path, treatment: str | None) -> None:
    """Write the experiment that tests a "restrict"."""
    from abkit.kit import copies

    copies.followup(experiment, treatment)


@abkit.command()
@experiment_argument
@click.option("--treatment", help="The arm to roll out, if several were kept.")
def rollout(experiment: Path, treatment: str | None) -> None:
    """Print the patch that gives everyone a treatment that was kept."""
    from abkit.kit import rollout

    rollout.rollout(experiment, treatment)


@abkit.group()
def tasks() -> None:
    """Find tasks in git history, and prove them sound."""


@tasks.command()
@click.argument("repo", default=".", type=PATH)
@click.option("--verify", help="The command that decides success [the kit's, or detected].")
@click.option("--out", type=PATH, help="Where to write the tasks [the kit's tasks folder].")
@click.option("--limit", default=36, show_default=True, type=click.IntRange(1), help="Stop at this many tasks.")
@click.option("--prompts", default=3, show_default=True, type=click.IntRange(1), help="Tasks to a conversation.")
@click.option("--jobs", type=int, help="Commits to try side by side [one for each core up to 4, or 1 with `reset`].")
def mine(repo: Path, verify: str | None, out: Path | None, limit: int, prompts: int, jobs: int | None) -> None:
    """Draft tasks from commits that change code and tests together."""
    from abkit.mining import mine

    mine.mine(repo, verify, out, limit, jobs, prompts)


@tasks.command("check")
@experiment_argument
@click.option("--jobs", default=1, show_default=True, help="Tasks to prove side by side.")
def check_tasks(experiment: Path, jobs: int) -> None:
    """Prove each task red at the start, green with its solution, and steady."""
    from abkit.harness import free_check

    free_check.prove_tasks(experiment, jobs)


@abkit.command("notebook")
@click.argument("file", type=PATH)
@click.argument("parameters", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("-o", "--output", required=True, type=PATH, help="The .html page or the .ipynb to write.")
@yes_option
def run_notebook(file: Path, parameters: tuple[str, ...], output: Path, yes: bool) -> None:
    """Run a notebook through papermill, as the make targets do."""
    from abkit import notebook

    notebook.require_kind(output, ".html", ".ipynb")
    executed = notebook.run_with_consent(file, notebook.typed(file, parameters), _consent(yes))
    notebook.save(executed.notebook, output, file.parent)


def main() -> None:
    """Run the command line. An error that the user can mend is printed with no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a terminal knows what it can show, and a file or a pipe gets UTF-8
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="replace")
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:  # under nohup, SIGHUP stays ignored
            signal.signal(number, signal.default_int_handler)
    # jsonschema, which nbformat imports, takes seconds to build this optional checker of IRIs. No notebook needs it.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    try:
        abkit(prog_name="abkit")
    except AbkitError as error:
        _exit_with(error)
    except OSError as error:
        _exit_with(AbkitError(f"{error.filename}: {error.strerror}. Check the path and its permissions."))


def _exit_with(error: AbkitError) -> NoReturn:
    with contextlib.suppress(OSError):  # the terminal may be gone
        click.echo(error, err=True)
    sys.exit(error.exit_code)
