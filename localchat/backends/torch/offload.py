"""Runs some of a model's modules on a GPU, while the rest of it stays on the CPU.

Each takes its inputs from its caller's device and returns its result there, so the model's own code never sees two
devices. A layer's cache follows its keys.
"""

from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from localchat.backends.offload import Offload
from localchat.errors import ModelError


def device_map(model: Any, offload: Offload, gpu: str) -> dict[str, str]:
    """By name, each module that runs on another device than its parent."""
    layers = getattr(model.get_decoder(), "layers", ())
    if not layers:
        raise ModelError("The GPU has not enough memory for it, and its layers cannot be split.", "Try a GGUF of it.")
    names = {module: name for name, module in model.named_modules()}
    devices = {names[module]: gpu for module in (*layers[offload.cpu_layers :], model.get_output_embeddings())}
    for layer in layers[offload.cpu_experts.start : offload.cpu_experts.stop]:
        devices |= {names[module]: "cpu" for module in layer.modules() if names[module].endswith(".experts")}
    return devices


def device_of(name: str, devices: dict[str, str]) -> str:
    while name and name not in devices:
        name = name.rpartition(".")[0]
    return devices.get(name, "cpu")


def dispatch(model: nn.Module, devices: dict[str, str]) -> None:
    """Move the weights of a model that is on the CPU."""
    for name, module in model.named_modules():
        if (device := device_of(name, devices)) != "cpu":
            # New parameters, since the head may share its own with the embedding.
            for key, parameter in list(module.named_parameters(recurse=False)):
                setattr(module, key, nn.Parameter(parameter.to(device), requires_grad=False))
            for key, buffer in list(module.named_buffers(recurse=False)):
                setattr(module, key, buffer.to(device))
        if name in devices:
            _run_on(module, device, device_of(name.rpartition(".")[0], devices))


def moved(values: Any, device: str) -> Any:
    """With every tensor in them on `device`, and so is every `torch.device`."""
    target = torch.device(device)
    values = tree_map_only(torch.device, lambda _: target, values)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(target), values)


def _run_on(module: nn.Module, device: str, caller: str) -> None:
    def before(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        if shared := kwargs.get("shared_kv_states"):  # Gemma's last layers attend to an earlier one's cache
            shared.update(moved(dict(shared), device))
        return moved((args, kwargs), device)

    module.register_forward_pre_hook(before, with_kwargs=True)
    module.register_forward_hook(lambda _module, _args, result: moved(result, caller))
