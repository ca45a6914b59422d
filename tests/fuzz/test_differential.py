"""A short, seeded run of the program generator. `make fuzz` runs it for longer."""

import re
import sys

import pytest
from harness import ROOT, TKC, run


def fuzz(folder, *options):
    """Gives the names under each heading of the counts."""
    process = run(sys.executable, ROOT / "tests/fuzz/differential", "--out", folder, *options)
    lines = [line.split(": ") for line in process.stdout.splitlines() if ": " in line]
    return {name: {each.rsplit(" ", 1)[0] for each in rest.split(", ")} for name, rest in lines}


def on_the_shim(folder, *options):
    return fuzz(folder, "--build", TKC.parent, "--jobs=1", *options)


def test_on_the_shim(tmp_path):
    assert on_the_shim(tmp_path, "--count=60")["schedules"] >= {"map", "row", "column"}


@pytest.mark.parametrize(
    ("theme", "count", "schedules"),
    [
        ("scans", 4, {"scan"}),
        ("stencils", 6, {"window"}),
        ("transposes", 6, {"transpose"}),
        ("scatters", 6, {"scatter"}),
        ("pairs", 4, {"pairwise"}),
        ("ragged_rows", 4, {"ragged"}),
        ("short_axes", 6, {"interleaved map"}),
        ("contractions", 12, {"product by mma.sync", "product in registers"}),
        ("projections", 4, {"product by wgmma"}),
        ("attentions", 8, {"fused attention on mma.sync", "fused attention on wgmma"}),
    ],
)
def test_a_theme_reaches_its_schedule_on_the_shim(tmp_path, theme, count, schedules):
    options = [f"--theme={theme}", f"--count={count}", "--arch", "80", "90"]
    assert on_the_shim(tmp_path, *options)["schedules"] >= schedules


@pytest.mark.parametrize(
    ("theme", "count"),
    [("quotients", 20), ("cancellations", 10), ("long_sums", 6), ("masked_attentions", 6)],
)
def test_promises_about_floats_on_the_shim(tmp_path, theme, count):
    assert on_the_shim(tmp_path, f"--theme={theme}", f"--count={count}")["themes"] == {theme}


LARGE_THEMES = [
    "spelled_convolutions",
    "chosen_products",
    "triangles",
    "experts",
    "reduced_products",
    "f64_products",
    "tiled_attentions",
]


@pytest.mark.parametrize("theme", LARGE_THEMES)
def test_large_products_on_a_gpu(gpu, tmp_path, theme):
    """The planner takes these paths only where there is work enough."""
    options = [f"--theme={theme}", "--budget=8000000", "--count=24", "--device=gpu"]
    reached = fuzz(tmp_path, "--build", TKC.parent, *options)
    assert any(re.search("wgmma|mma.sync|f64", name) for name in reached["schedules"])


def test_a_bad_gather_is_nan_on_the_shim(tmp_path):
    reached = on_the_shim(tmp_path, "--theme=bad_gathers", "--count=10")
    assert "bounds error with NaN" in reached["answers"]


def test_gradients_on_the_shim(tmp_path):
    reached = on_the_shim(tmp_path, "--gradients", "--count=12", "--budget=2000")
    assert "as the differences" in reached["answers"] and "smooth_loops" in reached["themes"]


def test_on_the_shim_under_address_sanitizer(tmp_path):
    fuzz(tmp_path, "--build", ROOT / "build/asan", "--seed=1000", "--count=24", "--jobs=1")


def test_a_program_too_large_to_hold_is_drawn_again(tmp_path):
    assert on_the_shim(tmp_path, "--theme=rows", "--seed=11384", "--count=1")


@pytest.mark.parametrize(
    ("theme", "seed"),
    [("scans", 7425), ("scatters", 13711), ("attentions", 13718)],
    ids=["short rows", "constant terms", "tiny f16 weights"],
)
def test_a_right_answer_is_not_taken_for_a_failure(tmp_path, theme, seed):
    reached = on_the_shim(tmp_path, f"--theme={theme}", f"--seed={seed}", "--count=1")
    assert reached["answers"] <= {"same bits", "within rounding"}


def test_idioms_on_the_shim(tmp_path):
    reached = on_the_shim(tmp_path, "--theme=idioms", "--count=5")
    assert reached["answers"] == {"same bits"}


@pytest.mark.parametrize(
    "options",
    [
        ["--count=300"],
        ["--count=50", "--theme=idioms"],
        ["--count=20", "--theme=cancellations"],
        ["--count=100", "--gradients"],
    ],
    ids=" ".join,
)
def test_on_a_gpu(gpu, tmp_path, options):
    fuzz(tmp_path, "--build", TKC.parent, "--device=gpu", *options)
