import pytest


@pytest.fixture(autouse=True)
def own_home(machine):
    """No test here may see this machine's own history."""
