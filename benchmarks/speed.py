"""Whole commands, side by side: the best of three wall times, and the peak memory of the largest process."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

from abkit.formats.table.results import read_results, transcript_path, write_results
from benchmarks.table import table, target
from tests.support import EXAMPLE, ROOT

BIN = Path(sys.executable).parent
JQ = """reduce inputs as $e ({tools: 0}; if $e.type == "result" then .cost_usd = $e.total_cost_usd
    | .turns += $e.num_turns | .output = ([$e.modelUsage[].outputTokens] | add) elif $e.type == "assistant"
    then .tools += ([$e.message.content[] | select(.type == "tool_use")] | length) else . end)"""
FIGURES = ["histplot(x=x)", "ecdfplot(x=x)", "scatterplot(x=x, y=y)", "stripplot(x=x)", "kdeplot(x=x)"]
# A child's peak memory starts from its parent's, so a small parent does the measuring.
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1], shell=True, check=True, capture_output=True); "
PEAK += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"


def measure(command, cwd, times=3):
    """Seconds and megabytes."""
    found = []
    for _ in range(times):
        began = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-S", "-c", PEAK, f"PATH={BIN}:$PATH; {command}"], cwd=cwd))
        found.append((time.perf_counter() - began, peak / (1e6 if sys.platform == "darwin" else 1e3)))
    return min(found)


def row(name, found):
    return [name, f"{found[0]:.2f}", f"{found[1]:.0f}"]


def parsing(folder):
    if not shutil.which("jq"):
        return print("jq is not installed, so parsing is not measured.")
    # The example's runs over and over, each time with new ids. Their lines are short, which is the slow case.
    sample = b"".join(path.read_bytes() for path in sorted(EXAMPLE.glob("raw/*.jsonl")))
    copies = (
        sample.replace(b"msg_standin_", b"msg_%d" % n).replace(b"toolu_", b"toolu_%d" % n)
        for n in range(200_000_000 // len(sample) + 1)
    )
    lines = b"".join(copies).splitlines(keepends=True)
    (folder / "one.jsonl").write_bytes(b"".join(lines))
    for part in range(1000):
        (folder / f"part{part}.jsonl").write_bytes(
            b"".join(lines[part * len(lines) // 1000 : (part + 1) * len(lines) // 1000])
        )
    for name, files, least in (("one file", "one.jsonl", 2), ("1,000 files", "part*.jsonl", 20)):
        ours = measure(f"abkit parse {files}", folder)
        theirs = measure(f"for f in {files}; do jq -cn '{JQ}' $f; done", folder, times=3 if least == 2 else 1)
        table([f"200 MB as {name}", "Seconds", "MB"], row("abkit parse", ours), row("jq", theirs))
        target(
            f"parsing {name} at least {least} times faster, in under 100 MB: {theirs[0] / ours[0]:.1f}",
            theirs[0] / ours[0] >= least and ours[1] < 100,
        )


def grown(folder, tasks):
    """The example's runs and transcripts as an experiment of this many tasks × 6 × 2."""
    rows, source = [], read_results(EXAMPLE / "results.csv")[0]
    names = sorted({run["task"] for run in source})
    (folder / "raw").mkdir(parents=True)
    for task in range(tasks):
        for run in (run for run in source if run["task"] == names[task % len(names)]):
            rows.append(run | {"task": f"t{task}", "kind": ""})
            transcript_path(folder, f"t{task}", run["rep"], run["cond"]).symlink_to(
                transcript_path(EXAMPLE, run["task"], run["rep"], run["cond"])
            )
    write_results(folder / "results.csv", rows)
    return folder


def scaling(folder):
    sizes = {12 * tasks: grown(folder / str(tasks), tasks) for tasks in (8, 80, 800)}
    imports = measure("python -c 'import pandas, scipy.stats'", folder)
    for command in ("verdict . --json", "report . -o out.html"):
        found = {runs: measure(f"abkit {command}", place, 3 if runs == 96 else 1) for runs, place in sizes.items()}
        name = command.split()[0]
        table([f"abkit {name}", "Seconds", "MB"], *(row(f"{runs:,} runs", each) for runs, each in found.items()))
        if name == "verdict":
            ratio = found[96][0] / imports[0]
            target(
                f"a verdict at most 1.5 times importing pandas and scipy.stats ({imports[0]:.2f} s): {ratio:.2f}",
                ratio <= 1.5,
            )
        growth = max(found[10 * runs][part] / found[runs][part] for runs in (96, 960) for part in (0, 1))
        target(
            f"the {name}'s time and memory grow no faster than the runs: at most {growth:.1f} times for 10",
            growth <= 10,
        )


def reporting(folder):
    cells = [
        "import numpy as np, seaborn as sns\nx, y = np.random.default_rng(0).random((2, 96))",
        *(f"sns.{figure};" for figure in FIGURES),
    ]
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells]), folder / "plain.ipynb"
    )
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
    target(f"make report no slower than the plain commands: {ours[0] / theirs[0]:.2f}", ours[0] <= theirs[0])


def main():
    for part in (parsing, scaling, reporting):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
