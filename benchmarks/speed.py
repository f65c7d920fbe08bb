"""Time whole commands side by side: the best of three wall times, and the peak memory of the largest process."""

import shutil
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import nbformat

from abkit.experiment.results import read_results, transcript_path, write_results
from benchmarks.table import table, target
from tests.support import RELEASED_EXAMPLE, ROOT

BIN = Path(sys.executable).parent
JQ = """reduce inputs as $e ({tools: 0}; if $e.type == "result" then .cost_usd = $e.total_cost_usd
    | .turns += $e.num_turns | .output = ([$e.modelUsage[].outputTokens] | add) elif $e.type == "assistant"
    then .tools += ([$e.message.content[] | select(.type == "tool_use")] | length) else . end)"""
FIGURES = ["histplot(x=x)", "ecdfplot(x=x)", "scatterplot(x=x, y=y)", "stripplot(x=x)", "kdeplot(x=x)"]
# A child's peak memory starts from its parent's, so a small parent does the measuring.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1], shell=True, check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
PEAK_UNITS_PER_MB = 1e6 if sys.platform == "darwin" else 1e3
TRANSCRIPT_BYTES = 200_000_000
PARTS = 1000


class Usage(NamedTuple):
    """What one command took."""

    seconds: float
    megabytes: float


def measure(command, cwd, times=3):
    """Return the usage of the quickest of several tries of a shell command."""
    tries = []
    for _ in range(times):
        began = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-S", "-c", PEAK, f"PATH={BIN}:$PATH; {command}"], cwd=cwd))
        tries.append(Usage(time.perf_counter() - began, peak / PEAK_UNITS_PER_MB))
    return min(tries)


def row(name, usage):
    """Return a table's row for one command."""
    return [name, f"{usage.seconds:.2f}", f"{usage.megabytes:.0f}"]


def write_transcripts(folder):
    """Write the example's runs over and over with new ids, as one file and in parts. Short lines are the slow case."""
    sample = b"".join(path.read_bytes() for path in sorted(RELEASED_EXAMPLE.glob("raw/*.jsonl")))
    lines = []
    for copy in range(TRANSCRIPT_BYTES // len(sample) + 1):
        renamed = sample.replace(b"msg_standin_", b"msg_%d" % copy).replace(b"toolu_", b"toolu_%d" % copy)
        lines += renamed.splitlines(keepends=True)
    (folder / "one.jsonl").write_bytes(b"".join(lines))
    for part in range(PARTS):
        start = part * len(lines) // PARTS
        end = (part + 1) * len(lines) // PARTS
        (folder / f"part{part}.jsonl").write_bytes(b"".join(lines[start:end]))


def parsing(folder):
    """Compare `abkit parse` with jq."""
    if not shutil.which("jq"):
        print("jq is not installed, so parsing is not measured.")
        return
    write_transcripts(folder)
    compare_with_jq(folder, "one file", "one.jsonl", least_speed_up=2, jq_tries=3)
    compare_with_jq(folder, f"{PARTS:,} files", "part*.jsonl", least_speed_up=20, jq_tries=1)


def compare_with_jq(folder, name, files, least_speed_up, jq_tries):
    """Print what parsing these files takes, and whether it meets its target."""
    ours = measure(f"abkit parse {files}", folder)
    theirs = measure(f"for f in {files}; do jq -cn '{JQ}' $f; done", folder, jq_tries)
    table([f"200 MB as {name}", "Seconds", "MB"], row("abkit parse", ours), row("jq", theirs))
    speed_up = theirs.seconds / ours.seconds
    target(
        f"parsing {name} at least {least_speed_up} times faster, in under 100 MB: {speed_up:.1f}",
        speed_up >= least_speed_up and ours.megabytes < 100,
    )


def write_experiment(folder, tasks):
    """Write stored runs and transcripts as an experiment of this many tasks × 6 × 2, and return its folder."""
    example, _ = read_results(RELEASED_EXAMPLE / "results.csv")
    names = sorted({run["task"] for run in example})
    (folder / "raw").mkdir(parents=True)
    rows = []
    for number in range(tasks):
        original = names[number % len(names)]
        for run in example:
            if run["task"] == original:
                rows.append(run | {"task": f"t{number}", "kind": ""})
                link = transcript_path(folder, f"t{number}", run["rep"], run["cond"])
                link.symlink_to(transcript_path(RELEASED_EXAMPLE, original, run["rep"], run["cond"]))
    write_results(folder / "results.csv", rows)
    return folder


def scaling(folder):
    """Measure how a verdict and a report grow with the runs."""
    experiments = {12 * tasks: write_experiment(folder / str(tasks), tasks) for tasks in (8, 80, 800)}
    imports = measure("python -c 'import pandas, scipy.stats'", folder)

    verdicts = measure_sizes("verdict", "--json", experiments)
    ratio = verdicts[0].seconds / imports.seconds
    target(
        f"a verdict at most 1.5 times importing pandas and scipy.stats ({imports.seconds:.2f} s): {ratio:.2f}",
        ratio <= 1.5,
    )
    check_growth("verdict", verdicts)
    check_growth("report", measure_sizes("report", "-o out.html", experiments))


def measure_sizes(command, options, experiments):
    """Print and return a command's usage on each experiment, the smallest first. Only that one is tried three times."""
    usages = {}
    for runs, folder in experiments.items():
        times = 3 if runs == min(experiments) else 1
        usages[runs] = measure(f"abkit {command} . {options}", folder, times)
    table([f"abkit {command}", "Seconds", "MB"], *(row(f"{runs:,} runs", usage) for runs, usage in usages.items()))
    return list(usages.values())


def check_growth(command, usages):
    """Print whether ten times the runs take at most ten times the time and the memory."""
    growth = max(
        max(larger.seconds / smaller.seconds, larger.megabytes / smaller.megabytes)
        for smaller, larger in pairwise(usages)
    )
    target(
        f"the {command}'s time and memory grow no faster than the runs: at most {growth:.1f} times for 10",
        growth <= 10,
    )


def reporting(folder):
    """Compare `make report` with a plain notebook of five figures."""
    sources = ["import numpy as np, seaborn as sns\nx, y = np.random.default_rng(0).random((2, 96))"]
    sources += [f"sns.{figure};" for figure in FIGURES]
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "plain.ipynb")
    theirs = measure(
        "papermill -k python3 -l python plain.ipynb out.ipynb && jupyter-nbconvert --to html --no-input out.ipynb",
        folder,
    )
    ours = measure("make report", ROOT)
    table(
        ["A report", "Seconds", "MB"],
        row("make report", ours),
        row("papermill and nbconvert, five plain figures", theirs),
    )
    ratio = ours.seconds / theirs.seconds
    target(f"make report no slower than the plain commands: {ratio:.2f}", ratio <= 1)


def main():
    """Run the three measurements, each in a folder of its own."""
    for part in (parsing, scaling, reporting):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
