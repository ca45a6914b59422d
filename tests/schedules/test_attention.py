"""Fused attention: which programs get the schedule, and that they then agree with the evaluator."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest
from harness import ROOT, TKC
from toolkit import compile_with_nvrtc

ATTENTIONS = ROOT / "tests/schedules/attentions.tk"
SAMPLES = ROOT / "samples/attention.tk"
MASKED = ROOT / "tests/schedules/attention_masks.tk"
TILED = ROOT / "tests/schedules/attention_tiles.tk"
BACKWARD = ROOT / "tests/schedules/attention_backward.tk"
BYTES = ROOT / "tests/schedules/attention_bytes.tk"

SPELLINGS = ["normalised_last", "normalised_first", "by_log_sum", "in_one_line", "in_base_two"]
SPELLINGS += ["queries_scaled", "unrounded", "total_of_rounded"]
SCORES = ["scaled_at_run_time", "biased", "by_distance", "with_dropout", "with_sink", "guarded"]
SCORES += ["sigmoid_weights", "attention_softcap", "two_layers", "later_heads_sloped"]
MASKS = ["causal_by_choice", "band_by_addition", "window_by_range", "lengths_by_choice"]
MASKS += ["by_document", "relu_weights", "attention_causal", "attention_window", "attention_alibi"]
MASKS += ["prefix_and_blocks", "retention"]
LAYOUTS = ["sequence_first", "packed", "heads_joined", "log_sum_last", "log_sum_alone"]
LAYOUTS += ["best_match", "wide_result", "statistics_read"]
ONE_LAUNCH = SPELLINGS + SCORES + MASKS + LAYOUTS
MORE_LAUNCHES = ["lengths_by_range", "keys_transposed", "log_sum_first", "added_in_place"]
MORE_LAUNCHES += ["after_appending", "over_an_image", "contrastive_loss", "two_dots"]
NO_VALUES = ["best_match", "contrastive_loss"]  # so a product's epilogue may take them instead

SMALL = {"E": "bf16", "B": 1, "H": 2, "S": 70, "T": 140, "D": 32, "C": 32}
LARGE = SMALL | {"H": 64, "S": 2000, "T": 2000, "D": 128, "C": 128}

# The evaluator rounds each weight after scaling by the row's maximum, and tkc before. That is
# one more rounding than `tkc run --verify` allows for.
TOLERANCES = {"bf16": 2 * 8e-3, "f16": 2 * 1e-3, "f32": 1e-4}


@dataclass
class Call:
    """A kernel, with those of `sizes` that it has. Inputs that are not given are random."""

    kernel: str
    sizes: dict
    inputs: dict = field(default_factory=dict)

    @property
    def file(self):
        files = [ATTENTIONS, SAMPLES, MASKED, TILED, BACKWARD, BYTES]
        return next(f for f in files if re.search(rf"kernel {self.kernel}\b", f.read_text()))

    @property
    def signature(self):
        return re.search(rf"kernel {self.kernel}\b([^{{]*)", self.file.read_text())[1]

    def arguments(self, folder=None):
        names = re.findall(r"\w+", self.signature)
        words = [self.file, "-k", self.kernel]
        words += [f"-D{name}={size}" for name, size in self.sizes.items() if name in names]
        for name, value in self.inputs.items():
            if isinstance(value, np.ndarray):
                np.save(folder / name, value)
            words.append(
                f"{name}={name}.npy" if isinstance(value, np.ndarray) else f"{name}={value}"
            )
        return words

    def tolerance(self, output):
        element = re.search(rf"\b{output}: (\w+)", self.signature)[1]
        return TOLERANCES[self.sizes["E"] if element == "E" else element]


def plan_of(tkc, kernel, arch="sm_90", **sizes):
    call = Call(kernel, {k: v for k, v in (LARGE | sizes).items() if v is not None})
    return tkc(*call.arguments(), "--arch", arch, "--emit", "plan").stdout


def launches(plan):
    return re.findall(r"^launch \d+: (.*)", plan, re.MULTILINE)


def scratch_bytes(plan):
    return int(re.search(r"^scratch: (\d+) bytes", plan, re.MULTILINE)[1])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.fixture(params=["shim80", "shim90", "gpu"])
def check(request, cpu):
    """Compares every element with the evaluator's, relative to its own size and its row's."""
    name, arch = re.fullmatch(r"(\D+)(\d*)", request.param).groups()
    device = request.getfixturevalue(name)
    folder = cpu.tkc.folder

    def run(kernel, inputs=None, **sizes):
        call = Call(kernel, SMALL | sizes, inputs or {})
        words = [*call.arguments(folder), "--random", "-o"]
        cpu.run(*words, "expected")
        device.run(*words, "got", env={"TKC_SHIM_ARCH": arch}, timeout=120)
        results = {}
        for file in (folder / "expected").iterdir():
            expected = np.load(file).astype(np.float64)
            results[file.stem] = got = np.load(folder / "got" / file.name).astype(np.float64)
            finite = np.isfinite(expected)
            np.testing.assert_array_equal(np.where(finite, 0, got), np.where(finite, 0, expected))
            expected = np.where(finite, expected, 0)
            scale = abs(expected) + np.sqrt((expected**2).mean(-1, keepdims=True)) + 1e-30
            error = abs(np.where(finite, got, 0) - expected) / scale
            assert error.max(initial=0) <= call.tolerance(file.stem), file.stem
        return results

    return run


@pytest.mark.parametrize(("arch", "instruction"), [("sm_80", "mma.sync"), ("sm_90", "wgmma")])
@pytest.mark.parametrize("kernel", sorted({*ONE_LAUNCH} - {"by_document", *NO_VALUES}))
def test_is_one_launch_with_no_scratch(tkc, kernel, arch, instruction):
    plan = plan_of(tkc, kernel, arch)
    (schedule,) = launches(plan)
    assert schedule.startswith(f"fused attention on {instruction}")
    assert scratch_bytes(plan) == 0
    assert ("masked tiles skipped" in schedule) == (kernel in MASKS)


@pytest.mark.parametrize("kernel", ["attention", "attention_causal", "attention_window"])
def test_lengths_may_be_left_to_run_time(tkc, kernel):
    (schedule,) = launches(plan_of(tkc, kernel, B=None, H=None, S=None, T=None))
    assert schedule.startswith("fused attention on wgmma")


@pytest.mark.parametrize(
    "kernel", sorted({*MORE_LAUNCHES, *NO_VALUES, "end_to_end"} - {"two_dots"})
)
def test_scores_are_not_stored(tkc, kernel):
    plan = plan_of(tkc, kernel)
    assert "fused attention on" in plan or (kernel in NO_VALUES and "reduced in segments" in plan)
    assert "2000, 2000]" not in plan


@pytest.mark.parametrize("heads", [1, 32])
def test_scratch_does_not_grow_with_the_square(tkc, heads):
    assert scratch_bytes(plan_of(tkc, "attention_causal", H=heads, S=131072)) == 0


@pytest.mark.parametrize("kernel", ["attention_decode", "paged"])
def test_decoding_splits_the_keys_and_shares_them(tkc, kernel):
    plan = plan_of(tkc, kernel, B=2, H=32, G=8, T=8192, N=1024, P=16, M=512)
    assert re.match(r"fused attention on .*keys in \d+ parts", launches(plan)[0])
    assert re.search(r"partial_product \(scratch \[2, 8, 4, \d+, 128\]\)", plan)


def test_a_page_table_is_checked_in_the_same_launch(tkc):
    plan = plan_of(tkc, "attention_paged", B=16, G=8, N=1024, M=64)
    assert len(launches(plan)) == 1
    assert "any bounds error" in plan


@pytest.mark.parametrize(
    ("kernel", "changes", "reason"),
    [
        ("normalised_last", {"E": "f32"}, "not both f16 or both bf16"),
        ("normalised_last", {"D": 640}, "not from 8 to 576 wide"),
        ("normalised_last", {"D": None}, "left to run time"),
        ("normalised_last", {"arch": "sm_75"}, "sm_80 or later"),
        ("two_dots", {"D": 320}, "head sizes from 8 to 256"),
    ],
)
def test_attention_that_cannot_fuse_says_why_and_what_it_stores(tkc, kernel, changes, reason):
    plan = plan_of(tkc, kernel, **changes)
    assert re.search(f"not fused attention, since .*{reason}", plan)
    assert "(scratch [64, 2000, 2000])" in plan


def test_attention_that_fuses_has_no_note(tkc):
    assert "note:" not in plan_of(tkc, "attention_causal")


@pytest.mark.parametrize("width", [128, 136])
def test_compiles_with_wgmma_left_asynchronous(tkc, width):
    call = Call("cached_causal", LARGE | {"C": width})
    log = compile_with_nvrtc(tkc(*call.arguments(), "--arch", "sm_90").stdout, "sm_90a")
    assert "serialized" not in log
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log


def test_keys_are_not_copied_for_a_few_queries(tkc):
    plan = plan_of(tkc, "keys_transposed", S=4)
    assert scratch_bytes(plan) < LARGE["H"] * LARGE["T"] * LARGE["D"]


@pytest.mark.parametrize("kernel", ONE_LAUNCH + MORE_LAUNCHES)
def test_agrees(check, kernel):
    assert check(kernel)


@pytest.mark.parametrize("kernel", ["normalised_first", "unrounded", "wide_result", "relu_weights"])
def test_f16(check, kernel):
    assert check(kernel, E="f16")


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (127, 127), (129, 129), (1, 129), (129, 1)])
@pytest.mark.parametrize("kernel", ["normalised_last", "causal_by_choice"])
def test_lengths(check, kernel, queries, keys):
    assert check(kernel, H=1, S=queries, T=keys)


def test_no_keys(check):
    assert np.isnan(check("normalised_last", T=0)["o"]).all()


@pytest.mark.parametrize(
    ("features", "columns"),
    [(8, 8), (20, 36), (40, 40), (64, 64), (80, 80), (128, 128), (192, 128), (256, 256)],
)
def test_head_sizes(check, features, columns):
    assert check("causal_by_choice", H=1, T=150, D=features, C=columns)


@pytest.mark.parametrize("queries", [3, 70])
@pytest.mark.parametrize("kernel", ["biased", "guarded"])
def test_rows_masked_at_either_end_or_wholly(check, kernel, queries):
    keep = np.ones((queries, 600), bool)
    keep[0, :590] = keep[1, 10:] = keep[2] = False
    inputs = {"bias": np.where(keep, 0, -np.inf)} if kernel == "biased" else {"keep": keep[None]}
    o = check(kernel, inputs, H=1, S=queries, T=600)["o"][0]
    assert np.isfinite(o[:2]).all()
    np.testing.assert_array_equal(o[2], np.nan if kernel == "biased" else 0)


@pytest.mark.parametrize("kernel", ["lengths_by_range", "lengths_by_choice"])
def test_sequences_of_their_own_lengths(check, kernel):
    o = check(kernel, {"length": np.array([0, 1, 129])}, H=3)["o"]
    assert np.isnan(o[0]).all()
    assert np.isfinite(o[1:]).all()


def test_sequences_end_to_end(check):
    start = np.repeat([0, 1, 140, 270], [1, 139, 130, 30])
    assert check("end_to_end", {"start": start}, H=1, S=300)


@pytest.mark.parametrize(("keys", "paired"), [(2, True), (130, True), (131, False)])
def test_a_bias_is_read_in_pairs_if_its_rows_are_even(tkc, check, keys, paired):
    cuda = tkc(*Call("biased", SMALL | {"T": keys}).arguments()).stdout
    assert ("one_of_two" in cuda) == paired
    assert check("biased", T=keys)


@pytest.mark.parametrize("queries", [128, 192, 256])
def test_each_count_of_groups(tkc, check, queries):
    assert f"tiles of {queries} queries" in plan_of(tkc, "unrounded", H=264, S=queries, D=32, C=32)
    assert check("unrounded", S=queries)


@pytest.mark.parametrize("element", ["f16", "bf16"])
@pytest.mark.parametrize("scale", [1000, -1000, 0, 1e30])
def test_huge_scores(check, element, scale):
    """Whole numbers make every dot product exact, whatever the order of its sum."""
    inputs = {"q": normal(2, 70, 32).round(), "k": normal(2, 140, 32).round(), "scale": scale}
    assert np.isfinite(check("scaled_at_run_time", inputs, E=element)["o"]).all()


@pytest.mark.parametrize("step", [0.05, -0.05, 3, -3])
def test_a_maximum_that_keeps_moving(check, step):
    bias = np.tile(step * np.arange(600, dtype=np.float32), (70, 1))
    assert check("biased", {"bias": bias}, H=1, T=600, E="f16")


@pytest.mark.parametrize(("kernel", "gap"), [("unrounded", 17), ("wide_result", 40)])
def test_weights_below_the_range_of_f16_count(check, kernel, gap):
    k = np.zeros((1, 64, 16), np.float32)
    k[0, 0, 0] = gap * 4
    v = np.full((1, 64, 16), 1000, np.float32)
    v[0, 0] = 0
    inputs = {"q": np.ones((1, 70, 16), np.float32), "k": k, "v": v}
    found = check(kernel, inputs, H=1, T=64, D=16, C=16, E="f16")["o"]
    np.testing.assert_allclose(found, 63 * 1000 * np.exp(-gap), rtol=1e-3)


def test_nan_stays_in_its_row(check):
    bias = np.zeros((70, 140), np.float32)
    bias[5, 3], bias[6, 139] = np.nan, np.inf
    rows = np.isnan(check("biased", {"bias": bias}, H=1)["o"][0]).any(-1)
    assert list(np.flatnonzero(rows)) == [5, 6]


def spoilt(shape, where):
    """Normal values, with NaN and both infinities by turns in the rows that `where` picks."""
    values = normal(*shape)
    values[where] = np.resize([np.nan, np.inf, -np.inf], shape[-1])
    return values


def spoilt_cache(where, heads=1, keys=140, columns=32):
    return {"k": spoilt((heads, keys, 32), where), "v": spoilt((heads, keys, columns), where)}


@pytest.mark.parametrize(("queries", "columns"), [(2, 32), (70, 72)])
@pytest.mark.parametrize("kernel", ["cached", "cached_causal"])
def test_unwritten_slots_of_a_cache_do_not_count(check, kernel, queries, columns):
    length = np.array([71, 139])
    inputs = spoilt_cache(np.arange(140) >= length[:, None], 2, 140, columns) | {"length": length}
    assert np.isfinite(check(kernel, inputs, S=queries, C=columns)["o"]).all()


@pytest.mark.parametrize(
    ("kernel", "clears", "redoes"),
    [
        ("normalised_last", False, False),
        ("cached", True, False),
        ("cached_causal", True, True),
        ("attention_causal", False, True),
        ("term_guarded", False, True),
    ],
)
def test_a_cache_is_cleared_so_that_nothing_is_redone(tkc, kernel, clears, redoes):
    cuda = tkc(*Call(kernel, LARGE).arguments(), "--arch", "sm_90").stdout
    assert ("clears_values = true" in cuda) == clears
    assert ("tk::redo_if_spoilt(" in cuda) == redoes


def test_later_tokens_do_not_count_when_the_keys_are_split(tkc, check):
    sizes = {"H": 1, "S": 3, "T": 2100}
    assert re.search("parts|in each of a cluster", plan_of(tkc, "cached_causal", **SMALL | sizes))
    inputs = {"v": spoilt((1, 2100, 32), np.s_[:, 2000:]), "length": np.array([2001])}
    o = check("cached_causal", inputs, **sizes)["o"]
    assert list(np.isfinite(o).all((0, 2))) == [True, True, False]


def test_later_tokens_in_pages_do_not_count(check):
    v = normal(4, 16, 32)
    v[0, 7:] = v[2] = np.nan
    inputs = {"v": v, "pages": np.array([3, 1, 0, -1]), "length": 40}
    o = check("paged_causal", inputs, S=4, N=4, M=4)["o"]
    assert list(np.isfinite(o).all((1, 2))) == [True, True, True, False]


@pytest.mark.parametrize(("element", "features", "columns"), [("bf16", 32, 32), ("f16", 21, 13)])
def test_only_what_is_in_the_window_counts(check, element, features, columns):
    behind = np.subtract.outer(np.arange(70), np.arange(70))
    inputs = {"bias": np.where((behind >= 0) & (behind < 20), normal(70, 70), np.nan)}
    inputs["k"] = spoilt((1, 70, features), np.s_[:, 66])
    inputs["v"] = spoilt((1, 70, columns), np.s_[:, 30])
    o = check("biased_window", inputs, H=1, E=element, D=features, C=columns)["o"][0]
    assert list(np.flatnonzero(~np.isfinite(o).all(-1))) == [*range(30, 50), *range(66, 70)]


def test_later_tokens_do_not_count_without_a_softmax(check):
    o = check("linear_causal", {"v": spoilt((1, 70, 32), np.s_[:, 50])}, H=1)["o"][0]
    assert list(np.flatnonzero(np.isfinite(o).all(0))) == list(range(50))


def test_huge_scores_survive_a_redo(check):
    inputs = {"q": 1000 * normal(1, 1, 70, 32), "v": normal(1, 1, 70, 32)}
    inputs["v"][..., 69, :] = np.nan
    inputs["k"] = 1000 * normal(1, 70, 32)[None]
    assert np.isfinite(check("attention_causal", inputs, H=1)["o"][0, 0, :69]).all()


@pytest.mark.parametrize(("queries", "keys"), [(3, 2100), (70, 140)])
@pytest.mark.parametrize("kernel", ["term_guarded", "guarded_by_weight"])
def test_a_guard_on_the_term_keeps_its_values_out(check, kernel, queries, keys):
    keep = normal(queries, keys) > 0
    keep[:, 5:9], keep[1], keep[2, 5] = False, False, True
    inputs = spoilt_cache(np.s_[:, 7:9], keys=keys) | {"keep": keep}
    inputs["v"][0, 5] = np.nan
    o = check(kernel, inputs, H=1, S=queries, T=keys)["o"][0]
    assert list(np.flatnonzero(~np.isfinite(o).all(-1))) == [2]
    assert not o[1].any()


@pytest.mark.parametrize(("queries", "keys"), [(3, 2100), (70, 140)])
def test_a_guard_on_the_weight_keeps_out_a_total_of_zero(check, queries, keys):
    keep = normal(queries, keys) > 0
    keep[:, 7] = keep[1] = False
    inputs = {"k": spoilt((1, keys, 32), np.s_[:, 7]), "keep": keep}
    found = check("weight_guarded", inputs, H=1, S=queries, T=keys)
    assert np.isfinite(found["o"]).all()
    assert not found["o"][0, 1].any()
    assert found["mass"][0, 1] == 0


def test_a_guard_on_the_value_keeps_it_out(check):
    valid = normal(140) > 0
    inputs = spoilt_cache(np.s_[:, ~valid]) | {"valid": valid}
    assert np.isfinite(check("value_guarded", inputs, H=1)["o"]).all()


def test_a_value_with_no_guard_counts_though_its_weight_is_zero(check):
    inputs = {"keep": np.tile(np.arange(140) != 7, (70, 1)), "v": normal(1, 140, 32)}
    inputs["v"][0, 7, 3] = np.inf
    o = check("score_guarded", inputs, H=1)["o"][0]
    assert list(np.flatnonzero(np.isnan(o).all(0))) == [3]


def test_a_guard_on_a_row_keeps_its_query_out(check):
    inputs = {"q": spoilt((1, 70, 32), np.s_[:, 60:]), "alive": np.arange(70) < 61}
    o = check("rows_guarded", inputs, H=1)["o"][0]
    assert list(np.flatnonzero(np.isnan(o).any(-1))) == [60]
    assert not o[61:].any()


def test_a_factor_counts_only_where_its_guard_holds(check):
    keep, gain = normal(70, 140) > 0, np.ones(70)
    keep[3], gain[3:5] = False, np.nan
    o = check("scaled_under_a_guard", {"keep": keep, "gain": gain}, H=1)["o"][0]
    assert list(np.flatnonzero(np.isnan(o).any(-1))) == [4]


@pytest.mark.parametrize(("heads", "groups"), [(8, 2), (3, 3), (40, 2), (5, 1)])
def test_decoding(check, heads, groups):
    assert check("attention_decode", H=heads, G=groups, T=700)


@pytest.mark.parametrize("kernel", ["log_sum_last", "log_sum_first", "causal_by_choice"])
def test_few_queries_with_many_keys(check, kernel):
    assert check(kernel, H=1, S=4, T=1100)


@pytest.mark.parametrize("page", [1, 16, 48])
def test_pages(check, page):
    count = 576 // page
    pages = np.random.default_rng(0).permutation(3 * count).reshape(3, count)
    pages[1, 1:] = -1  # past the sequence's end, so never read
    inputs = {"pages": pages, "length": np.array([575, 1, 129])}
    assert check("paged", inputs, B=3, H=8, G=2, N=3 * count, P=page, M=count)


@pytest.mark.parametrize(("page", "length", "tensor"), [(2, 32, "[kv]"), (1, 33, "pages|s|p")])
def test_a_page_outside_its_table_is_an_error(device, page, length, tensor):
    inputs = {"pages": np.array([[0, page]]), "length": np.array([length])}
    call = Call("paged", SMALL | {"G": 1, "N": 2, "P": 16, "M": 2}, inputs)
    words = call.arguments(device.tkc.folder)
    process = device.run(*words, "--random", env={"TKC_SHIM_ARCH": "80"}, status=1)
    assert re.search(f"'({tensor})'", process.stderr)


@pytest.mark.parametrize(("first_seed", "arch"), [(0, "90"), (4, "80"), (8, "90")])
@pytest.mark.parametrize("name", ["shim", "gpu"])
def test_run_time_sizes_and_strides(request, name, arch, first_seed):
    device = request.getfixturevalue(name)
    script = [
        ROOT / "tests/schedules/attention_cases.py",
        TKC.parent / "libtkc.so",
        str(first_seed),
        "4",
    ]
    env = os.environ | device.tkc.env | device.env | {"TKC_SHIM_ARCH": arch}
    done = subprocess.run(
        [sys.executable, *script], env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert "fused attention on" in done.stdout


@pytest.mark.parametrize("width", [64, 128, 256])
@pytest.mark.parametrize("kernel", ["attention", "attention_causal", "attention_window"])
def test_blocks_that_take_many_tiles(gpu, kernel, width):
    sizes = LARGE | {"H": 40, "S": 1100, "T": 900, "D": width}
    process = gpu.run(*Call(kernel, sizes).arguments(), "--random", "--verify")
    assert "agrees" in process.stdout


@pytest.mark.parametrize("width", [64, 128, 256])
@pytest.mark.parametrize("kernel", ["cached", "cached_causal"])
def test_blocks_that_clear_many_tiles(gpu, kernel, width):
    length = np.linspace(500, 700, 60).astype(int)
    v = spoilt((60, 700, width), np.arange(700) >= length[:, None])
    sizes = LARGE | {"H": 60, "S": 500, "T": 700, "D": width, "C": width}
    words = Call(kernel, sizes, {"v": v, "length": length}).arguments(gpu.tkc.folder)
    assert "agrees" in gpu.run(*words, "--random", "--verify").stdout


@pytest.mark.parametrize("width", [64, 128, 256])
def test_blocks_that_redo_some_of_many_tiles(gpu, width):
    v = normal(1, 40, 1100, width)
    v[0, np.arange(40), 27 * np.arange(40)] = np.nan
    call = Call("attention_causal", LARGE | {"H": 40, "S": 1100, "D": width}, {"v": v})
    gpu.run(*call.arguments(gpu.tkc.folder), "--random", "-o", "got")
    finite = np.isfinite(np.load(gpu.tkc.folder / "got/o.npy")[0]).all(-1)
    np.testing.assert_array_equal(finite, np.arange(1100) < 27 * np.arange(40)[:, None])


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
@pytest.mark.parametrize("kernel", ["attention_causal", "paged"])
def test_sanitizer_is_clean(gpu, kernel, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    call = Call(kernel, SMALL | {"S": 300, "G": 1, "N": 40, "P": 16, "M": 40})
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", TKC, "run"]
    command += [*call.arguments(), "--random", "--device", "cuda"]
    process = subprocess.run(
        command, cwd=gpu.tkc.folder, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
