"""A scratch folder and a clean environment, for the benchmarks that run the real CLI."""

import contextlib
import os
import tempfile
from pathlib import Path
from unittest import mock

from abkit.claude.stand_in import StandIn
from example.demo import clean_environment


@contextlib.contextmanager
def scratch(model=None):
    with tempfile.TemporaryDirectory() as folder, StandIn(model) as stand_in:
        root = Path(folder).resolve()
        with mock.patch.dict(os.environ, clean_environment(root / "home") | stand_in.env, clear=True):
            yield root, stand_in
