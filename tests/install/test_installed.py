"""`make install`, and the C samples built against nothing but the installed copy."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from harness import ROOT, TKC, run

SAMPLES = ROOT / "samples/c"
STRICTLY = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
ANSWERS = {
    "jit": "0.090 0.245 0.665\n0.333 0.333 0.333\n",
    "serve": "request 0: 3 30\nrequest 1: unknown token\nrequest 2: 1.5 15\n",
}


def make(*words):
    run("make", f"BUILD={os.path.relpath(TKC.parent, ROOT)}", *words, cwd=ROOT)


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def needed_libraries(program):
    listing = run("readelf", "--dynamic", program).stdout
    return set(re.findall(r"NEEDED.*\[lib(\w+)", listing)) - {"gcov"}


def flags(prefix, *more):
    env = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    return shlex.split(run("pkg-config", "--cflags", "--libs", *more, "tkc", env=env).stdout)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a prefix") / "with spaces"
    make("install", f"PREFIX={folder}")
    return folder


@pytest.fixture(params=["shim", "gpu"])
def driver(request, tkc):
    """The environment in which a program finds that driver."""
    return {**tkc.env, **request.getfixturevalue(request.param).env}


def test_staging_and_uninstalling(tmp_path):
    places = [f"DESTDIR={tmp_path}", "PREFIX=/opt/tkc"]
    make("install", *places)
    version = run(tmp_path / "opt/tkc/bin/tkc", "--version").stdout.split()[1]
    libraries = ["a", "so", f"so.{version.split('.')[0]}", f"so.{version}"]
    assert files_under(tmp_path / "opt/tkc") == {
        *("bin/tkc", "include/tkc.h", "include/tkc_status.h", "share/man/man1/tkc.1"),
        *("lib/pkgconfig/tkc.pc", *(f"lib/libtkc.{ending}" for ending in libraries)),
    }
    assert "-L/opt/tkc/lib" in flags(tmp_path / "opt/tkc")
    make("uninstall", *places)
    assert files_under(tmp_path) == set()


@pytest.mark.parametrize(("library", "which"), [("libtkc.so", "-D"), ("libtkc.a", "-g")])
def test_a_library_exports_just_the_headers_functions(prefix, library, which):
    listing = run("nm", which, "--defined-only", prefix / "lib" / library).stdout
    header = (prefix / "include/tkc.h").read_text()
    declared = set(re.findall(r"(?m)^(?!static|typedef)\w[\w *]*\b(tk_\w+)\(", header))
    assert set(re.findall(r"(?m)^\w+ \w (\w+)", listing)) == declared


def test_the_header_serves_cxx(prefix, tmp_path):
    source = '#include <tkc.h>\nint main() { return tk_type_named("f32") != TK_F32; }\n'
    command = ["c++", *STRICTLY[1:], "-xc++", "-", *flags(prefix), f"-Wl,-rpath,{prefix}/lib"]
    run(*command, input=source, cwd=tmp_path)
    run(tmp_path / "a.out")


@pytest.mark.parametrize("linking", ["shared", "static"])
@pytest.mark.parametrize("sample", ANSWERS)
def test_a_sample(prefix, driver, tmp_path, sample, linking):
    program = tmp_path / sample
    if linking == "shared":
        options = [*flags(prefix), f"-Wl,-rpath,{prefix}/lib"]
    else:
        options = [each.replace("-ltkc", "-l:libtkc.a") for each in flags(prefix, "--static")]
    run("cc", *STRICTLY, SAMPLES / f"{sample}.c", *options, "-o", program)
    assert needed_libraries(program) - {"c", "m"} == ({"tkc"} if linking == "shared" else set())
    assert run(program, env=driver).stdout == ANSWERS[sample]


def test_ahead_of_time_needs_only_the_driver(prefix, driver, nvcc, tmp_path):
    emit = ["compile", SAMPLES / "lookup.tk", "--emit", "c", "-o", "kernels"]
    run(prefix / "bin/tkc", *emit, "--arch", "sm_75,sm_80,sm_90", cwd=tmp_path, env=driver)
    headers = Path(shutil.which(nvcc)).resolve().parents[1] / "include"
    folders = {**os.environ, **driver}.get("LD_LIBRARY_PATH", "")
    sources = ["-I.", "-isystem", headers, SAMPLES / "ahead_of_time.c", "kernels.c"]
    run("cc", *STRICTLY, *sources, "-l:libcuda.so.1", cwd=tmp_path, env={"LIBRARY_PATH": folders})
    assert needed_libraries(tmp_path / "a.out") == {"c", "cuda"}
    values, error = run(tmp_path / "a.out", env=driver).stdout.split("\n", 1)
    assert values == "10 5 20"
    assert "lookup.tk:4:" in error and "outside 'table'" in error
