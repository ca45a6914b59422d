"""Every name of hostile.txt compiles in every role, under NVRTC and under nvcc."""

import re
from pathlib import Path

import pytest
from toolkit import compile_with_nvcc, compile_with_nvrtc

KEYWORDS = {"fn", "let", "inout", "for", "if", "true", "false", "inf", "nan"}
NAMES = [
    name
    for name in (Path(__file__).parent / "hostile.txt").read_text().split()
    if name not in KEYWORDS
]
GROUP = 120  # names in one kernel


def as_tensors(names):
    inputs = ", ".join(f"{name}: f32[N0]" for name in names)
    return inputs, [], " + ".join(f"{name}[i0]" for name in names)


def as_sizes(names):
    return f"w0: f32[{' + '.join(names)}]", [], " + ".join(f"f32({name})" for name in names)


def as_indices(names):
    terms = [f"sum[{name} < 2 * i0 + {at}]({name} ^ 1)" for at, name in enumerate(names)]
    return "", [], " + ".join(terms)


def as_lets(names):
    values = ["x0[i0]", *(f"{name}[i0]" for name in names)]
    lets = [f"let {name}[i0] = {last} * {last}" for name, last in zip(names, values, strict=False)]
    return "", lets, f"{values[-1]} * {values[-1]}"


def kernel_with(role, names, number):
    """The names are in scope where the kernel calls functions and reads built-in variables."""
    inputs, lets, value = role(names)
    return f"""kernel k{number}(x0: bf16[N0], {inputs}) -> (y0_: f16[N0]) {{
      {" ".join(lets)}
      y0_[i0] = max(sin({value}), exp(x0[i0]))
    }}\n"""


def expect_to_compile(tkc, program, *options):
    source = tkc("compile", "-", "--arch", "sm_80", input=program).stdout
    compile_with_nvrtc(source, "sm_80", *options)
    compile_with_nvcc(source, "sm_80", tkc.folder, *options)
    return set(re.findall(r"\w+", re.sub("//.*", "", source)))


@pytest.mark.parametrize("role", [as_tensors, as_sizes, as_indices, as_lets])
def test_locals(nvcc, tkc, role):
    groups = [NAMES[at : at + GROUP] for at in range(0, len(NAMES), GROUP)]
    program = "".join(kernel_with(role, group, at) for at, group in enumerate(groups))
    words = expect_to_compile(tkc, program, "-fdevice-syntax-only")  # no local's name reaches PTX
    spellings = "{0} {0}_ {0}_2 {0}_3 v{0} v_{0}"
    assert [name for name in NAMES if words.isdisjoint(spellings.format(name).split())] == []


@pytest.mark.parametrize(("step", "options"), [(1, ["-fdevice-syntax-only"]), (40, [])])
def test_kernels(nvcc, tkc, step, options):
    """Assembling them all would take minutes. The last two could meet a parameter's name in PTX."""
    names = [*NAMES[::step], "k", "k_param_0", "k_y_param_0"]
    program = "".join(f"kernel {name}() -> (y: i32) {{ y = 1 }}\n" for name in names)
    assert {f"tk_{name}_y" for name in names} <= expect_to_compile(tkc, program, *options)
