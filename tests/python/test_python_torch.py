"""PyTorch tensors and operators, on the host and on a GPU."""

import re

import numpy as np
import pytest
import tkc
import torch
from harness import ROOT
from python_support import kernels, run_python
from tkc.torch import custom_op
from torch.testing import assert_close

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
TRAIN = ROOT / "samples/python/train.py"
trained = tkc.load(TRAIN.with_suffix(".tk"))

scale = custom_op("test::scale", kernels.scale)
bump = custom_op("test::bump", kernels.bump)
pool = custom_op("test::pool", kernels.pool)
gather = custom_op("test::gather", kernels.gather, backward=kernels.gather_backward)
rmsnorm = custom_op("test::rmsnorm", trained.rmsnorm, backward=trained.rmsnorm_backward)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def place(request):
    torch.manual_seed(0)
    return request.param


def randn(place, *shape, **options):
    return torch.randn(shape, device=place, **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_same_kind_out(place, dtype):
    x = randn(place, 99, dtype=dtype)[1::2]
    assert_close(kernels.scale(2, x, T=dtype, N="dynamic"), 2 * x, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_8_bit_floats(place, dtype):
    x = randn(place, 99).to(dtype)[1::2]
    y = kernels.scale(3, x)
    assert y.dtype == dtype and torch.equal(y.float(), (3 * x.float()).to(dtype).float())


def test_output_is_an_ordinary_tensor(place):
    z = kernels.add(randn(place, 2, 3), randn(place, 1, 3).expand(2, 3))
    assert z.is_contiguous() and z.resize_(100).shape == (100,)
    assert kernels.total(randn(place, 0)).item() == 0


def test_preparing_needs_a_gpu_but_no_outputs(place):
    x = randn(place, 1000)
    if place == "cpu":
        with pytest.raises(tkc.ArgumentError, match="`x` must be on a cuda device"):
            kernels.scale.prepare(2, x)
    else:
        assert kernels.scale.prepare(2, x)[:3] == (1, 1000, 8000)


@needs_gpu
def test_tuning_leaves_the_tensors_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("TKC_CACHE_DIR", str(tmp_path))
    x = torch.zeros(1 << 16, device="cuda")
    tuning = kernels.bump.tune(x, 2, seconds=1)
    assert tuning.trials and tuning.best_seconds <= tuning.default_seconds
    assert not x.any()


def test_gradient_is_never_lost(place):
    x = torch.nn.Parameter(randn(place, 3))
    assert torch.autograd.grad(scale(2, x).sum(), x)[0].tolist() == [2, 2, 2]
    with pytest.raises(tkc.ArgumentError, match=r"'x'.*requires a gradient"):
        bump(x * 1, 2)
    with torch.no_grad():
        assert_close(kernels.scale(2, x), scale(2, x))


@pytest.mark.parametrize(
    "write",
    [
        lambda x: kernels.bump(x, 1),
        lambda x: bump(x, 1),
        lambda x: kernels.scale(2, x.clone(), y=x),
    ],
)
def test_autograd_sees_a_write(place, write):
    x = randn(place, 3)
    product = (x * randn(place, 3, requires_grad=True)).sum()
    write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_inference_mode(place):
    with torch.inference_mode():
        x = torch.zeros(3, device=place)
        kernels.bump(x, 1)
        assert scale(2, x).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "y",
    [
        np.ones((2, 3), "f4"),
        torch.ones(2, 3, device="meta"),
        torch.ones(2, 3).to_sparse(),
        torch.ones(2, 3, dtype=torch.cfloat).conj().imag,
        torch.ones(2, 3, dtype=torch.float8_e5m2),
    ],
    ids=["numpy", "meta", "sparse", "negated", "float8"],
)
def test_tensor_that_cannot_be_used_is_named(place, y):
    with pytest.raises(tkc.ArgumentError, match=r"\by\b") as raised:
        kernels.add(randn(place, 2, 3), y)
    assert "frame #" not in str(raised.value)


def test_opcheck(place):
    ids = torch.tensor([2, 0, 2], device=place)
    for op, args in [
        (scale, (2.0, randn(place, 5, dtype=torch.bfloat16))),
        (bump, (randn(place, 5), 2.0)),
        (pool, (randn(place, 7), 2)),
        (gather, (randn(place, 4, requires_grad=True), ids)),
    ]:
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


def test_compiles_whole_with_dynamic_shapes(place):
    def model(x, w, norm, add, pooled):
        y = norm(x, w).sum(0)
        counts = x.detach()[0].clone()
        add(counts, 1.0)
        return y.square().sum() + pooled(counts).square().sum()

    ours = [lambda x, w: rmsnorm(x, w, 1e-5)[0], bump, lambda x: pool(x, 2)]
    plain = [
        lambda x, w: torch.rms_norm(x, w.shape, w, 1e-5),
        torch.Tensor.add_,
        lambda x: x.view(-1, 2).sum(1),
    ]
    backend = "inductor" if place == "cuda" else "aot_eager"
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for width in [6, 10]:
        inputs = [randn(place, *shape, requires_grad=True) for shape in [(3, width), (width,)]]
        got, expected = compiled(*inputs, *ours), model(*inputs, *plain)
        assert_close(got, expected)
        assert_close(
            torch.autograd.grad(got, inputs),
            torch.autograd.grad(expected, inputs),
            rtol=1e-4,
            atol=1e-5,
        )


def test_backward_takes_a_size_from_the_forward_call(place):
    table = randn(place, 4, requires_grad=True)
    gather(table, torch.tensor([2, 0, 2], device=place)).sum().backward()
    assert table.grad.tolist() == [1, 0, 2, 0]


def test_backward_of_ones_own_wins_and_has_a_derivative(place):
    source = "kernel back(dy: f32[N], x: f32[N]) -> (dx: f32[N]) { dx[i] = dy[i] * x[i] ** 2 }"
    odd = custom_op("test::odd", kernels.scale, backward=tkc.compile(source).back)
    x = randn(place, 3, requires_grad=True)
    (first,) = torch.autograd.grad(odd(2, x).sum(), x, create_graph=True)
    assert_close([first, *torch.autograd.grad(first.sum(), x)], [x**2, 2 * x])


def test_gradient_that_the_backward_ignores_is_an_error(place):
    x, w = randn(place, 2, 3, requires_grad=True), randn(place, 3)
    with pytest.raises(tkc.ArgumentError, match="drstd"):
        rmsnorm(x, w, 1e-5)[1].sum().backward()
    half = tkc.compile("kernel back(dz: f32[M, N]) -> (dx: f32[M, N]) { dx[m, n] = dz[m, n] }").back
    with pytest.raises(tkc.ArgumentError, match="'dy'"):
        custom_op("test::half", kernels.add, backward=half)(x, x)


@pytest.mark.parametrize(
    ("name", "kernel", "options", "cause"),
    [
        ("plain", kernels.add, {}, "mine::"),
        ("test::k", kernels.count, {}, "no input tensor"),
        ("test::k", kernels.add, {"given": {"K": 1}}, "'K'"),
        ("test::k", kernels.add, {"backward": kernels.gather_backward}, "'dy'"),
        ("test::k", kernels.add, {"backward": kernels.top}, "'value'"),
        ("test::k", kernels.bump, {"backward": kernels.total}, "inout"),
    ],
)
def test_wrong_registration(name, kernel, options, cause):
    with pytest.raises(tkc.ArgumentError, match=cause):
        custom_op(name, kernel, **options)


def test_given_sizes_and_registering_again():
    for width, expected in [(2, [2, 2, 2]), (3, [3, 3])]:
        op = custom_op("test::again", kernels.pool, given={"W": width, "N": "dynamic"})
        assert op(torch.ones(6)).tolist() == expected
        assert op(torch.ones(6, device="meta")).shape == (len(expected),)


@pytest.mark.parametrize("name", ["in", "self", "None", "Tensor", "int", "def", "_", "torch"])
def test_any_parameter_name(name):
    source = f"kernel k(inout {name}: f32[N], in_: i32) {{ {name}[i] = {name}[i] + in_ }}"
    op, x = custom_op("test::named", tkc.compile(source).k), torch.ones(2)
    torch.compile(lambda x: op(x, 2), fullgraph=True, backend="aot_eager")(x)
    torch.compiler.reset()
    assert x.tolist() == [3, 3]


TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


@pytest.mark.parametrize("launcher", [[], [*TORCHRUN, "--nproc-per-node=2"]], ids=["alone", "ddp"])
def test_sample_learns_as_plain_pytorch_does(launcher, tmp_path):
    output = run_python(*launcher, TRAIN, "--steps=71", env={"TKC_CACHE_DIR": str(tmp_path)})
    print(output)
    losses = [float(loss) for loss in re.findall(r"tkc (\S+)", output)]
    assert losses[-1] < losses[0] / 2 and float(output.split()[-1]) < 1e-3


@needs_gpu
def test_wrong_device_is_named():
    on_host, on_gpu = torch.ones(2, 3), torch.ones(2, 3, device="cuda")
    for x, y, stray in [(on_host, on_gpu, "x"), (on_gpu, on_host, "y")]:
        with pytest.raises(tkc.ArgumentError, match=rf"\b{stray}\b"):
            kernels.add(x, y)


@needs_gpu
def test_pinned_tensors_join_a_call_on_a_gpu():
    x, z = torch.ones(2, 3).pin_memory(), torch.zeros(2, 3).pin_memory()
    y = torch.ones(2, 3, device="cuda")
    assert_close(kernels.add(x, y), 2 * y)
    assert_close(kernels.add(x, x), 2 * x)
    for value in [2, 3]:  # the second call has no compiling to hide behind
        torch.cuda._sleep(100_000_000)
        kernels.add(x, value * y, z=z)
        assert_close(z, (1 + value) * x)


@needs_gpu
def test_launch_goes_on_the_current_stream():
    x = torch.zeros(64, device="cuda")
    kernels.scale(2, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x += 1
        assert kernels.scale(2, x).tolist() == [2] * 64


@needs_gpu
def test_cuda_graph_with_a_workspace():
    x = torch.arange(100_000.0, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernels.reverse(x)
        y = scale(2.0, x)
    for _ in range(2):
        expected = 2 * x.flip(0)
        graph.replay()
        assert_close(y, expected)


@needs_gpu
def test_compiled_with_cuda_graphs():
    compiled = torch.compile(lambda x: scale(2.0, x + 1), mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = randn("cuda", 100)
        assert_close(compiled(x), 2 * (x + 1))


@needs_gpu
def test_bounds_error_comes_at_the_wait():
    kernels.gather(randn("cuda", 3), torch.tensor([3], device="cuda"))
    with pytest.raises(tkc.BoundsError, match="table"):
        tkc.synchronize()
    tkc.synchronize()


@needs_gpu
def test_bounds_error_comes_out_of_the_next_call():
    x = torch.ones(3, device="cuda")
    y = gather(x, torch.tensor([0, -100], device="cuda"))
    torch.cuda.synchronize()
    assert y[1].isnan()
    with pytest.raises(tkc.BoundsError, match="table"):
        bump(x, 1)
    bump(x, 1)
    assert x.tolist() == [2, 2, 2]


@needs_gpu
def test_bounds_error_that_nothing_takes_is_printed_at_exit():
    script = """if True:
        import os, torch
        from python_support import kernels
        os.dup2(1, 2)
        kernels.gather(torch.ones(3, device="cuda"), torch.tensor([3], device="cuda"))"""
    assert "table" in run_python("-c", script)
