"""Fused attention over a cache of 8-bit keys and values."""

import numpy as np
import pytest
from test_attention import check, launches, plan_of, scratch_bytes

__all__ = ["check"]

DECODING = {"H": 128, "S": 1, "T": 8192, "B": 16, "N": 4096, "P": 16, "M": 256}
TYPES = [("i8", "u8"), ("f8e4m3", "f8e5m2"), ("f8e5m2", "i8"), ("u8", "f8e4m3")]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("byte", ["i8", "f8e4m3"])
@pytest.mark.parametrize("kernel", ["bytes_scaled", "bytes_paged", "bytes_rounded"])
def test_decoding_reads_the_cache_where_it_lies(tkc, kernel, byte, arch):
    plan = plan_of(tkc, kernel, arch, K=byte, V=byte, **DECODING)
    assert "8-bit cache widened in registers" in launches(plan)[0]
    assert scratch_bytes(plan) < 128 * 8192 * 128 / 64


def test_many_queries_take_a_copy_and_wgmma(tkc):
    plan = plan_of(tkc, "bytes_causal", K="f8e4m3", V="i8")
    assert "fused attention on wgmma" in plan


@pytest.mark.parametrize("check", ["shim80"], indirect=True)
@pytest.mark.parametrize(("element", "types"), [("bf16", TYPES[0]), ("f16", TYPES[1])])
def test_values(check, element, types):
    check("bytes_scaled", E=element, K=types[0], V=types[1], H=1, S=1, T=70, D=32, C=16)


@pytest.mark.parametrize("check", ["shim90", "gpu"], indirect=True)
def test_pages_and_scales_that_are_read_ahead(check):
    pages = np.random.default_rng(0).permutation(32).astype(np.int32).reshape(2, 16)
    inputs = {"pages": pages, "length": np.int32([190, 17]), "scale": 2**-9}
    check("bytes_paged", inputs, K="i8", V="i8", B=2, H=1, N=32, P=12, M=16, D=16, C=16)


@pytest.mark.parametrize("check", ["gpu"], indirect=True)
@pytest.mark.parametrize("element", ["bf16", "f16"])
@pytest.mark.parametrize("types", [*TYPES, ("i8", None), (None, "f8e4m3")], ids=str)
def test_values_of_each_type(check, element, types):
    sizes = {"E": element, "K": types[0] or element, "V": types[1] or element}
    check("bytes_scaled", S=1, T=1100, D=128, C=128, **sizes)
    check("bytes_causal", S=70, T=100, D=48, C=144, **sizes)
    check("bytes_rounded", S=3, T=300, D=64, C=32, **sizes)
    inputs = {"pages": np.int32([[5, 2, 0, 7], [1, 6, 3, 4]]), "length": np.int32([61, 17])}
    check("bytes_paged", inputs | {"scale": 2**-9}, B=2, N=8, P=16, M=4, D=64, C=64, **sizes)


@pytest.mark.parametrize("check", ["shim90", "gpu"], indirect=True)
def test_a_nan_reaches_only_the_rows_that_take_it(check):
    values = np.ones((1, 40, 16), np.float32)
    values[0, 38, 3] = np.nan
    sizes = {"H": 1, "S": 4, "T": 40, "D": 16, "C": 16, "K": "i8", "V": "f8e4m3"}
    result = check("bytes_rounded", {"v": values}, **sizes)["o"]
    assert np.argwhere(np.isnan(result)).tolist() == [[0, 2, 3], [0, 3, 3]]
