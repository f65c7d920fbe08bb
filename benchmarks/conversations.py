"""Measure one filter on four tasks alone, and on the same tasks as one conversation. The agent is scripted."""

import shutil

import abkit
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.support import EXAMPLE, FIX, Project, agent_by_step

STEPS = ("one", "two", "three", "four")


def saving(as_conversation):
    """Return the share of the cost that the example's hook saves, when each task prints a long output."""
    with scratch(agent_by_step(**{step: ["cat log.txt", "ls", "git status", FIX] for step in STEPS})) as (root, _):
        project = Project(root, {"log.txt": "a line of ordinary output\n" * 500})
        project.converse("sums", *STEPS)
        for step in () if as_conversation else STEPS:
            project.task(step)
        shutil.copy(EXAMPLE / "trim.py", project.folder)
        project.treat((EXAMPLE / "trim-hook.json").read_text())
        abkit.collect(project.folder, spend=True)
        spend = abkit.load(project.folder).groupby("cond")["cost_usd"].sum()
        return 1 - spend["B"] / spend["A"]


def main():
    alone, together = saving(as_conversation=False), saving(as_conversation=True)
    table(["Tasks", "Saving"], ["Alone", f"{alone:.0%}"], ["A conversation of four", f"{together:.0%}"])
    target("the filter saves more on the conversation", together > alone > 0)
