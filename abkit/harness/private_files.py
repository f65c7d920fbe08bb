"""Have git ignore an experiment's transcripts, diffs and logs. They hold code, and any secret that went unnoticed."""

from abkit.formats.experiment import Experiment
from abkit.formats.text import read_text, write_text

_FOLDERS = ("raw", "runs", "void", "pilot/raw", "pilot/runs")
_WHY = "# Transcripts, diffs and logs stay on this machine. The verdict and a resume do not need them."


def keep_out_of_git(experiment: Experiment) -> None:
    """Add the folders to the experiment's .gitignore, unless it names them, with or without a `!`."""
    if experiment.folder == experiment.repo:  # that file would be the project's, and a change to the tasks
        for name in _FOLDERS:
            write_text(experiment.folder / name / ".gitignore", "*\n")
        return
    file = experiment.folder / ".gitignore"
    lines = read_text(file).splitlines() if file.exists() else []
    if missing := [f"/{name}/" for name in _FOLDERS if {f"/{name}/", f"!/{name}/"}.isdisjoint(lines)]:
        write_text(file, "\n".join([*lines, _WHY, *missing, ""]))
