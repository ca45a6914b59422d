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
TWO_LAUNCHES = """
kernel two(x: f32[M, N], z: f32[N, M]) -> (y: f32[N, M], s: f32[M]) {
  s[m] = sum[n](x[m, n])
  y[n, m] = z[n, m] * s[(m + 1) % M]
}
"""
SHARED_LAUNCH = """
kernel beside(inout x: f32[M, N], z: f32[M]) -> (w: f32[M]) {
  w[m] = z[m] + 1
  x[m, n] = x[m, N - 1 - n] - max[j](x[m, j])
}
"""
ATTENTION = """
kernel attend(q: f16[M, 32], k: f16[N, 32], v: f16[N, 32]) -> (o: f16[M, 32]) {
  let s[m, n] = sum[d](q[m, d] * k[n, d]) / 8
  let e[m, n] = exp(s[m, n] - max[j](s[m, j]))
  o[m, d] = sum[n](f16(e[m, n]) * v[n, d]) / sum[n](e[m, n])
}
"""
SIZES = ["-DM=40", "-DN=1000"]
CLEAR_GAIN, NOISE = 5, 0.1


def tune(tkc, source=SOFTMAX, gain=CLEAR_GAIN, seconds=600, env=None, sizes=SIZES, **options):
    env = {**shim_environment(clock_gain=gain), **(env or {})}
    return tkc("tune", "-", *sizes, f"--seconds={seconds}", input=source, env=env, **options)


def recorded(tkc, sizes=SIZES, source=SOFTMAX, **shim):
    """The parameters that a new process takes from the record, by knob."""
    plan = tkc("compile", "-", *sizes, "--emit", "plan", input=source, env=shim_environment(**shim))
    assert "lapsed" not in plan.stdout
    return dict(re.findall(r"^tuned: (.*) takes `(.*)`$", plan.stdout, re.MULTILINE))


@pytest.mark.parametrize(
    ("source", "knobs"),
    [(SOFTMAX, 1), (TRANSPOSE, 1), (IN_PLACE, 1), (TWO_LAUNCHES, 2), (SHARED_LAUNCH, 1)],
    ids=["row", "tile", "inout", "two", "shared"],
)
def test_the_fastest_is_recorded_and_is_right(shim, source, knobs):
    said = tune(shim.tkc, source=source).stdout
    tried, offered, winner = map(int, re.search(r"tried (\d+) of (\d+): \w+ (\d+)", said).groups())
    assert "rejected" not in said
    assert tried == offered == winner + 1 > 1
    assert len(recorded(shim.tkc, source=source)) == knobs
    shim.run("-", *SIZES, "--random", "--verify", input=source)


def test_attention_is_tuned_by_its_queries_and_keys(shim):
    source, sizes = ATTENTION, ["-DM=40", "-DN=200"]
    shim.env = shim_environment(arch=80)
    assert "rejected" not in tune(shim.tkc, source=source, sizes=sizes, env=shim.env).stdout
    assert "attention of 'q' and 'k'" in recorded(shim.tkc, sizes, source, arch=80)
    shim.run("-", *sizes, "--random", "--verify", input=source)


def test_a_record_follows_what_the_kernel_says(tkc):
    source = "fn twice(v) = 2 * v\n" + TRANSPOSE.replace("x[m, n]", "twice(x[m, n])")
    tune(tkc, source=source)
    respaced = "\ufeff" + source.replace(" {", "{ # turned\r\n\t") + "\nfn unused(v) = v"
    assert recorded(tkc, source=respaced) == recorded(tkc, source=source) != {}
    assert not recorded(tkc, source=source.replace("2 * v", "3 * v"))
    assert not recorded(tkc, [*SIZES, "--fast-math"], source)
    assert not recorded(tkc, [*SIZES, "--gpu=a100"], source)


def test_a_record_follows_what_the_callees_say(tkc):
    source = TRANSPOSE + "\nkernel outer(x: i32[M, N]) -> (y: i32[N, M]) { y = turn(x) }"
    sizes = [*SIZES, "-k", "outer"]
    tune(tkc, source=source, sizes=sizes)
    assert recorded(tkc, sizes, source + SOFTMAX) == recorded(tkc, sizes, source) != {}
    assert not recorded(tkc, sizes, source.replace("x[m, n]", "x[m, n] + 1"))


# The file that release db14f50 wrote for TRANSPOSE at SIZES, on an A100's multiprocessors.
VERSION_1_NAME = "668402c9345317612415b6bf59dcacf8.tktuning"
VERSION_1 = bytes.fromhex(
    "746b630001000000f8acdc59bfb6152461175334c9028466728b29fb2eb549346f9d814dde3efa50"
    "01000000000000000400000000000000f95c38674bd8ad39de4a7ea20221706f"
)


def store(tkc, name, contents):
    (tkc.folder / ".cache").mkdir()
    path = tkc.folder / ".cache" / name
    path.write_bytes(contents)
    path.chmod(0o600)
    return path


@pytest.fixture
def old_record(tkc):
    return store(tkc, VERSION_1_NAME, VERSION_1)


def test_a_record_of_version_1_is_migrated(tkc, old_record):
    assert "of version 1 that are unused so far, or have lapsed: 1" in tkc("cache").stdout
    winner = recorded(tkc, [*SIZES, "--gpu=a100"], TRANSPOSE)
    assert "1 x 128 x 4 by 1 x 2 x 4" in winner["tk_turn_y"]
    assert tkc("cache").stdout.endswith("\ntuning records: 1\n")
    assert old_record.read_bytes() == VERSION_1
    old_record.unlink()
    assert recorded(tkc, [*SIZES, "--gpu=a100"], TRANSPOSE) == winner


def test_a_record_of_version_1_is_migrated_though_its_launches_now_overlap(tkc):
    """The release wrote it for TWO_LAUNCHES at SIZES, on an H100's multiprocessors."""
    contents = bytes.fromhex(
        "746b630001000000e0f7fcbf0599e3c1f3c9fa7d5e1886c856ac8a9b4cf93e006a7f15fe4c895456"
        "01000000000000000a0000000000000049d1a88e14e06708dc3a07bd39bbeb0c"
    )
    store(tkc, "c886185e7dfac9f3c1e39905bffcf7e0.tktuning", contents)
    assert "1 x 256 x 4" in recorded(tkc, [*SIZES, "--gpu=h100"], TWO_LAUNCHES)["tk_two_y"]


def test_the_plan_tells_of_records_of_version_1_that_fit_no_code(tkc, old_record):
    plan = tkc("-", *SIZES, "--emit=plan", input=SOFTMAX).stdout
    assert "if one was for this call, it has lapsed" in plan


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
