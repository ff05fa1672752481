"""A CUDA device whose arithmetic is the CPU's. As a real one does, it refuses an operation on two devices."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_CPU, _CUDA = torch.device("cpu"), torch.device("cuda")
_MIXING = {"copy_", "__getitem__", "__setitem__"}  # these take two devices


def on_cuda(tensor):
    """The mark is on the storage, so views and parameters share it."""
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_cuda", False)


def _marked(tensor):
    tensor.untyped_storage().on_cuda = True
    return tensor


def _device_named(value):
    is_name = isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))
    return torch.device(value) if is_name else None


class FakeCuda(TorchFunctionMode):
    def __torch_function__(self, function, _types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if function == torch.Tensor.device.__get__ and on_cuda(args[0]):
            return _CUDA
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if name == "_has_compatible_shallow_copy_type":  # so that a module's `to` makes new parameters
            return False
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        devices = [_CUDA if on_cuda(tensor) else _CPU for tensor in tensors if tensor.ndim or on_cuda(tensor)]
        target = _CPU if name == "cpu" else next(filter(None, map(_device_named, leaves)), None)
        if name in ("to", "type_as") and len(tensors) == 2:
            target = _CUDA if on_cuda(tensors[1]) else _CPU
        if name == "numpy" and _CUDA in devices:
            raise TypeError("a tensor on the GPU is no numpy array")
        may_mix = target or name == "copy_" or (name in _MIXING and devices[:1] == [_CUDA])
        if len(set(devices)) > 1 and not may_mix:
            raise RuntimeError(f"{name} was given tensors on two devices")
        args, kwargs = tree_map(lambda leaf: _CPU if _device_named(leaf) == _CUDA else leaf, (args, kwargs))
        if name == "histc":  # only CUDA's takes integers
            args = (args[0].float(), *args[1:])
        result = function(*args, **kwargs)
        if target and tensors and on_cuda(tensors[0]) != (target == _CUDA):
            result = result.clone()
        return (
            tree_map_only(torch.Tensor, _marked, result) if (target or next(iter(devices), _CPU)) == _CUDA else result
        )
