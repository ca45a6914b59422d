"""Arrays of other DLPack libraries: old and new, read-only, and in managed or pinned memory."""

import ctypes
import gc
import os

import numpy as np
import pytest
import tkc
import tkc._frameworks
from harness import shim_environment
from python_support import SOURCE, kernels, run_python

CUDA_HOST, CUDA_MANAGED = 3, 13
IS_COPIED = 2
X = np.arange(4, dtype="f4")

pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Foreign:
    """A NumPy array that passes for another library's, in another kind of memory."""

    FLAGS, DEVICE_TYPE = 24, 40  # offsets in a DLManagedTensorVersioned

    def __init__(self, array, device_type=1, flags=0):
        self.array, self.device_type, self.flags = array, device_type, flags

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        address = pointer_in(capsule, b"dltensor_versioned")
        ctypes.c_uint64.from_address(address + self.FLAGS).value |= self.flags
        ctypes.c_int32.from_address(address + self.DEVICE_TYPE).value = self.device_type
        return capsule


class Old(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize(
    "x",
    [Old(X), Foreign(np.broadcast_to(X, X.shape)), Foreign(X, CUDA_HOST)],
    ids=["old", "read-only", "pinned"],
)
def test_host_array_is_read(x):
    y = np.zeros_like(X)
    kernels.scale(2, x, y=Foreign(y))
    assert y.tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (Foreign(np.broadcast_to(X, X.shape)), "read-only"),
        (Foreign(X, flags=IS_COPIED), "copy"),
        (Foreign(X, device_type=4), "neither"),
    ],
)
def test_array_that_cannot_be_written_is_named(x, cause):
    with pytest.raises(tkc.ArgumentError, match=f"'x'.*{cause}"):
        kernels.bump(x, 1)


def on_the_shim(function, tmp_path):
    """The shim's GPU reaches all host memory, so any array can pass for a managed one."""
    script = f"import {__name__}; {__name__}.{function.__name__}()"
    env = shim_environment() | {"TKC_CACHE_DIR": str(tmp_path)}
    return run_python("-c", script, env=env)


def launch_on_managed_and_pinned_memory():
    y = np.zeros_like(X)
    pinned, managed = Foreign(X, CUDA_HOST), Foreign(y, CUDA_MANAGED)
    assert kernels.scale.prepare(2, pinned, managed).launches == 1
    kernels.scale(2, pinned, managed)
    kernels.reverse(managed)  # which needs a workspace
    print(y.tolist())
    with pytest.raises(tkc.ArgumentError, match="`x` must be on a cuda device"):
        kernels.scale(2, Foreign(X), managed)


def test_managed_and_pinned_memory(tmp_path):
    assert on_the_shim(launch_on_managed_and_pinned_memory, tmp_path) == "[6.0, 4.0, 2.0, 0.0]\n"


def leave_bounds_errors_behind():
    def gather_outside():
        ids, y = np.array([9]), np.zeros(1, "f4")
        tkc.compile(SOURCE).gather(*(Foreign(it, CUDA_MANAGED) for it in (X, ids, y)))
        gc.collect()

    tkc._frameworks.Framework.synchronous = False  # like PyTorch and CuPy, which need a real GPU
    x = Foreign(X.copy(), CUDA_MANAGED)
    for take in [lambda: kernels.bump(x, 1), tkc.synchronize]:
        gather_outside()
        with pytest.raises(tkc.BoundsError, match="table"):
            take()
        take()
    print(x.array.tolist(), flush=True)
    os.dup2(1, 2)
    gather_outside()


def test_bounds_error_comes_out_of_the_next_call_or_at_exit(tmp_path):
    bumped_once, at_exit = on_the_shim(leave_bounds_errors_behind, tmp_path).split("\n", 1)
    assert bumped_once == "[1.0, 2.0, 3.0, 4.0]" and "table" in at_exit
