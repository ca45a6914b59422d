"""Conversions of 8-bit floats give the right bits for every input, on every kind of device."""

import numpy as np
import pytest
from harness import SHIM, run, shim_environment

# The type, its bits of fraction, its exponent's bias and the pattern of its largest value.
FORMATS = [("f8e4m3", 3, 7, 0x7E), ("f8e5m2", 2, 15, 0x7B)]

CONVERT = """kernel convert[T](x: f32[N], narrow: T[M])
    -> (stored: T[N], cast: f32[N], odd: T[N - 1], read: f32[M], total: f32) {
  stored[i] = x[i]
  cast[i] = T(x[i])
  odd[i] = x[i + 1]
  read[i] = narrow[i]
  total = sum[i](abs(narrow[i]) < 1 ? abs(narrow[i]) : 0)
}"""


def positive_values(fraction, bias, largest):
    field, units = np.divmod(np.arange(largest + 1), 1 << fraction)
    return (units + (field > 0) * (1 << fraction)) * 2.0 ** (np.maximum(field, 1) - bias - fraction)


def nearest(x, values):
    """The nearest of `values`, or the one with an even pattern in a tie."""
    middles = (values[1:] + values[:-1]) / 2
    below, above = (np.searchsorted(middles, abs(x), side) for side in ("left", "right"))
    return np.where(np.isnan(x), np.nan, np.copysign(values[np.where(below % 2, above, below)], x))


def every_16_bit_value():
    patterns = np.arange(1 << 16, dtype="u4")
    with np.errstate(invalid="ignore"):
        halves = patterns.astype("u2").view("f2").astype("f4")
    values = np.concatenate([halves, (patterns << 16).view("f4")])
    return np.where(np.isnan(values), np.float32("nan"), values)


def check_conversions(device, folder, layout, env=None):
    name, *numbers = layout
    values = positive_values(*numbers)
    middles = ((values[1:] + values[:-1]) / 2).astype("f4")
    near_ties = [np.nextafter(middles, np.float32(toward)) for toward in (0, np.inf)]
    x = np.concatenate([every_16_bit_value(), *near_ties])
    narrow = np.concatenate([values, -values, [np.nan]])
    np.save(folder / "x.npy", x)
    np.save(folder / "narrow.npy", narrow)
    device.run(
        "-", f"-DT={name}", "x=x.npy", "narrow=narrow.npy", "-o", "out", input=CONVERT, env=env
    )
    rounded = nearest(x, values)
    wanted = {"stored": rounded, "cast": rounded, "odd": rounded[1:], "read": narrow}
    for output, want in wanted.items():
        got = np.load(folder / "out" / f"{output}.npy")
        np.testing.assert_array_equal(got, want)
        assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()
    assert np.load(folder / "out" / "total.npy") == 2 * values[values < 1].sum()


@pytest.mark.parametrize("layout", FORMATS, ids=lambda layout: layout[0])
def test_conversions(device, tmp_path, layout):
    env = shim_environment(arch=90) if device.name == "shim" else None
    check_conversions(device, tmp_path, layout, env)


@pytest.mark.parametrize("layout", FORMATS, ids=lambda layout: layout[0])
def test_conversions_without_the_instructions(shim, tmp_path, layout):
    check_conversions(shim, tmp_path, layout, shim_environment(arch=80))


ROUND_SCALARS = """
#include "made.c"
#include <stdio.h>
int main(void) {
  for (float x; fread(&x, 4, 1, stdin);) fwrite(&(float){tk_TYPE(x)}, 4, 1, stdout);
}
"""


@pytest.mark.parametrize("layout", FORMATS, ids=lambda layout: layout[0])
def test_a_c_launcher_rounds_its_scalars(tkc, tmp_path, layout):
    name, *numbers = layout
    source = f"kernel k(s: {name}, x: {name}[4]) -> (y: f32[4]) {{ y[i] = s * x[i] }}"
    tkc("-", "--arch=sm_80", "--emit=c", "-o", "made", input=source)
    assert f"tk_{name}(arg_s)" in (tmp_path / "made.c").read_text()
    (tmp_path / "main.c").write_text(ROUND_SCALARS.replace("TYPE", name))
    x = every_16_bit_value()
    x.tofile(tmp_path / "x")
    command = f"cc main.c -L{SHIM} -lcuda && ./a.out < x > y"
    run("sh", "-c", command, cwd=tmp_path, env=shim_environment())
    wanted = nearest(x, positive_values(*numbers))
    np.testing.assert_array_equal(np.fromfile(tmp_path / "y", "f4"), wanted)
