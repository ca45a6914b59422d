"""Large programs compile on a 512 KB stack, and one past a limit is refused by name."""

import numpy as np
import pytest
from large_programs import DIFFERENTIABLE, LIMITS, LONG, confined, to_cuda, to_gradient


@pytest.mark.parametrize("name", LIMITS)
def test_at_a_limit(name):
    done = LIMITS[name].command(LIMITS[name].program(LIMITS[name].value), megabytes=1024)
    assert (done.status, done.stderr) == (0, "")


@pytest.mark.parametrize("how", ["just", "far"])
@pytest.mark.parametrize("name", LIMITS)
def test_past_a_limit(name, how):
    limit = LIMITS[name]
    done = limit.command(limit.program(limit.value + 1 if how == "just" else limit.far))
    assert done.status == 1, done.stderr
    assert done.stderr.count("error:") == 1
    assert f"the limit of {limit.words or limit.value}\n" in done.stderr


def test_a_tensors_span():
    copy = "kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }"
    assert to_cuda(copy, f"-DN={2**60}").status == 0
    done = to_cuda(copy, f"-DN={2**60 + 1}")
    assert done.status == 1
    assert "2^62" in done.stderr


@pytest.mark.parametrize("name", LONG)
def test_a_long_program_compiles(name):
    done = to_cuda(LONG[name](250))
    assert (done.status, done.stderr) == (0, "")


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_long_program_has_a_gradient(name):
    done = to_gradient(LONG[name](DIFFERENTIABLE[name]), "-k", "k")
    assert (done.status, done.stderr) == (0, "")


@pytest.mark.parametrize("name", ["maps", "stencils", "scans"])
def test_the_evaluator_needs_little_stack(tmp_path, name):
    source = LONG[name](10000)
    np.save(tmp_path / "t0.npy", [3.0])
    inputs = [f"t0={tmp_path}/t0.npy", "--random"]
    done = confined("run", "-", *inputs, "--device", "cpu", "-o", tmp_path, source=source)
    assert done.status == 0, done.stderr
    assert np.load(tmp_path / "y.npy") == 3


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        pytest.param(LONG["maps"](200), "t0", 3, id="shared values"),
        pytest.param(LIMITS["operations"].program(5000), "x", 15000, id="flat sum"),
        pytest.param(LIMITS["function depth"].program(256), "x", 258, id="deep calls"),
    ],
)
def test_a_long_program_gives_its_value(device, tmp_path, source, name, expected):
    np.save(tmp_path / "in.npy", [3.0])
    device.run("-", f"{name}=in.npy", "--random", "-o", ".", input=source)
    assert np.load(tmp_path / "y.npy") == expected
