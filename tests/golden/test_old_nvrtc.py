"""The samples under the old NVRTCs that `make test` installs."""

import ctypes as c
import functools
import re
import sys

import pytest
from harness import ROOT, TKC, Tkc, run, shim_environment
from sample_kernels import WORKLOADS, sample_arguments
from toolkit import run_nvrtc

OLDEST = re.search(r"^\| NVRTC \| ([\d.]+)", (ROOT / "docs/c-api.md").read_text(), re.M)[1]
SCATTER = """kernel k(x: f32[M, 64], to: i32[M]) -> (y: f32[4096, 64]) {
  y[r, c] = 0
  y[to[m], c] += x[m, c] for m, c
}"""


def wheel(version):
    if not (ROOT / "build/nvrtc").exists():
        pytest.skip("`make test` installs the old NVRTCs")
    return ROOT / "build/nvrtc" / version / "nvidia"


@functools.cache
def library(version):
    folder = wheel(version) / "cuda_nvrtc/lib"
    c.CDLL(str(folder / f"libnvrtc-builtins.so.{version}"))
    return c.CDLL(str(folder / "libnvrtc.so.12"))


def workload_source(name, arch):
    work = next(each for each in WORKLOADS if each.name == name)
    return Tkc()(
        "compile", *sample_arguments(work.kernel or name, work.sizes), "--arch", arch
    ).stdout


def expect_full_speed(version, source, arch="sm_90a"):
    compiled, log = run_nvrtc(library(version), source, arch)
    assert compiled and "Performance Loss" not in log, log[:5000]


@pytest.mark.parametrize("file", ["c/lookup.tk", "python/train.tk", "reductions.tk"])
def test_tkc_compiles_for_the_oldest_gpu_with_the_oldest_nvrtc(tkc, file):
    env = {"TKC_NVRTC": str(wheel(OLDEST) / "cuda_nvrtc/lib/libnvrtc.so.12")}
    options = ["--arch=sm_75", "--emit=cubin", *["-DT=bf16"] * ("train" in file)]
    tkc("compile", ROOT / "samples" / file, *options, "-o", "k.cubin", env=env)
    assert (tkc.folder / "k.cubin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("version", "name", "arch"),
    [
        *((OLDEST, work.name, "sm_90a") for work in WORKLOADS),
        *((OLDEST, name, "sm_80") for name in ["matmul_4k", "attention_causal"]),
        *(("12.2", name, "sm_90a") for name in ["linear_gelu", "attention_causal"]),
    ],
)
def test_workload_compiles_at_full_speed(version, name, arch):
    expect_full_speed(version, workload_source(name, arch), arch)


def test_the_oldest_leaves_the_callers_locale(tkc):
    """In the C locale, Python would go on to read its files as ASCII."""
    script = f"""if True:
        import ctypes as c, locale
        tkc, program, code = c.CDLL("{TKC.parent / "libtkc.so"}"), c.c_void_p(), c.c_void_p()
        source = b"kernel k(x: f32[N]) -> (y: f32[N]) {{ y[i] = 0.5 * x[i] }}"
        assert tkc.tk_program_create(source, b"k.tk", None, c.byref(program)) == 0
        cubin_options = (c.c_size_t * 2)(16, 2)
        assert tkc.tk_emit(program, None, None, 0, cubin_options, c.byref(code), None) == 0
        print(locale.getencoding())"""
    env = {"TKC_NVRTC": str(wheel(OLDEST) / "cuda_nvrtc/lib/libnvrtc.so.12"), "LC_ALL": "C.UTF-8"}
    assert run(sys.executable, "-c", script, env=env | tkc.env).stdout == "UTF-8\n"


def test_the_oldest_compiles_wide_atomics(tkc):
    source = tkc("compile", "-", "-DM=65536", "--arch=sm_90", input=SCATTER).stdout
    assert "red.global.add.v4" in source
    expect_full_speed(OLDEST, source)


@pytest.mark.parametrize(("arch", "driver", "chosen"), [(90, 12000, OLDEST), (120, 13000, "13.")])
def test_the_driver_and_the_gpu_choose(tkc, arch, driver, chosen):
    """The toolkit that the other tests use is of release 13."""
    env = shim_environment(arch=arch, driver=driver)
    env |= {"TKC_NVRTC": "", "TKC_NVRTC_FOLDERS": str(wheel(OLDEST))}
    assert f"NVRTC   {chosen}" in tkc("devices", env=env).stdout
