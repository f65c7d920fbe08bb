"""Kill collection at 50 seeded moments, with 429s, 529s and cut streams mixed in, and resume each time."""

import os
import random
import signal
import subprocess
import time
from collections import Counter

from abkit.standin.server import Reply
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.support import ABKIT_NO_BACK_OFF, FIX, Project, agent, is_task, wait_for

KILLS = 50
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def trial(seed):
    chance, weather, model, tally = random.Random(seed), random.Random(-seed), agent("ls", FIX, delay_s=0.05), Counter()

    def unreliable(conversation):
        if (luck := weather.random()) < 0.15:
            tally["API faults"] += 1
            return Reply("x", cut=True) if luck < 0.05 else Reply("Busy", status=429 if luck < 0.1 else 529)
        tally["last replies"] += is_task(conversation) and len(conversation.results) == 2
        return model(conversation)

    with scratch(unreliable) as (root, stand_in):
        project, jobs = Project(root), str(chance.choice([1, 2]))
        project.task("sum")
        project.set(verify="sleep 0.2; bin/verify", sandbox={"mode": chance.choice(["auto", "off"])})
        os.environ["CLAUDE_CODE_MAX_RETRIES"] = str(chance.choice([0, 1]))
        command = [*ABKIT_NO_BACK_OFF, "collect", project.folder, "--yes", "--jobs", jobs]
        collector = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
        attempts = chance.randint(1, 6)
        wait_for(lambda: len(project.attempts) >= attempts)
        time.sleep(chance.uniform(0, 0.8))
        os.killpg(collector.pid, chance.choice(SIGNALS))
        tally["killed before the end"] += collector.wait() != 0
        before = project.rows
        wait_for(lambda: not project.processes(), seconds=10)
        subprocess.run(command, check=True, capture_output=True)

        rows, booked = project.rows, project.attempts
        stopped = [attempt for attempt in booked if attempt.outcome == "interrupted"]
        unbooked = sum(stand_in.served_usd) - sum(attempt.cost_usd for attempt in booked)
        in_flight = sum(sorted(stand_in.served_usd, reverse=True)[: len(stopped)])
        finished = [
            path
            for path in project.folder.glob("void/*-run.jsonl")
            if '"terminal_reason":"completed"' in path.read_text()
        ]
        tally["void attempts"] += sum(bool(attempt.void) for attempt in booked)
        tally["wrong rows"] += sorted((r["task"], r["cond"], r["ok"]) for r in rows) != [
            (t, a, True) for t in ("add", "sum") for a in "AB"
        ]
        tally["finished runs lost or paid twice"] += (
            rows[: len(before)] != before or bool(finished) or tally["last replies"] > 4 + len(stopped)
        )
        tally["spend astray"] += not -1e-6 <= unbooked <= in_flight + 1e-6
        tally["exact to the cent's thousandth"] += abs(unbooked) < 1e-5
        tally["processes left"] += len(project.processes())
    del tally["last replies"]
    return tally


def main():
    total = Counter()
    for seed in range(1, KILLS + 1):
        total.update(trial(seed))
    table([f"Over {KILLS} trials", "Count"], *total.items())
    faults = ("wrong rows", "finished runs lost or paid twice", "spend astray", "processes left")
    target(
        "every trial ends with the planned rows, the served spend and no process",
        not any(total[name] for name in faults),
    )
