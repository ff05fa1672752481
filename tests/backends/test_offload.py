"""A model that is split between a GPU and the CPU is where it was put, and gives what it gives in one piece."""

import re
from contextlib import closing, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from localchat.backends import installed
from localchat.backends.base import BackendSetup, Step
from localchat.backends.gguf import devices, library
from localchat.backends.gguf.backend import GgufBackend
from localchat.backends.kernels.library import UnavailableError, find_kernels
from localchat.backends.offload import Offload
from localchat.backends.torch import batch, kernel_choice, matrix, quantized
from localchat.backends.torch.backend import TorchBackend
from localchat.models.torch.quantizer import write_quantized
from localchat.models.weights import examine
from tests.fake_cuda import FakeCuda, on_cuda
from tests.tiny_models import tiny_model, tiny_moe_gguf

TEXT = np.random.default_rng(0).integers(3, 300, 32).tolist()
MOE = {"num_local_experts": 4, "num_experts_per_tok": 2}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def logits_of(backend, folder):
    """Two sequences side by side, of which one then goes through a file."""
    rows = backend.run([Step(0, TEXT[:24], 0, 4), Step(1, TEXT[8:13], 0, 1)])
    backend.save(0, folder / "cache")
    backend.rewind(0, 0)
    assert backend.load(0, folder / "cache")
    rows += backend.run([Step(0, TEXT[24:25], 24, 1), Step(1, TEXT[13:15], 5, 2)])
    if backend.can_shift:
        backend.shift(0, 4, 10)
        rows += backend.run([Step(0, TEXT[25:26], 19, 1)])
    return np.concatenate(rows)


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def test_the_fake_gpu_refuses_two_devices():
    with FakeCuda(), pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2).to("cuda")[:1].exp() + torch.ones(1)


@pytest.fixture(params=["fake", pytest.param("real", marks=needs_cuda)])
def gpu(request, monkeypatch):
    if request.param == "real":
        yield nullcontext
        return
    in_this_thread = SimpleNamespace(map=map)  # the fake is only here
    monkeypatch.setattr(quantized, "ThreadPoolExecutor", lambda _: nullcontext(in_this_thread))
    monkeypatch.setattr("transformers.integrations.moe._DEVICE_STRATEGIES", {}, raising=False)  # they ask the driver
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 9))
    monkeypatch.setattr(kernel_choice, "_faults", {})
    monkeypatch.setattr(kernel_choice, "_winners", {})
    yield FakeCuda
    matrix.hadamard.cache_clear()
    batch._causal_mask.cache_clear()


@pytest.mark.parametrize(
    ("family", "changes", "quant", "offload"),
    [
        ("llama", {}, "full", Offload(2, 1)),
        ("qwen3", {}, "full", Offload(2, 1)),  # its head is its embedding
        ("llama", {"model_type": "olmo2"}, "full", Offload(2, 1)),  # not batched
        ("qwen2", {}, "int8", Offload(2, 1)),  # with biases
        ("qwen3", {}, "int4", Offload(2, 1)),
        ("qwen3_5", {}, "full", Offload(4, 2)),
        ("qwen3_5", {}, "int8", Offload(4, 2)),
        ("gemma4", {}, "full", Offload(4, 1)),  # a layer on the GPU reads the cache of one on the CPU
        ("gemma4", {}, "full", Offload(4, 3)),
        ("qwen3_moe", {}, "full", Offload(2, 2, 1)),
        ("qwen3_moe", {}, "full", Offload(2, 1, 1)),
        ("granite_hybrid", MOE, "full", Offload(3, 2, 2)),
    ],
)
def test_a_split_torch_model_equals_a_whole_one(tmp_path, gpu, family, changes, quant, offload):
    path = tiny_model(family, tmp_path, **changes)
    if quant != "full":
        write_quantized(path, quant, path := tmp_path / quant, lambda _: None)
    wanted = logits_of(TorchBackend(path, BackendSetup("cpu", "float32"), 512, 1), tmp_path)
    with gpu():
        split = TorchBackend(path, BackendSetup("cuda", "float32", offload=offload), 512, 1)
        assert error(logits_of(split, tmp_path), wanted) < (1e-3 if quant == "full" else 0.1)  # other kernels
        placed = {name: tensor.is_cuda or on_cuda(tensor) for name, tensor in split._model.named_parameters()}
    for name, is_on_gpu in placed.items():
        layer = int(found[1]) if (found := re.search(r"layers\.(\d+)", name)) else -1
        stays = layer < offload.cpu_layers or (".experts." in name and layer in offload.cpu_experts)
        assert is_on_gpu == (name.startswith("lm_head") or not stays), name
    layout = examine(path).layout
    assert (len(layout.layers), any(layout.experts)) == (offload.layers, bool(offload.cpu_expert_layers))
    if quant == "full":
        sizes = [tensor.nbytes for name, tensor in split._model.named_parameters() if placed[name]]
        assert layout.on_gpu(offload) == pytest.approx(sum(sizes), rel=0.1)


@pytest.fixture
def llama_log():
    lines = []
    callback = library.lib.llama_log_callback(lambda _level, text, _data: lines.append(text.decode(errors="replace")))
    library.lib.llama_log_set(callback, None)
    yield lines
    library.lib.llama_log_set(library.log_callback, None)


@pytest.fixture(params=["own", "real"])
def llama_gpu(request):
    """llama.cpp takes the device of our CPU kernels for a GPU."""
    if request.param == "real":
        if (device := devices.usable_devices()[0]) == "cpu":
            pytest.skip("this build of llama.cpp has no GPU")
        return BackendSetup(device)
    try:
        return BackendSetup("cpu", kernels=find_kernels())
    except UnavailableError as unavailable:
        pytest.skip(unavailable.reason)


@pytest.mark.parametrize(
    ("offload", "layers", "experts"),
    [(Offload(12, 12, 2), [], [0, 1]), (Offload(12, 11, 1), [0], [1]), (Offload(12, 9), [0, 1, 2], [])],
)
def test_llama_cpp_keeps_on_the_cpu_what_it_is_told_to(tmp_path, llama_log, llama_gpu, offload, layers, experts):
    path = tiny_moe_gguf(tmp_path, 12)  # so that layer 1 could be taken for 10 and 11
    with closing(GgufBackend(path, "f32", BackendSetup("cpu"), 512, 1)) as whole:
        wanted = logits_of(whole, tmp_path)
    llama_log.clear()
    with closing(GgufBackend(path, "f32", llama_gpu._replace(offload=offload), 512, 1)) as split:
        assert error(logits_of(split, tmp_path), wanted) < 0.02
    log = "".join(llama_log)
    assert sorted({int(layer) for layer in re.findall(r"layer +(\d+) assigned to device CPU", log)}) == layers
    overridden = set(re.findall(r"tensor (\S+) .* overridden", log))
    assert overridden == {f"blk.{n}.ffn_{part}_exps.weight" for n in experts for part in ("gate", "up", "down")}
    layout = examine(path).layout
    assert layout.experts == (3 * 4 * 64 * 128 * 4,) * 12
    assert layout.on_gpu(Offload(12, 12)) + layout.tables == 4 * examine(path).parameters


def test_llama_cpp_is_asked_for_its_devices_memory(monkeypatch):
    monkeypatch.setattr(devices, "_DISCRETE", 0)  # the CPU's type, which every build has
    found = devices.gguf_gpu("gpu")
    assert found.name and 0 < found.free_memory <= found.total_memory and not found.shared


@pytest.mark.parametrize(
    ("backend", "file", "usable"),
    [
        ("gguf", "libggml-cpu.so", []),
        ("gguf", "libggml-cuda.so.0", ["cuda"]),
        ("gguf", "ggml-vulkan.dll", ["cuda", "gpu"]),
        ("gguf", "libggml-metal.dylib", ["mps"]),
        ("torch", "libtorch_cuda.so", ["cuda", "mps"]),
        ("torch", "libtorch_cpu.dylib", ["mps"]),
    ],
)
def test_a_builds_gpus_are_told_from_its_files(tmp_path, monkeypatch, backend, file, usable):
    (tmp_path / "a_build" / "lib").mkdir(parents=True)
    for name in ("__init__.py", f"lib/{file}"):
        (tmp_path / "a_build" / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(installed._PACKAGES, backend, "a_build")
    monkeypatch.setattr(installed, "_gpu_libraries", installed._gpu_libraries.__wrapped__)
    assert [device for device in ("cuda", "mps", "gpu") if installed.can_use(backend, device)] == usable
