"""One sequence's KV cache, in transformers' own cache classes."""

from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

_GROWTH = 64  # tokens. Every cached sequence holds this much in reserve, outside the window


class GrowingLayer(DynamicLayer):  # type: ignore[misc]
    """Appends in place. The stock layer copies all of its keys and values for every token."""

    keys: torch.Tensor  # (1, heads, length, head_dim): a view of the start of a buffer
    values: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self._buffers: list[torch.Tensor] = []

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any) -> tuple[Any, Any]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        start = self.get_seq_length()
        end = start + key_states.shape[-2]
        if not self._buffers or end > self._buffers[0].shape[-2]:
            self._buffers = [
                _with_room(old, new, start, end + _GROWTH)
                for old, new in ((self.keys, key_states), (self.values, value_states))
            ]
        keys, values = self._buffers
        keys[:, :, start:end] = key_states
        values[:, :, start:end] = value_states
        self.keys, self.values = keys[:, :, :end], values[:, :, :end]
        return self.keys, self.values

    def truncate(self, length: int) -> None:
        if length < self.get_seq_length():
            self.keys, self.values = self.keys[:, :, :length], self.values[:, :, :length]


class SlidingLayer(DynamicSlidingWindowLayer):  # type: ignore[misc]
    """Can remove tokens of its last step. The stock layer still has the keys and values for that, under its views."""

    _last: tuple[Any, Any]
    cumulative_length: int

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any) -> tuple[Any, Any]:
        keys, values = self._last = super().update(key_states, value_states)
        return keys, values

    def truncate(self, length: int) -> None:
        if (removed := self.cumulative_length - length) > 0:
            self.keys, self.values = (last[:, :, :-removed][:, :, 1 - self.sliding_window :] for last in self._last)
            self.cumulative_length = length


def _with_room(old: torch.Tensor, like: torch.Tensor, length: int, room: int) -> torch.Tensor:
    buffer = like.new_empty((*like.shape[:2], room, like.shape[-1]))
    if length:
        buffer[:, :, :length] = old
    return buffer


def new_cache(config: Any) -> Any:
    cache = DynamicCache(config=config)
    cache.layers = [_own_layer(layer) for layer in cache.layers]
    return cache


def _own_layer(layer: Any) -> Any:
    if type(layer) is DynamicSlidingWindowLayer:
        return SlidingLayer(layer.sliding_window)
    return GrowingLayer() if type(layer) is DynamicLayer else layer


def attention_layers(cache: Any) -> list[GrowingLayer | SlidingLayer]:
    return [layer for layer in cache.layers if isinstance(layer, GrowingLayer | SlidingLayer)]


def growing_layers(cache: Any) -> list[GrowingLayer]:
    return [layer for layer in cache.layers if isinstance(layer, GrowingLayer)]


def get_state(cache: Any, whole: bool) -> list[dict[str, Any]]:
    """Each layer's state as plain values. Unless `whole`, layers that can be rewound are left empty."""
    states: list[dict[str, Any]] = []
    for layer in cache.layers:
        if not isinstance(layer, GrowingLayer):
            states.append({name: _compact(value) for name, value in vars(layer).items() if name != "_last"})
        elif whole and layer.is_initialized:
            states.append({"keys": _compact(layer.keys), "values": _compact(layer.values)})
        else:
            states.append({})
    return states


def set_state(cache: Any, states: list[dict[str, Any]]) -> None:
    for layer, state in zip(cache.layers, states, strict=True):
        if not isinstance(layer, GrowingLayer):
            vars(layer).update(state)
        elif state:
            layer.update(state["keys"], state["values"])


def _compact(value: Any) -> Any:
    """Saving a view would save all of the tensor under it."""
    return value.clone() if isinstance(value, torch.Tensor) else value
