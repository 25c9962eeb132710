import gc
import signal
from pathlib import Path

import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

from thalweg._runtime import _memory
from thalweg.backends._workers import local_cluster

# The first example may wait for the compiler, so examples have no deadline.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the tests that send one would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Compiling makes objects by the million, and each collection would visit all the imports."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not here")
    return folder


@pytest.fixture(scope="session")
def cluster():
    """Two real worker processes on loopback. Starting them takes seconds, so they are shared."""
    with local_cluster(n_workers=2, threads_per_worker=1) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.fixture(autouse=True, scope="session")
def check_memory_at_any_size():
    """Tests of refusals pretend that only kilobytes are free, so every request is checked."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_memory, "_UNCHECKED_BYTES", 0)
        yield
