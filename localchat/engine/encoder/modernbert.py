"""ModernBERT's forward pass in numpy, for short texts that are pooled by their first token."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from localchat.engine.encoder.linear import Linear
from localchat.models.convert.checkpoint import Floats, StoredTensor

MAX_TOKENS = 256


class Config(Struct):
    """It does not decode for a model that this file cannot run."""

    model_type: Literal["modernbert"]
    hidden_activation: Literal["silu"]
    hidden_size: int
    num_attention_heads: int
    num_hidden_layers: int
    global_attn_every_n_layers: int
    local_attention: int
    global_rope_theta: float
    local_rope_theta: float
    norm_eps: float
    cls_token_id: int
    sep_token_id: int


class _Positions(NamedTuple):
    cos: Floats  # (tokens, 1, 1, head size)
    sin: Floats
    mask: Floats  # (tokens, tokens), added to the scores


class _Layer(NamedTuple):
    attention_norm: Floats | None
    qkv: Linear
    out: Linear
    mlp_norm: Floats
    up: Linear
    gate: Linear
    down: Linear
    positions: _Positions


class ModernBert:
    def __init__(self, config: Config, tensors: dict[str, StoredTensor], linear: Callable[[Floats], Linear]) -> None:
        def read(name: str) -> Floats:
            return tensors[f"{name}.weight"].rows(0, tensors[f"{name}.weight"].shape[0])

        def layer(index: int) -> _Layer:
            name = f"layers.{index}"
            up, gate = map(linear, np.split(read(f"{name}.mlp.Wi"), 2))
            qkv, out, down = (linear(read(f"{name}.{part}")) for part in ("attn.Wqkv", "attn.Wo", "mlp.Wo"))
            positions = local if index % config.global_attn_every_n_layers else whole
            attention_norm = read(f"{name}.attn_norm") if index else None
            return _Layer(attention_norm, qkv, out, read(f"{name}.mlp_norm"), up, gate, down, positions)

        self._config = config
        size = config.hidden_size // config.num_attention_heads
        whole = _positions(size, config.global_rope_theta, MAX_TOKENS)
        local = _positions(size, config.local_rope_theta, config.local_attention // 2)
        self._vocabulary = tensors["embeddings.tok_embeddings.weight"]  # most of the model, so it stays on disk
        self._first_norm, self._final_norm = read("embeddings.norm"), read("final_norm")
        self._layers = [layer(index) for index in range(config.num_hidden_layers)]

    def embed(self, texts: list[list[int]]) -> Floats:
        """A unit vector for each text. The texts lie end to end, and are parted only for attention."""
        texts = [[self._config.cls_token_id, *ids[: MAX_TOKENS - 2], self._config.sep_token_id] for ids in texts]
        bounds = np.cumsum([0, *map(len, texts)])
        x = self._norm(self._vocabulary.gather([token for ids in texts for token in ids]), self._first_norm)
        for layer in self._layers:
            qkv = layer.qkv(x if layer.attention_norm is None else self._norm(x, layer.attention_norm))
            x += layer.out(np.concatenate([self._attend(qkv[a:b], layer.positions) for a, b in pairwise(bounds)]))
            if layer is self._layers[-1]:
                x = x[bounds[:-1]]
            normed = self._norm(x, layer.mlp_norm)
            x += layer.down(_silu_times(layer.up(normed), layer.gate(normed)))
        x = self._norm(x, self._final_norm)
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        return x

    def _attend(self, qkv: Floats, positions: _Positions) -> Floats:
        tokens = len(qkv)
        parts = qkv.reshape(tokens, 3, self._config.num_attention_heads, -1)
        qk = parts[:, :2]
        qk = qk * positions.cos[:tokens] + np.roll(qk, qk.shape[-1] // 2, -1) * positions.sin[:tokens]
        scores = qk[:, 1].transpose(1, 0, 2) @ qk[:, 0].transpose(1, 2, 0)  # (heads, keys, queries)
        scores += positions.mask[:tokens, :tokens]
        scores -= scores.max(1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(1, keepdims=True)
        mixed: Floats = scores.transpose(0, 2, 1) @ parts[:, 2].transpose(1, 0, 2)
        return mixed.transpose(1, 0, 2).reshape(tokens, -1)

    def _norm(self, x: Floats, weight: Floats) -> Floats:
        out: Floats = x - x.mean(1, keepdims=True)
        out *= (np.einsum("ij,ij->i", out, out) / out.shape[1] + self._config.norm_eps)[:, None] ** -0.5
        out *= weight
        return out


def _positions(size: int, theta: float, reach: int) -> _Positions:
    """The rotation also scales the scores, half through the queries and half through the keys."""
    at = np.arange(MAX_TOKENS)
    angles = at[:, None, None, None] * theta ** (-np.arange(0, size, 2) / size)
    cos, sin = np.cos(angles) * size**-0.25, np.sin(angles) * size**-0.25
    mask = np.where(abs(at[:, None] - at) <= reach, 0, -np.inf)
    return _Positions(*(a.astype(np.float32) for a in (np.tile(cos, 2), np.concatenate((-sin, sin), -1), mask)))


def _silu_times(x: Floats, gate: Floats) -> Floats:
    """By x * sigmoid(x) = x/2 * (1 + tanh(x/2)), which cannot overflow. In place: this is most of the elements."""
    x *= 0.5
    gate *= x
    np.tanh(x, out=x)
    x += 1
    x *= gate
    return x
