"""Workers that run no CLI, for testing the harness alone. All that crosses the seam is pickled on its way."""

import contextlib
import json
import pickle
import time
from dataclasses import dataclass, field

from abkit.claude.payer import Payer
from abkit.experiment.verify_log import Grade, log_text
from abkit.worker.protocol import ArmCheck, Check, Finished, Graded, Handover, Inputs, Installation
from tests.support import assistant, result

WARM_UP_USD = 0.001


@dataclass
class Run:
    """What the scripted agent does with one job."""

    usd: float = 0.01
    context: int = 1
    passes: bool = True
    error: str = ""  # the API's, as the CLI names it
    status: int = 0  # of that error
    said: str = "Done."
    calls: tuple = ()  # the names of tools

    def transcript(self):
        calls = [{"type": "tool_use", "name": name} for name in self.calls]
        events = [
            assistant(content=calls, input_tokens=self.context) | {"timestamp": time.strftime("%Y-%m-%dT%H:%M:%S%z")}
        ]
        if self.error:
            events.append(assistant(model="<synthetic>") | {"error": self.error})
        events.append(
            result(total_cost_usd=self.usd, is_error=bool(self.error), result=self.said, api_error_status=self.status)
        )
        return "".join(json.dumps(event) + "\n" for event in events).encode()


def across(value):
    return pickle.loads(pickle.dumps(value))


@dataclass
class FakeSite:
    agent: object = lambda job: Run()  # may be replaced by a test
    cli_version: str = "1.0"
    commit: str = "start"
    arm_check: ArmCheck = field(default_factory=lambda: ArmCheck("setup", 1000))
    started: list = field(default_factory=list)  # (worker, job, dollars)
    handed: list = field(default_factory=list)  # (task, arm, what the step before left)
    kept: dict = field(default_factory=dict)  # job: Run

    @contextlib.contextmanager
    def open(self, experiment, commit):
        self.experiment = experiment
        yield self

    @property
    def runs(self):
        return [job for _, job, _ in self.started if not job.is_warm_up]

    @property
    def spent(self):
        return sum(usd for _, _, usd in self.started)

    def inputs(self):
        tasks = [task.name for task in self.experiment.tasks]
        return Inputs(self.commit, dict.fromkeys(tasks, self.commit), dict.fromkeys(tasks))

    def check_arms(self):
        return across(Check(dict.fromkeys(self.experiment.config.arms, self.arm_check), Payer("a test")))

    def worker(self, number):
        return FakeWorker(self, number)

    def start_workers(self, count):
        return [self.worker(number) for number in range(1, count + 1)]

    def require_sound_tasks(self, jobs=1):
        pass

    stop = clear = require_sound_tasks


@dataclass
class FakeWorker:
    site: FakeSite
    number: int
    name = place = ""

    def installation(self):
        nothing = dict.fromkeys(self.site.experiment.config.arms, "")
        return across(Installation(self.site.cli_version, nothing, nothing, sandboxed=True))

    def prepare(self, task, arm, earlier):
        self.site.handed.append((task, arm, across(earlier)))

    def run(self, job):
        run = Run(WARM_UP_USD) if job.is_warm_up else self.site.agent(across(job))
        self.site.started.append((self.number, job, run.usd))
        self.site.kept[job] = run
        return self.recall(job)

    def grade(self, job):
        passes = self.site.kept[job].passes
        is_last = job.task in [steps[-1].name for steps in self.site.experiment.conversations.values()]
        handover = (
            None if is_last else Handover(job.booking, f"{job.task} in {job.arm}".encode(), commit=self.site.commit)
        )
        log = log_text([], "verify", "", int(not passes))
        return across(Graded(Grade(passes, False, False), log, "+work\n", handover=handover))

    def recall(self, job):
        run = self.site.kept.get(job)
        return run and across(Finished(run.transcript(), time.time()))

    def regrade(self, jobs):
        return [(job, FakeWorker.grade(self, job)) for job in jobs if job in self.site.kept]

    def kept_bookings(self):
        return {job.booking for job in self.site.kept}

    def forget(self, job):
        self.site.kept.pop(job, None)
