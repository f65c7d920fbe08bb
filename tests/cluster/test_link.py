import re
import sys

import pytest

import abkit
from abkit.cluster import link
from abkit.cluster.link import is_exposed
from tests.cluster.processes import Cluster
from tests.support import abkit as run_abkit


@pytest.mark.parametrize(
    "address", ["tcp://127.0.0.1:8786", "localhost:8786", "tcp://[::1]:1", "tls://big.example:8786"]
)
def test_loopback_and_tls_are_not_exposed(address):
    assert not is_exposed(address)


@pytest.mark.parametrize(
    "address", ["tcp://192.0.2.1:1", "big.example:1", "ws://127.0.0.1.example:1", "tcp://0.0.0.0:1"]
)
def test_an_unencrypted_address_is_refused_before_any_connection(project, monkeypatch, address):
    tried = []

    def no_network(address, **_):
        tried.append(address)
        raise OSError("no network")

    monkeypatch.setattr("distributed.rpc", no_network)
    with pytest.raises(abkit.AbkitError, match=r"not encrypted.*--insecure"):
        abkit.collect(project.folder, cluster=address)
    assert tried == []
    with pytest.raises(abkit.AbkitError, match="no Dask scheduler answers"):
        abkit.collect(project.folder, cluster=address, insecure=True)
    assert tried == [address]


@pytest.mark.slow
def test_a_slip_in_the_address_is_named_with_no_traceback(project, export):
    with Cluster(project.root, {}) as cluster:
        cluster.start_workers("one")
        worker = re.search(r"Start worker at: +(\S+)", cluster.log("one"))[1]

        def refusal(address):
            done = run_abkit("collect", project.folder, "--cluster", address)
            assert done.returncode == 2 and "Traceback" not in done.stderr
            return done.stderr

        assert "dashboard" in refusal(f"http://127.0.0.1:{cluster.port}/status")
        assert "is a worker, not a scheduler" in refusal(worker)
        assert "none are set here" in refusal(f"tls://127.0.0.1:{cluster.port}")
        export({"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"})
        assert "Begin the address with tls://" in refusal(cluster.address)


def test_without_dask_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(abkit.AbkitError, match=r"abkit\[cluster\]"), link.connected("localhost:1", False):
        pass
