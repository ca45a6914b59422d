"""Convolutions however they are written: the plans that they get, and that they are right."""

import re
import shutil

import numpy as np
import pytest
from harness import TKC, run, shim_environment

EVEN = "(i + 1 - r) % 2 == 0 && (j + 1 - s) % 2 == 0"
SCATTER = "x[b, c, i, j] * w[c, o, r, s] for b, o, i, j, c, r, s if 2 * i + r > 0 && 2 * j + s > 0"
PHASES, REDOES = r"(?s)stores y_phases.*stores y_phases", "ends at once"

# Parameters, statements, and what the plan must show.
FORMS = {
    "transposed": (
        "x: bf16[B, 6, 12, 32], w: bf16[32, 4, 4, 64]) -> (y: bf16[B, 12, 24, 64]",
        f"""y[b, i, j, o] = sum[r, s, c]({EVEN}
          ? pad(x[b, (i + 1 - r) // 2, (j + 1 - s) // 2, c], 0) * w[c, r, s, o] : 0)""",
        r"(?s)(product by wgmma.*?stores y\n.*){4}",
    ),
    "transposed in one dimension": (
        "x: f16[B, 64, 40], w: f16[64, 48, 7]) -> (y: f32[B, 48, 119]",
        """y[b, o, t] = sum[c, r]((t + 2 - r) % 3 != 0
          ? 0 : w[c, o, r] * pad(x[b, c, (t + 2 - r) // 3], 0))""",
        PHASES,
    ),
    "scatter": (
        "x: bf16[B, 64, 8, 8], w: bf16[64, 40, 3, 3]) -> (y: f32[B, 40, 16, 16]",
        f"""let t[b < B, o < 40, p < 16, q < 16] = f32(o)
        t[b, o, 2 * i + r - 1, 2 * j + s - 1] += {SCATTER}
        y[b, o, p, q] = 2 * t[b, o, p, q]""",
        f"{PHASES}.*{REDOES}",
    ),
    "scatter in place": (
        "x: f16[B, 190, 32], w: f16[5, 32, 64], inout y: f32[B, 194, 64]",
        "y[b, i + r, o] += x[b, i, c] * w[r, c, o] for b, i, r, c, o",
        f"(?s)wgmma.*{REDOES}",
    ),
    "guarded term": (
        "x: f16[B, 9, 14, 32], w: f16[48, 3, 3, 32]) -> (y: f32[B, 9, 14, 48]",
        """y[b, i, j, o] = sum[r, s, c](1 <= i + r && i + r < 10 && 1 <= j + s && j + s < 15
          ? x[b, i + r - 1, j + s - 1, c] * w[o, r, s, c] : 0)""",
        f"(?s)wgmma.*{REDOES}",
    ),
    "three channels": (
        "x: bf16[B, 3, 40, 44], w: bf16[48, 3, 7, 7]) -> (y: f32[B, 48, 20, 22]",
        """y[b, o, i, j] =
          sum[c, r, s](pad(x[b, c, 2 * i + r - 3, 2 * j + s - 3], 0) * w[o, c, r, s])""",
        r"(?s)x_packed \(scratch \[\d+, (45, 50, 4|20, 49, 24)\]\).*wgmma",
    ),
    "taps among the channels": (
        "x: bf16[B, 12, 20, 12], w: bf16[48, 5, 5, 12]) -> (y: f32[B, 12, 20, 48]",
        "y[b, i, j, o] = sum[r, s, c](pad(x[b, i - r + 2, j + 2 * s - 4, c], 0) * w[o, r, s, c])",
        r"(?s)x_packed \(scratch \[\d+, 12, 28, 64\]\).*wgmma",
    ),
    "grouped in three dimensions": (
        "x: f16[B, 32, 3, 5, 9], w: f16[80, 16, 2, 3, 3]) -> (y: f32[B, 80, 3, 5, 9]",
        """y[b, o, d, i, j] = sum[c, q, r, s](
          pad(x[b, o // 40 * 16 + c, d - q, i + 2 * r - 2, j - s + 1], 0) * w[o, c, q, r, s])""",
        r"(?s)x_packed \(scratch \[2, \d+, (4, 9, 11, 16|3, 9, 11, 32)\]\).*wgmma",
    ),
    "groups of 32 channels": (
        "x: bf16[B, 8, 10, 128], w: bf16[128, 3, 3, 32]) -> (y: bf16[B, 8, 10, 128]",
        """y[b, i, j, o] = sum[r, s, c](
          pad(x[b, i + r - 1, j + s - 1, o // 32 * 32 + c], 0) * w[o, r, s, c])""",
        "2 groups to a tile",
    ),
    "groups of 16 channels": (
        "x: f16[B, 101, 64], w: f16[4, 32, 16]) -> (y: f32[B, 49, 32]",
        "y[b, t, o] = 2 * sum[r, c](x[b, 2 * t + r, o // 8 * 16 + c] * w[r, o, c])",
        "4 groups to a tile",
    ),
    "taps and channels as one index": (
        "x: bf16[B, 16, 14, 20], w: bf16[40, 144]) -> (y: f32[B, 12, 18, 40]",
        "y[b, i, j, o] = sum[k](x[b, k // 9, i + k % 9 // 3, j + k % 3] * w[o, k])",
        r"(?s)x_packed \(scratch \[\d+, 14, 20, 16\]\).*wgmma",
    ),
    "gradient of the filter": (
        "x: bf16[B, 64, 6, 12], w: bf16[B, 64, 6, 12]) -> (y: f32[64, 64, 3, 3]",
        "y[o, c, r, s] = sum[b, i, j](w[b, o, i, j] * pad(x[b, c, i + r - 1, j + s - 1], 0))",
        "(?s)channels must come last.*wgmma",
    ),
}
BATCH, GPU_REPEATS = 2, 256  # a GPU gets many copies of the images that the evaluator can afford
SMALL_GPU = {"arch": 90, "multiprocessors": 1}  # on which little work is worth several launches


def source_of(name):
    return f"kernel k({FORMS[name][0]}) {{\n{FORMS[name][1]}\n}}"


@pytest.mark.parametrize("name", FORMS)
def test_plan(tkc, name):
    options = ["-DB=512", "--gpu", "h100", "--emit", "plan"]
    plan = tkc("compile", "-", *options, input=source_of(name)).stdout
    assert re.search(FORMS[name][2], plan), plan


def save_inputs(folder, name, repeats, spoiled):
    """Small integers, whose sums are exact in any order, and NaN in some corners of one tensor."""
    arguments, chance = [], np.random.default_rng(0)
    for tensor, sizes in re.findall(r"(\w): \w+\[(.*?)\]", FORMS[name][0].split("->")[0]):
        shape = [BATCH if size == "B" else int(size) for size in sizes.split(", ")]
        values = chance.integers(-1, 2, shape).astype(np.float32)
        if tensor == spoiled:
            values.flat[[0, -1]] = np.nan
        np.save(folder / tensor, np.concatenate([values] * repeats) if "B" in sizes else values)
        arguments.append(f"{tensor}={tensor}.npy")
    return arguments


def check(device, cpu, name, repeats, spoiled, env):
    folder, source = device.tkc.folder, source_of(name)
    options = [f"-DB={BATCH * repeats}", "--emit", "plan"]
    plan = device.tkc("compile", "-", *options, input=source, env=env).stdout
    assert re.search(FORMS[name][2], plan), plan
    device.run(
        "-", *save_inputs(folder, name, repeats, spoiled), "-o", "got", input=source, env=env
    )
    cpu.run("-", *save_inputs(folder, name, 1, spoiled), "-o", "expected", input=source)
    got, expected = (np.load(folder / each / "y.npy") for each in ("got", "expected"))
    assert 0 < np.isnan(expected).sum() < expected.size / 2
    has_batch = "[B" in FORMS[name][0].split("y:")[1]
    np.testing.assert_array_equal(
        got, np.concatenate([expected] * repeats) if has_batch else expected * repeats
    )


# NaN in the image must reach only its own windows, and a weight beyond a border must not count.
CASES = [(name, "x") for name in FORMS] + [("scatter", "w"), ("guarded term", "w")]


@pytest.mark.parametrize(("name", "spoiled"), CASES)
def test_values_on_the_shim(shim, cpu, name, spoiled):
    check(shim, cpu, name, 1, spoiled, shim_environment(**SMALL_GPU))


@pytest.mark.parametrize(("name", "spoiled"), CASES)
def test_values_on_a_gpu(gpu, cpu, name, spoiled):
    check(gpu, cpu, name, GPU_REPEATS, spoiled, {})


@pytest.mark.parametrize("name", FORMS)
def test_compute_sanitizer_finds_nothing(gpu, name):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    command = [
        TKC,
        "run",
        "-",
        "--device=cuda",
        *save_inputs(gpu.tkc.folder, name, GPU_REPEATS, "x"),
    ]
    sanitizer = ["compute-sanitizer", "--error-exitcode=1"]
    run(
        *sanitizer,
        *command,
        "-o",
        "got",
        input=source_of(name),
        cwd=gpu.tkc.folder,
        env=gpu.tkc.env,
    )
