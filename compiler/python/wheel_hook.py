"""Has make build the package, for Hatchling to put in a wheel."""

import os
import subprocess
import sysconfig
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class MakeHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # A folder of its own keeps out whatever the checkout was last built with.
        self.folder = tempfile.TemporaryDirectory()
        settings = [f"BUILD={self.folder.name}", f"PYTHON_INCLUDE={sysconfig.get_path('include')}"]
        # A newer compiler's warnings should not stop an installation.
        command = ["make", f"-j{os.cpu_count()}", "python", "WARNINGS=", *settings]
        subprocess.run(command, cwd=self.root, check=True)
        build_data["force_include"][f"{self.folder.name}/python/tkc"] = "tkc"
        build_data["pure_python"] = False
        build_data["tag"] = "cp310-abi3-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
