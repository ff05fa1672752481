"""Compiles the CPU kernels into the wheel. Where that fails, the wheel does without them."""

import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        kernels = runpy.run_path(str(Path(self.root, "localchat", "backends", "kernels", "build.py")))
        if failure := kernels["build"]():
            self.app.display_warning(
                f"The CPU kernels did not compile, so localchat will use the stock ones:\n{failure}"
            )
        elif kernels["is_x86"]():
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_').replace('.', '_')}"
