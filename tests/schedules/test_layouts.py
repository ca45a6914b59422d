"""Each layout of the memory-bound schedules, reached by its shape and checked against NumPy."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import TKC, shim_environment
from numpy.lib.stride_tricks import sliding_window_view

KERNELS = Path(__file__).with_name("layouts.tk")
TYPES = {"f16": np.float16, "f32": np.float32}
H100 = shim_environment(arch=90, multiprocessors=132)


def laplace(x):
    padded = np.pad(x, 1)
    around = sum(np.roll(padded, step, axis) for axis in range(3) for step in (-1, 1))
    return {"y": around[1:-1, 1:-1, 1:-1] - 6 * x}


def scan_down(x):
    from_here = np.maximum.accumulate(x[::-1])[::-1]
    return {"y": x.cumsum(0), "later": np.vstack([from_here[1:], np.full(x.shape[1], -9)])}


def pull(x):
    gaps = x[None] - x[:, None]
    return {"f": (gaps / np.sqrt((gaps**2).sum(2, keepdims=True) + 1)).sum(1)}


def pool(x):
    windows = sliding_window_view(np.pad(x, 1, constant_values=-np.inf), (3, 3))
    return {"y": windows[:-1:2, :-1:2].max((2, 3))}


def smooth(x):
    return {"y": sliding_window_view(np.pad(x, [(0, 0), (9, 0)]), 10, 1) @ np.arange(9, -1, -1)}


def scale_groups(x):
    top = abs(x).reshape(len(x), -1, 64).max(2)
    return {"top": top, "y": x / top.repeat(64, 1)}


REFERENCES = {
    "pool": pool,
    "smooth": smooth,
    "scale_groups": scale_groups,
    "swap_pairs": lambda x: {"y": x[:, np.arange(x.shape[1]) ^ 1]},
    "scale": lambda x, w: {"y": x * w},
    "transpose": lambda x: {"y": x.T},
    "laplace": laplace,
    "softmax": lambda x: {"y": np.exp(x) / np.exp(x).sum(1, keepdims=True)},
    "standardise": lambda x: {"y": (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)},
    "row_facts": lambda x: {"total": x.sum(1), "at": x.argmax(1)},
    "column_sum": lambda x: {"y": x.sum(0)},
    "both_ways": lambda x: {"y": x - x.mean(1, keepdims=True), "down": x.sum(0)},
    "standardise_down": lambda x: {"y": (x - x.mean(0)) / x.std(0)},
    "scan_along": lambda x: {"y": x.cumsum(1)},
    "scan_down": scan_down,
    "signs": lambda x: {"count": np.bincount(x > 0)},
    "nearest": lambda x, y: {"at": ((x[:, None] - y[None]) ** 2).sum(2).argmin(1)},
    "pull": pull,
}

# The kernel, its element type and sizes, and words of the plan that show which layout it takes.
CASES = [
    ("scale", "f16", {"M": 37, "N": 1000}, "in vectors of 8"),
    ("scale", "f32", {"M": 37, "N": 1001}, "map"),
    ("transpose", "f32", {"M": 72, "N": 260}, "transpose, 16 points"),
    ("transpose", "f32", {"M": 136, "N": 260}, "vectors of 4, through shared memory"),
    ("transpose", "f16", {"M": 272, "N": 136}, "vectors of 8, through shared memory"),
    ("transpose", "f16", {"M": 301, "N": 131}, "through shared memory"),
    ("transpose", "f32", {"M": 1001, "N": 3}, "transpose"),
    ("laplace", "f32", {"X": 9, "Y": 10, "Z": 132}, "window"),
    ("laplace", "f32", {"X": 5, "Y": 7, "Z": 301}, "window"),
    ("pool", "f16", {"H": 30, "W": 112}, "window"),
    ("pool", "f32", {"H": 31, "W": 45}, "window"),
    ("smooth", "f16", {"M": 5, "N": 264}, "window"),
    ("smooth", "f32", {"M": 5, "N": 262}, "window"),
    ("swap_pairs", "f16", {"M": 7, "N": 132}, "window"),
    ("scale_groups", "f16", {"M": 7, "N": 320}, "stores top, y"),
    ("softmax", "f32", {"M": 1001, "N": 3}, "held in registers"),
    ("softmax", "f16", {"M": 301, "N": 100}, "held in registers"),
    ("softmax", "f16", {"M": 5, "N": 4099}, "heads peeled"),
    ("softmax", "f16", {"M": 3, "N": 131072}, "in a cluster"),
    ("softmax", "f32", {"M": 2, "N": 300001}, "reduced in parts"),
    ("standardise", "f32", {"M": 3, "N": 50257}, "in a cluster"),
    ("standardise", "f32", {"M": 2, "N": 300001}, "reduced in parts"),
    ("row_facts", "f16", {"M": 9, "N": 20001}, "heads peeled"),
    ("row_facts", "f32", {"M": 1, "N": 300001}, "reduced in parts"),
    ("column_sum", "f16", {"M": 301, "N": 520}, "column"),
    ("column_sum", "f16", {"M": 301, "N": 523}, "in vectors of"),
    ("column_sum", "f32", {"M": 100001, "N": 3}, "reduced in parts"),
    ("standardise_down", "f16", {"M": 190, "N": 260}, "held in registers"),
    ("standardise_down", "f32", {"M": 1000, "N": 37}, "held in registers"),
    ("both_ways", "f32", {"M": 8500, "N": 256}, "stores y, partial"),
    ("scan_along", "f32", {"M": 70, "N": 1000}, "scan"),
    ("scan_along", "f16", {"M": 2, "N": 300001}, "to a row's tile"),
    ("scan_along", "f32", {"M": 1, "N": 4000000}, "to a row's tile"),
    ("scan_down", "f32", {"M": 301, "N": 70}, "column scan"),
    ("scan_down", "f32", {"M": 9001, "N": 5}, "scanned in parts"),
    ("signs", "f32", {"N": 100001}, "private copies"),
    ("nearest", "f32", {"M": 301, "N": 9000, "D": 3}, "pairwise"),
    ("nearest", "f32", {"M": 300, "N": 67, "D": 24}, "pairwise"),
    ("pull", "f32", {"N": 1501}, "pairwise"),
]
each_case = pytest.mark.parametrize(
    ("kernel", "element", "sizes", "words"),
    CASES,
    ids=["-".join([it[0], it[1], *map(str, it[2].values())]) for it in CASES],
)


def options(kernel, element, sizes):
    return [KERNELS, "-k", kernel, f"-DT={element}", *(f"-D{k}={v}" for k, v in sizes.items())]


def save_inputs(folder, kernel, element, sizes):
    signature = KERNELS.read_text().split(f"kernel {kernel}[T](")[1].split("])")[0]
    random = np.random.default_rng(0)
    inputs = {}
    for parameter in signature.split("], "):
        name, shape = parameter.split(": T[")
        values = random.normal(size=eval(f"[{shape}]", dict(sizes))).astype(TYPES[element])
        np.save(folder / f"{name}.npy", values)
        inputs[name] = values.astype(np.float64)
    return inputs


def run(device, case, inputs, folder, **more):
    device.run(*options(*case), *(f"{name}={name}.npy" for name in inputs), "-o", folder, **more)
    return {path.stem: np.load(path) for path in (device.tkc.folder / folder).iterdir()}


def expect_near(outputs, expected):
    assert outputs.keys() == expected.keys()
    for name, got in outputs.items():
        tolerance = {np.float16: 1e-3, np.float32: 2e-5}.get(got.dtype.type, 0)
        typical = np.sqrt(np.mean(np.square(expected[name], dtype=np.float64)))
        np.testing.assert_allclose(got, expected[name], tolerance, tolerance * typical + 1e-7)


@each_case
def test_plan(tkc, kernel, element, sizes, words):
    plan = tkc("compile", *options(kernel, element, sizes), "--arch", "sm_90", "--emit", "plan")
    assert words in plan.stdout


@each_case
def test_on_the_shim(shim, kernel, element, sizes, words):
    inputs = save_inputs(shim.tkc.folder, kernel, element, sizes)
    outputs = run(shim, (kernel, element, sizes), inputs, "out", env=H100)
    expect_near(outputs, REFERENCES[kernel](**inputs))


@each_case
def test_on_a_gpu_with_the_same_bits_each_time(gpu, kernel, element, sizes, words):
    inputs = save_inputs(gpu.tkc.folder, kernel, element, sizes)
    first, second = (run(gpu, (kernel, element, sizes), inputs, it) for it in ("first", "second"))
    expect_near(first, REFERENCES[kernel](**inputs))
    assert all(first[name].tobytes() == second[name].tobytes() for name in first)


@each_case
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_sanitizer_is_clean(gpu, tool, kernel, element, sizes, words):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", TKC, "run"]
    command += [*options(kernel, element, sizes), "--random", "--device", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_runs_that_start_early_get_no_block_when_they_are_empty(tkc):
    source = "kernel k(x: i32[N, 12]) -> (y: i32[12, N]) { y[m, n] = x[n, m] }"
    plan = tkc("compile", "-", "--emit", "plan", input=source).stdout
    blocks = plan.splitlines()[1].split(" blocks")[0]
    assert [eval(blocks, {"N": length}) for length in (0, 1, 128)] == [0, 1, 2]
