"""Each command's arguments, output and exit status."""

import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest
from harness import ROOT, TKC, has_gpu, shim_environment

SCALE = "kernel scale[T](a: f32, x: T[N]) -> (y: T[N]) { y[i] = a * x[i] }\n"
TWO = SCALE + "kernel count() -> (y: i32[N]) { y[i] = i }\n"
RANDOM_SCALE = ["-", "--random", "-D", "N=1000", "-D", "T=f32"]
BROKEN = "kernel k() -> (y: f32) {\n  y = nowhere\n}"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "no command"),
        ("rnu k.tk", "'rnu'"),
        ("run", "needs a file"),
        ("run a.tk b.tk", "'b.tk'"),
        ("run k.tk --slow", "'--slow'"),
        ("run k.tk -z", "'-z'"),
        ("run k.tk -k", "-k needs a value"),
        ("run k.tk x=", "x has no value"),
        ("run k.tk x=1 x=2", "twice"),
        ("run k.tk -D N", "NAME=VALUE"),
        ("run k.tk -D N=-1", "'-1'"),
        ("run k.tk -D N=99999999999999999999", "999"),
        ("run k.tk -D T=float", "'float'"),
        ("run k.tk -D N=1 -DN=1", "twice"),
        ("run k.tk --device gpu", "'gpu'"),
        ("run k.tk --device cuda:", "'cuda:'"),
        ("run k.tk --verify --device cpu", "--verify"),
        ("run k.tk --tolerance 0.1", "--verify"),
        ("run k.tk --verify --tolerance nan", "'nan'"),
        ("run k.tk --emit ptx", "--emit"),
        ("bench k.tk --device cpu", "GPU"),
        ("k.tk --emit sass", "'sass'"),
        ("k.tk --emit c", "-o NAME"),
        ("k.tk --arch 90", "'90'"),
        ("k.tk --arch sm_80,sm_90", "--emit c"),
        ("check k.tk -o out", "-o"),
        ("devices 0", "'0'"),
        ("cache purge", "'purge'"),
    ],
)
def test_command_line_is_judged_before_any_file_is_read(tkc, line, cause):
    done = tkc(*line.split(), status=2)
    assert cause in done.stderr and not done.stdout


def test_help_and_the_manuals_name_the_same_options(tkc):
    def options(text):
        return set(re.findall(r"--[a-z][a-z-]+", text.replace("\\-", "-")))

    in_help = options(tkc("run", "--help").stdout)
    assert {"--verify", "--emit"} < in_help
    for manual in ["cli.md", "tkc.1"]:
        assert options((ROOT / "docs" / manual).read_text()) == in_help


def test_version(tkc):
    assert re.fullmatch(r"tkc \d+\.\d+\.\d+\n", tkc("--version").stdout)


def test_check_reports_every_file(tkc, tmp_path):
    for name, text in {"a.tk": BROKEN, "good.tk": TWO, "b.tk": BROKEN}.items():
        (tmp_path / name).write_text(text)
    assert tkc("check", "good.tk").stderr == ""
    done = tkc("check", "a.tk", "absent.tk", "b.tk", "good.tk", status=1)
    assert re.findall(r"^(\S+):2:7: error:", done.stderr, re.MULTILINE) == ["a.tk", "b.tk"]
    assert "absent.tk" in done.stderr and "\033" not in done.stderr


def test_warning_leaves_the_status_alone(tkc):
    source = "kernel k(inout y: f32[N]) { y[i] += y[0] for i }"
    assert "warning:" in tkc("check", "-", input=source).stderr


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(no_color, coloured):
    screen, terminal = pty.openpty()
    environment = {**os.environ, "NO_COLOR": no_color}
    subprocess.run([TKC, "check", "-"], input=BROKEN.encode(), stderr=terminal, env=environment)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"error:" in shown and (b"\033[1;31merror:" in shown) == coloured


def test_compile_takes_every_kernel_or_one(tkc):
    both = tkc("-D", "T=f16", "-", input=TWO, env={"TKC_NVRTC": "/absent"}).stdout
    one = tkc("-k", "count", "compile", "-", input=TWO).stdout
    assert (both.count("__global__"), one.count("__global__")) == (2, 1)


def test_compile_to_ptx_cubin_and_c(tkc, tmp_path):
    count = ["-", "-k", "count", "--arch", "sm_86", "--emit"]
    assert ".target sm_86" in tkc(*count, "ptx", input=TWO).stdout
    tkc(*count, "cubin", "-o", "k.cubin", input=TWO)
    assert (tmp_path / "k.cubin").read_bytes().startswith(b"\x7fELF")
    tkc(*count, "c", "-o", "mine", input=TWO)
    assert '#include "mine.h"' in (tmp_path / "mine.c").read_text()
    assert "mine_launch_count" in (tmp_path / "mine.h").read_text()


def test_missing_nvrtc_is_the_environments_fault(tkc, tmp_path):
    words = ["-", "-k", "count", "--emit", "ptx", "-o", "k.ptx"]
    assert "/absent" in tkc(*words, input=TWO, env={"TKC_NVRTC": "/absent"}, status=3).stderr
    assert not (tmp_path / "k.ptx").exists()


@pytest.mark.parametrize(
    ("line", "causes"),
    [
        ("", ["2 kernels", "scale, count"]),
        ("-k sacle", ["sacle"]),
        ("-k count", ["N"]),
        ("-k count -D N=2 -D M=2", ["M"]),
        ("-k count N=2", ["no input N", "-D"]),
        ("-k scale a=1", ["x is missing", "--random"]),
        ("-k scale a=1,5 x=x.npy", ["a is a scalar", "1,5"]),
        ("-k scale a=x.npy x=x.npy", ["a is a scalar", "f32[3]"]),
        ("-k scale a=1 x=y.npy", ["cannot read y.npy"]),
        ("-k scale a=1 x=x.npy y=x.npy", ["no input y"]),
        ("-k scale a=1 x=x.npy -D N=4", ["N", "4", "3"]),
        ("-k scale --random -D N=4", ["T"]),
    ],
)
def test_arguments_that_do_not_fit(cpu, tmp_path, line, causes):
    np.save(tmp_path / "x.npy", np.ones(3, "f4"))
    message = cpu.run("-", *line.split(), input=TWO, status=1).stderr
    assert all(cause in message for cause in causes), message


@pytest.mark.parametrize(
    ("element", "given", "shown"),
    [
        ("i64", "-9223372036854775808", "-9223372036854775808"),
        ("i32", "010", "10"),
        ("u32", "0xffffffff", "4294967295"),
        ("f64", "1e-300", "1e-300"),
        ("f32", "100000000000000000000", "1e+20"),
        ("f32", "-inf", "-inf"),
        ("bf16", "257", "256"),
        ("bool", "true", "true"),
        ("u8", "256", None),
        ("i64", "9223372036854775808", None),
        ("i32", "1.5", None),
    ],
)
def test_scalars(cpu, element, given, shown):
    source = f"kernel k(a: {element}) -> (y: {element}) {{ y = a }}"
    done = cpu.run("-", f"a={given}", input=source, status=0 if shown else 1)
    assert done.stdout == f"y: {element} = {shown}\n" if shown else element in done.stderr


def test_later_tensors_take_the_type_of_the_first(cpu, tmp_path):
    np.save(tmp_path / "a.npy", np.ones(1, "f2"))
    np.save(tmp_path / "b.npy", np.full(1, 2049, "f8"))
    source = "kernel k[T](a: T[N], b: T[N]) -> (y: f32) { y = a[0] + b[0] }"
    assert cpu.run("-", "b=b.npy", "a=a.npy", input=source).stdout == "y: f32 = 2049\n"


def test_summary(cpu):
    source = "kernel k(inout s: i32) -> (y: f32[2, 5]) { s = s + 1  y[i, j] = j < 4 ? i - j : nan }"
    assert cpu.run("-", "s=6", input=source).stdout == (
        "s: i32 = 7\n"
        "y: f32[2, 5]  min -3  max 1  mean -1  2 NaN\n"
        "  [0, -1, -2, -3, ..., 0, -1, -2, nan]\n"
    )


def test_random_reals_are_normal_and_repeatable(cpu, tmp_path):
    source = "kernel k(inout a: f32[N], inout b: f32[N]) { a[i] = a[i] }"
    for folder in ["one", "two"]:
        cpu.run("-", "--random", "-D", "N=1100000", "-o", folder, input=source)
    a, b = np.load(tmp_path / "one/a.npy"), np.load(tmp_path / "one/b.npy")
    np.testing.assert_array_equal(a, np.load(tmp_path / "two/a.npy"))
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.01 and a.all()
    assert abs(a.mean()) < 0.01 and abs(a[-50000:].std() - 1) < 0.02


def test_random_subscripts_are_in_range_and_offsets_sorted(cpu, tmp_path):
    source = """kernel k(inout ptr: i32[R + 1], inout col: i32[Z], x: f32[C]) -> (y: f32[R]) {
      y[r] = sum[ptr[r] <= p < ptr[r + 1]](x[col[p]])
    }"""
    cpu.run("-", "--random", "-DR=40", "-DZ=500", "-DC=500", "-o", ".", input=source)
    ptr = np.load(tmp_path / "ptr.npy")
    assert (ptr[0], ptr[-1]) == (0, 500) and (np.diff(ptr) >= 0).all()
    assert sorted(np.load(tmp_path / "col.npy")) == list(range(500))


def test_too_little_memory(cpu):
    source = "kernel k() -> (y: f32[N]) { y[i] = 0 }"
    options = {"ASAN_OPTIONS": "allocator_may_return_null=1"}
    assert "memory" in cpu.run("-", f"-DN={2**47}", input=source, env=options, status=3).stderr


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_without_a_gpu(tkc):
    done = tkc("run", *RANDOM_SCALE, input=SCALE)
    assert "no GPU" in done.stderr and done.stdout.startswith("y: f32[1000]")
    done = tkc("run", *RANDOM_SCALE, "--verify", input=SCALE, status=3)
    assert "nothing to compare" in done.stderr and not done.stdout
    tkc("run", *RANDOM_SCALE, "--device", "cuda", input=SCALE, status=3)
    tkc("bench", *RANDOM_SCALE, input=SCALE, status=3)
    assert "no GPU" in tkc("devices").stdout


def test_an_empty_source_makes_no_file(tkc):
    assert "has no kernel" in tkc("compile", "-", "-o", "k.cu", input="", status=1).stderr
    assert not (tkc.folder / "k.cu").exists()


def test_gpu_that_is_not_there(tkc):
    words = ["run", *RANDOM_SCALE, "--device", "cuda:99"]
    assert "cuda:99" in tkc(*words, input=SCALE, env=shim_environment(), status=3).stderr


def test_verify_passes_a_right_kernel(shim):
    assert "all 1000 elements" in shim.run(*RANDOM_SCALE, "--verify", input=SCALE).stdout


@pytest.mark.parametrize("place", ["shim", "gpu"])
def test_verify_allows_for_the_kernels_own_roundings(request, place):
    """Fused attention rounds its weights at another scale, which an f32 result shows."""
    source = (ROOT / "samples/attention.tk").read_text().replace("(o: bf16", "(o: f32")
    sizes = ["-DB=1", "-DH=1", "-DS=128", "-DT=140", "-DD=32"]
    words = ["-", "-k", "attention", *sizes, "--random", "--verify"]
    device = request.getfixturevalue(place)
    assert "16-bit roundings" in device.run(*words, input=source).stdout
    assert "differs" in device.run(*words, "--tolerance=1e-4", input=source, status=1).stderr


def test_bench(tkc):
    words = ["bench", "-", "-D", "N=1000", "-D", "T=f16"]
    facts = json.loads(tkc(*words, "--json", input=SCALE, env=shim_environment()).stdout)
    assert (facts["kernel"], facts["launches"], facts["bytes"]) == ("scale", 1, 4000)
    assert facts["gb_per_s"] == pytest.approx(4000 / facts["time_us"] / 1e3, 1e-4)
    assert facts["share_of_ceiling"] == pytest.approx(facts["floor_us"] / facts["time_us"], 1e-4)
    assert "GB/s" in tkc(*words, input=SCALE, env=shim_environment()).stdout


def test_devices(tkc):
    assert re.search(r"^cuda:0 .*sm_\d+", tkc("devices", env=shim_environment()).stdout)


def test_cache(tkc, shim):
    shim.run(*RANDOM_SCALE, input=SCALE)
    assert ".cache: 1 entry" in tkc("cache").stdout
    assert "removed 1 entry" in tkc("cache", "clear").stdout
    assert "0 entries" in tkc("cache", "info").stdout
