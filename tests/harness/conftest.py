import pytest

from abkit.harness import recovery
from tests.harness.fake_site import FakeSite


@pytest.fixture
def site(project, monkeypatch):
    """Put workers with a scripted agent in place of this machine's lanes."""
    fake = FakeSite()
    monkeypatch.setattr(recovery, "open_lanes", fake.open)
    return fake
