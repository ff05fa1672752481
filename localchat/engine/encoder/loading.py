"""Opens a recall model on numpy, if it is of the one kind that runs there."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from localchat.backends.kernels.library import Kernels, UnavailableError, find_kernels
from localchat.engine.encoder.bpe import RankedBpe
from localchat.engine.encoder.linear import linear
from localchat.engine.encoder.modernbert import MAX_TOKENS, Config, ModernBert
from localchat.messages import Vectors
from localchat.models.convert.checkpoint import read_tensors


class _Pooling(msgspec.Struct):
    pooling_mode_cls_token: bool = False
    pooling_mode: str = ""


class SentenceEncoder:
    window = MAX_TOKENS

    def __init__(self, tokenizer: RankedBpe, model: ModernBert, kernels: Kernels | None) -> None:
        self._tokenizer, self._model, self.kernels = tokenizer, model, kernels

    def embed(self, inputs: list[str | list[int]]) -> Vectors:
        texts = [self._tokenizer.encode(item) if isinstance(item, str) else item for item in inputs]
        return Vectors([row.astype("<f4").tobytes() for row in self._model.embed(texts)], sum(map(len, texts)))


def open_encoder(folder: Path, threads: int, own_kernels: bool) -> SentenceEncoder | None:
    try:
        config = msgspec.json.decode((folder / "config.json").read_bytes(), type=Config)
        pooling = msgspec.json.decode((folder / "1_Pooling" / "config.json").read_bytes(), type=_Pooling)
        tokenizer = RankedBpe.read(folder / "tokenizer.json")
    except (OSError, ValueError):  # torch runs it, or says what is wrong with it
        return None
    tensors = read_tensors(folder)
    is_plain = "final_norm.weight" in tensors and not any(name.endswith(".bias") for name in tensors)
    if not (tokenizer and is_plain and (pooling.pooling_mode_cls_token or pooling.pooling_mode == "cls")):
        return None
    kernels = None
    with suppress(UnavailableError):
        if kernels := find_kernels() if own_kernels else None:
            kernels.set_threads(threads)
    return SentenceEncoder(tokenizer, ModernBert(config, tensors, partial(linear, kernels=kernels)), kernels)
