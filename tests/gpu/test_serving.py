"""Runs the Check cases of serving.c on the host shim and on a GPU."""

import os
import platform
import subprocess

import pytest
from harness import TKC, shim_environment


def run_case(command, case, env):
    done = subprocess.run(
        command,
        env={**os.environ, **env, "CK_RUN_CASE": case},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("case", ["launches", "threads"])
def test_on_the_shim(case):
    run_case([TKC.parent / "serving-tests"], case, shim_environment())


@pytest.mark.parametrize("case", ["launches", "threads", "hardware"])
def test_on_a_gpu(gpu, case):
    run_case([TKC.parent / "serving-tests"], case, gpu.env)


def test_threads_are_clean_under_thread_sanitizer():
    # ThreadSanitizer cannot lay out its memory under the address randomisation of newer kernels.
    command = ["setarch", platform.machine(), "-R", TKC.parent / "tsan" / "serving-tests"]
    assert "ThreadSanitizer" not in run_case(command, "threads", shim_environment()).stderr
