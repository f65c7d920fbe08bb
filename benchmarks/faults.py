"""Kill collection at 50 seeded moments, with 429s, 529s and cut streams mixed in, and resume each time.

Each collection has a task that stands alone, and a conversation of three whose second step goes on from the first's
work. The tasks write binary and ignored files that verify needs. After a kill, the cache folder may be deleted, and
an older results.csv saved over the current one.
"""

import fcntl
import os
import random
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from dataclasses import replace

from abkit.claude.stand_in import Reply
from abkit.claude.stream import parse
from abkit.worker.folders import cache_folder
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.support import ABKIT_NO_BACK_OFF, FIX, SUMMARY, Project, agent_by_step, asks_for_summary, wait_for

KILLS = 50
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
BUILD = r"mkdir dist && printf '\0\377' > dist/app && printf '\0\376' > logo.png"
VERIFY = "sleep 0.4; [ -s dist/app -a -s logo.png ] && bin/verify"
COMMANDS = {"alone": [BUILD, FIX], "one": [BUILD, FIX], "two": ["touch two", "true"], "three": [BUILD, FIX]}
EARLIER = {"alone": [], "one": [], "two": ["one"], "three": ["one", "two"]}  # the prompts that each must find


def is_unlocked(cache):
    """Return whether every process of the killed collection has gone: each holds the lock on its workspaces."""
    (workspaces,) = (marker.parent for marker in cache.glob("*/made-by-abkit"))
    handle = os.open(workspaces, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    except BlockingIOError:
        return False
    finally:
        os.close(handle)


def meddle(project, chance, tally):
    """Do what people do between a crash and the next try."""
    if chance.random() < 0.6:
        tally["cache folders deleted"] += 1
        shutil.rmtree(cache_folder())
    table = project.folder / "results.csv"
    if chance.random() < 0.6 and table.exists():
        tally["older tables restored"] += 1
        lines = table.read_text().splitlines(keepends=True)
        table.write_text("".join(lines[: chance.randrange(1, len(lines))]))


def essentials(row):
    return row["task"], row["cond"], row["started"], row["cost_usd"], row["ok"]


def trial(seed):
    chance, weather, model, tally = random.Random(seed), random.Random(-seed), agent_by_step(**COMMANDS), Counter()
    between = chance.choice([None, None, "/compact", "/clear"])

    def unreliable(conversation):
        if (luck := weather.random()) < 0.15:
            tally["API faults"] += 1
            return Reply("x", cut=True) if luck < 0.05 else Reply("Busy", status=429 if luck < 0.1 else 529)
        reply, prompts = model(conversation), re.findall(r"Fix add \((\w+)\)", conversation.text)
        if prompts and not asks_for_summary(conversation):
            tally["last replies"] += not reply.calls
            does = between if "Be terse." in conversation.text and EARLIER[prompts[-1]] else None
            is_right = prompts[:-1] == ([] if does else EARLIER[prompts[-1]])
            tally["wrong contexts"] += not is_right or (SUMMARY in conversation.text) != (does == "/compact")
        return replace(reply, delay_s=0.05)

    with scratch(unreliable) as (root, stand_in):
        project, jobs = Project(root, {".gitignore": "dist/\n"}), str(chance.choice([1, 2]))
        project.converse("sums", "one", "two", "three")
        project.task("two", conversation="sums", step=2, verify=f"test -e two || exit 1; {VERIFY}")
        project.task("alone")
        project.treat(append_system_prompt="Be terse.", **({"between": between} if between else {}))
        project.set(verify=VERIFY, sandbox={"mode": chance.choice(["auto", "off"])})
        os.environ["CLAUDE_CODE_MAX_RETRIES"] = str(chance.choice([0, 1]))
        command = [*ABKIT_NO_BACK_OFF, "collect", project.folder, "--yes", "--jobs", jobs]
        collector = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
        attempts = chance.randint(1, 10)
        wait_for(lambda: len(project.attempts) >= attempts)
        time.sleep(chance.uniform(0, 0.8))
        os.killpg(collector.pid, chance.choice(SIGNALS))
        tally["killed before the end"] += collector.wait() != 0
        before = project.rows
        wait_for(lambda: not project.processes(), seconds=10)
        wait_for(lambda: is_unlocked(cache_folder()), seconds=30)
        tally["finished but not yet graded"] += any(project.folder.glob("pending/*.tar"))
        tally["conversations left half done"] += any(project.folder.glob("pending/after-*"))
        meddle(project, chance, tally)
        subprocess.run(command, check=True, capture_output=True)

        rows, booked = project.rows, project.attempts
        stopped = [attempt for attempt in booked if attempt.outcome == "interrupted"]
        unbooked = sum(stand_in.served_usd) - sum(attempt.cost_usd for attempt in booked)
        in_flight = sum(sorted(stand_in.served_usd, reverse=True)[: len(stopped)])
        finished = [path for path in project.folder.glob("void/*-run.jsonl") if parse(path).outcome == "completed"]
        tally["void attempts"] += sum(bool(attempt.void) for attempt in booked)
        tally["wrong rows"] += sorted((r["task"], r["cond"], r["ok"]) for r in rows) != [
            (t, a, True) for t in sorted(COMMANDS) for a in "AB"
        ]
        tally["finished runs lost"] += not set(map(essentials, before)) <= set(map(essentials, rows))
        tally["finished runs paid twice"] += bool(finished) or tally["last replies"] > 8 + len(stopped)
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
    faults = (
        "wrong rows",
        "wrong contexts",
        "finished runs lost",
        "finished runs paid twice",
        "spend astray",
        "processes left",
    )
    target(
        "every trial ends with the planned rows, the served spend and no process",
        not any(total[name] for name in faults),
    )
