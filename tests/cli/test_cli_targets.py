"""Plans for each GPU of the table, and the plan's forms for programs."""

import json
import re

import pytest
from harness import ROOT, SHIM, Tkc, run, shim_environment
from sample_kernels import WORKLOADS, sample_arguments
from toolkit import compile_with_nvrtc

# Each card's architecture, multiprocessors and kilobytes of shared memory for a block.
CARDS = {
    "t4": (75, 40, 64),
    "a100": (80, 108, 163),
    "a10": (86, 72, 99),
    "orin": (87, 16, 163),
    "t239": (88, 12, 99),
    "l40s": (89, 142, 99),
    "rtx4090": (89, 128, 99),
    "h100": (90, 132, 227),
    "h100-pcie": (90, 114, 227),
    "h200": (90, 132, 227),
    "b200": (100, 148, 227),
    "b300": (103, 148, 227),
    "thor": (110, 20, 227),
    "rtx5090": (120, 170, 99),
    "gb10": (121, 48, 99),
}
MATMUL = """kernel matmul(a: f16[M, K], b: f16[K, N]) -> (c: f32[M, N]) {
  c[m, n] = sum[k](a[m, k] * b[k, n])
}"""
GATHERED = MATMUL.replace("a[m, k]", "a[rows[m], k]").replace("b: f16", "rows: i32[M], b: f16")
LARGE = ["-DM=4096", "-DN=4096", "-DK=4096"]


def plan(tkc, *options, source=MATMUL, **more):
    return tkc("-", "--emit=plan", *options, input=source, **more).stdout


def kernel_of(tkc, *options, source=MATMUL):
    found = json.loads(tkc("-", "--emit=json", *options, input=source).stdout)
    assert found["version"] == 1
    (kernel,) = found["kernels"]
    return kernel


def test_an_unknown_card_is_an_error_that_lists_the_table(tkc):
    said = tkc("-", "--gpu=h900", input=MATMUL, status=None).stderr
    assert re.split(", | and ", said.split("it knows ")[1].strip()) == list(CARDS)
    for manual in ["cli.md", "tkc.1"]:
        words = re.findall(r"[\w-]+", (ROOT / "docs" / manual).read_text().replace("\\-", "-"))
        assert set(CARDS) <= set(words)


def test_an_architecture_takes_its_usual_card(tkc):
    assert " on l40s" in plan(tkc, "--arch=sm_89")
    assert " on h200" in plan(tkc, "--arch=sm_90a", "--gpu=H200")
    done = tkc("-", "--arch=sm_80", "--gpu=h200", input=MATMUL, status=None)
    assert done.returncode and "`h200` is sm_90, not sm_80" in done.stderr


@pytest.mark.parametrize(
    ("multiprocessors", "bus_bits", "name"),
    [(132, 5120, "h100"), (132, 7400, "h200"), (114, 3136, "h100-pcie"), (78, 5120, "this GPU")],
)
def test_a_device_finds_its_row(tkc, multiprocessors, bus_bits, name):
    env = shim_environment(arch=90, multiprocessors=multiprocessors, bus_bits=bus_bits)
    assert f" on {name};" in plan(tkc, *LARGE, env=env)


def test_a_device_with_no_row_is_estimated_by_its_own_memory(tkc):
    def microseconds(bus_bits):
        source = "kernel copy(x: f32[N]) -> (y: f32[N]) { y[n] = x[n] }"
        env = shim_environment(multiprocessors=100, bus_bits=bus_bits)
        said = tkc("-", "--emit=json", "-DN=100000000", input=source, env=env).stdout
        return json.loads(said)["kernels"][0]["estimated_us"]

    assert microseconds(128) == pytest.approx(2 * microseconds(256), rel=0.02)


def test_a_gpu_can_be_held_to_another_cards_instructions(tkc):
    env = shim_environment(arch=90)
    assert "by wgmma" in plan(tkc, *LARGE, env=env)
    assert "by mma.sync" in plan(tkc, *LARGE, env={**env, "TKC_PLAN_AS": "a100"})
    done = tkc("-", input=MATMUL, env={**env, "TKC_PLAN_AS": "a1000"}, status=None)
    assert done.returncode and "TKC_PLAN_AS: `a1000` is no GPU" in done.stderr


@pytest.mark.parametrize("card", CARDS)
def test_every_sample_has_a_plan_that_fits(tkc, card):
    arch, _, kilobytes = CARDS[card]
    calls = [sample_arguments(work.kernel or work.name, work.sizes) for work in WORKLOADS]
    for file in sorted((ROOT / "samples").rglob("*.tk")):
        calls.append([file, *["-DT=bf16"] * ("[T](" in file.read_text())])
    for call in calls:
        source = Tkc(env=tkc.env)(*call, "--gpu", card).stdout
        shared = re.findall(r"^// Launch .* with (\d+) bytes of dynamic", source, re.MULTILINE)
        assert max(map(int, shared), default=0) <= kilobytes * 1024, call
        assert arch == 90 or "tk::TensorMap " not in source, call


# The rows share out the rest, since ptxas takes about a second for each.
NEAR_THE_LIMIT = ["matmul_4k", "attention_causal", "cumsum_long"]


@pytest.mark.parametrize("card", [card for card in CARDS if card != "h100"])
def test_workloads_compile_with_no_spill(tkc, card):
    arch = CARDS[card][0]
    own = WORKLOADS[list(CARDS).index(card) :: len(CARDS)]
    for work in WORKLOADS:
        if work in own or (work.name in NEAR_THE_LIMIT and arch != 90):
            call = sample_arguments(work.kernel or work.name, work.sizes)
            source = Tkc(env=tkc.env)(*call, "--gpu", card).stdout
            log = compile_with_nvrtc(source, "sm_90a" if arch == 90 else f"sm_{arch}")
            assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, (work.name, log)


def test_rows_that_cp_async_can_gather_are_not_packed(tkc):
    assert "packed" in plan(tkc, *LARGE, "--gpu=h100", source=GATHERED)
    for card in ["a100", "b200"]:
        said = plan(tkc, *LARGE, "--gpu", card, source=GATHERED)
        assert "packed" not in said and "through registers" not in said


@pytest.mark.parametrize("name", ["shim", "gpu"])
def test_gathered_rows_are_right_on_mma_sync(request, name):
    env = {"TKC_SHIM_ARCH": "90", "TKC_PLAN_AS": "rtx4090"}
    sizes = ["-DM=200", "-DN=264", "-DK=136"]
    request.getfixturevalue(name).run("-", *sizes, "--random", "--verify", input=GATHERED, env=env)


def test_the_plan_says_when_faster_instructions_are_left_unused(tkc):
    assert "tcgen05" in plan(tkc, *LARGE, "--gpu=b200")
    assert "tcgen05" in kernel_of(tkc, *LARGE, "--gpu=b200")["launches"][0]["notes"][0]
    assert "tcgen05" not in plan(tkc, "-DM=16", "-DN=8192", "-DK=8192", "--gpu=b200")
    assert "tcgen05" not in plan(tkc, *LARGE, "--gpu=rtx5090")
    assert "no tensor cores" in plan(tkc, *LARGE, "--gpu=t4")


def test_json_has_the_members_that_the_manual_lists(tkc):
    manual = (ROOT / "docs/cli.md").read_text()

    def listed(owner):
        table = manual.split(f"| Member of a {owner} |")[1].split("\n\n")[0]
        return set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE))))

    kernel = kernel_of(tkc, *LARGE, "--gpu=h100")
    (launch,) = kernel["launches"]
    assert set(kernel) == listed("kernel") and set(launch) == listed("launch")
    assert launch["symbol"] == "tk_matmul_c" and launch["tensor_cores"]
    assert launch["operations"] == pytest.approx(2 * 4096**3, rel=0.01)
    assert launch["blocks"] <= 132 and kernel["scratch_bytes"] == 0
    assert kernel["estimated_us"] == launch["estimated_us"] <= kernel["unfused_us"]


def test_a_count_that_depends_on_a_run_time_size_is_null(tkc):
    assert kernel_of(tkc, "-DN=4096", "-DK=4096")["launches"][-1]["blocks"] is None


def test_stages_are_printed_after_each_pass(tkc):
    said = tkc("-", "--emit=stages", *LARGE, input=MATMUL).stdout
    passes = re.findall(r"^matmul, after `(.*)`:$", said, re.MULTILINE)
    assert passes[0] == "specialise" and "place statements" in passes


@pytest.mark.parametrize("multiprocessors", [2, 6])
def test_c_launchers_size_persistent_grids_by_the_gpu_that_runs_them(tkc, multiprocessors):
    env = shim_environment(arch=90, multiprocessors=multiprocessors)
    sizes = ["-DM=1024", "-DN=512", "-DK=64"]
    tkc("-", *sizes, "--gpu=h100", "--emit=c", "-o", "kernels", input=MATMUL, env=env)
    sources = [ROOT / "tests/cli/persistent_grid.c", "kernels.c"]
    linking = [f"-L{SHIM}", "-l:libcuda.so.1", "-Wl,--wrap=cuLaunchKernel"]
    run("cc", *sources, *linking, cwd=tkc.folder)
    assert run(tkc.folder / "a.out", env=env).stdout == f"{multiprocessors} blocks\n0 wrong\n"
