"""As much of tkc.h as running a case takes."""

import ctypes as c
import time

from case import NAME

BOUNDS = 3
TENSOR, INT, FLOAT, BOOL, SIZE, TYPE, DYNAMIC = 1, 2, 3, 4, 64, 65, 66
HOST, GPU = 1, 2
CUDA, CUBIN, PLAN, JSON = 0, 2, 4, 8
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "bf": 4, "bool": 6, "f8e4m": 10, "f8e5m": 12}


def structure(**fields):
    return type("Structure", (c.Structure,), {"_fields_": list(fields.items())})


Numbers = c.POINTER(c.c_int64)
Tensor = structure(
    data=c.c_void_p,
    device_type=c.c_int,
    device=c.c_int,
    rank=c.c_int,
    code=c.c_uint8,
    bits=c.c_uint8,
    lanes=c.c_uint16,
    shape=Numbers,
    strides=Numbers,
    offset=c.c_uint64,
)
Argument = structure(kind=c.c_int, name=c.c_char_p, value=c.c_int64, unused=c.c_int64)
EmitOptions = structure(size=c.c_size_t, kind=c.c_int, arch=c.c_char_p, name=c.c_char_p)
PlanInfo = structure(
    launches=c.c_int,
    checks_bounds=c.c_bool,
    operations=c.c_double,
    bytes=c.c_double,
    cuda=c.c_char_p,
    report=c.c_char_p,
)


class TkError(Exception):
    def __init__(self, function, status, message):
        super().__init__(message)
        self.function = function
        self.status = status


class Library:
    def __init__(self, path):
        self.c = c.CDLL(str(path))
        self.c.tk_last_error.restype = c.c_char_p
        self.c.tk_program_kernel_at.restype = c.c_void_p
        self.c.tk_plan_describe.restype = c.POINTER(PlanInfo)

    def call(self, function, *arguments):
        if status := getattr(self.c, function)(*arguments):
            raise TkError(function, status, self.c.tk_last_error().decode())

    def devices(self):
        self.call("tk_device_count", c.byref(count := c.c_int()))
        return count.value


class Kernel:
    """A case's kernel and arguments. `evaluate` and `launch` give each array's memory after."""

    def __init__(self, library, case, arrays, jitter=None):
        self.library, self.call = library, library.call
        self.case, self.arrays = case, arrays
        self.program, self.plan = c.c_void_p(), c.c_void_p()
        self.launched = None  # the memories after the last launch, even one with a bounds error
        # Preparing compiles every class of the run-time sizes, and only one of them will run.
        self.is_prepared = case.seed % 8 == 3 and len(case.dynamic) < 2
        self.launch_seconds = 0  # of the host; without a prepared plan, mostly NVRTC's
        source = case.source(jitter).encode()
        self.call("tk_program_create", source, b"case.tk", None, c.byref(self.program))
        self.kernel = c.c_void_p(library.c.tk_program_kernel_at(self.program, 0))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.c.tk_program_destroy(self.program)

    def arguments(self, addresses, device_type, device):
        found, self.tensors = [], []
        for array, address in zip(self.arrays, addresses, strict=True):
            if array.tensor.role == "scalar":
                kind = {"int": INT, "float": FLOAT, "bool": BOOL}[array.tensor.kind]
                found.append((kind, None, array.numbers(array.memory).view("i8")[0]))
                continue
            rank, bits = len(array.shape), 8 * array.dtype.itemsize
            code = TYPE_CODES[array.tensor.type.rstrip("0123456789")]
            shape, strides = ((c.c_int64 * rank)(*each) for each in (array.shape, array.strides))
            place = (address + array.offset, device_type, device)
            self.tensors.append(Tensor(*place, rank, code, bits, 1, shape, strides, 0))
            found.append((TENSOR, None, c.addressof(self.tensors[-1])))
        for size in self.case.used_sizes():
            name = self.case.spelling(size).encode()
            found.append((SIZE, name, self.case.sizes[size]))
            found += [(DYNAMIC, name)] * (size in self.case.dynamic and device_type == GPU)
        for name, type_ in {(each.tensor.declared, each.tensor.type) for each in self.arrays}:
            if NAME.match(name):
                found.append((TYPE, name.encode(), self.library.c.tk_type_named(type_.encode())))
        return (Argument * len(found))(*found), len(found)

    def evaluate(self):
        memories = [array.memory.copy() for array in self.arrays]
        addresses = [memory.ctypes.data for memory in memories]
        self.call("tk_evaluate", self.kernel, *self.arguments(addresses, HOST, 0))
        return memories

    def launch(self, device):
        memories = [array.memory.copy() for array in self.arrays]
        copies = [
            (c.c_void_p(), m.ctypes.data_as(c.c_void_p), c.c_size_t(m.size)) for m in memories
        ]
        try:
            for there, here, size in copies:
                self.call("tk_device_alloc", device, size, c.byref(there))
                self.call("tk_copy_to_device", device, there, here, size, None)
            arguments = self.arguments([there.value for there, _, _ in copies], GPU, device)
            if self.is_prepared:
                self.call("tk_prepare", self.kernel, *arguments, c.byref(self.plan))
            start = time.process_time()
            self.call("tk_launch", self.kernel, *arguments, None)
            self.launch_seconds = max(self.launch_seconds, time.process_time() - start)
            try:
                self.call("tk_wait", device, None)
            finally:
                for there, here, size in copies:
                    self.call("tk_copy_to_host", device, here, there, size, None)
                self.launched = memories
        finally:
            for there, _, _ in copies:
                self.library.c.tk_device_free(device, there)
        return memories

    def emit(self, kind, arch):
        """For tensors as aligned as a launch's. An empty `arch` stands for that of GPU 0."""
        arguments = self.arguments([1 << 32] * len(self.arrays), GPU, 0)
        arch = f"sm_{arch}".encode() if arch else None
        options = c.byref(EmitOptions(c.sizeof(EmitOptions), kind, arch))
        results = c.byref(output := c.c_void_p()), c.byref(size := c.c_size_t())
        self.call("tk_emit", self.program, self.kernel, *arguments, options, *results)
        try:
            return c.string_at(output, size.value)
        finally:
            self.library.c.tk_free(output)

    def report(self):
        """The plan in words."""
        if self.plan:
            return self.library.c.tk_plan_describe(self.plan).contents.report.decode()
        return self.emit(PLAN, "").decode()
