"""Runs the Check cases of serving.c on the host shim and on a GPU."""

import platform

import pytest
from harness import TKC, run, shim_environment


def run_case(command, case, env):
    return run(*command, env={**env, "CK_RUN_CASE": case})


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
