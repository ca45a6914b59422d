"""Runs the tkc binary on the evaluator, the host shim or a GPU."""

import functools
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TKC = (ROOT / os.environ.get("TKC", "build/tkc")).resolve()
SHIM = TKC.parent / "shim"


def shim_environment(**settings):
    """What makes `--device cuda` run on the host. `arch=90` sets TKC_SHIM_ARCH, and so on."""
    return {
        "LD_LIBRARY_PATH": str(SHIM),
        "TKC_NVRTC": str(SHIM / "libnvrtc.so"),
        **{f"TKC_SHIM_{name.upper()}": str(value) for name, value in settings.items()},
    }


def run(*command, status=0, env=None, timeout=600, **options):
    """Gives the finished process. It must exit with `status`, unless that is None."""
    process = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    assert status in (None, process.returncode), (
        f"{command[0]} exited with {process.returncode}, not {status}:\n"
        f"{process.stdout[-10_000:]}{process.stderr}"
    )
    return process


class Tkc:
    """The binary, with a working folder and some environment variables."""

    def __init__(self, folder=ROOT, env=None):
        self.folder = folder
        self.env = env or {}

    def __call__(self, *arguments, env=None, **options):
        return run(TKC, *arguments, cwd=self.folder, env={**self.env, **(env or {})}, **options)


class Device:
    """Where `tkc run` computes: "cpu", "shim" or "gpu"."""

    def __init__(self, name, tkc):
        self.name = name
        self.tkc = tkc
        self.option = "cpu" if name == "cpu" else "cuda"
        self.env = shim_environment() if name == "shim" else {}

    def run(self, *arguments, env=None, **options):
        env = {**self.env, **(env or {})}
        return self.tkc("run", *arguments, "--device", self.option, env=env, **options)


@functools.cache
def has_gpu():
    source = "kernel probe() -> (y: i32) { y = 1 }"
    return Tkc()("run", "-", "--device", "cuda", input=source, status=None).returncode != 3


def expect_golden(path, text):
    """Compares `text` with a golden file, or under `make golden` writes it there."""
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text(), f"{path.name} differs; if that is meant, run `make golden`"
