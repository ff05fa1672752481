"""The tokens, positions and image embeddings of several steps, laid end to end for one forward pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from localchat.backends.base import Step
from localchat.backends.vision import Grid, Positions


def model_inputs(
    model: Any, steps: Sequence[Step], positions: Mapping[int, Positions], device: str
) -> dict[str, torch.Tensor]:
    """It notes each tile that it ends in that sequence's `positions`."""
    grids = np.concatenate(_same_axes([_place(step, positions[step.sequence]) for step in steps]), axis=1)
    # (1, tokens), or with M-RoPE (3, 1, tokens)
    position_ids = torch.tensor(grids if len(grids) == 1 else grids[:, None], dtype=torch.long, device=device)
    if not any(step.image for step in steps):
        tokens = [token for step in steps for token in step.tokens]
        return {"input_ids": torch.tensor([tokens], device=device), "position_ids": position_ids}
    return _embedded(model, steps, device) | {"position_ids": position_ids}


def _place(step: Step, positions: Positions) -> Grid:
    if step.image:
        return positions.place(step.position, step.image)
    start = positions.at(step.position)
    return np.arange(start, start + len(step.tokens), dtype=np.int32)[None]


def _same_axes(grids: list[Grid]) -> list[Grid]:
    """With M-RoPE, text has the same position on every axis."""
    axes = max(map(len, grids))
    return [grid.repeat(axes // len(grid), axis=0) for grid in grids]


def _embedded(model: Any, steps: Sequence[Step], device: str) -> dict[str, torch.Tensor]:
    # Gemma 4 has a second table, of inputs for each layer, in which an image takes the pad token's row.
    decoder, pad = model.get_decoder(), model.config.pad_token_id or 0
    ids = torch.tensor([[pad if step.image else token for step in steps for token in step.tokens]], device=device)
    embeddings = model.get_input_embeddings()(ids)
    for step, rows in zip(steps, embeddings[0].split([len(step.tokens) for step in steps]), strict=True):
        if step.image:
            rows.copy_(torch.tensor(step.image.embeddings))
    if getattr(decoder, "hidden_size_per_layer_input", 0):
        return {"inputs_embeds": embeddings, "per_layer_inputs": decoder.get_per_layer_inputs(ids)}
    return {"inputs_embeds": embeddings}
