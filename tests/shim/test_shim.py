"""The shim computes what a GPU would, and catches the faults that it is there to catch."""

import json
import os
import subprocess
import sys

import pytest
from harness import SHIM

# Launches `k(int *out)` in a process of its own, since a sanitizer's finding ends the process.
LAUNCH = """
import sys
from ctypes import *
library, source, blocks, threads = CDLL(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:])
context, program, module, function, out = (c_void_p() for _ in range(5))
def call(name, *arguments):
    if code := getattr(library, name)(*arguments):
        sys.exit(f"{name} gave {code}")
def fetch(what):
    size = c_size_t()
    call(what + "Size", program, byref(size))
    call(what, program, buffer := create_string_buffer(size.value))
    return buffer
call("cuInit", 0)
call("cuCtxCreate_v2", byref(context), 0, 0)
call("nvrtcCreateProgram", byref(program), source.encode(), None, 0, None, None)
if library.nvrtcCompileProgram(program, 1, (c_char_p * 1)(b"--gpu-architecture=sm_90a")):
    sys.exit(fetch("nvrtcGetProgramLog").value.decode())
call("cuModuleLoadData", byref(module), fetch("nvrtcGetCUBIN"))
call("cuModuleGetFunction", byref(function), module, b"k")
call("cuMemAlloc_v2", byref(out), c_size_t(4 * blocks * threads))
call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 256, None, byref(pointer(out)), None)
print(cast(out, POINTER(c_int))[: blocks * threads])
"""

POISON = 0x7FFF7FFF


def launch(body, blocks=1, threads=64, attributes="", before="", **env):
    source = f"""{before}

        extern "C" __global__ void __launch_bounds__(64) {attributes} k(int *__restrict__ out) {{
          const int t = threadIdx.x;
          out += blockIdx.x * blockDim.x;
          {body}
        }}"""
    return subprocess.run(
        [sys.executable, "-c", LAUNCH, SHIM / "libcuda.so.1", source, str(blocks), str(threads)],
        env={**os.environ, "TKC_SHIM_ARCH": "90", **env},
        capture_output=True,
        text=True,
        check=False,
    )


def values(body, **options):
    process = launch(body, **options)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("reverse", ["0", "1"])
def test_shuffles_and_barriers(reverse):
    body = """
        __shared__ int parts[2], unused;
        extern __shared__ __align__(16) int mirror[];
        int sum = mirror[63 - t] = t + blockIdx.x;
        for (int by = 16; by; by /= 2) sum += __shfl_xor_sync(~0u, sum, by);
        if (t % 32 == 0) parts[t / 32] = sum;
        __syncthreads();
        out[t] = 1000 * (parts[0] + parts[1]) + mirror[t];"""
    expected = [1000 * (2016 + 64 * b) + 63 - t + b for b in range(3) for t in range(64)]
    assert values(body, blocks=3, TKC_SHIM_REVERSE=reverse) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("__shfl_sync(~0u, t, 3, 8)", lambda t: t // 8 * 8 + 3),
        ("__shfl_up_sync(~0u, t, 2, 16)", lambda t: t if t % 16 < 2 else t - 2),
        ("__shfl_down_sync(~0u, 1.0 * t, 5)", lambda t: t if t % 32 > 26 else t + 5),
        (
            "__ballot_sync(t & 16 ? 0xffff0000 : 0xffff, t < 18) >> 8",
            lambda t: [255, 768, 0, 0][t // 16],
        ),
        ("2 * __any_sync(~0u, t == 3) + __all_sync(~0u, t > 3)", lambda t: 2 - t // 32),
        ("__syncthreads_count(t % 4 == 0) + __reduce_max_sync(~0u, t)", lambda t: 16 + (t | 31)),
    ],
)
def test_collective(value, expected):
    assert values(f"out[t] = {value};") == [expected(t) for t in range(64)]


def test_lanes_keep_together_in_one_order_and_part_in_the_other():
    body = "out[t] = t % 32 < 4 ? __activemask() : 0;"
    assert values(body) == ([15] * 4 + [0] * 28) * 2
    assert values(body, TKC_SHIM_REVERSE="1") == ([1, 2, 4, 8] + [0] * 28) * 2


def test_conversions_saturate_and_round_as_asked():
    cases = {
        "__float2int_rz(3e9f)": 2**31 - 1,
        "__float2int_rz(__int_as_float(0x7fffffff))": 0,
        "__float2uint_rz(-5.f)": 0,
        "__double2int_rn(2.5)": 2,
        "__float2ll_rz(-1e30f) >> 32": -(2**31),
        "__ll2float_rz(16777219)": 16777218,
        "__double2float_ru(16777216.5)": 16777218,
        "__byte_perm(0x33221100, 0x77665544, 0x1527)": 0x11552277,
    }
    body = "".join(f"out[{at}] = {value};" for at, value in enumerate(cases))
    assert values(body, threads=len(cases)) == list(cases.values())


def test_a_missing_barrier_shows_in_one_order():
    body = "__shared__ int first; if (t == 0) first = 7; out[t] = first;"
    assert values(body) == [7] * 64
    assert values(body, TKC_SHIM_REVERSE="1") == [7] + [POISON] * 63


def test_blocks_of_a_cluster_see_each_other():
    body = """
        __shared__ int own;
        if (t == 0) own = blockIdx.x;
        shim::cluster_sync();
        out[t] = *shim::in_block(&own, shim::cluster_rank() ^ 1);
        shim::cluster_sync();"""
    result = values(body, blocks=4, threads=2, attributes="__cluster_dims__(2, 1, 1)")
    assert result == [1, 1, 0, 0, 3, 3, 2, 2]


def test_definitions_with_ptx_are_dropped_and_comments_are_not_read():
    before = '// Gone.\nint one() {\n\n  asm("}");\n}\n// asm __shared__\nint one() { return 1; }'
    assert values("out[t] = one();", before=before, threads=1) == [1]


@pytest.mark.parametrize(
    ("body", "options", "finding"),
    [
        ("if (t < 40) __syncthreads();", {}, "skipped a __syncthreads"),
        ("if (t < 32) __syncthreads();\nelse __syncthreads();", {}, "skipped a __syncthreads"),
        ("if (t < 5) __syncwarp(); __syncthreads();", {}, "deadlock"),
        ("__syncwarp(1);", {}, "not in its own mask"),
        ("__shared__ float s[13000]; s[t] = 0;", {}, "too much shared memory"),
        ("", {"threads": 96}, "cuLaunchKernel gave 1"),
        ("", {"TKC_SHIM_ARCH": "80"}, "cuModuleLoadData gave 209"),
        ("", {"TKC_SHIM_FAIL": "1:2:cuMem"}, "cuMemAlloc_v2 gave 2"),
        (
            "__shared__ int s; *shim::in_block(&s, 0) = 1;",
            {"blocks": 2, "attributes": "__cluster_dims__(2, 1, 1)"},
            "after its block has ended",
        ),
    ],
)
def test_fault_is_reported(body, options, finding):
    process = launch(body, **options)
    assert process.returncode != 0
    assert finding in process.stderr


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("uint4 v = *(const uint4 *)(out + 2); *out = v.x;", "misaligned"),
        ("*(uint2 *)(out + 1) = make_uint2(1, 2);", "misaligned"),
        ("__shared__ float s[8]; *out = ((float4 *)s)->x;", "misaligned"),
        ("out[t] = t * 0x7fffffff;", "signed integer overflow"),
    ],
)
def test_undefined_behaviour_fails_the_launch_and_can_be_explained(body, finding):
    process = launch(body)
    assert "something undefined" in process.stderr and "cuLaunchKernel gave" in process.stderr
    assert finding in launch(body, TKC_SHIM_EXPLAIN="1").stderr


@pytest.mark.parametrize("body", ["out[t + 1] = 0;", "extern __shared__ int s[]; s[t + 1] = 0;"])
def test_overrun_is_reported_in_a_process_with_address_sanitizer(body):
    library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    env = {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0"}
    assert "heap-buffer-overflow" in launch(body, **env).stderr
    assert launch(body.replace("t + 1", "t"), **env).returncode == 0
