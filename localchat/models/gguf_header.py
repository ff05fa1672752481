"""Reads a GGUF file's header in bounded time and memory. The gguf package takes seconds, and trusts every count."""

import math
import mmap
import struct
from collections import Counter

from msgspec import Struct

from localchat.errors import ModelError
from localchat.models.layout import part_of

MAX_KEYS = 2048
MAX_TENSORS = 2**16
MAX_STRINGS = 2**22  # in all arrays together; the largest vocabularies, with their merges, have under a million
_KEPT_ITEMS = 512  # one for each layer, at llama.cpp's limit
_KEPT_BYTES = 256
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
# ggml's tensor types: name, values in a block, bytes in a block.
TENSOR_TYPES = {
    0: ("f32", 1, 4), 1: ("f16", 1, 2), 2: ("q4_0", 32, 18), 3: ("q4_1", 32, 20), 6: ("q5_0", 32, 22),
    7: ("q5_1", 32, 24), 8: ("q8_0", 32, 34), 10: ("q2_k", 256, 84), 11: ("q3_k", 256, 110), 12: ("q4_k", 256, 144),
    13: ("q5_k", 256, 176), 14: ("q6_k", 256, 210), 16: ("iq2_xxs", 256, 66), 17: ("iq2_xs", 256, 74),
    18: ("iq3_xxs", 256, 98), 19: ("iq1_s", 256, 50), 20: ("iq4_nl", 32, 18), 21: ("iq3_s", 256, 110),
    22: ("iq2_s", 256, 82), 23: ("iq4_xs", 256, 136), 24: ("i8", 1, 1), 25: ("i16", 1, 2), 26: ("i32", 1, 4),
    27: ("i64", 1, 8), 28: ("f64", 1, 8), 29: ("iq1_m", 256, 56), 30: ("bf16", 1, 2), 34: ("tq1_0", 256, 54),
    35: ("tq2_0", 256, 66), 39: ("mxfp4", 32, 17), 40: ("nvfp4", 64, 36), 41: ("q1_0", 128, 18), 42: ("q2_0", 64, 18),
    43: ("f8_e4m3", 1, 1),
}  # fmt: skip


class FormatError(Exception):
    """Raised where the file's name is not known. `clause` completes a sentence that starts with that name."""

    def __init__(self, clause: str) -> None:
        super().__init__(clause)
        self.clause = clause

    def for_file(self, name: object, hint: str) -> ModelError:
        return ModelError(f"{name} {self.clause}.", hint)


class CutOffError(FormatError):
    def __init__(self) -> None:
        super().__init__("is cut off, or damaged")


class Header(Struct):
    values: dict[str, int | str | list[int]] = {}  # whole numbers, and short strings and lists; floats are not needed
    lengths: dict[str, int] = {}  # of every string and array, kept or not
    parameters: int = 0
    bytes_by_type: dict[str, int] = {}
    bytes_by_part: dict[str, int] = {}
    has_mtp_tensors: bool = False
    tensor_count: int = 0


def read_header(data: bytes | mmap.mmap) -> Header:
    """The header of a whole file, checked against the file's length."""
    reader = _Reader(data)
    reader.read_tensors(reader.read_metadata())
    return reader.header


def read_start(data: bytes) -> Header:
    """As much of the metadata as a file's first bytes hold."""
    reader = _Reader(data)
    try:
        reader.read_metadata()
    except CutOffError:
        if not reader.header.values:
            raise
    return reader.header


class _Reader:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.header = Header()
        self._data = data
        self._at = 0
        self._strings_left = MAX_STRINGS

    def read_metadata(self) -> int:
        """Returns the number of tensors."""
        if self._data[:4] != b"GGUF":
            raise FormatError("is not a GGUF file")
        _, version, tensors, keys = self._unpack("IIQQ")
        if version not in (2, 3):
            raise FormatError(f"has GGUF version {version}, and only little-endian versions 2 and 3 can be loaded")
        if keys > MAX_KEYS or tensors > MAX_TENSORS:
            raise FormatError(f"is damaged: it claims {keys:,} keys and {tensors:,} tensors")
        self.header.tensor_count = tensors
        for _ in range(keys):
            key, _ = self._string()
            self._value(key, self._unpack("I")[0])
        return tensors

    def read_tensors(self, count: int) -> None:
        sizes: Counter[str] = Counter()
        parts: Counter[str] = Counter()
        end = 0
        for _ in range(count):
            tensor, _ = self._string()
            self.header.has_mtp_tensors |= tensor.endswith(".nextn.eh_proj.weight")
            (rank,) = self._unpack("I")
            if rank > 4:
                raise FormatError(f"is damaged: it has a tensor of {rank:,} dimensions")
            *shape, kind, offset = self._unpack(f"{rank}QIQ")
            if kind not in TENSOR_TYPES:
                raise FormatError(f"has a tensor of type {kind}, which this version of llama.cpp cannot load")
            name, block, block_bytes = TENSOR_TYPES[kind]
            size = math.prod(shape) // block * block_bytes
            self.header.parameters += math.prod(shape)
            sizes[name] += size
            parts[part_of(tensor)] += size
            end = max(end, offset + size)
        alignment = self.header.values.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise FormatError("is damaged: its alignment is not a positive number")
        if count:
            self._skip(-self._at % alignment + max(end, sizes.total()))
        self.header.bytes_by_type, self.header.bytes_by_part = dict(sizes), dict(parts)

    def _value(self, key: str, kind: int) -> None:
        if kind == _STRING:
            self.header.values[key], self.header.lengths[key] = self._string()
        elif kind == _ARRAY:
            self._array(key, *self._unpack("IQ"))
        elif isinstance(number := self._unpack(_code(kind))[0], int):
            self.header.values[key] = int(number)

    def _array(self, key: str, kind: int, count: int) -> None:
        self.header.lengths[key] = count
        if kind == _STRING:
            self._skip_strings(count)
        elif count <= _KEPT_ITEMS and _code(kind) not in "fd":
            self.header.values[key] = [int(item) for item in self._unpack(f"{count}{_code(kind)}")]
        else:
            self._skip(count * struct.calcsize(_code(kind)))

    def _skip_strings(self, count: int) -> None:
        self._strings_left -= count
        if self._strings_left < 0:
            raise FormatError(f"is damaged: it claims a list of {count:,} strings")
        data, at, length_at = self._data, self._at, struct.Struct("<Q").unpack_from
        try:
            for _ in range(count):  # nearly all of a header's time is spent here
                at += 8 + length_at(data, at)[0]
        except (struct.error, OverflowError):
            raise CutOffError from None
        self._skip(at - self._at)

    def _string(self) -> tuple[str, int]:
        """Its start, and its whole length."""
        (length,) = self._unpack("Q")
        start = self._skip(length)
        return self._data[start : start + min(length, _KEPT_BYTES)].decode(errors="replace"), length

    def _unpack(self, codes: str) -> tuple[int, ...]:
        return struct.unpack_from(f"<{codes}", self._data, self._skip(struct.calcsize(f"<{codes}")))

    def _skip(self, size: int) -> int:
        """Returns where the skipped bytes start."""
        if self._at + size > len(self._data):
            raise CutOffError
        self._at += size
        return self._at - size


def _code(kind: int) -> str:
    if kind not in _NUMBERS:
        raise FormatError(f"is damaged: it has a value of the unknown type {kind}")
    return _NUMBERS[kind]
