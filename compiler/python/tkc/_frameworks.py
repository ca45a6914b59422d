"""What the extension asks of each array library. None is imported until its array is passed."""

import importlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

from ._values import DTYPE_NAMES, ML_DTYPES, TYPE_NAMES

Shape = tuple[int, ...]
HOST = -1
BF16 = DTYPE_NAMES.index("bfloat16")


def numpy_dtype(element: int) -> Any:
    """The dtype of a tk_type, in NumPy and the libraries that share its dtypes."""
    name = DTYPE_NAMES[element]
    if name not in ML_DTYPES:
        return name
    try:
        return getattr(importlib.import_module("ml_dtypes"), name)
    except ModuleNotFoundError:
        short = list(TYPE_NAMES)[element]
        raise TypeError(f"an array of {short} needs `pip install ml_dtypes`") from None


class Framework:
    """Any library that speaks DLPack. With no way to find its stream, a call is synchronous."""

    exchange: object = None  # DLPack's C exchange API, which replaces export and stream
    autograd = False  # whether is_grad_enabled and note_write are needed
    is_grad_enabled: object = None
    synchronous = True
    allocates_on_gpu = False  # if not, a workspace comes from tkc's own pool
    # A way around `empty`, for the GPU that is current. It takes a shape, strides and a dtype.
    empty_on_current_gpu: object = None
    current_gpu: object = None
    dtypes: list[Any] | None = None  # of each tk_type
    # Every call looks at these, and goes to `call` unless all are quiet.
    mode_tests: tuple[Callable[[], bool], ...] = ()
    mode_flags: tuple[tuple[dict[str, Any], str, object], ...] = ()  # globals, name, quiet value

    def __init__(self, name: str) -> None:
        self.name = name
        self.module: Any = importlib.import_module(name)

    def __str__(self) -> str:
        return self.name

    def stands_in(self, array_type: type) -> bool:
        """Whether such an array, like a tracer, stands for other data, so calls go to `call`."""
        return False

    @cached_property
    def call(self) -> Any:
        """Makes a call, from a kernel and its arguments, as an operation that the library sees."""
        return importlib.import_module(f"._{self.name}", __package__).call

    def export(self, array: Any, written: bool) -> object:
        """A DLPack capsule, ready for use on the stream; or one of bits, with their tk_type."""
        try:
            return array.__dlpack__(max_version=(1, 0))
        except TypeError:  # from a library older than DLPack 1, which has no read-only arrays
            return array.__dlpack__()

    def is_pinned(self, array: Any) -> bool:
        """Whether a GPU can reach an array that was exported as plain host memory."""
        return False

    def stream(self, device: int) -> int:
        return 0

    def empty(self, element: int, device: int, shape: Shape) -> Any:
        """A row-major array; `element` is a tk_type, and `device` a GPU's number or HOST."""
        raise TypeError(f"tkc cannot make arrays of {self.name}; pass this output by name")


class NumPy(Framework):
    def export(self, array: Any, written: bool) -> object:
        # NumPy cannot export ml_dtypes' types, and loads bfloat16 from a file as two raw bytes.
        dtype = array.dtype
        if dtype.kind == "V" and dtype.str in ("<V2", "|V2") and not dtype.names:
            return array.view("u2").__dlpack__(max_version=(1, 0)), BF16
        if dtype.itemsize == 1 and dtype.type.__name__ in ML_DTYPES:
            element = DTYPE_NAMES.index(dtype.type.__name__)
            return array.view("u1").__dlpack__(max_version=(1, 0)), element
        return array.__dlpack__(max_version=(1, 0))

    def empty(self, element: int, device: int, shape: Shape) -> Any:
        if device != HOST:
            raise TypeError("NumPy cannot make an array on a GPU; pass this output by name")
        return self.module.empty(shape, numpy_dtype(element))


class CuPy(Framework):
    synchronous = False
    allocates_on_gpu = True

    def export(self, array: Any, written: bool) -> object:
        return array.__dlpack__(stream=-1, max_version=(1, 0))

    def stream(self, device: int) -> int:
        return int(self.module.cuda.get_current_stream(device).ptr)

    def empty(self, element: int, device: int, shape: Shape) -> Any:
        with self.module.cuda.Device(device):
            return self.module.empty(shape, numpy_dtype(element))


def enable_x64(jax: Any) -> Any:
    """A context for 64-bit types. Before JAX 0.8, it is in jax.experimental."""
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)


class Jax(Framework):
    """JAX lends its stream only to traced calls, so any other waits for its inputs and kernel."""

    allocates_on_gpu = True

    def stands_in(self, array_type: type) -> bool:
        return issubclass(array_type, self.module.core.Tracer)

    def export(self, array: Any, written: bool) -> object:
        if written:
            raise TypeError("the kernel writes it, and JAX arrays cannot be changed")
        return array.block_until_ready().__dlpack__()

    def empty(self, element: int, device: int, shape: Shape) -> Any:
        jax = self.module
        devices = jax.local_devices(backend="cpu" if device == HOST else "cuda")
        place = next(it for it in devices if device in (HOST, it.local_hardware_id))
        # The copy is a buffer that nothing else shares, which a constant need not be.
        with enable_x64(jax), jax.ensure_compile_time_eval():
            zeros = jax.numpy.zeros(shape, DTYPE_NAMES[element], device=place)
            return zeros if shape else zeros.copy()


class Torch(Framework):
    autograd = True
    synchronous = False
    allocates_on_gpu = True
    dtypes: list[Any]

    def __init__(self, name: str) -> None:
        super().__init__(name)
        torch = self.module
        self.exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.dtypes = [getattr(torch, dtype) for dtype in DTYPE_NAMES]
        # torch.compile's own allocator skips the dispatcher. DLPack's would too, but its tensors
        # wrap foreign memory, which record_stream ignores and resize_ refuses.
        self.empty_on_current_gpu = torch._C._dynamo.guards._empty_strided_cuda
        self.current_gpu = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
        self.is_grad_enabled = torch.is_grad_enabled
        self.mode_tests = (
            torch._C._is_tracing,
            torch._C._are_functorch_transforms_active,
            torch._C._is_any_autocast_enabled,
        )
        self.mode_flags = (
            (vars(torch.utils._python_dispatch), "_is_in_torch_dispatch_mode", False),
            (vars(torch.autograd.forward_ad), "_current_level", -1),
        )

    def stands_in(self, array_type: type) -> bool:
        return array_type not in (self.module.Tensor, self.module.nn.Parameter)

    def export(self, array: Any, written: bool) -> object:
        return self.module.utils.dlpack.to_dlpack(array.detach())

    def stream(self, device: int) -> int:
        return int(self.module.cuda.current_stream(device).cuda_stream)

    def empty(self, element: int, device: int, shape: Shape) -> Any:
        place = "cpu" if device == HOST else f"cuda:{device}"
        return self.module.empty(shape, dtype=self.dtypes[element], device=place)

    def is_pinned(self, array: Any) -> bool:
        return bool(array.is_pinned())

    def note_write(self, tensor: Any) -> None:
        self.module.autograd.graph.increment_version(tensor)


KINDS: dict[str, type[Framework]] = {"numpy": NumPy, "cupy": CuPy, "jax": Jax, "torch": Torch}
_made: dict[str, Framework] = {}


def framework_of(array_type: type) -> Framework | None:
    """One object for each library, kept for good: the extension borrows it. None if no array."""
    packages = [base.__module__.partition(".")[0] for base in array_type.__mro__]
    packages = ["jax" if package == "jaxlib" else package for package in packages]
    if not hasattr(array_type, "__dlpack__"):
        return None
    name = next((package for package in packages if package in KINDS), packages[0])
    return _made.setdefault(name, KINDS.get(name, Framework)(name))
