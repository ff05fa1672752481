import functools
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from localchat.backends.torch import kernel_choice, kernels
from localchat.backends.torch.kernel_choice import best_kernel
from localchat.backends.torch.matrix import Matrix, rotate
from localchat.backends.torch.weights import load_model
from localchat.errors import ModelError
from localchat.messages import Notice
from localchat.models.torch.quantizer import quantize_matrix, write_quantized
from localchat.models.weights import examine
from tests.engines import Engine

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")),
]


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def error(found, wanted):
    return float((found.float().cpu() - wanted).norm() / wanted.norm())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("shape", [(256, 512), (100, 96)])
def test_every_kernel_that_is_chosen_matches_plain_arithmetic(monkeypatch, device, dtype, bits, shape):
    weight = randn(*shape)
    weight[:, 5] *= 40  # outliers on both sides, which make narrow sums saturate
    matrix, choices = quantize_matrix(weight, bits), kernels.builders(bits, device)
    if bits == 8 and device == "cpu":  # a GPU's kernels run here too, and `_int_mm` does without VNNI, if slowly
        choices = [*kernels.builders(8, "cuda"), kernels._int_mm, *choices]
    for first in range(len(choices) + 1):
        monkeypatch.setattr(kernels, "builders", lambda *_, first=first: choices[first:])
        kernel, builder, _ = best_kernel(matrix, device, dtype)
        if shape == (256, 512) and device == "cpu":  # a shape that all of them take, so a fallback means a fault
            assert builder is [*choices, kernels.plain][first]
        for rows in (1, 5, 40):
            x = randn(rows, shape[1])
            x[:, 5] *= 40
            found = kernel(rotate(x).to(device, dtype))
            assert found.dtype == dtype
            assert error(found, rotate(x) @ matrix.dequantize(torch.float32).T) < 0.025


def test_a_kernel_that_is_silently_wrong_or_missing_is_passed_over(monkeypatch):
    def wrong(matrix, device, dtype):
        return lambda x: kernels.plain(matrix, device, dtype)(x) * 1.1

    def wrong_for_many_rows(matrix, device, dtype):
        return lambda x: (wrong if len(x) >= 12 else kernels.plain)(matrix, device, dtype)(x)

    def missing(matrix, device, dtype):
        return torch.ops.quantized.gone_in_this_version

    monkeypatch.setattr(kernels, "builders", lambda *_: [wrong, wrong_for_many_rows, missing])
    weight, x = randn(64, 64), randn(20, 64)
    for _ in range(2):  # the second time, from what it remembers
        kernel, _, rejected = best_kernel(quantize_matrix(weight, 8), "cpu", torch.float32)
        assert error(kernel(rotate(x)), x @ weight.T) < 0.02
        assert rejected["wrong"] == rejected["wrong_for_many_rows"] == "gave wrong results"
        assert "gone_in_this_version" in rejected["missing"]


@pytest.fixture
def simulated_gpu(monkeypatch):
    """CUDA's int8 kernels, on the CPU. Each call is logged, and moves a clock on by what `seconds` says."""
    gpu = SimpleNamespace(calls=[], now=0.0, seconds={})
    int_mm, builders = torch._int_mm, kernels.builders(8, "cuda")

    def cublas(x, codes):
        if len(x) <= 16 or any(size % 8 for size in codes.shape) or not (x.is_contiguous() and codes.T.is_contiguous()):
            raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")
        return int_mm(x, codes)

    def clocked(builder):
        def build(*given):
            def run(x):
                gpu.calls.append(builder.__name__)
                gpu.now += gpu.seconds[builder.__name__](len(x))
                return kernel(x)

            kernel = builder(*given)
            return run

        return functools.wraps(builder)(build)

    builders = [clocked(builder) for builder in builders]
    monkeypatch.setattr(torch, "_int_mm", cublas)
    monkeypatch.setattr(kernels, "builders", lambda *_: builders)
    monkeypatch.setattr(kernels, "plain", clocked(kernels.plain))
    monkeypatch.setattr(kernel_choice, "time", SimpleNamespace(perf_counter=lambda: gpu.now))
    return gpu


@pytest.mark.parametrize(
    ("row_seconds", "shape", "chosen"),
    [
        (9, (64, 128), ["_padded_int_mm"] * 4),
        (1, (64, 128), ["_int8pack_mm"] * 2 + ["_padded_int_mm"] * 2),
        (1, (70, 128), ["_int8pack_mm"] * 2 + ["plain"] * 2),  # a shape that cuBLAS refuses
    ],
)
def test_a_gpus_int8_kernel_is_chosen_by_timing_for_each_size_of_step(simulated_gpu, row_seconds, shape, chosen):
    gpu, weight = simulated_gpu, randn(*shape)
    gpu.seconds = {"_int8pack_mm": lambda rows: rows * row_seconds, "_padded_int_mm": lambda _: 5, "plain": lambda _: 7}
    kernel_choice.fastest_by_timing(quantize_matrix(weight, 8), "cpu", torch.float32)
    gpu.calls.clear()  # a second layer of this shape is neither checked nor timed
    kernel, _, rejected = kernel_choice.fastest_by_timing(quantize_matrix(weight, 8), "cpu", torch.float32)
    for rows in (1, 3, 16, 512):
        x = randn(rows, shape[1])
        assert error(kernel(rotate(x)), x @ weight.T) < 0.02
    assert gpu.calls == chosen
    assert list(rejected) == ["padded_int_mm"] * ("plain" in chosen)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cudas_int8_kernels_all_work_and_share_one_copy_of_the_weights():
    matrix = quantize_matrix(randn(2048, 2048), 8)
    best_kernel(matrix, "cuda", torch.float16)  # cuBLAS takes its workspace
    before = torch.cuda.memory_allocated()
    choice = best_kernel(matrix, "cuda", torch.float16)
    assert choice.rejected == {}
    assert torch.cuda.memory_allocated() - before < 1.1 * 2048**2


def test_running_out_of_memory_is_not_held_against_a_kernel(monkeypatch):
    def builder(*given):
        if full.pop():
            raise torch.OutOfMemoryError
        return kernels.plain(*given)

    monkeypatch.setattr(kernels, "builders", lambda *_: [builder])
    matrix, full = quantize_matrix(randn(64, 64), 8), [False, True]
    with pytest.raises(torch.OutOfMemoryError):
        best_kernel(matrix, "cpu", torch.float32)
    assert best_kernel(matrix, "cpu", torch.float32).builder is builder


def fastest_builder(bits):
    cpu = torch.cpu.get_capabilities()
    if bits == 4:
        return "_int4_cpu"
    return "_int_mm" if cpu.get("avx512_vnni") else "_fbgemm" if cpu.get("avx2") else "_int8_weights"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("shape", [(192, 576), (576, 1536), (1024, 2048)])
def test_the_fastest_kernel_that_this_cpu_has_is_chosen(dtype, bits, shape):
    choice = best_kernel(quantize_matrix(randn(*shape), bits), "cpu", dtype)
    assert (choice.builder.__name__, choice.rejected) == (fastest_builder(bits), {})


def raise_error(*_):
    raise RuntimeError("no such instruction")


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(
    ("spoil", "told"), [(None, None), (torch.neg, "gave wrong results"), (raise_error, "failed (no such instruction)")]
)
def test_the_user_is_told_of_a_kernel_that_was_rejected(tiny, tmp_path, monkeypatch, bits, spoil, told):
    def broken(*given):
        return lambda x: spoil(builder(*given)(x))

    name = broken.__name__ = fastest_builder(bits)
    builder = getattr(kernels, name)
    monkeypatch.setattr(kernels, name, broken if spoil else builder)
    write_quantized(Path(tiny("llama", "torch").path), f"int{bits}", tmp_path / "made", lambda progress: None)
    engine = Engine(examine(tmp_path / "made").spec("tiny"), device="cpu", kernels=False)
    notice = f"tiny: torch's {name[1:]} kernel {told}, so some layers run on a slower one."
    assert [event.text for event in engine.notices if isinstance(event, Notice)] == [notice] * bool(spoil)


def test_int4_beats_plain_rounding():
    weight = randn(64, 256) * randn(1, 256).exp()
    groups = weight.view(-1, 32)
    scales = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
    rounded = ((groups / scales).round().clamp(-8, 7) * scales).view_as(weight)
    assert error(rotate(quantize_matrix(weight, 4).dequantize(torch.float32)), weight) < 0.85 * error(rounded, weight)


@pytest.mark.parametrize("bits", [8, 4])
def test_rows_of_zeros_stay_zeros(bits):
    assert not quantize_matrix(torch.zeros(4, 64), bits).dequantize(torch.float32).any()


def test_version_1_of_the_stored_format_keeps_its_meaning():
    nibbles = Matrix(torch.tensor([[0x9F] + [0x88] * 15], dtype=torch.uint8), torch.tensor([[0.5]]).bfloat16())
    assert nibbles.dequantize(torch.float32)[0, :3].tolist() == [0.5, 3.5, 0]
    signs = rotate(torch.eye(384)[[129]])[0] * 128**0.5
    assert signs.round().tolist() == [0] * 128 + [1, -1] * 64 + [0] * 128


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "smollm3", "qwen2", "qwen3_5", "gemma"])
@pytest.mark.parametrize(("quant", "tolerance"), [("int8", 0.2), ("int4", 0.8)])
def test_a_quantized_folder_computes_what_its_source_does(tiny, tmp_path, device, family, quant, tolerance):
    source, ids = Path(tiny(family, "torch").path), torch.arange(3, 40)[None]
    write_quantized(source, quant, tmp_path / "made", lambda progress: None)
    (tmp_path / "made" / "._model-00001.safetensors").write_bytes(b"what macOS adds on a FAT disk")
    with torch.inference_mode():
        wanted = load_model(source, "cpu", torch.float32)(ids).logits
    found = load_model(tmp_path / "made", device, torch.float32)(ids.to(device)).logits
    assert 0 < error(found, wanted) < tolerance
    assert (tmp_path / "made" / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()


def test_a_newer_format_is_refused(tiny, tmp_path):
    write_quantized(Path(tiny("llama", "torch").path), "int8", tmp_path / "made", lambda progress: None)
    config = json.loads((tmp_path / "made" / "config.json").read_text())
    config["localchat_quant"]["version"] += 1
    (tmp_path / "made" / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match="newer localchat"):
        load_model(tmp_path / "made", "cpu", torch.float32)
