"""Finds the build of the kernels that this CPU runs, and declares its interface, which is in src/kernels.h."""

import ctypes
import os
from ctypes import POINTER, Structure, c_bool, c_float, c_int, c_int64, c_void_p
from enum import IntEnum
from functools import cache

from localchat.backends.kernels.build import FAILURE, INSTRUCTION_SETS, is_x86, library_path

CHOICE_VARIABLE = "LOCALCHAT_INSTRUCTION_SET"
HEAD_SIZES = (64, 128, 192, 256)

Dtype = IntEnum("Dtype", "FLOAT32 FLOAT16 BFLOAT16", start=0)
Format = IntEnum("Format", "Q8_0 Q4_0 Q4_K Q5_K Q6_K INT8 INT4", start=0)


class PackedMatrix(Structure):
    _fields_ = (("data", c_void_p), ("row_scales", c_void_p), ("format", c_int), ("rows", c_int), ("columns", c_int))


class Heads(Structure):
    _fields_ = (("data", c_void_p), ("token_stride", c_int64), ("head_stride", c_int64))


class Attention(Structure):
    _fields_ = (
        *((name, Heads) for name in ("queries", "keys", "values", "out")),
        *((name, c_int) for name in ("dtype", "cache_dtype", "tokens", "length", "heads", "kv_heads", "head_size")),
        ("scale", c_float),
        ("window", c_int),
        ("mask", c_void_p),
        ("cells", c_void_p),
    )


class UnavailableError(Exception):
    """The kernels cannot be used here, which is no failure. `reason` completes "They are not used, as ..."."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Kernels:
    def __init__(self, name: str) -> None:
        self.name, self.path = name, library_path(name)
        library = ctypes.CDLL(str(self.path))

        def declare(function: str, result: type | None, *arguments: type) -> "ctypes._CFunctionType":
            return ctypes.CFUNCTYPE(result, *arguments)((f"lc_{function}", library))

        matrix = POINTER(PackedMatrix)
        self.supported = declare("supported", c_bool)
        self.set_threads = declare("set_threads", None, c_int)
        self.pack = declare("pack", c_bool, matrix, c_bool)
        self.read_row = declare("read_row", None, matrix, c_int, c_void_p)
        self.matmul = declare("matmul", c_bool, matrix, c_void_p, c_void_p, c_int, c_int)
        self.attention = declare("attention", c_bool, POINTER(Attention))
        self.ggml_device = declare("ggml_device", c_void_p, c_void_p)


def find_kernels() -> Kernels:
    """The fastest build that runs here, unless the environment names another."""
    runnable, wanted = runnable_builds(), os.environ.get(CHOICE_VARIABLE)
    if wanted and wanted not in runnable:
        raise UnavailableError(f"{CHOICE_VARIABLE} is {wanted}, and this CPU runs only {', '.join(runnable)}")
    return runnable[wanted or next(iter(runnable))]


@cache
def runnable_builds() -> dict[str, Kernels]:
    if not is_x86():
        raise UnavailableError("they are for x86-64 CPUs")
    if FAILURE.exists():
        raise UnavailableError(f"they did not compile when localchat was installed (see {FAILURE})")
    try:
        builds = {name: kernels for name in INSTRUCTION_SETS if (kernels := Kernels(name)).supported()}
    except OSError as error:
        raise UnavailableError(f"they do not load ({error}), which installing localchat again should fix") from None
    if not builds:
        raise UnavailableError("this CPU has no AVX2")
    return builds
