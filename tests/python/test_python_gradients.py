"""A plain call is a whole PyTorch operation: autograd, torch.func, autocast, compile and export."""

import pytest
import tkc
import tkc.torch
import torch
from python_support import kernels, run_python
from torch._dynamo.testing import CompileCounterWithBackend
from torch.func import grad, jacrev, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

layers = tkc.compile("""
kernel norm[T](x: T[...M, N], w: T[N], eps: f32) -> (y: T[...M, N]) {
  y[m, n] = x[m, n] * rsqrt(mean[k](x[m, k] ** 2) + eps) * w[n]
}
kernel linear[T](x: T[M, K], w: T[N, K]) -> (y: T[M, N]) { y[m, n] = sum[k](x[m, k] * w[n, k]) }
kernel softmax[T](x: T[M, N]) -> (y: T[M, N]) {
  let e[m, n] = exp(x[m, n] - max[k](x[m, k]))
  y[m, n] = e[m, n] / sum[k](e[m, k])
}
kernel both(x: f32[N]) -> (twice: f32[N], logs: f32[N]) {
  twice[i] = 2 * x[i]
  logs[i] = log(x[i])
}
kernel halves(x: f32[2 * R]) -> (s: f32) { s = sum[r < R](x[r] - x[R + r]) }
kernel without_top(x: f32[N]) -> (y: f32[N]) {
  y[i] = x[i]
  y[argmax[n](x[n])] = 0
}
kernel drain(inout x: f32[N]) -> (y: f32[N]) {
  y[i] = x[i]
  x[0] += 1 for k < 2
  x[i] = 0
}
kernel decay(x: f32[T], a: f32[]) -> (y: f32[T]) {
  let h = 0.0
  for t {
    h = a * h + x[t]
    y[t] = h
  }
}
kernel tally(ids: i64[T], weight: f32[T]) -> (counts: f32[4]) {
  counts[v] = 0
  counts[ids[t]] += weight[t] for t
}
kernel repeat(x: f32[N], times: i64[]) -> (y: f32[N]) {
  y[i] = x[i]
  for t < times { y[i] = 2 * y[i] }
}
""")


def model(x, w, g):
    return layers.softmax(layers.linear(layers.norm(x, g, 1e-5), w))[:, 0].square().sum()


def plain_model(x, w, g):
    return (torch.rms_norm(x, g.shape, g, 1e-5) @ w.T).softmax(1)[:, 0].square().sum()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def place(request):
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.device(request.param):
        yield request.param


def inputs(rows=3, **options):
    return [torch.randn(shape, **options) for shape in [(rows, 5), (4, 5), (5,)]]


def expect_same_step(ours, leaves):
    got, expected = ours(*leaves), plain_model(*leaves)
    assert_close(got, expected)
    assert_close(torch.autograd.grad(got, leaves), torch.autograd.grad(expected, leaves))


def test_gradient_is_derived(place):
    expect_same_step(model, inputs(requires_grad=True))


def test_only_the_gradients_that_are_asked_for():
    assert "dw" in layers.linear.gradient_source()
    assert "dw" not in layers.linear.gradient_source("x")
    with pytest.raises(tkc.ArgumentError, match="no input 'y'"):
        layers.linear.gradient_source("y")


def test_second_derivatives(place):
    leaves = inputs(requires_grad=True, dtype=torch.float64)
    assert torch.autograd.gradgradcheck(model, leaves, fast_mode=True)


def test_unused_output_spoils_nothing(place):
    x = torch.tensor([0.0, 2.0], requires_grad=True)
    twice, logs = layers.both(x)
    assert torch.autograd.grad(twice.sum(), x, retain_graph=True)[0].tolist() == [2, 2]
    assert torch.autograd.grad((twice + logs).sum(), x)[0].tolist() == [torch.inf, 2.5]


def test_sizes_and_axes_reach_the_backward_kernel(place):
    x = torch.ones(4, requires_grad=True)
    assert torch.autograd.grad(layers.halves(x), x)[0].tolist() == [1, 1, -1, -1]
    x, w = torch.randn(3, 2, 5, requires_grad=True), torch.randn(5)
    ours, theirs = layers.norm(x.transpose(0, 1), w, 0.5), torch.rms_norm(x, [5], w, 0.5)
    assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(theirs.sum(), x))


def test_integer_outputs_have_none(place):
    x = torch.tensor([[1.0, 3.0, 2.0]], requires_grad=True)
    value, at = kernels.top(x)
    assert not at.requires_grad
    assert torch.autograd.grad(value.sum(), x)[0].tolist() == [[0, 1, 0]]


def test_call_with_no_gradient_says_why():
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(tkc.ProgramError, match=r"no gradient.*loop"):
        layers.repeat(x, torch.tensor(2))
    with pytest.raises(tkc.ArgumentError, match=r"'x' requires a gradient.*writes 'y'"):
        kernels.scale(2, x, y=torch.empty(3))


def test_transforms(place):
    x, w, g = inputs()
    assert_close(grad(model, (0, 1, 2))(x, w, g), grad(plain_model, (0, 1, 2))(x, w, g))
    assert_close(jacrev(grad(model, 2), 2)(x, w, g), jacrev(grad(plain_model, 2), 2)(x, w, g))
    batch = torch.randn(3, 5, 2)
    for transform in [
        lambda f: vmap(grad(f, 1), (2, None, None)),
        lambda f: grad(lambda *args: vmap(f, (2, None, None))(*args).sum(), 1),
    ]:
        assert_close(transform(model)(batch, w, g), transform(plain_model)(batch, w, g))


def test_vmap_is_one_call(place):
    x, w = torch.randn(6, 2, 3, 5), torch.randn(2, 4, 5)
    twice_mapped = vmap(vmap(layers.linear), (0, None))
    assert_close(twice_mapped(x, w), x @ w.mT)
    assert str(make_fx(twice_mapped)(x, w).graph).count("tkc.call") == 1


def test_vmap_of_loops_updates_and_inouts(place):
    x, a, ids = torch.randn(3, 6), torch.rand(3), torch.randint(4, (3, 6))
    for kernel, args, axes in [
        (layers.decay, (x[0], a), (None, 0)),
        (layers.tally, (ids, x[0]), (0, None)),
        (kernels.gather, (x, ids), (0, 0)),
        (layers.halves, (x,), (0,)),
        (layers.without_top, (x,), (0,)),
    ]:
        calls = [
            [v if axis is None else v[i] for v, axis in zip(args, axes, strict=True)]
            for i in range(3)
        ]
        assert_close(vmap(kernel, axes)(*args), torch.stack([kernel(*it) for it in calls]))
    flipped = x.flip(0)
    vmap(lambda column: kernels.reverse(column) or column, 1)(x)
    assert_close(x, flipped)
    assert_close(vmap(layers.drain)(x), flipped)
    assert not x.any()
    with pytest.raises(tkc.ProgramError, match="bounds of the loop"):
        vmap(layers.repeat)(x, ids[:, 0])
    with pytest.raises(tkc.ArgumentError, match=r"'y'.*no batch axis"):
        vmap(lambda row: kernels.scale(2, row, y=x[0]))(flipped)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint(place, reentrant):
    leaves = inputs(requires_grad=True)
    checkpoint(model, *leaves, use_reentrant=reentrant).backward()
    assert_close(
        [it.grad for it in leaves], list(torch.autograd.grad(plain_model(*leaves), leaves))
    )


def test_autocast(place):
    x, w, _ = inputs(requires_grad=True)
    with pytest.raises(tkc.ArgumentError, match="must be T = bf16"):
        layers.linear(x.bfloat16(), w)
    with torch.autocast(place, torch.bfloat16):
        assert layers.linear(x, w).dtype == torch.float32
        assert kernels.total(x[0].bfloat16()).dtype == torch.float32
        ours, theirs = layers.linear(x.bfloat16(), w), x @ w.T
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours.sum(), w), torch.autograd.grad(theirs.sum(), w))


def test_compiles_whole_for_any_count_of_rows(place):
    counter = CompileCounterWithBackend("inductor" if place == "cuda" else "aot_eager")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for rows in [3, 7]:
        expect_same_step(compiled, inputs(rows, requires_grad=True))
    assert counter.frame_count == 1


def test_compiles_writes_settings_and_changing_floats(place):
    def step(state, out, rate):
        kernels.bump(state, rate)
        kernels.scale(rate, state, y=out)
        return kernels.pool(out, W=2, N="dynamic") + 1

    counter = CompileCounterWithBackend("inductor" if place == "cuda" else "aot_eager")
    compiled = torch.compile(step, fullgraph=True, backend=counter)
    state, out, total = torch.zeros(4), torch.zeros(4), 0
    for rate in [0.5, 1.5, 2.5, -3.25]:
        total += rate
        assert compiled(state, out, rate).tolist() == [2 * rate * total + 1] * 2
        assert (state[0], out[0]) == (total, rate * total)
    assert counter.frame_count == 2


def test_opcheck(place):
    for call, args in [
        (lambda x, w, g: layers.norm(x, g, 0.5), inputs(requires_grad=True)),
        (lambda x: kernels.bump(x, 2), [torch.ones(3)]),
    ]:
        (node,) = (
            it
            for it in make_fx(call, pre_dispatch=True)(*args).graph.nodes
            if "tkc" in str(it.target)
        )
        values = dict(zip(node.graph.find_nodes(op="placeholder"), args, strict=True))
        given = torch.fx.node.map_arg(node.args, values.get)
        assert set(torch.library.opcheck(node.target, given).values()) == {"SUCCESS"}


def test_exported_program_runs_in_another_process(tmp_path):
    class Model(torch.nn.Module):
        forward = staticmethod(model)

    rows = {"x": {0: torch.export.Dim("rows")}, "w": None, "g": None}
    torch.export.save(
        torch.export.export(Model(), tuple(inputs()), dynamic_shapes=rows), tmp_path / "model.pt2"
    )
    torch.save(later := inputs(9), tmp_path / "inputs.pt")
    script = "import sys, torch, tkc.torch; a = sys.argv; "
    script += "print(torch.export.load(a[1]).module()(*torch.load(a[2])).item())"
    printed = run_python("-c", script, tmp_path / "model.pt2", tmp_path / "inputs.pt")
    assert float(printed) == pytest.approx(plain_model(*later).item())


def test_description_of_version_1_still_runs():
    """As torch.export.save stored it."""
    description = (
        "k:1:eJwtjDEOgzAMRa/y5QkKCIluiHIE1gyWhwwBhVAG0kogxN1roIP1n56/zUzBLbObENhIstbonxV3ksNemKJo"
        "kWx/jbKEkRQ7NvaCFyweiN83j2hwnrNXYZBh1NZBOaiJn8XPQ6vc2yk6VYH0PZ9D64Vk7rD3Qn4GMCgy"
    )
    (y,) = torch.ops.tkc.call(description, [torch.arange(4.0)], [2], [0.5])
    assert y.tolist() == [0.5, 2.5]


@needs_gpu
def test_deterministic_gradient_repeats_or_raises():
    table = torch.randn(4, device="cuda", requires_grad=True)
    x, ids = torch.randn(64, 300, device="cuda", requires_grad=True), torch.arange(4096).cuda() % 4
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (torch.autograd.grad(layers.softmax(x)[:, 0].sum(), x)[0] for _ in range(2))
        assert torch.equal(first, second)
        with pytest.raises(RuntimeError, match="last bits may vary"):
            kernels.gather(table, ids).sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
