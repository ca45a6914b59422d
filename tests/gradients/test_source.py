"""tkc grad: the source that it prints, that source's plans and code, and its errors."""

import json
import re
from pathlib import Path

import pytest
from harness import ROOT, expect_golden

MODELS = Path(__file__).with_name("models.tk")
NAMES = re.findall(r"(?m)^kernel (\w+)", MODELS.read_text())
SMALL = {
    "M": 40,
    "N": 24,
    "K": 32,
    "H": 4,
    "W": 5,
    "C": 8,
    "F": 16,
    "S": 48,
    "D": 32,
    "T": 70,
    "V": 50,
}


def defines(**sizes):
    return [f"-D{name}={value}" for name, value in sizes.items()]


def plans(tkc, name, **sizes):
    source = tkc("grad", MODELS, "-k", name, *defines(**sizes)).stdout
    made = tkc("-", "--gpu=h200", "--emit=json", *defines(**sizes), input=source).stdout
    return source, *json.loads(made)["kernels"]


@pytest.mark.parametrize("name", NAMES)
def test_source(tkc, name):
    expect_golden(MODELS.parent / f"derived/{name}.tk", tkc("grad", MODELS, "-k", name).stdout)


@pytest.mark.parametrize("file", ["README.md", "docs/gradients.md"])
def test_the_manual_shows_what_is_printed(tkc, file):
    page = (ROOT / file).read_text()
    forward, backward = re.findall(r"(?ms)^```tk.*?\n(.*?)^```$", page)
    assert tkc("grad", "-", input=forward).stdout.endswith(backward)


def test_only_the_gradients_that_are_asked_for(tkc):
    tkc("grad", MODELS, "-k", "layer_norm", "--wrt", "b", "-o", "b.tk")
    forward, backward = (tkc.folder / "b.tk").read_text().split("\n\n")
    assert "-> (y: T[...M, N]) {" in forward
    assert backward.splitlines() == [
        "kernel layer_norm_backward[T](dy: T[...M, N]) -> (db: T[N]) {",
        "  db[n] = sum[m](dy[m, n])",
        "}",
    ]


def test_logits_are_saved_unless_they_dwarf_the_arguments(tkc):
    source, _, backward = plans(tkc, "linear_loss", T=4096, D=2048, V=32000)
    assert "z: f32[T, V]" in source and len(backward["launches"]) == 3
    source, forward, backward = plans(tkc, "linear_loss", T=32768, D=2048, V=256000)
    assert "[T, V]" not in source
    assert max(forward["scratch_bytes"], backward["scratch_bytes"]) < 32768 * 256000 / 8


def test_long_attention_takes_memory_in_proportion(tkc):
    source, forward, backward = plans(tkc, "attention", H=16, S=131072, D=128)
    assert "-> (o: bf16[H, S, D], lse: f32[H, S])" in source and forward["scratch_bytes"] == 0
    assert backward["scratch_bytes"] < 2 * 4 * 16 * 131072 * 128


def test_a_gated_layer_is_all_products(tkc):
    _, *both = plans(tkc, "gated_mlp", M=8192, K=2048, N=5632)
    launches = [each for kernel in both for each in kernel["launches"]]
    assert all(each["tensor_cores"] for each in launches)
    assert sum(each["operations"] for each in launches) < 1.05 * 9 * 2 * 8192 * 2048 * 5632


@pytest.mark.parametrize("part", ["forward", "backward"])
@pytest.mark.parametrize("name", NAMES)
def test_code_on_a_gpu(gpu, name, part):
    source = gpu.tkc("grad", MODELS, "-k", name).stdout
    signature = re.search(rf"kernel {name}_{part}[^{{]*", source)[0]
    sizes = {size: value for size, value in SMALL.items() if re.search(rf"\b{size}\b", signature)}
    sizes |= {"T": "bf16"} if "[T](" in signature else {}
    gpu.run("-", "-k", f"{name}_{part}", *defines(**sizes), "--random", "--verify", input=source)


@pytest.mark.parametrize(
    ("source", "first_line"),
    [
        ("kernel k[T](x: T[N]) -> (y: T[N]) { y[i] = T(0.1) * x[i] }", "T = f32."),
        ("kernel k[T](x: T[N]) -> (y: f16[N]) { y[i] = bf16(x[i]) }", "T = f32."),
        ("kernel k[I](x: f32[N], at: I[N]) -> (y: f32[N]) { y[i] = x[at[i]] }", "I = i64."),
    ],
)
def test_a_type_that_cannot_stay_a_variable(tkc, source, first_line):
    assert tkc("grad", "-", input=source).stdout.startswith(f"# Derived for {first_line}\n")


def test_names_that_are_taken(tkc):
    source = "kernel k(x: f32[N], dx: f32[N]) -> (y: f32[N]) { y[i] = x[i] * dx[i] }"
    assert "-> (dx_2: f32[N], ddx: f32[N])" in tkc("grad", "-", input=source).stdout


SCALE = "kernel k(x: f32[N], n: i32) -> (y: f32[N]) {\n  y[i] = x[i]\n  %s\n}"


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("kernel k(inout x: f32[N]) {\n  x[i] = 2 * x[i]\n}", "", ":2:3: .*'x' is an inout"),
        (SCALE % "for t < n { y[i] = y[i] ** 2 }", "", ":3:15: .*loop over 't'.*not made of sizes"),
        (SCALE % "", "--wrt n", "`n` holds i32"),
        (SCALE % "", "--wrt y", "has no input y"),
        (SCALE % "", "-D M=3", "has no size M"),
        ("kernel k(x: i32[N]) -> (y: f32[N]) { y[i] = x[i] }", "", "needs a float input"),
        ("kernel k(x: f32[N]) -> (y: i64) { y = argmax[i](x[i]) }", "", "needs a float output"),
    ],
)
def test_no_gradient(tkc, source, options, words):
    done = tkc("grad", "-", *options.split(), "-o", "out.tk", input=source, status=1)
    assert re.search(words, done.stderr) and not (tkc.folder / "out.tk").exists()
