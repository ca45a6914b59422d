"""Gathers and scatters whose places many features share, checked against the evaluator."""

from pathlib import Path

import numpy as np
import pytest
from harness import shim_environment

KERNELS = Path(__file__).with_name("gathers.tk")
SMALL_GPU = shim_environment(arch=90, multiprocessors=1)

# A kernel's sizes, and what its plan says.
CASES = {
    "sample_planes": ({"B": 2, "C": 96, "H": 60, "W": 61, "N": 4001}, "1: map, 8 points"),
    "group_points": ({"C": 65, "V": 3999, "N": 4001, "K": 20}, "y_turned"),
    "splat_planes": ({"C": 36, "V": 9999, "N": 9001, "K": 9}, "y_turned"),
    "highest_in_planes": ({"C": 600, "N": 1001, "K": 5}, "y_turned"),
    "messages": ({"V": 999, "G": 3, "D": 8, "N": 3001}, "in vectors of 4"),
    "splat_corners": ({"D": 600, "N": 51, "K": 3}, "in vectors of 4"),
    "slopes": ({"V": 99, "D": 64, "N": 999, "K": 7}, "launch 1: row"),
    "group_totals": ({"V": 900, "D": 3, "N": 9001, "K": 2}, "its key's row"),
    "confusion": ({"V": 2000, "N": 15001, "K": 2}, "its key's row"),
    "one_hot": ({"V": 999, "D": 12, "N": 999, "K": 3}, " kOP, in"),
    "cost_volume": ({"C": 100, "H": 288, "W": 128}, "launch 1: column"),
    "sample_points": ({"V": 99, "D": 32, "N": 5001, "K": 4}, "launch 1: column"),
    "filter_bank": ({"M": 80, "F": 41, "N": 3000}, "product in registers"),
    "rolled_windows": ({"U": 9, "D": 32}, "launch 1: fused attention"),
}


def defined(kernel, sizes):
    return [KERNELS, "-k", kernel, *(f"-D{k}={v}" for k, v in sizes.items())]


def plan_of(tkc, kernel, sizes):
    return tkc("compile", *defined(kernel, sizes), "--gpu", "h100", "--emit", "plan").stdout


def arguments(folder, kernel, sizes, bad_subscript=None):
    if "K" not in sizes and kernel != "messages":
        return [*defined(kernel, sizes), "--random"]
    shape = (sizes["N"], sizes["K"]) if "K" in sizes else (2, sizes["N"])
    ids = np.random.default_rng(0).integers(sizes.get("V", 99), size=shape, dtype=np.int32)
    if bad_subscript:
        ids[1, 1] = bad_subscript
    np.save(folder / "ids.npy", ids)
    return [*defined(kernel, sizes), f"ids={folder / 'ids.npy'}", "--random"]


def environment(device):
    return SMALL_GPU if device.name == "shim" else {}


@pytest.mark.parametrize("kernel", CASES)
def test_plan(tkc, kernel):
    sizes, words = CASES[kernel]
    assert words in plan_of(tkc, kernel, sizes)


# The shim's GPU is so small that these take the same plans.
ON_THE_SHIM = {
    "group_points": {"C": 33, "V": 99, "N": 301, "K": 20},
    "highest_in_planes": {"C": 600, "N": 201, "K": 5},
    "confusion": {"V": 150, "N": 1501, "K": 2},
}


@pytest.mark.parametrize(
    ("device", "kernel"),
    [*(("shim", it) for it in ON_THE_SHIM), *(("gpu", it) for it in CASES)],
    indirect=["device"],
)
def test_values(device, cpu, kernel):
    sizes = ON_THE_SHIM[kernel] if device.name == "shim" else CASES[kernel][0]
    given = arguments(device.tkc.folder, kernel, sizes)
    device.run(*given, "-o", "got", env=environment(device))
    cpu.run(*given, "-o", "right")
    got, right = (np.load(device.tkc.folder / it / "y.npy") for it in ("got", "right"))
    np.testing.assert_allclose(got, right, 1e-4, 1e-4 * right.std())


@pytest.mark.parametrize("kernel", ["group_points", "splat_planes"])
def test_a_bad_subscript_names_the_users_tensor(gpu, kernel):
    done = gpu.run(
        *arguments(gpu.tkc.folder, kernel, CASES[kernel][0], bad_subscript=-1), status=None
    )
    assert done.returncode != 0
    assert f"outside '{'x' if kernel == 'group_points' else 'y'}'" in done.stderr


def test_a_float_sum_by_keys_keeps_its_bits_and_says_what_is_faster(tkc):
    plan = plan_of(tkc, "float_totals", {"V": 1000, "N": 1000000})
    assert "scatter" not in plan and "y[key[i]] += x[i]" in plan


def test_lags_share_their_loads(tkc):
    given = defined("cost_volume", CASES["cost_volume"][0])
    assert "y@2[8, " in tkc("compile", *given, "--gpu", "h100", "--emit", "stages").stdout


def test_a_range_from_floats_is_planned_at_its_real_length(tkc):
    assert " MOP, in" in plan_of(tkc, "shrink", {"N": 4096, "W": 4000, "P": 1000})


def test_a_product_loads_complex_numbers_in_vectors(tkc):
    given = defined("filter_bank", CASES["filter_bank"][0])
    assert tkc("compile", *given, "--gpu", "h100").stdout.count("tk::load<8>(x") == 1


def test_a_clamped_float_needs_no_bounds_check(tkc):
    assert "bounds error" not in plan_of(tkc, "sample_planes", CASES["sample_planes"][0])


@pytest.mark.parametrize(
    ("device", "dtype"),
    [("shim", np.float32), ("gpu", np.float32), ("gpu", np.float64)],
    indirect=["device"],
)
def test_scattered_extremes_of_each_sign_and_nan(device, dtype):
    values = np.array([np.nan, -np.nan, np.inf, -np.inf, 2, 1, 0, -1, -2], dtype)
    start, *terms = (it.ravel() for it in np.meshgrid(values, values, values))
    inputs = {"x": np.concatenate(terms), "ids": np.tile(np.arange(len(start), dtype=np.int32), 2)}
    folder = device.tkc.folder
    for name, array in (inputs | {"top": start, "bottom": start}).items():
        np.save(folder / f"{name}.npy", array)
    given = [f"{name}={folder / name}.npy" for name in (*inputs, "top", "bottom")]
    device.run(KERNELS, "-k", "extremes", *given, "-o", "got")
    np.testing.assert_array_equal(np.load(folder / "got/top.npy"), np.max([start, *terms], 0))
    np.testing.assert_array_equal(np.load(folder / "got/bottom.npy"), np.min([start, *terms], 0))
