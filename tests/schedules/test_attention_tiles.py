"""Fused attention under masks from data, in pages and windows, and with wide heads."""

import shutil
import subprocess

import numpy as np
import pytest
from harness import TKC
from test_attention import LARGE, SMALL, Call, check, launches, normal, plan_of, spoilt
from toolkit import compile_with_nvrtc

__all__ = ["check"]

IMAGE = {"H": 16, "Y": 56, "X": 56, "W": 7, "D": 64}
PAGES = {"S": 512, "N": 512, "M": 128, "W": 1000}


def on(*devices):
    """The shim compiles each kernel, so a test takes only the skeletons that it is about."""
    return pytest.mark.parametrize("check", [*devices, "gpu"], indirect=True)


def fused(tkc, kernel, arch="sm_90", **sizes):
    (launch,) = (it for it in launches(plan_of(tkc, kernel, arch, **sizes)) if "attention" in it)
    return launch


@pytest.mark.parametrize(
    ("kernel", "sizes", "words"),
    [
        ("documents", {}, "empty tiles skipped by a table"),
        ("documents", {"arch": "sm_80"}, "empty tiles skipped by a table"),
        ("documents", {"S": None}, "empty tiles skipped by a table"),
        ("chosen_blocks", {"M": 32, "N": 32}, "empty tiles skipped by a table"),
        ("chosen_blocks", {"M": 128, "N": 128, "S": 8192, "T": 8192, "D": 64}, "of 128 queries"),
        ("sigmoid_segments", {}, "empty tiles skipped by a table"),
        ("paged_window", PAGES | {"P": 16}, "keys fetched in boxes of 16"),
        ("paged_window", PAGES | {"P": 256}, "keys fetched in boxes of 128"),
        ("paged_window", PAGES | {"P": 12}, "on mma.sync"),
        ("neighbours", IMAGE, "on wgmma"),
        ("neighbours", IMAGE | {"Y": 256, "X": 256}, "empty tiles skipped by a table"),
        ("neighbours_by_range", IMAGE, "on wgmma"),
        ("documents_by_addition", {}, "empty tiles skipped by a table"),
        ("dilated", {"W": 64}, "on wgmma"),
        ("looking_back", {"W": 256}, "on wgmma"),
        ("latent", {"B": 4, "H": 16, "D": 576}, "on mma.sync"),
        ("flattened", {}, "on wgmma"),
        ("rotated", {}, "on wgmma"),
        ("scaled_by_feature", {"S": 4}, "on mma.sync"),
    ],
)
def test_plan(tkc, kernel, sizes, words):
    assert words in fused(tkc, kernel, **sizes)


@pytest.mark.parametrize(
    ("kernel", "sizes"), [("documents", {}), ("paged_window", PAGES | {"P": 16})]
)
def test_compiles_with_wgmma_left_asynchronous(tkc, kernel, sizes):
    source = tkc(*Call(kernel, LARGE | sizes).arguments(), "--arch", "sm_90").stdout
    assert "serialized" not in compile_with_nvrtc(source, "sm_90a")


def test_a_mask_that_no_heads_share_has_no_table(tkc):
    assert "table" not in fused(tkc, "documents", H=1)


def test_a_narrow_band_has_no_table(tkc):
    assert "table" not in fused(tkc, "documents_in_a_band", S=100000)


def test_empty_tiles_are_skipped(tkc, check):
    sizes = SMALL | {"H": 1, "S": 130, "T": 4500, "M": 3, "N": 71, "D": 16}
    assert "table" in fused(tkc, "chosen_blocks", **sizes)
    keep = np.zeros((1, 3, 71), bool)
    keep[0, 0, [1, 2, 70]] = keep[0, 1, 69] = True
    inputs = {"keep": keep, "first": 70, "k": spoilt((1, 4500, 16), np.s_[:, 192:4416])}
    o = check("chosen_blocks", inputs, **sizes)["o"][0]
    assert list(np.flatnonzero(np.isnan(o).any(-1))) == [128, 129]


@on("shim80")
def test_tiles_with_no_weight_are_skipped(tkc, check):
    sizes = SMALL | {"H": 8, "T": 1030, "D": 8}
    assert "table" in fused(tkc, "sigmoid_segments", **sizes)
    inputs = {"mine": np.arange(70) // 30, "theirs": np.arange(1030) // 100 % 10}
    assert check("sigmoid_segments", inputs, **sizes)


@pytest.mark.parametrize("page", [16, 192])
@on("shim90")
def test_only_the_pages_of_a_window_count(check, page):
    count = 576 // page
    pages = np.random.default_rng(0).permutation(count)
    keys = np.argsort(pages)[:, None, None] * page + np.arange(page)
    cache = spoilt((count, 1, page, 72), (keys <= 230) | (keys >= 370))
    pages[: 231 // page] = pages[370 // page + 1 :] = -1
    inputs = {"k": cache, "v": cache, "pages": pages, "length": 370}
    found = check("paged_window", inputs, H=1, D=72, N=count, M=count, P=page, W=70)
    assert np.isfinite(found["o"]).all()


def test_a_bad_page_is_an_error_on_wgmma(device):
    inputs = {"pages": np.array([0, 1, 2, 3, 9]), "length": 80}
    call = Call("paged_window", SMALL | {"N": 5, "P": 16, "M": 5, "W": 9}, inputs)
    words = call.arguments(device.tkc.folder)
    process = device.run(*words, "--random", env={"TKC_SHIM_ARCH": "90"}, status=1)
    assert "'k'" in process.stderr or "'v'" in process.stderr


@on("shim90")
@pytest.mark.parametrize("kernel", ["neighbours", "neighbours_by_range"])
def test_only_a_neighbourhood_counts(tkc, check, kernel):
    sizes = SMALL | {"H": 1, "Y": 19, "X": 14, "W": 5}
    assert "on wgmma" in fused(tkc, kernel, **sizes)
    image = spoilt((19, 14, 32), np.s_[9, 7])
    image = image[:, :, None] if kernel == "neighbours" else image[None]
    spoiled = np.isnan(check(kernel, {"k": image, "v": image}, **sizes)["o"].squeeze()).any(-1)
    assert spoiled[7:12, 5:10].all()
    assert spoiled.sum() == 25


@pytest.mark.parametrize("kernel", ["dilated", "looking_back"])
@on()
def test_windows_along_one_axis(tkc, check, kernel):
    sizes = SMALL | {"H": 2, "S": 1500, "W": 40, "D": 16}
    assert "on wgmma" in fused(tkc, kernel, **sizes)
    assert check(kernel, **sizes)


@on("shim90")
def test_latent_heads(tkc, check):
    sizes = SMALL | {"H": 16, "T": 300, "D": 576}
    assert fused(tkc, "latent", **sizes)
    inputs = {"cache": spoilt((1, 300, 576), np.s_[:, 270:]), "length": np.array([270])}
    assert np.isfinite(check("latent", inputs, **sizes)["o"]).all()


@pytest.mark.parametrize("kernel", ["rotated", "scaled_by_feature"])
@on("shim90")
def test_computed_queries_keep_more_digits_than_bf16(tkc, check, kernel):
    """Scores this large would be far out if their factors were rounded once."""
    sizes = SMALL | {"H": 1, "S": 140, "D": 48}
    assert fused(tkc, kernel, **sizes)
    assert check(kernel, {"q": 8 * normal(1, 140, 48)}, **sizes)


@on("shim80")
def test_a_result_that_is_flattened(check):
    assert check("flattened")


@pytest.mark.parametrize("kernel", ["whole_scores", "whole_maximum"])
@on("shim80")
def test_a_division_that_is_rounded_down_is_exact(tkc, check, kernel):
    """In f32, 41 times the reciprocal of 41 is less than 1."""
    q, k = np.zeros((2, 70, 32), np.float32), np.zeros((2, 140, 32), np.float32)
    q[..., 0], k[..., 0] = 41, normal(2, 140) > 0
    assert fused(tkc, kernel, **SMALL)
    o = check(kernel, {"q": q, "k": k})["o"]
    assert kernel == "whole_scores" or (o == 1).all()


@pytest.mark.parametrize("width", [64, 128, 256])
def test_blocks_that_skip_among_many_tiles(gpu, width):
    doc = np.random.default_rng(0).integers(0, 4, 22).repeat(50)
    call = Call("documents", SMALL | {"H": 40, "S": 1100, "D": width}, {"doc": doc})
    assert "agrees" in gpu.run(*call.arguments(gpu.tkc.folder), "--random", "--verify").stdout


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("kernel", ["documents", "paged_window"])
def test_sanitizer_is_clean(gpu, kernel, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    inputs = {"pages": np.arange(20)[::-1].copy(), "length": 300}
    sizes = SMALL | {"S": 200, "N": 20, "P": 16, "M": 20, "W": 50}
    if kernel == "documents":
        inputs, sizes = {"doc": np.arange(1100) // 100 % 4}, SMALL | {"H": 16, "S": 1100}
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", TKC, "run"]
    command += Call(kernel, sizes, inputs).arguments(gpu.tkc.folder)
    command += ["--random", "--device", "cuda"]
    done = subprocess.run(command, cwd=gpu.tkc.folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
