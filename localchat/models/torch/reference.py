"""What a full-size model predicts, in float32 arithmetic, without a float32 copy of its weights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from localchat.backends.torch.weights import load_full, load_text
from localchat.errors import ModelError
from localchat.messages import Progress
from localchat.models.broken import recording_self_test
from localchat.models.isolated import work_threads
from localchat.models.weights import examine

_BLOCK_VALUES = 2**23


@torch.inference_mode()
def write_logprobs(source: Path, text: str, limit: int, target: Path, report: Callable[[Progress], None]) -> list[int]:
    """Save a (tokens, vocab) array for the first `limit` tokens of `text`, and return those tokens."""
    torch.set_num_threads(work_threads())
    with recording_self_test(examine(source).spec(str(source)), decisive=True):
        tokenizer = load_text(source).tokenizer
        tokens = tokenizer.encode_prompt(tokenizer.bos + text if tokenizer.adds_bos else text)[:limit]
        logits = _logits(source, tokens, report)
        if not (best := logits.amax(-1, keepdim=True)).isfinite().all():
            raise ModelError(
                "The full-size model's logits were not numbers.", "Choose another copy of it, or another model."
            )
    # With the best token at 0, float16 is most exact where the probability is.
    np.save(target, logits.sub_(best).half().numpy())
    return tokens


def _logits(source: Path, tokens: list[int], report: Callable[[Progress], None]) -> torch.Tensor:
    model = load_full(source, "auto")
    linears = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    for index, linear in enumerate(linears):
        progress = Progress("checking quality: the original", index, len(linears))
        linear.forward = partial(_wide_linear, linear, partial(report, progress))  # type: ignore[method-assign]
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.register_forward_hook(lambda _module, _inputs, output: output.float())
        elif not isinstance(module, torch.nn.Linear):
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.float()
    logits: torch.Tensor = model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0]
    return logits


def _wide_linear(linear: torch.nn.Linear, started: Callable[[], None], inputs: torch.Tensor) -> torch.Tensor:
    started()
    blocks = linear.weight.split(max(_BLOCK_VALUES // linear.in_features, 1))
    outputs = torch.cat([inputs.float() @ block.float().T for block in blocks], dim=-1)
    return outputs if linear.bias is None else outputs + linear.bias.float()
