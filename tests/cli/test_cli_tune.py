"""`tkc tune` and its records, on the shim's scripted clock."""

import re

import pytest
from harness import shim_environment

SOFTMAX = """
kernel softmax(x: f32[M, N]) -> (y: f32[M, N]) {
  let e[m, n] = exp(x[m, n] - max[j](x[m, j]))
  y[m, n] = e[m, n] / sum[j](e[m, j])
}
"""
TRANSPOSE = "kernel turn(x: i32[M, N]) -> (y: i32[N, M]) { y[n, m] = x[m, n] }"
IN_PLACE = "kernel add(inout y: f32[M], x: f32[M, N]) { y[m] = y[m] + sum[n](x[m, n]) }"
SIZES = ["-DM=40", "-DN=1000"]
CLEAR_GAIN, NOISE = 5, 0.1


def tune(tkc, source=SOFTMAX, gain=CLEAR_GAIN, seconds=600, env=None, **options):
    env = {**shim_environment(clock_gain=gain), **(env or {})}
    return tkc("tune", "-", *SIZES, f"--seconds={seconds}", input=source, env=env, **options)


def recorded(tkc, sizes=SIZES, source=SOFTMAX):
    """The candidate that a new process takes."""
    plan = tkc("compile", "-", *sizes, "--emit", "plan", input=source, env=shim_environment())
    found = re.search(r"tuned: this is candidate (\d+)", plan.stdout)
    return int(found[1]) if found else 0


@pytest.mark.parametrize("source", [SOFTMAX, TRANSPOSE, IN_PLACE], ids=["row", "tile", "inout"])
def test_the_fastest_is_recorded_and_is_right(shim, source):
    said = tune(shim.tkc, source=source).stdout
    tried, offered, winner = map(int, re.search(r"tried (\d+) of (\d+): \w+ (\d+)", said).groups())
    assert "rejected" not in said
    assert tried == offered == winner + 1 > 1
    assert recorded(shim.tkc, source=source) == winner
    shim.run("-", *SIZES, "--random", "--verify", input=source)


def test_a_record_is_for_its_own_sizes_until_cleared(tkc):
    tune(tkc)
    assert recorded(tkc)
    assert not recorded(tkc, ["-DM=40", "-DN=1024"])
    tkc("cache", "clear")
    assert not recorded(tkc)


def test_a_gain_within_noise_puts_the_default_back(tkc):
    tune(tkc)
    assert "the default stays" in tune(tkc, gain=NOISE).stdout
    assert not recorded(tkc)


def test_a_damaged_record_gives_the_default(tkc, tmp_path):
    tune(tkc)
    for entry in filter(lambda path: path.is_file(), (tmp_path / ".cache").rglob("*")):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert not recorded(tkc)


def test_it_stops_when_the_time_is_spent(tkc):
    assert "tried 1 of" in tune(tkc, seconds=1e-9).stdout


def test_a_result_that_cannot_be_saved_is_an_error(tkc, tmp_path):
    (tmp_path / "file").touch()
    done = tune(tkc, env={"TKC_CACHE_DIR": str(tmp_path / "file" / "cache")}, status=3)
    assert "wins" in done.stdout
    assert "cannot save" in done.stderr
