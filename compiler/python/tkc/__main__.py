"""The tkc command: the bundled program, told where Python found NVRTC."""

import contextlib
import os
import signal
import sys
from pathlib import Path

from . import CudaError, _native


def main() -> None:
    with contextlib.suppress(CudaError):  # the program says so itself if it needs NVRTC
        os.environ["TKC_NVRTC"] = _native.nvrtc_path()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which exec would pass on
    os.execv(Path(__file__).parent / "bin" / "tkc", ["tkc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
