"""CUDA kernels from index notation, for PyTorch, CuPy, JAX and NumPy arrays.

>>> kernels = tkc.load("kernels.tk")
>>> y = kernels.softmax(x)
"""

import importlib.util
import os

from . import _native
from ._errors import (
    ArgumentError,
    BoundsError,
    CudaError,
    Error,
    OutOfMemoryError,
    ProgramError,
    ProgramWarning,
)
from ._program import Kernel, Parameter, Prepared, Program, compile, load
from ._tuning import Trial, Tuning

__all__ = [
    "ArgumentError",
    "BoundsError",
    "CudaError",
    "Error",
    "Kernel",
    "OutOfMemoryError",
    "Parameter",
    "Prepared",
    "Program",
    "ProgramError",
    "ProgramWarning",
    "Trial",
    "Tuning",
    "compile",
    "load",
    "synchronize",
]
__version__ = _native.version


def synchronize(device: int = 0) -> None:
    """Waits for a GPU, and raises BoundsError if a kernel on it went outside a tensor."""
    _native.wait_all(device)


def _nvidia_folders() -> list[str]:
    wheels = importlib.util.find_spec("nvidia")
    return list((wheels and wheels.submodule_search_locations) or [])


def _offer_nvidia_wheels() -> None:
    for folder in _nvidia_folders():
        _native.search_for_nvrtc(os.fsencode(folder))


_offer_nvidia_wheels()
