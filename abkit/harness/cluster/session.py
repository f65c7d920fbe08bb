"""Move a session to a cluster, and fetch what its workers have kept for it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from abkit.harness.cluster.connection import connected
from abkit.harness.cluster.fetching import fetch_all, forget_stored
from abkit.harness.cluster.site import ClusterSite
from abkit.harness.freezing.design import Design
from abkit.harness.session import Session
from abkit.worker.local import LocalLanes


@contextmanager
def on_cluster(local: Session, cluster: Any, insecure: bool) -> Iterator[tuple[Session, ClusterSite]]:
    """Yield the session with the workers of a cluster, given as its address or a Dask Client, as its site."""
    lanes = local.design.site
    assert isinstance(lanes, LocalLanes)
    with connected(cluster, insecure) as client, closing(ClusterSite(client, local, lanes, insecure)) as site:
        session = replace(local, design=Design(local.experiment, site), is_on_cluster=True)
        if any(attempt.place for attempt in local.store.attempts()) and site.has_workers():
            local.require_unchanged(with_installation=False)
            fetch_all(session, site.first_lanes())
        yield session, site
        forget_stored(local.store, site.open_lanes())
