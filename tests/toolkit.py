"""NVIDIA's two compilers. Each `compile` gives ptxas's log, and fails the test on any warning."""

import ctypes as c
import functools
import re

from harness import Tkc, run

OPTIONS = ["--std=c++17", "--fmad=false", "--ptxas-options=-v"]


@functools.cache
def nvrtc():
    """The same library that tkc uses."""
    return c.CDLL(re.search(r"/\S*libnvrtc\.so[.\d]*", Tkc()("devices", status=None).stdout)[0])


def expect_clean(succeeded, log):
    assert succeeded and not re.search(r"\bwarning\b|Performance Loss", log), log[:5000]
    return log


def compile_with_nvrtc(source, arch, *more):
    return expect_clean(*run_nvrtc(nvrtc(), source, arch, "--no-cache", *more))


def run_nvrtc(library, source, arch, *more):
    """Whether it compiled, and the log, with no judgement of either."""
    program, size = c.c_void_p(), c.c_size_t()
    more += tuple(re.findall(r"^// NVRTC also needs (\S+)\.$", source, re.MULTILINE))
    options = [each.encode() for each in [f"-arch={arch}", *OPTIONS, *more]]
    library.nvrtcCreateProgram(c.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    code = library.nvrtcCompileProgram(program, len(options), (c.c_char_p * len(options))(*options))
    c.CDLL(None).uselocale(c.c_void_p(-1))  # the global one, which NVRTC 12.0 does not restore
    library.nvrtcGetProgramLogSize(program, c.byref(size))
    library.nvrtcGetProgramLog(program, log := c.create_string_buffer(size.value))
    library.nvrtcDestroyProgram(c.byref(program))
    return code == 0, log.value.decode()


def compile_with_nvcc(source, arch, folder, *more):
    """As a user would paste it: after the toolkit's headers, and with the host's stubs."""
    headers = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
    (folder / "kernels.cu").write_text(headers + source)
    target = f"-gencode=arch=compute{arch[2:]},code={arch}"
    phase = "-ptx" if "-fdevice-syntax-only" in more else "-c"
    process = run("nvcc", phase, target, *OPTIONS, *more, "kernels.cu", cwd=folder, status=None)
    return expect_clean(process.returncode == 0, process.stdout + process.stderr)
