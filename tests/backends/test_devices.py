import sys

import pytest
import torch

from localchat import hardware
from localchat.backends import loading
from localchat.backends.torch import devices
from localchat.errors import ModelError
from tests.engines import Engine


@pytest.mark.parametrize(
    ("found", "fast", "free", "wanted"),
    [
        (["cuda", "cpu"], ["cuda"], 10**9, ["cuda in bfloat16", "cuda in float32", "cpu in float32"]),
        (["cuda", "cpu"], [], 10**9, ["cuda in float16", "cuda in float32", "cpu in float32"]),
        (["mps", "cpu"], ["mps", "cpu"], 0, ["mps in bfloat16", "cpu in bfloat16"]),
        (["mps", "cuda", "cpu"], [], 0, ["cuda in float16", "mps in float16", "cpu in bfloat16"]),
        (["cpu"], [], 10**9, ["cpu in float32"]),
    ],
)
def test_devices_and_dtypes_go_from_fastest_to_safest(monkeypatch, tiny, found, fast, free, wanted):
    monkeypatch.setattr(devices, "probe", lambda: devices.Probe(found, fast))
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: "cpu" in fast)
    monkeypatch.setattr(hardware, "free_memory", lambda: free)
    assert [str(setup) for setup in loading.setups(tiny("llama", "torch"), "auto")] == wanted


def test_an_absent_device_is_refused_naming_what_was_found(monkeypatch, tiny):
    monkeypatch.setattr(devices, "probe", lambda: devices.Probe(["mps", "cpu"], []))
    with pytest.raises(ModelError, match=r"cuda was asked for.*found only: mps, cpu"):
        loading.setups(tiny("llama", "torch"), "cuda")


@pytest.mark.parametrize(("build", "device"), [(b"CUDA : ARCHS = 890", "cuda"), (b"MTL : EMBED", "mps"), (b"", "gpu")])
def test_gguf_offloads_when_its_build_can(monkeypatch, tiny, build, device):
    monkeypatch.setattr("llama_cpp.llama_supports_gpu_offload", lambda: True)
    monkeypatch.setattr("llama_cpp.llama_print_system_info", lambda: build)
    assert [setup.device for setup in loading.setups(tiny("llama", "gguf"), "auto")] == [device, "cpu"]


def test_gguf_without_the_extra_gives_the_install_command(monkeypatch, tiny):
    model = tiny("llama", "gguf")
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(ModelError, match="localchat install-gguf"):
        loading.setups(model, "auto")


def test_running_on_the_cpu_beside_an_unusable_gpu_is_announced(monkeypatch, tiny):
    monkeypatch.setattr(devices, "probe", lambda: devices.Probe(["cpu"], []))
    monkeypatch.setattr(hardware, "find_gpu", lambda: hardware.Gpu("cuda", "RTX 4060", 8 * 10**9, 8 * 10**9))
    assert "cannot use the RTX 4060" in Engine(tiny("llama", "torch")).notices[0].text


@pytest.mark.real
@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("weights", ["full_model", "int8_model"])
def test_a_real_gpu_answers(request, device, weights):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    reply = Engine(request.getfixturevalue(weights)).ask("What is the capital of France?", max_tokens=12)
    assert "Paris" in reply.text
    assert reply.done.engine.device == device
