"""The judge must not take a broken promise for rounding. NumPy plays the faulty compiler."""

from dataclasses import replace

import numpy as np
import pytest
from arrays import Array, to_stored
from case import Case, Node
from expressions import Generator, formula
from harness import TKC
from library import Kernel, Library
from promises import LONG_SUM_SPREAD
from trial import judge, judge_bad_gathers

F32 = np.float32


def verdict(g, answer):
    """Of a device whose f16 or f32 output is `answer` of the inputs."""
    case = Case(0, "", g.sizes, tuple(g.tensors), (), tuple(g.statements))
    library = Library(TKC.parent / "libtkc.so")
    *inputs, output = arrays = [Array(case, tensor) for tensor in case.parameters()]
    found = [array.memory.copy() for array in arrays]
    numbers = answer(*(array.numbers(array.memory).astype(F32) for array in inputs))
    output.elements(found[-1])[...] = to_stored(numbers, output.tensor.type)
    if any(tensor.data == "stray" for tensor in g.tensors):
        return judge_bad_gathers(library, case, arrays, found).verdict
    with Kernel(library, case, arrays) as kernel:
        return judge(library, case, arrays, kernel.evaluate(), found).verdict


@pytest.fixture
def g():
    generator = Generator(0, 1000)
    generator.type_variable = ""
    return generator


def f32_input(g, index, **details):
    return g.input("float", [index], type="f32", layout="dense", **details)


@pytest.mark.parametrize("rounds_up", [True, False])
def test_a_reciprocal_through_a_let(g, rounds_up):
    i, j = g.index("100"), g.index("100")
    quotient = g.let([i], formula("({} / 7)", f32_input(g, i, data="multiples", limit="7")))
    form, finish = ("ceil({})", np.ceil) if rounds_up else ("({})", np.asarray)
    g.output([j], Node("float", form, (g.read(quotient, [j]),)), type="f16")
    assert verdict(g, lambda x: finish(x / 7)) == "same bits"
    assert (verdict(g, lambda x: finish(x * F32(1 / 7))) == "a wrong answer") == rounds_up


def test_a_flushed_value_under_a_logarithm(g):
    i = g.index("10")
    tiny = formula("exp({})", f32_input(g, i, data="level", limit="-90"))
    g.output([i], Node("float", "log({})", (tiny,), rounds=True, magnifies=True), type="f16")
    assert verdict(g, lambda x: x) == "same bits"
    assert verdict(g, lambda x: x - np.inf) == "a wrong answer"


def test_a_sum_that_drifts(g):
    k = g.index("50000")
    term = f32_input(g, k, data="level", limit="0.1")
    total = replace(g.reduce("sum", [k], term), parts=(term,), spread=LONG_SUM_SPREAD)
    g.output([], total, type="f32")
    assert verdict(g, lambda x: x.sum()) in ("same bits", "within rounding")
    assert verdict(g, lambda x: x.cumsum()[-1]) == "a wrong answer"


@pytest.mark.parametrize(
    ("fill", "expected"), [(np.nan, "bounds error with NaN"), (0, "a bad gather that is not NaN")]
)
def test_a_bad_gather(g, fill, expected):
    i = g.index("1")  # the one subscript is sure to stray
    label = g.input("int", [i], type="i32", data="stray", limit="4")
    g.output([i], g.read(g.parameter("input", "float", ["4"]), [label]), type="f32")
    assert verdict(g, lambda label, table: np.full(1, fill)) == expected
