"""Compiles the CPU kernels into the wheel. Where that fails, the wheel does without them."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = "localchat/backends/kernels"


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        kernels = runpy.run_path(str(Path(self.root, KERNELS, "build.py")))
        if not kernels["is_x86"]():
            return
        target = kernels["BUILT"]
        if version != "editable":  # the source may be read-only
            self._scratch = tempfile.TemporaryDirectory()
            target = Path(self._scratch.name, "lib")
            build_data["force_include"][str(target)] = f"{KERNELS}/lib"
        if failure := kernels["build"](target):
            self.app.display_warning(f"The CPU kernels did not compile, so the stock ones will be used:\n{failure}")
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_').replace('.', '_')}"
