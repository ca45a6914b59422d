"""Attention's backward pass: which programs get the schedule, and their values."""

import re

import numpy as np
import pytest
from test_attention import (
    BACKWARD,
    LARGE,
    SAMPLES,
    Call,
    check,
    launches,
    normal,
    plan_of,
    scratch_bytes,
)
from toolkit import compile_with_nvrtc

__all__ = ["check"]

KERNELS = re.findall(r"kernel (\w+)", BACKWARD.read_text())
FUSED = [kernel for kernel in KERNELS if kernel != "back_unrounded"]


def on(*devices):
    """The shim compiles each kernel, so a test takes only the skeletons that it is about."""
    return pytest.mark.parametrize("check", [*devices, "gpu"], indirect=True)


def passes(plan):
    return [launch for launch in launches(plan) if "backward pass" in launch]


def inputs_for(kernel, heads, queries, keys):
    if kernel == "back_lengths":
        return {
            "queries": np.linspace(queries - 3, 1, heads).astype(np.int32),
            "keys": np.linspace(keys // 2, keys, heads).astype(np.int32),
        }
    if kernel == "back_documents":
        return {
            "asking": (np.arange(queries) * 3 // queries).astype(np.int32),
            "asked": (np.arange(keys) * 3 // keys).astype(np.int32),
        }
    return {}


@pytest.mark.parametrize(("arch", "instruction"), [("sm_86", "mma.sync"), ("sm_90", "wgmma")])
@pytest.mark.parametrize("kernel", FUSED)
def test_is_one_launch_that_stores_no_scores(tkc, kernel, arch, instruction):
    plan = plan_of(tkc, kernel, arch)
    assert len(passes(plan)) == (2 if kernel == "back_prefix" else 1)
    assert all(f"on {instruction}" in fused for fused in passes(plan))
    finds_its_statistics = "fused attention on" in plan or "reduced in segments" in plan
    assert finds_its_statistics == (kernel == "back_self_attention")
    assert "64, 2000, 2000]" not in plan and "slices" not in plan


@pytest.mark.parametrize("lengths", [{"S": 131072, "T": 131072}, {"S": None, "T": None}])
def test_scratch_is_one_copy_of_dq(tkc, lengths):
    plan = plan_of(tkc, "back_causal", **lengths)
    assert "on wgmma" in passes(plan)[0]
    assert not lengths["S"] or scratch_bytes(plan) == 4 * 64 * 131072 * (128 + 1)


@pytest.mark.parametrize(("sizes", "count"), [({"D": 192}, 2), ({"D": 256, "C": 256}, 2)])
def test_wide_heads_take_more_launches_and_no_atomics(tkc, sizes, count):
    plan = plan_of(tkc, "back_causal", **sizes)
    assert len(passes(plan)) == count
    assert scratch_bytes(plan) == 4 * 64 * 2000


def test_few_keys_share_out_the_queries(tkc):
    (fused,) = passes(plan_of(tkc, "back_plain", H=8, S=16384, T=77))
    assert re.search(r"the walk in 1\d shares", fused)


def test_deterministic_takes_no_atomics(tkc):
    words = [*Call("back_grouped", LARGE).arguments(), "--arch", "sm_90", "--emit", "plan"]
    assert "by atomics" in tkc(*words).stdout
    plan = tkc(*words, "--deterministic").stdout
    assert len(passes(plan)) == 2
    assert "by atomics" not in plan


def test_says_why_it_does_not_fuse(tkc):
    assert "needs head sizes from 8 to 256" in plan_of(tkc, "back_plain", D=320, S=20000)


def test_compiles_with_wgmma_left_asynchronous(tkc):
    source = tkc(*Call("back_causal", LARGE).arguments(), "--arch", "sm_90").stdout
    assert "Performance Loss" not in compile_with_nvrtc(source, "sm_90a")


@pytest.mark.parametrize(
    ("check", "kernel"),
    [("shim90", "back_grouped"), ("shim80", "back_buckets"), ("shim80", "back_dropout")],
    indirect=["check"],
)
def test_values(check, kernel):
    check(kernel, H=1, S=70, T=68, D=24, C=16)


@on("shim90")
def test_padding_may_hold_anything(check):
    inputs = {"queries": np.int32([66]), "keys": np.int32([37])}
    for name, length, bad in [("q", 66, np.nan), ("do", 66, np.inf), ("k", 37, np.nan)]:
        inputs[name] = normal(1, 70, 16)
        inputs[name][:, length:] = bad
    results = check("back_lengths", inputs, H=1, S=70, T=70, D=16, C=16)
    assert all(np.isfinite(result).all() for result in results.values())


@on()
@pytest.mark.parametrize("length", [60, 200])
@pytest.mark.parametrize("name", ["q", "k", "do"])
def test_a_nan_reaches_only_the_terms_that_count(check, name, length):
    bad = normal(2, length, 32)
    bad[0, 41, 5] = np.nan
    results = check("back_by_range", {name: bad}, S=length, T=length)
    assert all(0 < np.isnan(result[0]).mean() < 1 for result in results.values() if name != "k")
    assert np.isfinite(results["dq"][0, :41]).all()


@on()
@pytest.mark.parametrize("length", [60, 200])
def test_weights_that_are_not_rounded_keep_their_digits(tkc, check, length):
    assert plan_of(tkc, "back_unrounded").count("weights in 2 pieces") == 2
    check("back_unrounded", S=length, T=length, D=128, C=128)


@on("shim90")
@pytest.mark.parametrize("kernel", ["back_prefix", "back_grouped"])
def test_values_in_shares(check, kernel):
    check(kernel, H=1, S=600, T=66, D=16, C=8)


@on()
@pytest.mark.parametrize("kernel", ["back_causal", "back_grouped", "back_lengths"])
@pytest.mark.parametrize("keys", [50, 130])
def test_values_of_long_walks(check, kernel, keys):
    check(kernel, inputs_for(kernel, 2, 1500, keys), S=1500, T=keys, D=16, C=16)


@on()
@pytest.mark.parametrize("sizes", [{"D": 96, "C": 80}, {"D": 192, "C": 128}, {"D": 256, "C": 256}])
def test_values_of_other_head_sizes(check, sizes):
    check("back_causal", H=1, S=140, T=150, **sizes)


@on()
@pytest.mark.parametrize(
    "sizes",
    [
        {"S": 140, "T": 200, "D": 128, "C": 128},
        {"S": 270, "T": 140, "D": 64, "C": 64, "E": "f16"},
        {"S": 60, "T": 50, "D": 40, "C": 24},
    ],
    ids=["wide", "narrow", "short"],
)
@pytest.mark.parametrize("kernel", FUSED)
def test_values_of_each_form(check, kernel, sizes):
    check(kernel, inputs_for(kernel, 2, sizes["S"], sizes["T"]), **sizes)


def test_trains_at_a_length_whose_scores_no_gpu_could_hold(gpu):
    import tkc
    import torch

    q, k, v, do = torch.randn(4, 1, 8, 131072, 64, device="cuda", dtype=torch.bfloat16)
    inputs = [it.requires_grad_() for it in (q, k, v)]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    got = torch.autograd.grad(tkc.load(SAMPLES).attention_causal(*inputs), inputs, do)
    assert torch.cuda.max_memory_allocated() - before < 7 * q.nbytes
    o = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
    for ours, theirs in zip(got, torch.autograd.grad(o, inputs, do), strict=True):
        assert (ours - theirs).float().norm() < 0.01 * theirs.float().norm()
