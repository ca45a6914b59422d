"""A launch starts while the one before it ends, and until then touches only the kernel's inputs."""

import re

import pytest
from harness import shim_environment

TWO_LAYERS = """kernel k(x: bf16[M, K], first: bf16[N, K], second: bf16[K, N]) -> (y: bf16[M, K]) {
  let hidden[m, n] = bf16(relu(sum[k](x[m, k] * first[n, k])))
  y[m, k] = sum[n](hidden[m, n] * second[k, n]) }"""

# Each pass reads what the last one wrote, from other blocks and at once.
STEPS = """kernel k(inout x: i32[N], add: i32[L, N]) {
  for l { x[n] = x[(n * 4099 + 1) % N] * 3 + add[l, n] } }"""

LOADED = re.compile(r"_in\S* = (?:tk::load<\d+>\()?(\w+)")


def defines(sizes):
    return [f"-D{name}={value}" for name, value in sizes.items()]


def bodies(tkc, source, gpu="h100", **sizes):
    code = tkc("-", *defines(sizes), f"--gpu={gpu}", "--emit=cuda", input=source).stdout
    return re.findall(r'^extern "C".*?^\) {$(.*?)^}$', code, re.MULTILINE | re.DOTALL)


def test_weights_are_loaded_before_the_wait_and_results_after(tkc):
    first, second = bodies(tkc, TWO_LAYERS, M=1, K=2048, N=8192)
    assert "wait_for_earlier_launch" not in first
    assert "let_next_launch_start" not in first + second  # the second has too many threads
    before, after = second.split("tk::wait_for_earlier_launch();")
    assert LOADED.findall(before) == ["second"]
    assert LOADED.findall(after) == ["hidden"]


def test_a_product_fills_its_ring_with_weights_before_the_wait(tkc):
    first, second = bodies(tkc, TWO_LAYERS, M=16, K=4096, N=8192)
    assert "waits = false" in first and "waits = true" in second
    assert "let_next_launch_start" in first and "let_next_launch_start" not in second
    loaders = re.findall(r"auto load_([a-z]+)", second)
    are_inputs = re.findall(r"_is_input = (\w+)", second)
    assert dict(zip(loaders, are_inputs, strict=True)) == {"second": "true", "hidden": "false"}


def test_every_launch_of_a_loop_waits(tkc):
    for body in bodies(tkc, STEPS, N=1 << 24, L=4):
        before, after = body.split("tk::wait_for_earlier_launch();")
        assert set(LOADED.findall(before)) <= {"add"} and LOADED.findall(after)


def test_older_gpus_do_not_overlap(tkc):
    assert "_launch" not in "".join(bodies(tkc, TWO_LAYERS, "a100", M=1, K=2048, N=8192))


@pytest.mark.parametrize(("nth", "status"), [(1, 3), (2, 0)])
def test_only_a_launch_that_follows_one_of_its_own_call_starts_early(shim, nth, status):
    source = "kernel k(x: f32[N]) -> (total: f32) { total = sum[n](x[n]) }"
    env = shim_environment(arch=90, fail=f"{nth}:701:cuLaunchKernelEx")
    shim.run("-", "-DN=100000", "--random", input=source, env=env, status=status)


@pytest.mark.parametrize(
    ("source", "sizes"),
    [
        (TWO_LAYERS, {"M": 1, "K": 512, "N": 4096}),
        (TWO_LAYERS, {"M": 16, "K": 512, "N": 2048}),
        (TWO_LAYERS, {"M": 300, "K": 136, "N": 520}),
        (STEPS, {"N": 1 << 19, "L": 3}),
    ],
)
def test_on_a_gpu(gpu, source, sizes):
    gpu.run("-", *defines(sizes), "--random", "--verify", input=source)
