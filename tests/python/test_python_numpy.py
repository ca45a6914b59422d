"""Programs, arguments and errors, with NumPy arrays on the evaluator."""

import copy
import gc
import io
import pickle
import signal
import sys
import threading
import weakref

import numpy as np
import pytest
import tkc
from numpy.testing import assert_array_equal
from python_support import SOURCE, kernels, run_python

X = np.arange(6, dtype="f4").reshape(2, 3)
ROW = X[0]


def test_by_position_and_by_name():
    for y in [
        kernels.scale(2, ROW),
        kernels.scale(2.0, x=ROW),
        kernels["scale"](x=ROW, a=2, y=None),
    ]:
        assert_array_equal(y, 2 * ROW, strict=True)


def test_no_one_and_many_outputs():
    x = ROW.copy()
    assert kernels.bump(x, np.float32(0.5)) is None
    assert_array_equal(x, ROW + 0.5)
    assert_array_equal(kernels.total(ROW), np.array(3, "f4"), strict=True)
    value, at = kernels.top(X)
    assert value.tolist() == [2, 5] and at.tolist() == [2, 2] and at.dtype == "i8"


def test_given_output_is_written_in_place():
    wide = np.zeros((2, 2), "i8")
    column = wide[:, 1]
    assert kernels.top(X, at=column)[1] is column
    assert wide.tolist() == [[0, 2], [0, 2]]


def test_any_strides():
    x, y = X.T[::-1], np.broadcast_to(np.float32(10), (3, 2))
    assert_array_equal(kernels.add(x, y), x + y, strict=True)
    assert kernels.add(X[:0], X[:0]).shape == (0, 3)


@pytest.mark.parametrize("element", ["i16", "int16", np.int16, np.dtype("i2")])
def test_sizes_types_and_scalars(element):
    y = kernels.count(np.int8(4), np.True_, N=np.int64(2), T=element)
    assert_array_equal(y, np.array([-4, -5], "i2"), strict=True)


def test_integer_scalar_keeps_every_bit():
    assert kernels.count(2**62 + 1, False, N=1, T="i64")[0] == 2**62 + 1


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: kernels.add(X), ["'y'", "missing"]),
        (lambda: kernels.add(X, X, X, X), ["4 arguments"]),
        (lambda: kernels.add(X, X, x=X), ["'x'", "twice"]),
        (lambda: kernels.add(X, X, out=X), ["'out'"]),
        (lambda: kernels.add(X, X.astype("f8")), ["y", "f64", "f32"]),
        (lambda: kernels.add(X, X.astype("c8")), ["y"]),
        (lambda: kernels.add(X, X.astype(">f4")), ["'y'"]),
        (lambda: kernels.add(X, X[:, :2]), ["y", "N", "2", "3"]),
        (lambda: kernels.add(X, ROW), ["y"]),
        (lambda: kernels.add(X, X.tolist()), ["'y'", "list"]),
        (lambda: kernels.add(X, X, z=X), ["z", "x"]),
        (lambda: kernels.add(X, X, z=X.T.copy()), ["z"]),
        (lambda: kernels.bump(read_only(ROW), 1), ["'x'", "read-only"]),
        (lambda: kernels.scale("2", ROW), ["'a'", "str"]),
        (lambda: kernels.scale(ROW, ROW), ["'a'", "ndarray"]),
        (lambda: kernels.pool(ROW), ["W"]),
        (lambda: kernels.pool(ROW, W=1.5), ["'W'"]),
        (lambda: kernels.pool(ROW, W=(1, 8)), ["'W'", "'1..8192'"]),
        (lambda: kernels.pool(ROW, 2), ["`int`", "given by its name"]),
        (lambda: kernels.pool(ROW, W=-1), ["W"]),
        (lambda: kernels.count(2**63, False, N=1, T="i64"), ["'start'"]),
        (lambda: kernels.count(0.5, False, N=1, T="i64"), ["start"]),
        (lambda: kernels.count(0, False, N=1, T="f8"), ["'T'", "'f8'"]),
        (lambda: kernels.scale(1e39, ROW), ["`a`", "f32"]),
    ],
)
def test_wrong_argument_is_named(call, words):
    with pytest.raises(tkc.ArgumentError) as raised:
        call()
    assert all(word in str(raised.value) for word in words), raised.value


def test_bf16_as_ml_dtypes_has_it():
    bf16 = pytest.importorskip("ml_dtypes").bfloat16
    x, file = np.array([1.5, -3e30, 257], bf16), io.BytesIO()
    np.save(file, x)
    for same in [x, np.load(io.BytesIO(file.getvalue()))]:
        assert_array_equal(kernels.scale(bf16(2), same[::-1]), (x + x)[::-1], strict=True)
    assert kernels.count(1, False, y=x[1:], N=2, T=bf16).base is x
    assert x.tolist() == [1.5, 1, 2]
    with pytest.raises(tkc.ArgumentError, match="read-only"):
        kernels.scale(2, x.copy(), y=read_only(x))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_8_bit_floats_as_ml_dtypes_has_them(name):
    f8 = getattr(pytest.importorskip("ml_dtypes"), name)
    x = np.array([1.5, -96, 0.25], f8)
    assert_array_equal(kernels.scale(f8(2), x), x + x, strict=True)


def test_bf16_output_names_what_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(tkc.ArgumentError, match=r"'y'.*ml_dtypes"):
        kernels.count(0, False, N=1, T="bf16")


def test_signal_stops_the_evaluator():
    endless = tkc.compile("kernel k(inout x: f32[N]) { x[i] = sum[j < 1 << 50](sin(i + j)) }").k
    x, before = ROW.copy(), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            endless(x)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert_array_equal(x, ROW)


def test_bounds_error():
    with pytest.raises(tkc.BoundsError, match="table"):
        kernels.gather(ROW, np.array([3]))


def test_source_errors_and_warnings(tmp_path):
    (tmp_path / "bad.tk").write_bytes(b"kernel k() -> (y: f32) {\r\n  y = \xff\r\n}")
    with pytest.raises(tkc.ProgramError, match=r"bad\.tk:2:7: error:"):
        tkc.load(tmp_path / "bad.tk")
    with pytest.warns(tkc.ProgramWarning, match="mine:1:"):
        tkc.compile("kernel k(inout y: f32[N]) { y[i] += y[0] for i }", name="mine")
    with pytest.raises(AttributeError, match=r"'sacle'.*'scale'"):
        kernels.sacle()


def test_any_name_is_the_users():
    program = tkc.compile("kernel load(self: f32, lambda: f32) -> (y: f32) { y = self - lambda }")
    assert program.load(self=3, **{"lambda": 1}) == 2


def test_kernel_shows_itself():
    pool = kernels.pool
    assert pool.signature == "pool[W](x: f32[N]) -> (y: f32[N // W])"
    assert pool.parameters[1] == tkc.Parameter("y", "output", "f32", ("N // W",))
    assert set(pool.sizes) == {"W", "N"} and kernels.scale.type_variables == ("T",)
    assert "__global__" in pool.cuda() and "stores y" in pool.plan(W=2, N=64)
    assert " on h200" in pool.plan(W=2, N=64, gpu="h200")
    with pytest.raises(tkc.ArgumentError, match="`h900` is no GPU"):
        pool.cuda(gpu="h900")
    with pytest.raises(tkc.ArgumentError, match="'gpu'"):
        pool.plan(gpu=90)
    assert "const double *" in kernels.scale.cuda(x=np.ones(8))
    assert "const double *" not in kernels.scale.cuda(T="f32")
    assert copy.deepcopy(kernels).pool is pool


def test_deterministic_is_kept():
    source = """kernel back(q: f16[S, D], k: f16[S, D], v: f16[S, D], do: f16[S, D], lse: f32[S],
                            delta: f32[S]) -> (dq: f16[S, D], dk: f16[S, D], dv: f16[S, D]) {
      let p[i, j] = exp(sum[d](q[i, d] * k[j, d]) - lse[i])
      let ds[i, j] = f16(p[i, j] * (sum[d](do[i, d] * v[j, d]) - delta[i]))
      dq[i, d] = sum[j](ds[i, j] * k[j, d])
      dk[j, d] = sum[i](ds[i, j] * q[i, d])
      dv[j, d] = sum[i](f16(p[i, j]) * do[i, d]) }"""
    usual, repeatable = (tkc.compile(source, deterministic=it).back for it in (False, True))
    assert "atomics" in usual.plan(S=32768, D=64, gpu="h100")
    for kernel in (repeatable, pickle.loads(pickle.dumps(repeatable))):
        assert "atomics" not in kernel.plan(S=32768, D=64, gpu="h100")


def test_copied_and_pickled():
    source = "kernel root(x: f32[N]) -> (y: f32[N]) { y[i] = sqrt(x[i]) / x[0] }" + SOURCE
    program = tkc.compile(source, name="mine.tk", fast_math=True)
    assert copy.copy(program) is program and copy.copy(program.root) is program.root
    again, root = pickle.loads(pickle.dumps([program, program.root]))
    assert [it.name for it in again] == [it.name for it in program]
    assert root.cuda() == program.root.cuda() != tkc.compile(source, name="mine.tk").root.cuda()
    assert_array_equal(pickle.loads(pickle.dumps(again.scale))(2, ROW), 2 * ROW)
    with pytest.raises(tkc.BoundsError, match=r"mine\.tk"):
        again.gather(ROW, np.array([3]))


def test_pickle_names_only_public_calls():
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    names = set()
    Recorder(io.BytesIO(pickle.dumps(kernels.scale))).load()
    assert {name for name in names if name.startswith("tkc")} == {"tkc.compile"}


def test_extension_calls_what_every_python_has():
    """Headers before 3.13 can rename calls that take a format, and later ones never do."""
    with open(tkc._native.__file__, "rb") as extension:
        assert b"_SizeT" not in extension.read()


def test_kernel_outlives_its_program_and_holds_no_array():
    scale, x = tkc.compile(SOURCE).scale, ROW.copy()
    gc.collect()
    references = sys.getrefcount(x)
    y = scale(2, x)
    with pytest.raises(tkc.ArgumentError):
        scale(2, x, y=x)
    assert y.tolist() == [0, 2, 4] and sys.getrefcount(x) == references
    gone = weakref.ref(y)
    del y
    assert gone() is None


def test_threads_share_a_kernel():
    x, results = np.ones(20000, "f4"), {}
    threads = [
        threading.Thread(target=lambda a=a: results.update({a: kernels.scale(a, x).sum()}))
        for a in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {a: 20000 * a for a in range(8)}


def test_import_brings_in_no_framework():
    assert (
        run_python("-c", "import sys, tkc; print({'torch', 'numpy'} & {*sys.modules})") == "set()\n"
    )
