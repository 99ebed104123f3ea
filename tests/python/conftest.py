import os
import tempfile

import pytest

import unweave as uw

os.environ["JAX_NUM_CPU_DEVICES"] = "2"  # for shard_map


def pytest_configure(config):
    """The tests have a cache of their own, which starts empty. Some use a kernel as soon as they are imported."""
    folder = tempfile.TemporaryDirectory(prefix="unweave-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["UNWEAVE_CACHE_DIR"] = folder.name


@pytest.fixture(params=["cpu", "interpreter"])
def backend(request):
    return request.param


@pytest.fixture
def many_threads():
    uw.set_num_threads(4)
    yield
    uw.set_num_threads(None)
