"""The lanes of this machine, as the harness's default site."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from abkit.claude import environment
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.experiment.config import Experiment
from abkit.experiment.text import digest
from abkit.progress import with_bar
from abkit.worker import folders, sandbox, tree
from abkit.worker.check import arm_check, task_check
from abkit.worker.folders import Outbox
from abkit.worker.installed import Record
from abkit.worker.lane import Lane
from abkit.worker.launcher import Launcher
from abkit.worker.machine import Machine
from abkit.worker.protocol import MAX_LANES, Check, Inputs, Installed, Worker
from abkit.worker.run import LaneWorker
from abkit.worker.starts import Starts


class LocalLanes:
    """A `Site` whose workers are lanes of this machine.

    `locks` has a lock's handle for each lane that may be used, by its number. `keep_in` is where runs are kept until
    they are stored, and `private` lists the repository's paths that no workspace may get, if they are known.
    `commit` is what a frozen plan has in place of the experiment's own.
    """

    def __init__(
        self,
        experiment: Experiment,
        folder: Path,
        locks: dict[int, int],
        keep_in: Path,
        private: list[str] | None = None,
        commit: str | None = None,
    ) -> None:
        self.folder, self._numbers = folder, list(locks)
        self.machine = Machine(experiment, folder)
        self.starts = Starts(experiment, folder / "snapshot", commit, self.machine.install_terms, private)
        self.outbox = Outbox(keep_in)
        self._launcher = Launcher(self.machine.scrubber, list(set(locks.values())))

    def lane(self, position: int = 1) -> Lane:
        """Return the first lane or a later one, for work that involves no paid run."""
        number = self._numbers[position - 1]
        return Lane(self.machine, self.starts, self._launcher, self.folder / f"lane-{number}", number)

    def inputs(self) -> Inputs:
        starts, model_variables, config = self.starts.by_task, self.machine.model_variables, self.starts.project_config
        return Inputs(
            commit=self.starts.commit,
            starts={task: start.commit for task, start in starts.items()},
            solutions={task: start.solution for task, start in starts.items()},
            is_plain_folder=self.starts.repository.is_plain,
            copied_files=self.starts.copied_files,
            model_variables=digest(model_variables) if model_variables else None,
            project_config=config.digest if config else None,
            project_files=config.digests if config else {},
        )

    def installed(self) -> dict[str, Installed]:
        lane, records = self.lane(), defaultdict[str, dict[str, Record]](dict)
        starts = self.starts.installed.values()
        # Always in the first lane, since what an installer writes may hold the lane's number.
        if missing := [start for start in starts if not lane.last_install(start)]:
            for start in with_bar(sorted(missing, key=lambda start: start.task.name), "Installing"):
                lane.install(start)
        for start in starts:
            record, earlier = lane.install_record(start), records[start.installed_for]
            if earlier and (lacking := _lacking(next(iter(earlier.values())), record)):
                lane.forget_install(start)
                raise AbkitError(
                    f"{self.machine.experiment.file}: for task {start.task.name}, arms.{start.installed_for}.install "
                    f"did not write {lacking}, as it did for the first task. Run the command again.\n{record.said}"
                )
            earlier[start.task.name] = record
            self.machine.frozen_installs[start.key] = record.essentials
        return {
            arm: Installed(
                {task: record.digest for task, record in each.items()},
                sorted({name for record in each.values() for name in record.config_files}),
                round(median(record.seconds for record in each.values()), 2),
            )
            for arm, each in records.items()
        }

    def check_arms(self) -> Check:
        return Check(
            arms=arm_check.check_arms(self.lane()),
            payer=self.machine.payer,
            sandbox_problem="" if self.machine.sandboxed else sandbox.problem(),
            warnings=environment.unknown_variables(self.machine.experiment),
        )

    def require_sound_tasks(self, jobs: int = 1) -> None:
        task_check.require_sound(self._lanes(jobs))

    def prove_tasks(self, jobs: int = 1) -> None:
        task_check.check_tasks(self._lanes(jobs))

    def worker(self, number: int) -> Worker:
        return LaneWorker(self.lane(number), self.outbox)

    def start_workers(self, count: int) -> list[Worker]:
        lanes = self._lanes(count)
        task_check.require_separate(lanes)
        self.installed()
        for start in {start.installed_for: start for start in self.starts.installed.values()}.values():
            for lane in lanes:  # one task now, so that an installer that always differs costs nothing
                lane.install(start)
        return [LaneWorker(lane, self.outbox) for lane in lanes]

    def stop(self) -> None:
        self._launcher.halt()

    def clear(self) -> None:
        for name in ("snapshot", *(f"lane-{number}" for number in self._numbers)):
            tree.remove(self.folder / name)

    def _lanes(self, count: int) -> list[Lane]:
        return [self.lane(position) for position in range(1, count + 1)]


@contextmanager
def open_lanes(experiment: Experiment, commit: str | None = None) -> Iterator[LocalLanes]:
    """Yield this machine's lanes for an experiment, once the processes of any earlier command have gone."""
    folder = folders.make_lanes_folder(experiment.folder)
    with folders.locked(folder, 30, "an earlier run is still being stopped") as lock:
        locks = dict.fromkeys(range(1, MAX_LANES + 1), lock)
        lanes = LocalLanes(experiment, folder, locks, experiment.folder, commit=commit)
        try:
            yield lanes
        finally:
            lanes.outbox.close()


def _lacking(first: Record, record: Record) -> str:
    """Return what an installer left out, of that which is the same on any task: all that it puts in the home folder."""
    if first.has_written and not record.has_written:
        return "anything"
    in_home = [name for name in (*first.config_files, *first.programs) if name.startswith("~/")]
    return listing([name for name in in_home if name not in (*record.config_files, *record.programs)])
