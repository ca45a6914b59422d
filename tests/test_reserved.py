"""The table of reserved names keeps up with the installed CUDA toolkit."""

import re
import runpy

from harness import ROOT


def test_table_holds_every_function_of_the_math_headers(nvcc):
    folder = ROOT / "compiler/cuda"
    listed = set(re.findall(r"(\w+) ", (folder / "reserved.inc").read_text().partition("\n")[2]))
    script = runpy.run_path(str(folder / "reserved.py"))
    text = script["toolkit_text"](r"math|intrinsics|device_\w*functions|fp16|bf16")
    installed = {name for name in script["declared"](text) if not re.match("_[_A-Z]", name)}
    assert {"sinf", "sincosf", "max", "hsin", "h2exp"} <= installed
    assert installed - listed == set(), "`make reserved` adds these"
