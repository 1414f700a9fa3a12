import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import pdlib

settings.register_profile(
    "pdlib", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("pdlib")


@pytest.fixture(autouse=True, scope="session")
def _own_store_of_kernels(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PDLIB_CACHE", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name, so that each test draws the same values in any order."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(autouse=True)
def _restore_threads():
    before = pdlib.get_num_threads()
    yield
    pdlib.set_num_threads(before)
