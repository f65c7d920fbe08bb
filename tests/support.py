"""What tests and benchmarks build on: made-up runs, transcripts, and a small repository with an experiment."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import tomlkit

from abkit.claude.stand_in import Reply, bash, prompt_blocks
from abkit.claude.stream import parse
from abkit.experiment.config import read_experiment
from abkit.experiment.ledger import read_ledger
from abkit.experiment.results import read_results
from abkit.worker.local import open_lanes
from abkit.worker.protocol import Job

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
EXAMPLE = ROOT / "data" / "example"
RELEASED_EXAMPLE = ROOT / "tests" / "released" / "example"  # 6 tasks × 6 repetitions, stored in format 1
FIX = "sed -i.bak 's/a - b/a + b/' calc.py && rm calc.py.bak"
SUMMARY = "What happened so far, in short."
# The command line with no wait between retries.
ABKIT_NO_BACK_OFF = [
    sys.executable,
    "-c",
    "from abkit import cli; from abkit.harness import runner; runner.BACK_OFF_S = (0,) * 8; cli.main()",
]


def cut_short(folder, runs):
    """Make a stored experiment as it was after this many runs."""
    header, *rows = (folder / "results.csv").read_text().splitlines(keepends=True)
    (folder / "results.csv").write_text("".join([header, *rows[:runs]]))
    later = [attempt for attempt in read_ledger(folder).values() if attempt.purpose == "run"][runs:]
    lines = (folder / "ledger.jsonl").read_text().splitlines(keepends=True)
    (folder / "ledger.jsonl").write_text("".join(line for line in lines if json.loads(line)["id"] < later[0].id))
    for attempt in later:
        for path in folder.glob(f"*/{attempt.task}-{attempt.rep}-{attempt.arm}.*"):
            path.unlink()


def made_up_runs(ratio=1.0, tasks=8, reps=6, noise=0.05, seed=0, ok=lambda task, rep, arm: 1, arms="AB"):
    """`ratio` is a number, or one for each task."""
    random, ratios = np.random.default_rng(seed), np.broadcast_to(ratio, tasks)
    return pd.DataFrame(
        {
            "task": f"t{task}",
            "rep": rep,
            "cond": arm,
            "cost_usd": (1 + task % 8 / 10) * (ratios[task] if arm == "B" else 1) * random.lognormal(0, noise),
            "ok": int(ok(task, rep, arm)),
        }
        for task in range(tasks)
        for rep in range(1, reps + 1)
        for arm in arms
    )


def runs_with_a_scope(arms="AB"):
    """B saves on the four tasks of the kind `logs`, and costs more on the four of the kind `bug`."""
    runs = made_up_runs([0.6] * 4 + [1.2] * 4, arms=arms)
    return runs.assign(kind=np.where(runs["task"] < "t4", "logs", "bug"))


def assistant(id="m1", content=(), model="claude-sonnet-5-5", **usage):
    return {"type": "assistant", "message": {"id": id, "model": model, "content": list(content), "usage": usage}}


def result(**fields):
    return {"type": "result", "subtype": "success", "is_error": False, "total_cost_usd": 0.5, "num_turns": 1, **fields}


def write_events(path, *events):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def abkit(*args, **options):
    options = {"capture_output": True, "text": True, "input": ""} | options
    return subprocess.run([sys.executable, "-m", "abkit", *map(str, args)], **options)


def git(folder, *args):
    command = ["git", "-c", "user.name=dev", "-c", "user.email=dev@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.run([*command, "-C", folder, *args], check=True, capture_output=True, text=True).stdout.strip()


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        if text.startswith("#!"):
            (folder / name).chmod(0o755)


def commit(repo, files, message="Change"):
    if not (repo / ".git").exists():
        git(repo.parent, "init", "-q", "-b", "main", repo)
    write_files(repo, files)
    git(repo, "add", "-A")
    git(repo, "commit", "-q", "--allow-empty", "-m", message)
    return git(repo, "rev-parse", "HEAD")


def contents(folder):
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def hook(command, matcher="Bash", event="PreToolUse"):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]}}


def rewriting(to):
    """A hook command that turns every Bash command into another."""
    change = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": to}}}
    return f"echo '{json.dumps(change)}'"


# A hook command that replaces all output, and keeps the failure of each command that fails in the free check.
TRIM_ALL = (
    f"if grep -qE 'no-such-|bin/verify'; then {rewriting('echo trimmed; false')}; else {rewriting('echo trimmed')}; fi"
)


def agent(*steps, delay_s=0):
    """A model that takes these steps on a task: shell commands, tool calls or whole replies."""

    def model(conversation):
        done = len(conversation.results)
        if not is_task(conversation) or done >= len(steps):
            return Reply("Done.", delay_s=delay_s)
        step = steps[done]
        if isinstance(step, Reply):
            return step
        return Reply(calls=[bash(step) if isinstance(step, str) else step], delay_s=delay_s)

    return model


def agent_by_step(**steps):
    """A model for conversations. For the latest prompt, it runs the commands under that task's name."""

    def model(conversation):
        blocks = list(prompt_blocks(conversation.body))
        if asks_for_summary(conversation):
            return Reply(f"<summary>{SUMMARY}</summary>")
        asked = [
            (at, name) for at, block in enumerate(blocks) for name in steps if f"({name})" in block.get("text", "")
        ]
        at, name = asked[-1] if asked else (0, None)
        commands = steps.get(name, [])[sum(block.get("type") == "tool_result" for block in blocks[at:]) :]
        return Reply(calls=[bash(commands[0])]) if commands else Reply("Done.")

    return model


def asks_for_summary(conversation):
    return "Respond with TEXT ONLY" in json.dumps(conversation.body["messages"][-2:])


def is_task(conversation):
    return "Fix add" in conversation.prompt


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Project:
    """A repository whose add() subtracts, with the fix as a later commit, and an experiment outside it."""

    def __init__(self, root, files=None):
        self.root, self.repo, self.folder = root, root / "repo", root / "kit" / "data" / "trial"
        self.tasks = root / "kit" / "tasks"
        start = {
            "calc.py": "def add(a, b):\n    return a - b\n",
            "tests/check.py": "import calc\n\nassert calc.add(1, 2) == 3\n",
            "bin/verify": '#!/bin/sh\nfor test in tests/*.py; do PYTHONPATH=. python3 -B "$test" || exit 1; done\n',
            "CLAUDE.md": "Project rules.\n",
        }
        self.start = commit(self.repo, start | (files or {}), "Start")
        self.solution = commit(self.repo, {"calc.py": "def add(a, b):\n    return a + b  # the real fix\n"}, "Fix")
        self.config = {
            "format": 1,
            "repo": "../../../repo",
            "tasks": "../../tasks",
            "commit": self.start,
            "reps": 1,
            "budget_usd": 100,
            "arms": {"A": {}, "B": {"append_system_prompt": "Be terse."}},
        }
        self.folder.mkdir(parents=True)
        self.task("add")
        self.set()

    def task(self, name, prompt=None, **front):
        header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in front.items())
        write_files(self.tasks, {f"{name}.md": f"---\n{header}---\n{prompt or f'Fix add ({name}).'}\n"})

    def converse(self, name, *steps, **front):
        """Write a conversation whose steps each start from the first commit, in place of the single task."""
        (self.tasks / "add.md").unlink(missing_ok=True)
        for number, step in enumerate(steps, 1):
            self.task(step, **{"conversation": name, "step": number, "commit": self.start} | front)

    def set(self, **config):
        self.config |= config
        (self.folder / "experiment.toml").write_text(tomlkit.dumps(self.config))

    def treat(self, settings=None, **arm):
        if settings is not None:
            (self.folder / "hook.json").write_text(settings if isinstance(settings, str) else json.dumps(settings))
            arm["settings"] = "hook.json"
        self.set(arms={"A": {}, "B": arm})

    @property
    def rows(self):
        return read_results(self.folder / "results.csv")[0] if (self.folder / "results.csv").exists() else []

    @property
    def attempts(self):
        return list(read_ledger(self.folder).values())

    @property
    def stored_text(self):
        return "".join(path.read_text() for path in self.folder.rglob("*") if path.is_file())

    def run_job(self, arm="A", task="add"):
        """Run and grade one job in a real lane, with no harness. Returns how it finished, its run, and its grade."""
        job = Job("1", task, arm)
        with open_lanes(read_experiment(self.folder)) as lanes:
            worker = lanes.worker(1)
            worker.prepare(task, arm)
            finished = worker.run(job)
            run, graded = parse(lanes.outbox.transcript(job)), worker.grade(job)
            worker.forget(job)
        return finished, run, graded

    def processes(self):
        """Every living process that a run of this experiment started."""
        found = psutil.process_iter(["environ", "cmdline"])
        mine = [p for p in found if (p.info["environ"] or {}).get("ABKIT_EXPERIMENT") == str(self.folder)]
        return [p.info["cmdline"] for p in mine if p.pid != os.getpid()]
