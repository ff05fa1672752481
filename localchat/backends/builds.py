"""The builds of torch and llama.cpp that are installed, and the commands that install others."""

import importlib.util
import signal
import sys
from pathlib import Path

from localchat.errors import InputError, ModelError

LLAMA_CPP_VERSION = "0.3.38"
INSTALL_GGUF = "localchat install-gguf"
WITHOUT_MTMD = "This llama.cpp was built without libmtmd, so GGUF models cannot see images."
LIBRARIES = {"torch": "torch", "gguf": "llama.cpp"}  # by backend
_ILLEGAL_ON_WINDOWS = 0xC000001D
_ILLEGAL_STATUSES = (-signal.SIGILL, _ILLEGAL_ON_WINDOWS)
# By exit status: signals, then Windows's exceptions.
CRASHES = {
    **{-getattr(signal, name, 7): name for name in ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGABRT", "SIGTRAP")},
    0xC0000005: "an access violation",
    **dict.fromkeys(_ILLEGAL_STATUSES, "an illegal instruction"),
    0xC00000FD: "a stack overflow",
    0xC0000409: "an abort",
}


class IllegalInstructionError(ModelError):
    """A build was made for a newer CPU than this one."""

    @classmethod
    def of(cls, backend: str) -> "IllegalInstructionError":
        return cls(
            f"{LIBRARIES[backend]} died of an illegal instruction: this build of it was made for another CPU.",
            f"Replace it with:\n  {f'{INSTALL_GGUF} --replace' if backend == 'gguf' else torch_command()}",
        )


def is_illegal_instruction(sign: int | str) -> bool:
    """Of an exit status, or of an error's text: on Windows, ctypes turns a fault on its own thread into an OSError."""
    if isinstance(sign, str):
        return f"windows error {_ILLEGAL_ON_WINDOWS:#x}" in sign.lower()
    return sign in _ILLEGAL_STATUSES


def has_gguf() -> bool:
    return importlib.util.find_spec("llama_cpp") is not None


def require_gguf() -> None:
    if not has_gguf():
        raise ModelError("GGUF models need llama.cpp, the gguf extra.", f"Install it with:\n  {INSTALL_GGUF}")


def has_mtmd() -> bool:
    """Whether llama.cpp is installed with libmtmd, its library for images."""
    package = importlib.util.find_spec("llama_cpp")
    return bool(package and package.origin and any(Path(package.origin).parent.glob("lib/*mtmd*")))


def require_mtmd() -> None:
    require_gguf()
    if not has_mtmd():
        raise InputError(WITHOUT_MTMD, f"Add it with `{INSTALL_GGUF}`.")


def python_command() -> str:
    call = "& " if sys.platform == "win32" else ""  # PowerShell would take a quoted path for a string
    return f'{call}"{sys.executable}"'


def torch_command(source: str = "--no-cache-dir") -> str:
    under_pipx = Path(sys.prefix, "pipx_metadata.json").exists()
    pip = "pipx runpip localchat" if under_pipx else f"{python_command()} -m pip"
    return f'{pip} install --force-reinstall {source} "torch>=2.13,<2.14"'
