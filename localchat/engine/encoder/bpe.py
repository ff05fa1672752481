"""Byte-pair encoding for a vocabulary whose ids are the order of its merges, as tiktoken's are.

The tokenizers library needs 1.7 s and 300 MB to load the recall model's 400,000 merges, and this needs none of them.
"""

import math
from pathlib import Path
from typing import Any

import msgspec
import tokenizers
from msgspec import Struct

_MAX_WORD = 256  # bytes. Merging is quadratic, and no word or Chinese clause is longer


class _Model(Struct):
    vocab: dict[str, int] | list[Any]
    ignore_merges: bool = False


class _TokenizerFile(Struct):
    model: _Model
    normalizer: Any = None
    pre_tokenizer: Any = None


class RankedBpe:
    def __init__(self, ranks: dict[str, int], pre_tokenizer: Any) -> None:
        self._ranks = ranks
        empty = {"pre_tokenizer": pre_tokenizer, "model": {"type": "BPE", "vocab": {}, "merges": []}}
        self._words = tokenizers.Tokenizer.from_buffer(msgspec.json.encode(empty)).pre_tokenizer.pre_tokenize_str

    @classmethod
    def read(cls, path: Path) -> "RankedBpe | None":
        """None for another kind of tokenizer. Those converted from tiktoken are the ones that ignore merges."""
        file = msgspec.json.decode(path.read_bytes(), type=_TokenizerFile)
        if file.model.ignore_merges and isinstance(file.model.vocab, dict) and not file.normalizer:
            return cls(file.model.vocab, file.pre_tokenizer)
        return None

    def encode(self, text: str) -> list[int]:
        words = (word[at : at + _MAX_WORD] for word, _ in self._words(text) for at in range(0, len(word), _MAX_WORD))
        return [self._ranks[part] for word in words for part in self._merged(word)]

    def _merged(self, word: str) -> list[str]:
        parts = [word] if word in self._ranks else [byte for byte in word if byte in self._ranks]  # some are missing
        while len(parts) > 1:
            rank, at = min((self._ranks.get(parts[i] + parts[i + 1], math.inf), i) for i in range(len(parts) - 1))
            if rank == math.inf:
                break
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        return parts
