"""Generated CUDA and plans, word for word, and what NVIDIA's compilers make of them."""

import re

import pytest
from harness import ROOT, Tkc, expect_golden
from sample_kernels import WORKLOADS, sample_arguments
from toolkit import compile_with_nvcc, compile_with_nvrtc

FOLDER = ROOT / "tests/golden/cuda"
SAMPLES = sorted((ROOT / "samples").rglob("*.tk"))

# Few, since each change of a schedule rewrites them. A size left out is a run-time argument.
GOLDEN = {
    "saxpy": {},
    "embedding": {"V": 50000, "D": 1024, "T": 512},
    "softmax": {"M": 4096, "N": 4096},
    "column_sum": {"M": 65536, "N": 1024},
    "matmul": {"M": 4096, "N": 4096, "K": 4096},
}


def compile_sample(kernel, sizes, emit="cuda"):
    return Tkc()("compile", *sample_arguments(kernel, sizes), "--arch=sm_90", "--emit", emit).stdout


def expect_no_spill(log):
    spills = re.findall(r"(\d+) bytes spill (?:stores|loads)", log)
    assert set(spills) == {"0"}, log


@pytest.mark.parametrize("kernel", GOLDEN)
@pytest.mark.parametrize(("emit", "suffix"), [("cuda", ".cu"), ("plan", ".plan")])
def test_words(kernel, emit, suffix):
    text = compile_sample(kernel, GOLDEN[kernel], emit)
    if kernel != "softmax":  # one copy of the device helpers is enough
        text = text.split("} // namespace tk\n\n")[-1]
    expect_golden(FOLDER / (kernel + suffix), text)


@pytest.mark.parametrize("kernel", GOLDEN)
def test_golden_kernel_compiles_cleanly(nvcc, tmp_path, kernel):
    source = compile_sample(kernel, GOLDEN[kernel])
    expect_no_spill(compile_with_nvrtc(source, "sm_90a"))
    expect_no_spill(compile_with_nvcc(source, "sm_90a", tmp_path))


@pytest.mark.parametrize("file", SAMPLES, ids=lambda path: path.stem)
def test_sample_compiles_cleanly_with_run_time_sizes(nvcc, tkc, file):
    types = ["-DT=bf16"] if "[T](" in file.read_text() else []
    if file.stem == "llama":  # a model's widths are never left to run time
        types += ["-k", "llama", "-DD=512", "-DH=8", "-DG=2", "-DE=64", "-DF=1024", "-DV=1000"]
    old, new = (tkc("compile", file, "--arch", arch, *types).stdout for arch in ["sm_75", "sm_90"])
    # Warnings come from the front end. Optimising them all would take minutes.
    compile_with_nvrtc(old, "sm_75", "-fdevice-syntax-only")
    compile_with_nvcc(new, "sm_90a", tkc.folder, "-fdevice-syntax-only")


@pytest.mark.parametrize(
    ("kernel", "sizes"), [("matmul", {}), ("attention_causal", {"D": 128}), ("layernorm", {})]
)
def test_run_time_sizes_assemble_cleanly(kernel, sizes):
    compile_with_nvrtc(compile_sample(kernel, sizes), "sm_90a")


NEGATIONS = {
    "reduced": ["-DM=128", "-DN=8"],
    "scanned": ["-DM=128", "-DN=8"],
    "chained": ["-DN=2"],
    "narrowed": ["-DN=1"],
    "narrowed_twice": ["-DN=1"],
    "masked": ["-DN=1"],
}


@pytest.mark.parametrize("kernel", NEGATIONS)
def test_no_negation_is_left_where_ptxas_would_lose_it(kernel):
    """The programs' values show the fault only on a GPU."""
    program = [ROOT / "tests/programs/negation.tk", "-k", kernel, *NEGATIONS[kernel]]
    ptx = Tkc()("compile", *program, "--arch=sm_90", "--emit=ptx").stdout
    assert "neg.s32" in ptx
    assert "neg.s16" not in ptx
    for launch in ptx.split(".entry"):
        negated = set(re.findall(r"neg\.s32\s+(%\w+)", launch))
        for compared in re.findall(r"m(?:in|ax)\.[su]32\s+%\w+, (\S+), (\S+);", launch):
            assert negated.isdisjoint(compared)


@pytest.mark.parametrize("work", WORKLOADS, ids=lambda work: work.name)
def test_workload_does_not_spill(work):
    source = compile_sample(work.kernel or work.name, work.sizes)
    expect_no_spill(compile_with_nvrtc(source, "sm_90a"))
