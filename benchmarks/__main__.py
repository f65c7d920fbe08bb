"""Run the named benchmarks, or all of them."""

import os
import sys
from importlib import import_module

os.environ["OMP_NUM_THREADS"] = "1"  # the simulations use one process for each core

from benchmarks.table import MISSED

NAMES = ["calibration", "spend", "planning", "drift", "reruns", "faults", "overhead", "lanes", "speed", "screen"]
NAMES += ["change", "conversations", "disk", "cluster_faults", "cluster_speed", "cluster_scale"]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"No benchmark is named {unknown.pop()}. Choose from: {' '.join(NAMES)}")
    for name in sys.argv[1:] or NAMES:
        module = import_module(f"benchmarks.{name}")
        print(f"\n## {name}\n\n{module.__doc__}", flush=True)
        module.main()
    sys.exit(f"Missed: {'; '.join(MISSED)}" if MISSED else 0)
