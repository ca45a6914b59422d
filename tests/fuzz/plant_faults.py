"""Plants one fault at a time in a copy of the tree, and shows which test of `make test` notices.

The golden files would notice any change at all, so only the tests that run kernels count.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from harness import ROOT, run

SUITES = ["tests/programs", "tests/fuzz/test_differential.py::test_on_the_shim"]

FAULTS = {
    "a wrong tail guard": (
        "compiler/codegen/tile.c",
        "below(ir, element, extent));",
        "below(ir, element, shifted(ir, extent, 1)));",
    ),
    "a missing barrier": (
        "compiler/cuda/device/reduce.cuh",
        "[team.row] = value;\n    __syncthreads();",
        "[team.row] = value;",
    ),
    "a wrong identity": (
        "compiler/codegen/accumulator.c",
        "identity_of(ir, reduction->op, type)",
        "identity_of(ir, reduction->op == OP_MAXIMUM ? OP_SUM : reduction->op, type)",
    ),
}


def first_failure(tree):
    run("make", "-j2", "all", "libraries", "shim", "CFLAGS=-O0", cwd=tree)
    options = ["-x", "-rf", "--tb=no", "-k", "shim"]
    env = {"TKC": "build/tkc", "PYTHONPATH": ""}
    done = run(sys.executable, "-m", "pytest", *options, *SUITES, cwd=tree, env=env, status=None)
    assert done.returncode in (0, 1), done.stdout
    return re.search(r"FAILED (\S+)", done.stdout)[1] if done.returncode else None


def main():
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder) / "tree"
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns("build", ".git"))
        assert not first_failure(tree), "the tests fail with no fault"
        for name, (file, right, wrong) in FAULTS.items():
            text = (tree / file).read_text()
            assert text.count(right) == 1, f"{file} has changed"
            (tree / file).write_text(text.replace(right, wrong))
            failure = first_failure(tree)
            assert failure, f"no test notices {name}"
            print(f"{name} fails {failure}", flush=True)
            (tree / file).write_text(text)


if __name__ == "__main__":
    main()
