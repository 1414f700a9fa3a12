import pytest

from pdlib.cpu.runtime.threads import using_threads


@pytest.fixture(autouse=True)
def exact_threads():
    """However small a test's shapes, it gets the thread count that is set. The sweeps cover the default rule too."""
    with using_threads(0, exactly=True):
        yield
