"""The memory estimate counts the dtype that the load computes in."""

from pathlib import Path

import pytest
import torch

from localchat import hardware
from localchat.backends import installed
from localchat.backends.torch import devices
from localchat.engine import loader
from localchat.messages import LoadOptions
from localchat.models import memory
from localchat.models.pull import DeclinedError, pull
from localchat.models.weights import examine
from tests.fake_weights import folder_files
from tests.tiny_models import tiny_model

GPU = hardware.Gpu("cuda", "RTX 4060", 8 * 10**9, 8 * 10**9)


@pytest.fixture
def become(monkeypatch):
    """A machine with plenty of memory in all, whose GPU, if it has one, torch cannot use."""

    def machine(free=10**10, bfloat16=False, gpu=None):
        monkeypatch.setattr(hardware, "total_memory", lambda: 16 * 10**9)
        monkeypatch.setattr(hardware, "free_memory", lambda: int(free))
        monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: bfloat16)
        monkeypatch.setattr(hardware, "find_gpu", lambda: gpu)
        monkeypatch.setattr(installed, "can_use", lambda *_: False)
        monkeypatch.setattr(devices, "probe", lambda: devices.Probe(["cpu"], []))

    return machine


def loaded_dtype(model, device="auto"):
    return loader.load_with_fallbacks(model, LoadOptions(device=device), lambda setup: setup.dtype, lambda _: None)


def counted_bytes(needs, model):
    """For each number in the KV cache."""
    return needs.per_token // examine(Path(model.path)).shape.full_per_token


@pytest.mark.parametrize(
    ("free_per_parameter", "bfloat16", "gpu", "device", "dtype"),
    [
        pytest.param(100, False, None, "auto", "float32", id="room to spare"),
        pytest.param(100, True, None, "auto", "bfloat16", id="a CPU with bfloat16"),
        pytest.param(5, False, None, "auto", "bfloat16", id="other programs hold the memory"),
        pytest.param(8, False, None, "auto", "float32", id="weights stored in float32 do not double"),
        pytest.param(100, False, GPU, "cpu", "float32", id="the CPU is asked for beside a GPU"),
        pytest.param(100, False, GPU, "auto", "float32", id="this build cannot use the GPU"),
    ],
)
def test_the_estimate_and_the_load_agree(tiny, become, free_per_parameter, bfloat16, gpu, device, dtype):
    model = tiny("llama", "torch")
    become(free_per_parameter * examine(Path(model.path)).parameters, bfloat16, gpu)
    assert loaded_dtype(model, device) == dtype
    fit = memory.fit_installed(model, LoadOptions(device=device, window=4096), hardware.detect())
    assert fit.needed == memory.footprint(model, dtype=dtype).total(4096)
    assert counted_bytes(memory.footprint(model, dtype=dtype), model) == getattr(torch, dtype).itemsize


def test_an_embedding_model_is_in_float32_on_any_machine(tmp_path, become):
    for name, data in (folder_files() | {"modules.json": b"[]"}).items():
        (tmp_path / name).write_bytes(data)
    model = examine(tmp_path).spec("embedder")
    become(bfloat16=True, gpu=GPU)
    assert (model.kind, loaded_dtype(model), counted_bytes(memory.footprint(model), model)) == (
        "embedding",
        "float32",
        4,
    )


def test_the_context_window_is_sized_for_the_dtype_that_a_fallback_ends_in(tmp_path, become, monkeypatch):
    def overflows_in_16_bits(model, setup, options, window, *_):
        windows[setup.dtype] = window
        raise RuntimeError("NaN")

    model, windows = examine(tiny_model("llama", tmp_path, head_dim=4096)).spec("wide"), {}
    become(memory.footprint(model, dtype="bfloat16").total(4096) / 0.9 + 9, bfloat16=True)
    monkeypatch.setattr(loader, "_load_and_test", overflows_in_16_bits)
    with pytest.raises(Exception, match="NaN"):
        loader.load(model, LoadOptions(), lambda _: None)
    assert windows == {"bfloat16": 4096, "float32": 2048}


def test_a_pull_plans_for_the_cpu_when_that_is_the_setting(hub, told, become, monkeypatch):
    def needed(gpu, device):
        monkeypatch.setattr(hardware, "find_gpu", lambda: gpu)
        monkeypatch.setenv("LOCALCHAT_DEVICE", device)
        with pytest.raises(DeclinedError):
            pull("acme/chat:full", told, agree=plans.append)
        return plans[-1].fit.needed

    hub.add("acme/chat", folder_files())
    plans = []
    become()
    monkeypatch.setattr(installed, "can_use", lambda *_: True)
    assert needed(GPU, "auto") < needed(GPU, "cpu") == needed(None, "auto")


@pytest.mark.parametrize("has_cpuinfo", [True, False], ids=["as here", "as on Windows"])
def test_bfloat16_is_found_where_torch_finds_it(monkeypatch, has_cpuinfo):
    found = torch.cpu.get_capabilities()
    if not has_cpuinfo:
        if found["architecture"] != "x86_64":
            pytest.skip("numpy knows of bfloat16 on x86 only")
        monkeypatch.setattr(hardware, "_read", lambda path: "")
    assert hardware.cpu_has_bfloat16.__wrapped__() == any(map(found.get, ("avx512_bf16", "amx_bf16", "bf16")))
