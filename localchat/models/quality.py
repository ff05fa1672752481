"""Compares quantized weights with their original, before they are listed."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from localchat import hardware
from localchat.backends import loading
from localchat.backends.base import Step
from localchat.backends.folder_text import read_text
from localchat.backends.limits import MAX_STEP_LOGITS
from localchat.config import load_settings
from localchat.errors import ModelError
from localchat.messages import ModelSpec, Notice, Progress
from localchat.models.isolated import run_isolated, work_threads
from localchat.models.memory import footprint_of
from localchat.models.quants import bits_per_weight
from localchat.models.records import QuantQuality
from localchat.models.weights import Weights, examine

TEXT_TOKENS = 384
# Each tells some of llama.cpp's ways of splitting text from the others.
PROBES = (
    "Hello, world! It's 2024, and I'LL pay $1234567.89 for camelCase.",
    "def f(x):\n    return x**2  # squared\n\n\tprint(f(10))\r\n",
    "naïve café, Привет, 你好，世界, नमस्ते 🙂",
    "a/b;\n/c   three spaces\n\n\nend ",
)
_REFERENCE_BYTES = 15 * 10**8  # besides the original weights, which stay mapped from their files


def check(
    original: Weights, made: Path, quant: str, report: Callable[[Progress | Notice], None]
) -> QuantQuality | None:
    """Raises a ModelError if the weights are broken. None if memory is too short to run them."""
    weights = examine(made)
    model, source = weights.spec(quant), Path(original.path)
    if model.backend == "gguf":
        run_isolated(f"{__name__}:probe_tokenizer", source, model, phase="checking the tokenizer", report=report)
    if max(footprint_of(weights, _device()).total(TEXT_TOKENS), _REFERENCE_BYTES) > hardware.free_memory():
        unknown = "Too little memory is free to compare the result with the original, so its loss is unknown."
        report(Notice(unknown, detail=True))
        return None
    measured = measure(original, model, made.parent, report)
    if not measured.kl <= (limit := kl_limit(quant)):
        raise ModelError(
            f"The {quant} weights came out too far from the original (KL {measured.kl:.2f}, over the limit of "
            f"{limit}), and were deleted.",
            "Use a type with more bits, or a ready GGUF of this model.",
        )
    return measured


def kl_limit(quant: str) -> float:
    """Well over what rounding costs a small model, and under what one misplaced tensor does."""
    bits = bits_per_weight(quant)
    return 0.15 if bits >= 8 else 1.0 if bits > 4.3 else 2.5


def measure(original: Weights, model: ModelSpec, scratch: Path, report: Callable[[Progress], None]) -> QuantQuality:
    """Each model runs in a process of its own, so that the two are never in memory together."""
    text = Path(__file__).with_name("quality.txt").read_text("utf-8")
    length = min(TEXT_TOKENS, original.shape.max_window)
    with tempfile.TemporaryDirectory(prefix=".check-", dir=scratch, ignore_cleanup_errors=True) as folder:
        reference = Path(folder) / "logprobs.npy"
        arguments = Path(original.path), text, length, reference
        writer = "localchat.models.torch.reference:write_logprobs"
        tokens = run_isolated(
            writer, *arguments, phase="checking quality: the original", report=report, backend="torch"
        )
        measured: QuantQuality = run_isolated(
            f"{__name__}:compare",
            model,
            tokens,
            reference,
            phase="checking quality: the quantized model",
            report=report,
            backend=model.backend,
        )
    return measured


def probe_tokenizer(source: Path, model: ModelSpec, _report: Callable[[Progress], None]) -> None:
    wanted, made = read_text(source).tokenizer, loading.open_text(model).tokenizer
    for probe in (*PROBES, f"a{wanted.eos}"):
        if made.encode_prompt(probe) != wanted.encode_prompt(probe):
            raise ModelError(
                f"The converted tokenizer splits {probe!r} differently from the original, so the result was deleted.",
                "Use the tag :int8 or :int4, which keep the model's own tokenizer, or a ready GGUF.",
            )


def compare(model: ModelSpec, tokens: list[int], reference: Path, report: Callable[[Progress], None]) -> QuantQuality:
    """Mean KL(original || model) over the text's positions, and the share at which both favour the same token."""
    backend = loading.open_backend(model, loading.setups(model, _device())[0], len(tokens), work_threads())
    expected = np.load(reference, mmap_mode="r")
    kl, agreed = 0.0, 0
    for start in range(0, len(tokens), MAX_STEP_LOGITS):
        report(Progress("checking quality: the quantized model", start, len(tokens), "tokens"))
        step = tokens[start : start + MAX_STEP_LOGITS]
        (logits,) = backend.run([Step(0, step, start, len(step))])
        for wanted, got in zip(map(_logprobs, expected[start:]), map(_logprobs, logits), strict=False):
            kl += float(np.exp(wanted) @ (wanted - got))
            agreed += int(wanted.argmax() == got.argmax())
    return QuantQuality(round(kl / len(tokens), 6), round(agreed / len(tokens), 4))


def _device() -> str:
    """Unless one is asked for, the CPU: a fault of a GPU or its driver would be blamed on the weights."""
    return (load_settings().device or "auto").replace("auto", "cpu")


def _logprobs(row: NDArray[np.floating]) -> NDArray[np.float64]:
    """Floored, since some models give unused tokens minus infinity."""
    shifted = np.maximum(row.astype(np.float64) - row.max(), -100)
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))
