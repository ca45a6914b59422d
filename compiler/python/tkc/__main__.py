"""The tkc command: the bundled program, told where NVIDIA's wheels are."""

import os
import signal
import sys
from pathlib import Path

from . import _nvidia_folders


def main() -> None:
    folders = [os.environ.get("TKC_NVRTC_FOLDERS", ""), *_nvidia_folders()]
    os.environ["TKC_NVRTC_FOLDERS"] = ":".join(folders)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which exec would pass on
    os.execv(Path(__file__).parent / "bin" / "tkc", ["tkc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
