import pytest

from abkit.harness import session
from tests.harness.fake_site import FakeSite


@pytest.fixture
def site(project, monkeypatch):
    """Put workers with a scripted agent in place of this machine's lanes."""
    fake = FakeSite()
    monkeypatch.setattr(session, "open_lanes", fake.open)
    return fake
