import pytest


@pytest.fixture
def size(request):
    """Chooses between a test's quick size, and its size under `./nox -s faults`."""
    return lambda quick, full: full if request.config.getoption("campaign") else quick
