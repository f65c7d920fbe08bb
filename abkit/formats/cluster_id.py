"""Read and write cluster.json: the name under which a cluster's workers keep an experiment's runs."""

import uuid
from pathlib import Path

from pydantic import Field

from abkit.formats.schema import Stored, read_stored, write_stored
from abkit.formats.text import FORMAT

NAME = "cluster.json"


class ClusterId(Stored):
    """The content of cluster.json."""

    format: int = FORMAT
    id: str = Field(pattern=r"^[0-9a-f]+$")


def cluster_id(folder: Path) -> str:
    """Return the experiment's name, which is made when first asked for. It stays the same if the folder moves."""
    stored = read_stored(ClusterId, folder / NAME)
    if stored is None:
        stored = ClusterId(id=uuid.uuid4().hex)
        write_stored(folder / NAME, stored)
    return stored.id
