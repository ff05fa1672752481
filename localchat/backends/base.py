"""The interface between the generation loop and a loaded model."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from localchat.backends.kernels.library import Kernels
from localchat.backends.limits import PLAIN_SEQUENCES, STATEFUL_SEQUENCES
from localchat.backends.offload import Offload
from localchat.backends.vision import ImageEncoder, TileRows
from localchat.messages import Sampling
from localchat.prompt.tokenizer import Tokenizer

Logits = NDArray[np.float32]


class BackendSetup(NamedTuple):
    """One way to load a model."""

    device: str
    dtype: str = ""  # of the activations; a GGUF file decides for itself
    kernels: Kernels | None = None  # localchat's own, on the CPU
    mtp: bool = False  # load the MTP head too, which the model must have
    offload: Offload | None = None  # None puts the whole model on `device`

    def __str__(self) -> str:
        return f"{self.device} in {self.dtype}" if self.dtype else self.device


class Step(NamedTuple):
    """Append `tokens` to a sequence, and return the logits that follow the last `logits` of them."""

    sequence: int
    tokens: Sequence[int]
    position: int  # how many tokens the sequence holds before these
    logits: int
    image: TileRows | None = None  # then all of `tokens` are placeholders, and the model is given these instead


def split_logits(rows: Logits, steps: Sequence[Step]) -> list[Logits]:
    ends = itertools.accumulate(step.logits for step in steps)
    return [rows[end - step.logits : end] for step, end in zip(steps, ends, strict=True)]


@dataclass(frozen=True)
class ModelText:
    """What a model's files say about its text."""

    tokenizer: Tokenizer
    template: str | None
    sampling: Sampling
    suppressed: frozenset[int] = frozenset()  # tokens that its makers say must never be sampled


class DraftContext(NamedTuple):
    """A reply that is to be drafted for."""

    sequence: int  # it holds all of `tokens` but the last
    tokens: list[int]  # the prompt, then the reply so far
    public: bool  # it is the API server's
    alone: bool  # no other reply is under way
    room: int  # tokens that it may still take


class DraftPredictor(Protocol):
    """Proposes draft tokens for speculative decoding: a draft model, or the model's own MTP head."""

    def pending_tokens(self, context: DraftContext) -> int:
        """How many tokens `start` would have to process."""

    def start(self, context: DraftContext) -> Logits | None:
        """For the token after the context's, if it can tell. Logits are valid until the next call."""

    def extend(self, token: int) -> Logits:
        """For the token after this draft token. At most MAX_STEP_LOGITS follow a `start`."""


class Backend(ABC):
    """Runs tokens for numbered sequences, which share one context window. Used from one thread."""

    text: ModelText
    window: int
    vocab_size: int
    can_batch: bool  # several sequences in one call cost less than one call each
    can_rewind: bool  # to any length. Otherwise only to 0, or to a checkpoint
    can_roll_back = False  # without can_rewind: `rewind` can still remove tokens of the last `run`, right after it
    can_shift: bool  # by the model's design; the self-test has the last word
    mtp_head: DraftPredictor | None = None
    warnings: Sequence[str] = ()  # for the user, about slower paths that the load fell back to

    @property
    def sequences(self) -> int:
        return PLAIN_SEQUENCES if self.can_rewind else STATEFUL_SEQUENCES

    @property
    def drafts_need_checkpoint(self) -> bool:
        return not (self.can_rewind or self.can_roll_back)

    @abstractmethod
    def run(self, steps: Sequence[Step]) -> list[Logits]:
        """One (logits, vocab) array a step, valid until the next call. MAX_STEP_* bound a call's totals."""

    @abstractmethod
    def open_encoder(self, path: Path) -> ImageEncoder:
        """From a GGUF projector, or a folder with the vision weights. Safe on any thread. `close` closes it too."""

    @abstractmethod
    def rewind(self, sequence: int, length: int) -> None:
        """Keep only the first `length` tokens, which never end inside a tile."""

    @abstractmethod
    def shift(self, sequence: int, start: int, end: int) -> None:
        """Remove the positions [start, end), and move what follows down to `start`."""

    @abstractmethod
    def fork(self, source: int, target: int, length: int) -> None:
        """Start the empty `target` with a prefix of `source`. Needs can_rewind. Neither may then shift that prefix."""

    @abstractmethod
    def checkpoint(self, sequence: int) -> bytes:
        """The part of a sequence's state that cannot be rewound."""

    @abstractmethod
    def restore(self, sequence: int, checkpoint: bytes, length: int) -> None:
        """Go back to a checkpoint that was taken at `length` tokens, which must still start the sequence."""

    @abstractmethod
    def save(self, sequence: int, path: Path) -> None:
        """Write a sequence's whole state. Raises OSError."""

    @abstractmethod
    def load(self, sequence: int, path: Path) -> bool:
        """Fill an empty sequence from `save`'s file. On False it is still empty."""

    @abstractmethod
    def close(self) -> None:
        """Give the memory back."""
