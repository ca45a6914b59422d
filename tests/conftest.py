"""Fixtures for the tests that drive tkc."""

import os
import shutil

import pytest
from harness import Device, Tkc, has_gpu

# The tests fill the cores already, and a pool of threads that idles spins.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def tkc(tmp_path):
    """Runs tkc in the test's own folder, with a cache of its own."""
    return Tkc(tmp_path, {"TKC_CACHE_DIR": str(tmp_path / ".cache")})


@pytest.fixture
def shim(tkc):
    return Device("shim", tkc)


@pytest.fixture
def gpu(tkc):
    if not has_gpu():
        pytest.skip("there is no GPU")
    return Device("gpu", tkc)


@pytest.fixture
def cpu(tkc):
    return Device("cpu", tkc)


@pytest.fixture(params=["cpu", "shim", "gpu"])
def device(request):
    """Runs the test once on each kind of device."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def nvcc():
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")
    return "nvcc"
