"""The size of each of a model's layers, and which of them fit a GPU."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from localchat.backends.offload import GGUF_EXPERTS, Offload

# For the tensors of both GGUF files and transformers. The first that matches names the part.
_PARTS = {
    "vision": re.compile(r"vision|visual|\b(connector|multi_modal_projector)\."),
    "unused": re.compile(r"audio|^mtp\."),
    "experts": re.compile(rf"{GGUF_EXPERTS}|\.experts\.|_moe\.(in|out)put_linear\."),
    "layer": (_LAYER := re.compile(r"\b(?:blk|layers)\.(\d{1,3})\.")),
    "embedding": re.compile(r"\b(token_embd|embed_tokens)\."),
    "tables": re.compile(r"\b(per_layer_token_embd|embed_tokens_per_layer)\."),
    "head": re.compile(r"^output\.weight|\blm_head\."),
}


def part_of(tensor: str) -> str:
    """Such as "layer 3", "experts 3" or "head"."""
    part = next((part for part, pattern in _PARTS.items() if pattern.search(tensor)), "other")
    layer = _LAYER.search(tensor) if part in ("layer", "experts") else None
    return f"{part} {int(layer[1])}" if layer else part


class Layout(NamedTuple):
    """In bytes."""

    layers: tuple[int, ...] = ()  # without their experts
    experts: tuple[int, ...] = ()
    output: int = 0  # the output layer, and whatever else goes with it
    tables: int = 0  # embeddings that are only looked up, and so need no GPU

    @classmethod
    def of(cls, parts: Mapping[str, int]) -> "Layout":
        """From the size of each `part_of`. A model with no head uses its embedding as one."""
        count = max((int(part.split()[1]) + 1 for part in parts if part.startswith("layer ")), default=0)
        head, embedding = parts.get("head", 0), parts.get("embedding", 0)
        return cls(
            layers=tuple(parts.get(f"layer {layer}", 0) for layer in range(count)),
            experts=tuple(parts.get(f"experts {layer}", 0) for layer in range(count)),
            output=(head or embedding) + parts.get("other", 0),
            tables=(embedding if head else 0) + parts.get("tables", 0),
        )

    def scaled(self, factor: float) -> "Layout":
        layers, experts = (tuple(round(size * factor) for size in sizes) for sizes in (self.layers, self.experts))
        return Layout(layers, experts, round(self.output * factor), round(self.tables * factor))

    def offloads(self) -> Iterator[Offload]:
        """From the most on the GPU to the least. Experts leave it first, since a token reads only a few of them."""
        count, has_experts = len(self.layers), any(self.experts)
        for without_experts in range(count * has_experts):
            yield Offload(count, count, without_experts)
        for gpu_layers in range(count, 0, -1):
            yield Offload(count, gpu_layers, gpu_layers * has_experts)

    def on_gpu(self, offload: Offload) -> int:
        return self.output + sum(self.layers[offload.cpu_layers :]) + sum(self.experts[offload.cpu_experts.stop :])
