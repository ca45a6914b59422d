"""The planner: the plans of kernels that once fell off a cliff, and their values at small sizes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from harness import run, shim_environment
from numpy.lib.stride_tricks import sliding_window_view

KERNELS = Path(__file__).with_name("planner.tk")


def defines(sizes):
    return [f"-D{name}={value}" for name, value in sizes.items()]


def plan(tkc, kernel, **sizes):
    words = ["compile", KERNELS, "-k", kernel, "--gpu=h100", "--emit=json", *defines(sizes)]
    made = json.loads(tkc(*words).stdout)["kernels"][0]
    assert made["estimated_us"] <= made["unfused_us"]
    return made


def total(made, what):
    return sum(launch[what] for launch in made["launches"])


def heaviest(made):
    return max(made["launches"], key=lambda launch: launch["operations"])


def test_a_product_is_worked_out_once(tkc):
    made = plan(tkc, "normed_projection", M=8192, N=4096, K=4096)
    assert total(made, "operations") < 1.1 * 2 * 8192 * 4096 * 4096


@pytest.mark.parametrize("tokens", [2048, 4096, 65536])
def test_a_large_loss_stays_on_the_tensor_cores(tkc, tokens):
    made = plan(tkc, "loss", T="bf16", M=tokens, K=4096, N=128256)
    assert heaviest(made)["tensor_cores"]
    assert total(made, "operations") < 1.1 * 2 * tokens * 4096 * 128256
    assert made["scratch_bytes"] < 3e9


def test_any_count_of_tokens_is_worked_in_slices(tkc):
    made = plan(tkc, "loss", T="f64", K=4096, N=128256)
    assert heaviest(made)["tensor_cores"]
    assert made["launches"][0]["loop_launches"] == len(made["launches"])


def test_a_let_that_must_be_stored_makes_room_for_others_of_its_size(tkc):
    sizes = defines({"V": 32000, "L": 9, "D": 1024, "F": 4096})
    report = tkc(KERNELS, "-k", "residual_blocks", "--gpu=h100", "--emit=plan", *sizes).stdout
    assert report.count("product by wgmma") == 2
    assert "slices" not in report


def test_a_launcher_repeats_its_slices(nvcc, tkc):
    sizes = ["-DT=f64", "-DK=512", "-DN=128256"]
    tkc("compile", KERNELS, "-k", "loss", *sizes, "--arch=sm_90", "--emit=c", "-o", "loss")
    assert "for (int64_t pass_0 = 0;" in (tkc.folder / "loss.c").read_text()
    run(nvcc, "-c", "loss.c", "-Xcompiler=-Wall,-Werror", cwd=tkc.folder)


def test_sums_of_products_are_ordered(tkc):
    assert total(plan(tkc, "triple", N=1024), "operations") < 5e9
    assert total(plan(tkc, "row_totals", M=1024, N=4096, K=4096), "operations") < 1e8


@pytest.mark.parametrize("columns", [3, 4, 64])
def test_a_kernel_matrix_is_never_stored_whole(tkc, columns):
    assert plan(tkc, "kernel_matrix", N=200_000, E=columns)["scratch_bytes"] < 2**31


def test_each_side_of_a_concatenation_is_worked_out_for_itself(tkc):
    made = plan(tkc, "two_heads", M=4096, N=4096, K=4096)
    assert total(made, "operations") < 1.1 * 4 * 4096**3


def test_costly_work_that_an_index_repeats_is_stored(tkc):
    assert plan(tkc, "rotate", T=16384, H=32, D=128)["scratch_bytes"] == 4 * 16384 * 128


def test_stencils_in_a_row_do_not_multiply_their_work(tkc):
    assert total(plan(tkc, "blur_thrice", H=4096, W=4096), "operations") < 2 * 75 * 4096**2


@pytest.mark.parametrize(("kernel", "tensors"), [("both_products", 1), ("scale_backward", 3)])
def test_rows_and_columns_are_reduced_in_one_pass(tkc, kernel, tensors):
    assert total(plan(tkc, kernel, M=11000, N=9000), "bytes") < 1.1 * tensors * 4 * 11000 * 9000


def test_a_rounded_let_stays_narrow_and_on_the_tensor_cores(tkc):
    made = plan(tkc, "narrow_image", H=512, W=512, C=128)
    assert made["scratch_bytes"] == 2 * 512 * 512 * 128
    assert [launch["tensor_cores"] for launch in made["launches"]] == [True, True]


@pytest.mark.parametrize(("rows", "turns"), [(100, False), (10000, True)])
def test_a_second_pass_starts_with_what_l2_holds(tkc, rows, turns):
    cuda = tkc(KERNELS, "-k", "unit_norm", "--gpu=h100", f"-DM={rows}", "-DN=4099").stdout
    assert bool(re.search(r"tile = \d+ - block", cuda)) == turns


@pytest.mark.parametrize(("on", "rows"), [("shim", 40), ("gpu", 10000)])  # the shim's L2 is small
def test_a_pass_that_goes_backward_is_right(request, on, rows):
    device = request.getfixturevalue(on)
    x = np.random.default_rng(0).standard_normal((rows, 4099), np.float32)
    np.save(device.tkc.folder / "x.npy", x)
    device.run(KERNELS, "-k", "unit_norm", "x=x.npy", "-o", "got")
    expected = x / np.linalg.norm(x.astype(np.float64))
    np.testing.assert_allclose(np.load(device.tkc.folder / "got/y.npy"), expected, rtol=1e-5)


def test_a_ragged_length_is_guessed_from_its_dimension(tkc):
    short, long = (plan(tkc, "neighbour_sums", N=10000, K=width) for width in (512, 8192))
    assert total(long, "operations") > 10 * total(short, "operations")


def test_a_launch_is_named_after_what_it_stores(tkc):
    made = plan(tkc, "narrow_image", H=512, W=512, C=128)
    assert [it["symbol"] for it in made["launches"]] == ["tk_narrow_image_t", "tk_narrow_image_y"]


def loss(x, w, label):
    s = x @ w.T
    return {"y": np.log(np.exp(s).sum(1)) - s[np.arange(len(s)), label.astype(int)]}


def blur(x):
    return sliding_window_view(x, (5, 5)).sum((2, 3))


def rotate(x):
    angles = np.arange(len(x))[:, None] * np.float32(0.9) ** np.arange(x.shape[2])
    return {"y": x * np.cos(angles)[:, None]}


def kernel_matrix(x, v):
    return {"y": np.exp(-((x[:, None] - x) ** 2).sum(2)) @ v}


# The reference, the inputs' shapes, and words of the plan that show the transformation.
CASES = {
    "loss": (loss, {"x": (300, 40), "w": (520, 40), "label": (300,)}, "work in slices"),
    "kernel_matrix": (kernel_matrix, {"x": (640, 3), "v": (640, 32)}, "work in slices"),
    "triple": (lambda a, b, c: {"y": a @ b @ c / 3}, dict.fromkeys("abc", (70, 70)), "launch 2"),
    "row_totals": (
        lambda x, w: {"y": (x @ w.T).sum(1) / 2},
        {"x": (200, 300), "w": (250, 300)},
        "(scratch [300])",
    ),
    "two_heads": (
        lambda x, a, b: {"y": x @ np.vstack([a, b]).T},
        {"x": (70, 64), "a": (40, 64), "b": (40, 64)},
        "2 as one",
    ),
    "rotate": (rotate, {"x": (40, 200, 64)}, "(scratch [40, 64])"),
    "blur_thrice": (lambda x: {"y": blur(blur(blur(x)))}, {"x": (150, 140)}, "in shared memory"),
    "scale_backward": (
        lambda dy, x, a: {"dx": dy * a, "da": (dy * x).sum(), "db": dy.sum(0)},
        {"dy": (1500, 512), "x": (1500, 512), "a": ()},
        "dx, partial_sum",
    ),
}


def sizes_of(kernel, shapes):
    inputs = KERNELS.read_text().split(f"kernel {kernel}")[1].split("->")[0]
    return {
        size: extent
        for name, sizes in re.findall(r"(\w+): \w+\[(.*?)\]", inputs)
        for size, extent in zip(sizes.split(", "), shapes[name], strict=True)
        if size.isalpha()
    }


@pytest.mark.parametrize("kernel", CASES)
@pytest.mark.parametrize("on", ["shim", "gpu"])
def test_values(request, tmp_path, on, kernel):
    device = request.getfixturevalue(on)
    reference, shapes, words = CASES[kernel]
    generator = np.random.default_rng(0)
    inputs = {name: generator.integers(-4, 5, shape) / 4 for name, shape in shapes.items()}
    if "label" in inputs:
        inputs["label"] = generator.integers(0, 520, shapes["label"])
    for name, values in inputs.items():
        np.save(tmp_path / f"{name}.npy", values)
    env = {"TKC_SCRATCH_MB": "0"} if "slices" in words else {}
    if on == "shim":
        env |= shim_environment(arch=90, multiprocessors=2)
        sizes = sizes_of(kernel, shapes) | ({"T": "f64"} if kernel == "loss" else {})
        report = device.tkc(
            "compile", KERNELS, "-k", kernel, "--emit=plan", *defines(sizes), env=env
        )
        assert words in report.stdout
    device.run(KERNELS, "-k", kernel, *(f"{it}={it}.npy" for it in inputs), "-o", "out", env=env)
    for name, expected in reference(**inputs).items():
        got = np.load(tmp_path / "out" / f"{name}.npy")
        np.testing.assert_allclose(got, expected, 1e-4, 1e-4 * np.abs(expected).max())
