"""Sources and arrays as editors and NumPy really save them, bad files, and failed writes."""

import io
import json
import os
import resource
import subprocess

import numpy as np
import pytest
from harness import TKC

SOURCE = """# Größe × 2
kernel k(x: f32[M, N],) -> (y: f32[M, N]) {
\ty[m, n] = 2 * x[m, n];  # twice
}"""
X = np.arange(6, dtype="f4").reshape(2, 3)


def saved(array, version=(1, 0)):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + data


def run(cpu, source, array, **options):
    (cpu.tkc.folder / "k.tk").write_bytes(source.encode())
    (cpu.tkc.folder / "x.npy").write_bytes(array)
    return cpu.run("k.tk", "x=x.npy", "-o", "out", **options)


def copy_kernel(element, rank=1):
    sizes, indices = ", ".join("ABC"[:rank]), ", ".join("ijk"[:rank])
    shape = f"{element}[{sizes}]"
    return f"kernel k(x: {shape}) -> (y: {shape}) {{ y[{indices}] = x[{indices}] }}"


SOURCES = {
    "plain": SOURCE,
    "byte-order mark": "\ufeff" + SOURCE,
    "crlf": SOURCE.replace("\n", "\r\n") + "\r\n",
    "blank lines": "\n\n" + SOURCE.replace("\n", "  \n\n") + "\n# end",
}

ARRAYS = {
    **{code: saved(X.astype(code)) for code in ["f2", "f8", "i1", "u2", "i8", "u8", ">f4", ">i2"]},
    "fortran order": saved(np.asfortranarray(X)),
    "version 2": saved(X, (2, 0)),
    "version 3": saved(X, (3, 0)),
    "another writer": with_header(
        '{"shape":(2L,3L),"fortran_order":False,"descr":"<f4"}', X.tobytes()
    ),
}

BAD_ARRAYS = {
    "empty": (b"", "not a .npy"),
    "text": (b"1,2,3\n4,5,6\n7,8,9\n", "not a .npy"),
    "short data": (saved(X)[:-5], "cut short"),
    "short header": (saved(X)[:40], "cut short"),
    "future version": (saved(X).replace(b"NUMPY\1", b"NUMPY\4"), "version 4"),
    "complex": (saved(X.astype("c8")), "<c8"),
    "records": (saved(np.zeros(2, "f4,i4")), "records"),
    "no shape": (with_header("{'descr': '<f4', 'fortran_order': False}"), "shape"),
    "open shape": (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (2,"), "shape"),
    "negative": (saved(X).replace(b"(2, 3)", b"(2,-3)"), "shape"),
    "overflow": (with_header(f"{{'descr': '<f4', 'shape': ({2**62}, 4)}}"), "cut short"),
    "rank 17": (saved(np.zeros([1] * 17)), "16"),
}


@pytest.mark.parametrize("name", SOURCES)
def test_source_as_an_editor_saves_it(cpu, tmp_path, name):
    run(cpu, SOURCES[name], saved(X))
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), 2 * X, strict=True)


@pytest.mark.parametrize("name", ARRAYS)
def test_array_as_numpy_saves_it(cpu, tmp_path, name):
    run(cpu, SOURCE, ARRAYS[name])
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), 2 * X, strict=True)


@pytest.mark.parametrize("name", BAD_ARRAYS)
def test_bad_array_is_named(cpu, tmp_path, name):
    array, cause = BAD_ARRAYS[name]
    message = run(cpu, SOURCE, array, status=1).stderr
    assert "x.npy" in message and cause in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("code", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3, 4)])
def test_output_is_what_numpy_would_save(cpu, tmp_path, code, shape):
    x = (np.arange(np.prod(shape)) % 7).astype(code).reshape(shape)
    element = "bool" if code == "?" else f"{code[0]}{8 * x.itemsize}"
    run(cpu, copy_kernel(element, len(shape)), saved(np.array(x, order="F")))
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), x, strict=True)


def test_bf16_is_rounded_in_and_exact_out(cpu, tmp_path):
    run(cpu, copy_kernel("bf16"), saved(np.array([257, 259, -np.inf])))
    expected = np.array([256, 260, -np.inf], "f4")
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("element", "x"),
    [
        ("i32", [2**40]),
        ("u8", [-1]),
        ("i64", np.array([2**63], "u8")),
        ("i32", [1.5]),
        ("f16", [1.0, 70000.0]),
        ("f16", [-65520]),
        ("bf16", [np.finfo("f4").max]),
        ("f32", [1e39]),
    ],
)
def test_value_that_would_be_lost_is_an_error(cpu, element, x):
    message = run(cpu, copy_kernel(element), saved(np.array(x)), status=1).stderr
    assert element in message and "x.npy" in message


def test_value_that_rounds_to_the_largest_is_kept(cpu, tmp_path):
    run(cpu, copy_kernel("f16"), saved(np.array([65519, np.inf, np.nan])))
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), [65504, np.inf, np.nan])


@pytest.mark.parametrize(("element", "value"), [("f16", "70000"), ("f64", "-1e999"), ("T", "7e4")])
def test_scalar_that_would_be_infinite_is_an_error(cpu, element, value):
    source = f"kernel k[T](a: {element}) -> (y: T) {{ y = a }}"
    assert "does not fit" in cpu.run("-", "-DT=f16", f"a={value}", input=source, status=1).stderr


def test_bf16_as_ml_dtypes_saves_it(cpu, tmp_path):
    x = np.array([1.5, -3e38, 2**-130], pytest.importorskip("ml_dtypes").bfloat16)
    for file in [saved(x), saved(np.load(io.BytesIO(saved(x))))]:
        for source in [copy_kernel("f32"), copy_kernel("T").replace("k(", "k[T](")]:
            run(cpu, source, file)
            np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), x.astype("f4"))


def written_by(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def test_other_formats_are_named(cpu):
    torch = pytest.importorskip("torch")
    index = json.dumps({"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}).encode()
    old_form = {"_use_new_zipfile_serialization": False}
    for name, file in [
        (".npz", written_by(lambda file: np.savez(file, x=X))),
        (".npz", written_by(lambda file: np.savez_compressed(file, X))),
        (".pt", written_by(lambda file: torch.save(torch.ones(2), file))),
        (".pt", written_by(lambda file: torch.save(torch.ones(2), file, **old_form))),
        (".safetensors", len(index).to_bytes(8, "little") + index + X.tobytes()),
    ]:
        assert f" {name} " in run(cpu, SOURCE, file, status=1).stderr


@pytest.mark.parametrize("path", ["absent.tk", "."])
def test_unreadable_source(tkc, path):
    assert f"cannot read {path}:" in tkc("check", path, status=1).stderr


def test_endless_source(tkc):
    assert "4 MiB" in tkc("check", "/dev/zero", status=1).stderr


def test_source_with_a_zero_byte_is_not_cut_there(tkc):
    assert "<stdin>:4:" in tkc("check", "-", input=SOURCE + "\0 oops", status=1).stderr


TWO_OUTPUTS = "kernel k() -> (a: i32[2], b: i32[9999]) { a[i] = i  b[i] = i }"


def test_output_folders_are_made(cpu, tmp_path):
    cpu.run("-", "-o", "deep/er/", input=TWO_OUTPUTS)
    assert sorted(os.listdir(tmp_path / "deep/er")) == ["a.npy", "b.npy"]


def test_failed_run_leaves_no_folder(device, tmp_path):
    np.save(tmp_path / "at.npy", np.array([0, 2]))
    source = "kernel k(at: i64[N]) -> (y: i64[N]) { y[i] = at[at[i]] }"
    assert "at" in device.run("-", "at=at.npy", "-o", "deep/er", input=source, status=1).stderr
    assert not (tmp_path / "deep").exists()


def test_full_disk_keeps_the_old_outputs(tmp_path):
    (tmp_path / "a.npy").write_text("old")
    done = subprocess.run(
        [TKC, "run", "-", "--device", "cpu", "-o", tmp_path],
        input=TWO_OUTPUTS,
        text=True,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert done.returncode == 3 and "b.npy" in done.stderr
    assert os.listdir(tmp_path) == ["a.npy"] and (tmp_path / "a.npy").read_text() == "old"


def test_folder_in_the_way_of_one_output(cpu, tmp_path):
    (tmp_path / "out/b.npy").mkdir(parents=True)
    assert "b.npy" in cpu.run("-", "-o", "out", input=TWO_OUTPUTS, status=3).stderr
    assert os.listdir(tmp_path / "out") == ["b.npy"]


@pytest.mark.parametrize("words", [["--help"], ["-", "--emit", "ir"]])
def test_full_standard_output(words):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [TKC, *words], input=SOURCE, text=True, stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 3 and "standard output" in done.stderr


def test_output_through_a_link_keeps_the_link_and_the_mode(tkc, tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    tkc("-", "--emit", "ir", "-o", "link", input=SOURCE)
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "real").read_text() == tkc("-", "--emit", "ir", input=SOURCE).stdout


def test_output_never_replaces_the_source(tkc, tmp_path):
    (tmp_path / "k.tk").write_text(SOURCE)
    assert "overwrite" in tkc("k.tk", "-o", "./k.tk", status=2).stderr
    assert (tmp_path / "k.tk").read_text() == SOURCE
