"""The benchmark's workloads, as arguments for the command."""

import re
import sys

from harness import ROOT

sys.path.append(str(ROOT / "tests/bench"))
from workloads import CONTRACTIONS, FUSED, MEMORY

WORKLOADS = [*MEMORY, *CONTRACTIONS, *FUSED]


def sample_arguments(kernel, sizes):
    """The file of samples/ that holds `kernel`, and options for those of `sizes` that it has."""
    files = sorted((ROOT / "samples").glob("*.tk"))
    file = next(each for each in files if f"kernel {kernel}(" in each.read_text())
    signature = file.read_text().split(f"kernel {kernel}(")[1].split("{")[0]
    used = re.findall(r"\w+", signature)
    options = [f"-D{name}={value}" for name, value in sizes.items() if name in used]
    return [file.relative_to(ROOT), "-k", kernel, *options]
