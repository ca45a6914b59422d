"""Maps that make, in shared memory, the scatters that only they read."""

import numpy as np
import pytest

ABSORBED = "scattered in shared memory"
PENALTIES = """kernel k(x: f32[B, V], seen: i32[B, T], banned: i32[P]) -> (y: f32[B, V]) {
  let count[b < B, v < V] = 0
  count[b, seen[b, t]] += 1 for b, t if seen[b, t] >= 0
  let bias[b < B, v < V] = 0.5
  bias[b, banned[p]] = -100 for b, p
  y[b, v] = x[b, v] - count[b, v] + bias[b, v] }"""


def plan(tkc, source, **sizes):
    defines = [f"-D{name}={value}" for name, value in sizes.items()]
    return tkc("compile", "-", *defines, "--gpu=h100", "--emit=plan", input=source).stdout


@pytest.mark.parametrize("batch", [1, 16, "1..16"])
def test_few_updates_take_no_launch_and_no_scratch(tkc, batch):
    report = plan(tkc, PENALTIES, B=batch, V=128256, T=512, P=100)
    assert ABSORBED in report
    assert "launch 2" not in report
    assert "scratch: 0 bytes" in report


@pytest.mark.parametrize("updates", [{"T": 1000000}, {}], ids=["many", "unbounded"])
def test_many_updates_are_not_repeated_for_each_tile(tkc, updates):
    assert ABSORBED not in plan(tkc, PENALTIES, B=16, V=128256, P=100, **updates)


@pytest.mark.parametrize(
    "reader",
    ["count[b, V - 1 - v]", "count[b, v] * sum[u](count[b, u])"],
    ids=["elsewhere", "by another stage"],
)
def test_a_let_that_is_read_outside_its_tile_is_stored(tkc, reader):
    source = PENALTIES.replace("- count[b, v]", f"- {reader}")
    assert "count (scratch" in plan(tkc, source, B=16, V=128256, T=512, P=100)


def save_inputs(folder, terms):
    generator = np.random.default_rng(0)
    x = generator.integers(-9, 9, (2, 4099)).astype(np.float32)
    seen = generator.integers(-1, 4099, (2, terms), np.int32)
    banned = np.array([0, 4098, 2048], np.int32)
    for name, values in {"x": x, "seen": seen, "banned": banned}.items():
        np.save(folder / f"{name}.npy", values)
    return x, seen, banned


ARGUMENTS = ("-", "x=x.npy", "seen=seen.npy", "banned=banned.npy", "-o", "out")


@pytest.mark.parametrize("terms", [300, 5000], ids=["one step", "several steps"])
def test_values(device, tmp_path, terms):
    x, seen, banned = save_inputs(tmp_path, terms)
    assert ABSORBED in plan(device.tkc, PENALTIES, B=2, V=4099, T=terms, P=3)
    device.run(*ARGUMENTS, input=PENALTIES)
    bias = np.full(4099, 0.5)
    bias[banned] = -100
    counts = [np.bincount(row[row >= 0], minlength=4099) for row in seen]
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), x - counts + bias)


def test_a_stray_subscript_is_reported(device, tmp_path):
    _, seen, _ = save_inputs(tmp_path, 300)
    seen[1, 7] = 4099
    np.save(tmp_path / "seen.npy", seen)
    process = device.run(*ARGUMENTS, input=PENALTIES, status=None)
    assert process.returncode
    assert "'count'" in process.stderr
