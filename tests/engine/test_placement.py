"""The context window and the GPU layers of full-size models, on faked machines. A plan and a load must agree."""

from types import SimpleNamespace

import pytest
import torch

from localchat import hardware
from localchat.backends import installed, loading
from localchat.backends.base import BackendSetup
from localchat.backends.offload import Offload
from localchat.cli import service
from localchat.engine import loader
from localchat.errors import ModelError
from localchat.hardware import Gpu, Machine
from localchat.messages import LoadOptions, Ready
from localchat.models import memory
from localchat.models.broken import why_broken
from localchat.models.budget import GPU_RESERVE
from localchat.models.layout import Layout
from localchat.models.manifest import ModelManifest
from localchat.models.plan import make_plan
from localchat.models.shape import shape_from_config
from localchat.models.weights import Weights
from localchat.server.memory import has_room
from localchat.server.rpc import LoadedModel
from tests.engines import Engine
from tests.fake_weights import CONFIG, QWEN35_9B

GB, MB = 10**9, 10**6


def weights(config, layer, experts=0, quant="q4_k_m"):
    count = config["num_hidden_layers"]
    layout = Layout((layer,) * count, (experts,) * count, 830 * MB, 570 * MB)
    size = count * (layer + experts) + layout.output + layout.tables
    return Weights("model", quant, "chat", shape_from_config(config), size, size, True, (), layout)


QWEN = weights(QWEN35_9B, 134 * MB)  # 5.7 GB, and 33 kB a token
HUNGRY = weights(CONFIG | {"num_hidden_layers": 32, "num_attention_heads": 16, "head_dim": 128}, 50 * MB)  # 262 kB
MOE = weights(CONFIG | {"num_hidden_layers": 48}, 12 * MB, 340 * MB)


def laptop(total, free, gpu=None):
    return Machine("Linux", "CPU", 8, int(total * 2**30), int(free * GB), gpu)


def mac(total, free):
    share = total * 2**30 * 2 // 3
    return laptop(total, free, Gpu("mps", "Apple M2", share, min(share, int(free * GB)), shared=True))


def nvidia(total, free=None, ram=32):
    return laptop(ram, ram * 0.8, Gpu("cuda", "RTX", int(total * GB), int((free or total) * GB)))


@pytest.fixture
def load(monkeypatch):
    """The real loader, down to where it would open the model. `runs_out` says which setups lack the memory."""

    def run(model, machine, reported=None, runs_out=lambda setup: False, **options):
        def opened(spec, setup, _options, window, threads, _report):
            tried.append(setup)
            if runs_out(setup):
                raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 MiB")
            return loader.Loaded(None, Ready(loader.engine_info(spec, setup), window, threads), None, False, None)

        def setups(_model, wanted, _parameters):
            found = [machine.gpu.device, "cpu"] if machine.gpu else ["cpu"]
            return [BackendSetup(device) for device in hardware.devices_to_try(wanted, found, "the fake")]

        for module in (memory, loader):
            monkeypatch.setattr(module, "examine", lambda _: model)
        monkeypatch.setattr(hardware, "detect", lambda: machine)
        monkeypatch.setattr(installed, "can_use", lambda *_: True)
        monkeypatch.setattr(loading, "setups", setups)
        monkeypatch.setattr(loading, "find_gpu", lambda *_: reported)
        monkeypatch.setattr(loader, "_load_and_test", opened)
        tried, notices = [], []
        ready = loader.load(model.spec("M"), LoadOptions(**options), notices.append).ready
        shown = [notice.text for notice in notices if not notice.detail]
        return SimpleNamespace(ready=ready, window=ready.window, setup=tried[-1], tried=tried, shown=shown)

    return run


def planned(model, machine):
    manifest = ModelManifest("M", "", "chat", model.shape, {model.quant: model.size})
    return make_plan(manifest, model.quant, None, machine).fit


@pytest.mark.parametrize("free", [12, 6, 4, 1])
def test_a_busy_mac_keeps_the_window_that_was_promised(load, free):
    loaded, plan = load(QWEN, mac(16, free)), planned(QWEN, mac(16, free))
    needs = memory.footprint(QWEN.spec("M"))
    assert round((needs.total(8192) - needs.total(2048)) / GB, 1) == 0.2
    assert loaded.window == plan.window == 8192
    assert loaded.setup.offload == Offload(32, 32)
    assert ["close other programs" in text for text in loaded.shown] == [True] * (free < 12)
    assert ("is free now" in plan.describe()) == (free < 12)


@pytest.mark.parametrize(
    ("machine", "window", "is_shown"),
    [
        (laptop(64, 60), 16_384, False),
        (laptop(64, 7), 8192, False),
        (laptop(16, 14), 8192, False),
        (laptop(16, 5), 4096, True),
        (laptop(16, 4.2), 2048, True),
        (laptop(16, 1), 8192, True),  # it swaps whatever its window
        (laptop(6, 6), 4096, True),
        (nvidia(48), 32_768, False),
        (mac(16, 5), 4096, True),
    ],
)
def test_the_window_shrinks_where_that_helps(load, machine, window, is_shown):
    loaded = load(HUNGRY, machine)
    assert (loaded.window, planned(HUNGRY, machine).window, bool(loaded.shown)) == (window, window, is_shown)


def test_a_window_that_is_asked_for_is_kept_up_to_the_models_own(load):
    assert load(HUNGRY, laptop(16, 5), window=16_384).window == 16_384
    loaded = load(QWEN, laptop(64, 60), window=10**6)
    assert (loaded.window, loaded.shown) == (
        262_144,
        ["M was trained for 262,144 tokens, so that is its context window."],
    )


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_model_a_little_too_large_keeps_most_layers_on_the_gpu(load, device):
    loaded = load(QWEN, nvidia(6), device=device)
    assert (loaded.window, loaded.setup.device, loaded.setup.offload) == (8192, "cuda", Offload(32, 29))
    assert "29 of 32 layers on the GPU, and 3 on the CPU" in loaded.shown[0]
    assert (loaded.ready.engine.layers, loaded.ready.engine.gpu_layers) == (32, 29)
    assert 0 <= 6 * GB - GPU_RESERVE - loaded.ready.gpu_memory < 150 * MB  # less than a layer
    assert "about 5.4 GB of it on the GPU" in planned(QWEN, nvidia(6)).describe()


def test_ps_says_what_went_where(load):
    loaded = LoadedModel("M", "ready", 1, load(QWEN, nvidia(6)).ready, 0, 0, 0)
    assert "cuda (29 of 32 layers on the GPU, and 3 on the CPU)" in service._row(loaded)
    assert service._as_json(loaded).items() >= {"device": "cuda", "gpu_layers": 29, "cpu_expert_layers": 0}.items()


def test_a_model_that_fits_is_loaded_whole_and_without_a_word(load):
    loaded = load(QWEN, nvidia(8))
    assert (loaded.setup.offload, loaded.shown) == (Offload(32, 32), [])
    loaded = load(QWEN, nvidia(8), device="cpu")
    assert (loaded.tried, loaded.shown, loaded.ready.gpu_memory) == ([BackendSetup("cpu")], [], 0)


@pytest.mark.parametrize(
    ("gpu", "offload", "said"),
    [
        (8, Offload(48, 48, 32), "all 48 layers on the GPU, and the experts of 32 on the CPU"),
        (2, Offload(48, 22, 22), "22 of 48 layers on the GPU, and the other 26 and all the experts on the CPU"),
    ],
)
def test_experts_leave_the_gpu_before_any_layer_does(load, gpu, offload, said):
    loaded = load(MOE, nvidia(gpu))
    assert loaded.setup.offload == offload and said in loaded.shown[0]


def test_shared_memory_is_counted_once(load):
    iris = laptop(8, 7, Gpu("gpu", "Iris", 4 * 2**30, 4 * 2**30, shared=True))
    assert load(QWEN, iris).setup.offload.is_split and load(QWEN, mac(8, 7)).setup.offload.is_split
    assert planned(QWEN, iris).limit == planned(QWEN, mac(8, 7)).limit == planned(QWEN, laptop(8, 7)).limit
    assert planned(QWEN, nvidia(6, ram=8)).limit == planned(QWEN, laptop(8, 7)).limit + 6 * GB - GPU_RESERVE
    assert not load(weights(QWEN35_9B, 134 * MB, quant="int4"), mac(8, 7)).setup.offload.is_split


def test_a_backend_that_knows_its_gpus_better_is_believed(load):
    radeon = laptop(32, 25, Gpu("gpu", "Radeon", 8 * GB, 8 * GB))  # Windows does not say how much is free
    assert load(QWEN, radeon, reported=Gpu("gpu", "Radeon", 8 * GB, 6 * GB)).setup.offload == Offload(32, 29)
    assert not load(QWEN, nvidia(6), reported=Gpu("cuda", "RTX and RTX", 12 * GB, 12 * GB)).setup.offload.is_split


def test_a_gpu_that_runs_out_gets_fewer_layers_step_by_step(load):
    loaded = load(QWEN, nvidia(8), runs_out=lambda setup: setup.offload.gpu_layers > 20)
    assert [setup.offload.gpu_layers for setup in loaded.tried] == [32, 25, 18]
    assert ["18 of 32 layers" in text for text in loaded.shown] == [True]
    loaded = load(QWEN, nvidia(8), runs_out=lambda setup: setup.device == "cuda")
    assert [setup.device for setup in loaded.tried] == ["cuda"] * 4 + ["cpu"]
    assert loaded.shown == ["M failed on cuda: CUDA out of memory. Tried to allocate 20.00 MiB. Trying cpu."]


def test_a_full_gpu_is_passed_over_unless_it_was_named(load):
    loaded = load(QWEN, nvidia(8, free=1))
    assert loaded.tried == [BackendSetup("cpu")] and "The RTX has 1.0 GB free" in loaded.shown[0]
    assert load(QWEN, nvidia(8, free=1), device="cuda").setup.device == "cuda"
    with pytest.raises(ModelError, match=r"out of memory.*or use --device cpu"):
        load(QWEN, nvidia(8, free=1), device="cuda", runs_out=lambda setup: setup.device == "cuda")


def test_a_lack_of_memory_does_not_make_a_model_broken(load):
    with pytest.raises(ModelError, match=r"out of memory.*Close other programs"):
        load(QWEN, laptop(8, 1), runs_out=lambda _: True)
    assert why_broken(QWEN.path) is None


@pytest.mark.parametrize(
    ("idle", "busy", "room"),
    [
        (laptop(32, 30), laptop(32, 23), True),
        (laptop(32, 11), laptop(32, 4), False),
        (laptop(16, 15), laptop(16, 14), False),  # mapped weights count as free
        (nvidia(24), nvidia(24, free=16), True),
        (nvidia(8), nvidia(8, free=2), False),  # rather than be split, it has the other unloaded
    ],
)
def test_a_second_model_is_loaded_only_if_it_gets_what_it_would_alone(load, monkeypatch, idle, busy, room):
    worker = SimpleNamespace(model=QWEN.spec("M"), options=LoadOptions(), ready=load(QWEN, idle).ready)
    monkeypatch.setattr(hardware, "detect", lambda: busy)
    assert has_room(worker, [worker]) == room


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_real_gpu_with_room_for_half_of_a_model_runs_it(tiny, monkeypatch):
    model = tiny("qwen3_5", "torch")
    room = memory.footprint(model, device="cuda").on_gpu(512, Offload(4, 2)) + GPU_RESERVE
    total = torch.cuda.mem_get_info()[1]
    monkeypatch.setattr(hardware, "find_gpu", lambda: Gpu("cuda", "GPU", total, room))
    engine = Engine(model, window=512).ask("Hello", max_tokens=8).done.engine
    assert (engine.device, engine.gpu_layers) == ("cuda", 2)
