"""An installation gives the module and the command, with no checkout left to lean on."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from harness import ROOT

pytest.importorskip("hatchling")
if not (ROOT / ".git").exists() or not shutil.which("bison"):
    pytest.skip("this needs a git checkout and the build tools", allow_module_level=True)

SOURCE = "kernel k(a: i32) -> (y: i32) { y = 2 * a }"
# Nothing is fetched, and nothing is optimised, which would only take longer.
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
ENVIRONMENT = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"], "CFLAGS": "-O0"}


def run(*words, cwd, input=None, **more):
    done = subprocess.run(
        words, cwd=cwd, env=ENVIRONMENT | more, input=input, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_checkout(folder):
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in [["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]]:
        run("git", *step, cwd=folder)


def make_environment(folder):
    """An empty one, which borrows pip, the build backend and NumPy from this one."""
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=ROOT)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


def test_install(tmp_path):
    """pip takes a git URL to a folder and that to a wheel, so one build tries all three."""
    checkout, programs = tmp_path / "checkout", make_environment(tmp_path / "venv")
    copy_checkout(checkout)
    pip = [programs / "python", "-m", "pip"]
    run(*pip, "wheel", *OFFLINE, f"git+file://{checkout}", cwd=tmp_path)
    (wheel,) = tmp_path.glob("tkc-*-cp310-abi3-linux_*.whl")
    run(*pip, "install", *OFFLINE, wheel, cwd=tmp_path)
    shutil.rmtree(checkout)

    script = f"import tkc; print(tkc.compile({SOURCE!r}).k(21), tkc.__file__)"
    answer, module = run(programs / "python", "-c", script, cwd=tmp_path).split()
    assert answer == "42" and Path(module).is_relative_to(tmp_path / "venv")
    assert Path(module).with_name("py.typed").exists()
    command = [programs / "tkc", "run", "-", "a=4", "--device", "cpu"]
    assert run(*command, cwd=tmp_path, input=SOURCE) == "y: i32 = 8\n"
    ptx = run(programs / "tkc", "-", "--emit", "ptx", cwd=tmp_path, input=SOURCE)
    assert ".entry" in ptx
