"""How a model's layers are divided between a GPU and the CPU."""

from typing import NamedTuple

# In their tensors' names. A shared expert, which every token reads, is "shexp".
GGUF_EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch)?exps\."


class Offload(NamedTuple):
    """The last `gpu_layers` are on the GPU, each with its cache, and so is the output layer."""

    layers: int
    gpu_layers: int
    cpu_expert_layers: int = 0  # the first so many of those on the GPU leave their experts on the CPU

    @property
    def cpu_layers(self) -> int:
        return self.layers - self.gpu_layers

    @property
    def is_split(self) -> bool:
        return bool(self.cpu_layers or self.cpu_expert_layers)

    @property
    def cpu_experts(self) -> range:
        """The indexes of the layers that are on the GPU without their experts."""
        return range(self.cpu_layers, self.cpu_layers + self.cpu_expert_layers)

    def __str__(self) -> str:
        if not self.is_split:
            return f"all {self.layers} layers on the GPU"
        if not self.cpu_layers:
            return f"all {self.layers} layers on the GPU, and the experts of {self.cpu_expert_layers} on the CPU"
        rest = f"the other {self.cpu_layers} and all the experts" if self.cpu_expert_layers else self.cpu_layers
        return f"{self.gpu_layers} of {self.layers} layers on the GPU, and {rest} on the CPU"
