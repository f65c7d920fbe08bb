"""Kill a worker, the scheduler or the harness at 50 seeded moments, and once cut a worker's network. Then resume."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import abkit
from abkit.experiment.ledger import RUN, STAYED_AWAY
from benchmarks import network
from benchmarks.faults import BUILD
from benchmarks.machine import scratch
from benchmarks.table import table, target
from benchmarks.worlds import in_parallel
from tests.cluster.processes import Cluster, key_of
from tests.support import FIX, Project, agent, is_task, wait_for

KILLS, BUDGET_USD, WORKERS = 50, 40, ("one", "two")
VERIFY = "[ -s dist/app -a -s logo.png ] && bin/verify && sleep 1"
FAULTS = ("a worker that comes back", "a worker that stays away", "the scheduler", "the harness")
WRONG = (
    "wrong rows",
    "over the budget",
    "spend astray",
    "paid again without cause",
    "not in the report",
    "processes left",
)


class Trial:
    """One collection of four pairs, and what the API saw of it."""

    def __init__(self, delay_s=0.2):
        self._model, self.last_replies = agent(BUILD, FIX, delay_s=delay_s), []

    def model(self, conversation):
        if is_task(conversation) and len(conversation.results) == 2:
            self.last_replies.append(conversation)
        return self._model(conversation)

    def lay_out(self, root, cluster, grace_s, sandbox="auto"):
        self.cluster, self.project = cluster, Project(root, {".gitignore": "dist/\n"})
        self.project.task("sum")
        config = {"cluster": {"grace_s": grace_s}, "sandbox": {"mode": sandbox}}
        self.project.set(verify=VERIFY, reps=2, budget_usd=BUDGET_USD, **config)
        options = ["--yes", "--cluster", cluster.address, "--insecure"]
        self.command = [sys.executable, "-m", "abkit", "collect", self.project.folder, *options]

    def start(self):
        return subprocess.Popen(self.command, stderr=subprocess.DEVNULL, start_new_session=True)

    def resume(self):
        done = subprocess.run(self.command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def judge(self, served_usd, stayed_away):
        """Count what went wrong, given the price of each reply and the worker that stayed away, if any."""
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not self.cluster.processes(), seconds=25)
        booked, rows = self.project.attempts, self.project.rows
        runs = [attempt for attempt in booked if attempt.purpose == RUN]
        again = [attempt for attempt in runs if attempt.void == STAYED_AWAY]
        stopped = [attempt for attempt in booked if attempt.outcome == "interrupted"]
        at_worst = [attempt for attempt in booked if not attempt.outcome]
        spent = sum(attempt.cost_usd for attempt in booked)
        unbooked, in_flight = sum(served_usd) - spent, sum(sorted(served_usd, reverse=True)[: len(stopped)])
        planned = [(task, rep, arm, True) for task in ("add", "sum") for rep in (1, 2) for arm in "AB"]
        thrown_away = [a for a in runs if a.void and a.outcome == "completed" and a not in again]
        is_explained = len(self.last_replies) <= len(planned) + len(again) + len(stopped) and not thrown_away
        said = f"{len(again)} run" if again else "No finished run was paid for again"
        return Counter(
            {
                "attempts lost and found": sum(
                    bool(a.lost_at) and a not in again and a not in at_worst for a in booked
                ),
                "of those, finished runs that count": sum(bool(a.lost_at and a.row) for a in runs),
                "runs paid for again": len(again),
                "attempts left at their worst case": len(at_worst),
                "wrong rows": sorted((r["task"], r["rep"], r["cond"], r["ok"]) for r in rows) != planned,
                "over the budget": max(spent, sum(served_usd)) > BUDGET_USD,
                "spend astray": unbooked > in_flight + 1e-6 or (unbooked < -1e-6 and not at_worst),
                "paid again without cause": not is_explained or any(a.worker != stayed_away for a in again),
                "not in the report": said not in abkit.Report(self.project.folder).checks().body,
                "processes left": len(self.cluster.processes()),
            }
        )


def killed(seed):
    chance, trial, fault = random.Random(seed), Trial(), FAULTS[seed % len(FAULTS)]
    stays_away = fault == "a worker that stays away"
    with scratch(trial.model) as (root, stand_in), Cluster(root, stand_in.env) as cluster:
        trial.lay_out(root, cluster, grace_s=16 if stays_away else 120, sandbox=chance.choice(["auto", "off"]))
        cluster.start_workers(*WORKERS)
        collector, attempts = trial.start(), chance.randint(1, 10)
        wait_for(lambda: len(trial.project.attempts) >= attempts, seconds=180)
        time.sleep(chance.uniform(0, 2.5))
        victim, number = trial.project.attempts[-1].worker, chance.choice([signal.SIGKILL] * 3 + [signal.SIGTERM])
        was_running = collector.poll() is None
        if fault == "the harness":
            os.killpg(collector.pid, number)
        else:
            cluster.kill("scheduler" if fault == "the scheduler" else victim, number)
        if fault == "a worker that comes back":
            cluster.start_workers(victim)
        ended = collector.wait(300)
        assert ended == 0 or "worker" not in fault, f"seed {seed}: the loss of a worker stopped the collection"
        if fault == "the scheduler":
            for name in WORKERS:
                cluster.kill(name)
            cluster.start_scheduler()
            cluster.start_workers(*WORKERS)
        elif stays_away and chance.random() < 0.5:
            cluster.start_workers(victim)  # too late
        trial.resume()
        tally = trial.judge(stand_in.served_usd, victim if stays_away else None)
    if wrong := [name for name in WRONG if tally[name]]:
        print(f"seed {seed}, {fault}: {', '.join(wrong)}", flush=True)
    return {f"killed {fault}": 1, "killed before the end": was_running, **tally}


def cut():
    """Cut one of two workers off as its agent is about to finish, for longer than the grace period."""
    trial, served_usd = Trial(delay_s=1), []
    with contextlib.ExitStack() as stack:
        root, _ = stack.enter_context(scratch())
        stack.enter_context(network.bridge())
        spaces = {name: stack.enter_context(network.namespace(n, trial.model)) for n, name in enumerate(WORKERS, 1)}
        cluster = stack.enter_context(Cluster(root, {}, host=network.HOST))
        trial.lay_out(root, cluster, grace_s=20)

        def start_worker(name):
            space, stand_in = spaces[name]
            cluster.start_workers(
                name, env=stand_in.env | {"ANTHROPIC_API_KEY": key_of(name)}, prefix=["ip", "netns", "exec", space]
            )

        for name in WORKERS:
            start_worker(name)
        collector = trial.start()
        wait_for(lambda: any(reply.headers["x-api-key"] == key_of("one") for reply in trial.last_replies), 180)
        network.ip("link", "set", spaces["one"][0], "down")
        assert collector.wait(300) == 0
        before = trial.project.rows
        network.ip("link", "set", spaces["one"][0], "up")
        cluster.kill("one")  # Dask ends a worker that it has lost, as soon as it can tell it
        start_worker("one")
        trial.resume()
        assert trial.project.rows == before
        for _, stand_in in spaces.values():
            served_usd += stand_in.served_usd
        return trial.judge(served_usd, "one")


def main():
    total = Counter()
    for tally in in_parallel(killed, [(seed,) for seed in range(1, KILLS + 1)]).values():
        total.update(tally)
    can_cut = os.geteuid() == 0 and shutil.which("ip")
    after_cut = cut() if can_cut else Counter()
    table(
        ["", f"{KILLS} kills", "The cut"], *([name, int(n), int(after_cut[name])] for name, n in sorted(total.items()))
    )
    target("every kill ends with the planned rows and right books", not any(total[name] for name in WRONG))
    target(
        "so does the cut, which needs root and iproute2", bool(can_cut) and not any(after_cut[name] for name in WRONG)
    )
