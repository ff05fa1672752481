"""What a full-size model predicts, in float32 arithmetic, without a float32 copy of its weights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from localchat.backends.torch.weights import load_full, load_text
from localchat.messages import Progress
from localchat.models.isolated import work_threads

_BLOCK_VALUES = 2**23


@torch.inference_mode()
def write_logprobs(source: Path, text: str, limit: int, target: Path, report: Callable[[Progress], None]) -> list[int]:
    """Save a (tokens, vocab) array for the first `limit` tokens of `text`, and return those tokens."""
    torch.set_num_threads(work_threads())
    tokenizer = load_text(source).tokenizer
    tokens = tokenizer.encode_prompt(tokenizer.bos + text if tokenizer.adds_bos else text)[:limit]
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
    logits = model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0]
    # With the best token at 0, float16 is most exact where the probability is.
    np.save(target, logits.sub_(logits.amax(-1, keepdim=True)).half().numpy())
    return tokens


def _wide_linear(linear: torch.nn.Linear, started: Callable[[], None], inputs: torch.Tensor) -> torch.Tensor:
    started()
    blocks = linear.weight.split(max(_BLOCK_VALUES // linear.in_features, 1))
    outputs = torch.cat([inputs.float() @ block.float().T for block in blocks], dim=-1)
    return outputs if linear.bias is None else outputs + linear.bias.float()
