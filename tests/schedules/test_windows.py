"""The window schedule, reached by each kind of window and checked against the evaluator."""

import shutil
from pathlib import Path

import pytest
from harness import TKC, run, shim_environment
from planned_cases import cases

KERNELS = Path(__file__).with_name("windows.tk")
# A GPU that a small case fills, so that its threads get patches as they do in a large one.
TINY_HOPPER = shim_environment(arch=90, multiprocessors=1)

# The kernel, its sizes, and words of its CUDA on that GPU which show the path that it takes.
SMALL = [
    ("dilated_pool", "T=bf16 B=3 L=2400", "tk::store_skewed"),
    ("strided_pool", "T=f16 H=30 W=112", "tk::Pair<tk::f16>::max"),
    ("cut_pool", "T=f32 B=2 H=19 W=45", "is_interior"),
    ("dilate", "T=u8 R=3 H=21 W=96", "tk::Pair<unsigned short>::max"),
    ("fir", "T=f32 C=2 N=700 K=203", "is_interior"),
    ("wave", "T=f32 X=5 Y=6 Z=24", "tk::load<4>(u"),
    ("blur_rgb", "T=u8 H=11 W=20", "tk::element_to_float"),
    ("chain", "T=f32 H=23 W=38", "'a', 'b' in shared memory"),
    ("torus", "T=f32 H=13 W=24", "'b' in shared memory"),
    ("moving_mean", "T=f32 C=2 N=900", "'y_lines' in shared memory"),
    ("local_variance", "T=f32 H=50 W=84", "worst_parts"),
    ("carry_state", "T=f32 B=2 C=6 D=1000", "last_out"),
    ("conv_backward", "T=bf16 B=2 D=3 L=1100", "dw_parts"),
]

# The same with words of the plan for an H100.
LARGE = [
    ("dilated_pool", "T=f32 B=5 L=70000", "window"),
    ("dilated_pool", "T=i8 B=500 L=4096", "window"),
    ("strided_pool", "T=f32 H=1031 W=1045", "window"),
    ("cut_pool", "T=f16 B=3 H=300 W=1024", "window"),
    ("cut_pool", "T=f64 B=3000 H=7 W=7", "window"),
    ("dilate", "T=u8 R=3 H=2100 W=2048", "window"),
    ("dilate", "T=bf16 R=10 H=400 W=1001", "window"),
    ("fir", "T=bf16 C=9 N=40000 K=1000", "window"),
    ("fir", "T=f32 C=19 N=100001 K=100", "'x' in shared memory"),
    ("dilate", "T=i16 R=8 H=1000 W=1024", "'y_lines' in shared memory"),
    ("torus", "T=f32 H=1000 W=1024", "in shared memory"),
    ("reflected", "T=f32 H=700 W=1024", "window"),
    ("moving_mean", "T=bf16 C=16 N=50000", "in shared memory"),
    ("local_variance", "T=f16 H=600 W=1001", "'mean_lines', 'square_lines' in shared memory"),
    ("carry_state", "T=bf16 B=30 C=13 D=20002", "stores entering, last"),
    ("first_layer", "T=f32 B=8 H=256 W=256", "window"),
    ("filter", "T=f32 H=500 W=1022 K=15", "window"),
    ("filter", "T=f16 H=1001 W=1003 K=5", "window"),
    ("resample", "T=f32 C=6 N=90001", "window"),
    ("wave", "T=f32 X=40 Y=60 Z=512", "window"),
    ("wave", "T=f64 X=31 Y=33 Z=35", "window"),
    ("depthwise_nhwc", "T=bf16 B=4 H=57 W=56 C=72", "window"),
    ("upsample", "T=f16 H=500 W=600", "window"),
    ("blur_rgb", "T=u8 H=1000 W=1280", "'across' in shared memory"),
    ("blur_rgb", "T=f32 H=701 W=999", "window"),
    ("chain", "T=f32 H=1000 W=1500", "'a', 'b' in shared memory"),
    ("pyramid", "T=f32 H=1501 W=1600", "'soft' in shared memory"),
    ("conv_backward", "T=bf16 B=4 D=256 L=4096", "stores dx, dw_parts"),
    ("weights_nhwc", "T=f16 B=8 H=57 W=56 C=72", "stores dw_parts"),
    ("relax", "T=f32 H=1500 W=1001", "window"),
    ("disparity", "T=u8 H=200 W=512", "window"),
]


def options(kernel, sizes):
    return [KERNELS, "-k", kernel, *(f"-D{size}" for size in sizes.split())]


@cases(LARGE)
def test_plan(tkc, kernel, sizes, words):
    plan = tkc("compile", *options(kernel, sizes), "--gpu", "h100", "--emit", "plan").stdout
    assert words in plan
    assert ": window" in plan


@cases(SMALL)
def test_on_the_shim(shim, kernel, sizes, words):
    assert words in shim.tkc(*options(kernel, sizes), env=TINY_HOPPER).stdout
    shim.run(*options(kernel, sizes), "--random", "--verify", env=TINY_HOPPER)


@cases(LARGE)
def test_on_a_gpu(gpu, kernel, sizes, words):
    gpu.run(*options(kernel, sizes), "--random", "--verify")


@cases(LARGE)
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_sanitizer_is_clean(gpu, tool, kernel, sizes, words):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", TKC, "run"]
    run(*command, *options(kernel, sizes), "--random", "--device", "cuda")


# With N = 250, the last patch overhangs y as far as point 250, which would read past the end.
STRAYING = """kernel k(x: f32[N]) -> (y: f32[N - 1]) {
  y[i] = sum[r < 2](x[i + r + (i % 100 == 50 ? 49 : 0)]) }"""


@pytest.mark.parametrize(("length", "status"), [(250, 0), (300, 1), (301, 0)])
def test_a_bounds_error_counts_only_at_the_statements_own_points(device, length, status):
    assert ": window" in device.tkc("-", f"-DN={length}", "--emit=plan", input=STRAYING).stdout
    done = device.run("-", f"-DN={length}", "--random", input=STRAYING, status=status)
    assert ("'x'" in done.stderr) == bool(status)
