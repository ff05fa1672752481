"""Writes `int8` and `int4` weights for the torch backend, in the format of `backends.torch.matrix`."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import nn

from localchat.backends.torch.matrix import FORMAT_VERSION, GROUP, Matrix, rotate, round_8
from localchat.backends.torch.weights import load_full
from localchat.messages import Progress
from localchat.models.isolated import work_threads

_SHARD_BYTES = 256 * 2**20
_BLOCK_WEIGHTS = 2**18  # rounded at a time, which keeps the search in the CPU's cache
_LEAST_ROWS = 64  # smaller matrices, such as gates, save little and are sensitive
_TEXT_FILES = ("*token*.json", "tokenizer.model", "vocab.*", "merges.txt", "chat_template.*", "generation_config.json")
# The weight furthest from zero goes to about -8, the end of the range that has one more level.
_DIVISORS = (-6.6, -7.0, -7.3, -7.6, -7.9, -8.2, -8.5, -8.9, -9.4, 6.8, 7.4)


def write_quantized(source: Path, quant: str, target: Path, report: Callable[[Progress], None]) -> None:
    torch.set_num_threads(work_threads())
    model = load_full(source, "auto")
    owners: dict[int, str] = {}
    layers: dict[str, Any] = {}
    tied: dict[str, str] = {}
    for name, module in model.named_modules():
        if _can_quantize(module):
            owner = owners.setdefault(id(module.weight), name)
            if owner == name:
                layers[name] = module
            else:
                tied[name] = owner

    def tensors() -> Iterator[tuple[str, torch.Tensor]]:
        done, total = 0, sum(module.weight.nbytes for module in layers.values())
        for name, module in layers.items():
            report(Progress(f"making {quant}", done, total, "bytes"))
            wide = quant == "int8" or _is_sensitive(name, module, model)
            matrix = quantize_matrix(module.weight, 8 if wide else 4)
            yield from ((f"{name}.codes", matrix.codes), (f"{name}.scales", matrix.scales))
            if isinstance(module, nn.Embedding):
                yield f"{name}.factor", torch.tensor(float(getattr(module, "embed_scale", 1)))
            done += module.weight.nbytes
        replaced = {f"{name}.weight" for name in (*layers, *tied)}
        yield from ((name, tensor.clone()) for name, tensor in model.state_dict().items() if name not in replaced)

    target.mkdir()
    _write_shards(tensors(), target)
    for file in {file for pattern in _TEXT_FILES for file in source.glob(pattern)}:
        shutil.copyfile(file, target / file.name)
    config = json.loads(model.config.to_json_string(use_diff=False)) | {"architectures": [type(model).__name__]}
    config["localchat_quant"] = {"type": quant, "version": FORMAT_VERSION, "tied": tied}
    config.pop("_name_or_path", None)
    (target / "config.json").write_text(json.dumps(config, indent=2))


def _can_quantize(module: Any) -> bool:
    if type(module) is not nn.Linear and not isinstance(module, nn.Embedding):
        return False
    rows, columns = module.weight.shape
    return bool(rows >= _LEAST_ROWS and columns % GROUP == 0)


def _is_sensitive(name: str, module: nn.Module, model: Any) -> bool:
    """What loses most at 4 bits: the vocabulary, the values, and the feed-forward's way out near either end."""
    if isinstance(module, nn.Embedding) or module is model.get_output_embeddings() or name.endswith("v_proj"):
        return True
    layer, count = re.search(r"\.(\d+)\.", name), model.config.num_hidden_layers
    return name.endswith("down_proj") and layer is not None and not count // 8 <= int(layer[1]) < count - count // 8


def quantize_matrix(weight: torch.Tensor, bits: int) -> Matrix:
    blocks = weight.split(max(_BLOCK_WEIGHTS // weight.shape[1], 1))
    parts = [(round_8 if bits == 8 else _round_4)(rotate(block.float())) for block in blocks]
    return Matrix(torch.cat([part.codes for part in parts]), torch.cat([part.scales for part in parts]))


def _round_4(rows: torch.Tensor) -> Matrix:
    """Each group takes, of several roundings, the one whose least-squares scale leaves the least error."""
    groups = rows.view(-1, GROUP)
    peak = groups.gather(1, groups.abs().argmax(1, keepdim=True))
    unit = groups / peak.masked_fill(peak == 0, 1)
    best_scale, best_gain = torch.zeros_like(peak), torch.zeros_like(peak)
    for divisor in _DIVISORS:
        codes = (unit * divisor).round_().clamp_(-8, 7)
        overlap = (codes * groups).sum(1, keepdim=True)
        scale = overlap / codes.square_().sum(1, keepdim=True).clamp_(min=1)
        best_scale = torch.where(scale * overlap > best_gain, scale, best_scale)
        best_gain = torch.maximum(scale * overlap, best_gain)
    scales = best_scale.bfloat16()
    codes = (groups / scales.masked_fill(scales == 0, 1)).round_().clamp_(-8, 7)
    nibbles = (codes + 8).to(torch.uint8).view(len(rows), -1)
    return Matrix(nibbles[:, ::2] << 4 | nibbles[:, 1::2], scales.view(len(rows), -1))


def _write_shards(tensors: Iterable[tuple[str, torch.Tensor]], target: Path) -> None:
    files: dict[str, str] = {}
    for number, shard in enumerate(_shards(tensors), 1):
        name = f"model-{number:05}.safetensors"
        try:
            save_file(shard, target / name)
        except SafetensorError as error:  # how it reports a full disk
            raise OSError(str(error)) from error
        files |= dict.fromkeys(shard, name)
    (target / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def _shards(tensors: Iterable[tuple[str, torch.Tensor]]) -> Iterator[dict[str, torch.Tensor]]:
    shard: dict[str, torch.Tensor] = {}
    for name, tensor in tensors:
        if sum(held.nbytes for held in shard.values()) > _SHARD_BYTES:
            yield shard
            shard = {}
        shard[name] = tensor.contiguous()
    yield shard
