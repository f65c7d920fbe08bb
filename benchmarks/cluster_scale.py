"""How busy one harness keeps 8 Dask workers of 25 threads, through 10,000 runs of a fake agent that sleeps 20 s."""

import resource
import time

from abkit.cluster.host import Host
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.cluster.processes import Cluster
from tests.harness.fake_site import FakeSite, Run
from tests.support import Project, abkit

WORKERS, THREADS, TASKS, REPS, RUN_S = 8, 25, 50, 100, 20


def sleeping(job):
    time.sleep(RUN_S)
    return Run()


def dask_setup(worker):
    """Dask calls this in each worker, which then has fake lanes in place of real ones."""

    def make_site(host, sent, folder, locks):
        site = FakeSite(sleeping)
        site.experiment = sent.experiment
        return site

    Host.make_site = make_site


def main():
    with scratch() as (root, stand_in), Cluster(root, stand_in.env) as cluster:
        project = Project(root)
        for number in range(TASKS - 1):
            project.task(f"task{number}")
        project.set(reps=REPS, budget_usd=5000, agent={"command": "only-on-the-workers"})
        names = [f"worker-{number}" for number in range(WORKERS)]
        cluster.start_workers(*names, threads=THREADS, options=("--no-nanny", "--preload", __name__))
        began = time.time()
        abkit("collect", project.folder, "--yes", "--cluster", cluster.address, check=True)
        whole_s, harness = time.time() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        runs = len(project.rows)
        assert runs == 2 * TASKS * REPS == sum(attempt.purpose == "run" for attempt in project.attempts)
    busy = runs * RUN_S / (WORKERS * THREADS * whole_s)
    table(
        ["Runs", "Seconds, start to end", "The harness's peak memory"],
        [runs, f"{whole_s:.0f}", f"{harness.ru_maxrss / 1000:.0f} MB"],
    )
    target(f"the threads run an agent at least 90% of the time: {busy:.1%}", busy >= 0.9)
