"""Dropout in fused attention, where neighbouring lanes share their random words."""

import pytest
from harness import shim_environment

SOURCE = """
kernel k(q: bf16[H, S, D], k: bf16[H, T, D], v: bf16[H, T, D], seed: i64) -> (o: f32[H, S, D]) {{
  let s[h, i, j] = sum[d](q[h, i, d] * k[h, j, d]) / sqrt(D)
  let e[h, i, j] = exp(s[h, i, j] - max[{keys}](s[h, i, key]))
  let kept[h, i, j] = uniform(seed, {start} + (h * S + i) * T + j) >= 0.25 ? e[h, i, j] : 0
  o[h, i, d] = sum[{keys}](bf16(kept[h, i, key]) * v[h, key, d]) / sum[{keys}](e[h, i, key])
}}"""


def check(device, keys, start, sizes, shared, **options):
    source = SOURCE.format(keys=keys, start=start)
    defines = [f"-D{name}={value}" for name, value in sizes.items()]
    code = device.tkc("compile", "-", "--arch", "sm_90", *defines, input=source).stdout
    assert "fused attention" in code
    assert ("tk::with_draws" in code) == shared
    device.run("-", *defines, "seed=1234567890123", "--random", "--verify", input=source, **options)


@pytest.mark.parametrize("arch", [80, 90])
def test_on_the_shim(shim, arch):
    sizes = {"H": 1, "S": 70, "T": 76, "D": 16}
    check(shim, "key <= i", "4 * seed", sizes, True, env=shim_environment(arch=arch))


@pytest.mark.parametrize(
    ("keys", "start", "length", "shared"),
    [
        ("key", 0, 1024, True),
        ("key <= i", "4 * seed", 1000, True),
        ("key", 0, 1001, False),
        ("key", "seed", 1024, False),
        ("max(i - 5, 0) <= key < T", 0, 1024, False),
    ],
)
@pytest.mark.parametrize("queries", [9, 200])
def test_on_a_gpu(gpu, queries, keys, start, length, shared):
    check(gpu, keys, start, {"H": 2, "S": queries, "T": length, "D": 64}, shared)
