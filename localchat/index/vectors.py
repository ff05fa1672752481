"""Vectors as they are kept: a float32 scale, and then a signed byte for each dimension."""

import numpy as np

from localchat.prompt.words import Scores

_BLOCK = 2048  # vectors that are widened at once


def pack(row: bytes) -> bytes:
    """From a row of `Vectors`."""
    vector = np.frombuffer(row, "<f4")
    scale = max(float(np.abs(vector).max()), 1e-9) / 127
    return b"".join(part.tobytes() for part in (np.array(scale, "<f4"), np.rint(vector / scale).astype(np.int8)))


def packed_size(row: bytes) -> int:
    return 4 + len(row) // 4


def cosines(question: bytes, packed: bytes) -> Scores:
    """Of a row of `Vectors`, with packed vectors that lie end to end."""
    asked = np.frombuffer(question, "<f4")
    vectors = np.frombuffer(packed, [("scale", "<f4"), ("codes", "i1", len(asked))])
    found = np.empty(len(vectors), np.float32)
    for at in range(0, len(vectors), _BLOCK):
        block = vectors[at : at + _BLOCK]
        found[at : at + _BLOCK] = np.einsum("ij,j->i", block["codes"].astype(np.float32), asked) * block["scale"]
    return found


def nearest(question: bytes, rows: list[bytes]) -> float:
    """The highest cosine."""
    return float(cosines(question, b"".join(map(pack, rows))).max())
