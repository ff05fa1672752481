"""Finding a model's vision weights, and what is said without them."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from localchat.backends.signature import model_signature
from localchat.errors import InputError
from localchat.hardware import Gpu
from localchat.models import catalog
from localchat.models.memory import check_fit, footprint
from localchat.models.records import fingerprint
from localchat.models.resolve import resolve
from localchat.models.store import installed
from localchat.models.vision import can_see, require_vision
from tests.fake_weights import folder_files, gguf_bytes, projector_bytes, seeing_files, write_files

MODEL, PROJECTOR = gguf_bytes(values=32), projector_bytes()
WIDE_MODEL, WIDE_PROJECTOR = gguf_bytes(values=32, llama__embedding_length=512), projector_bytes(width=512)
QWEN = gguf_bytes(values=32, architecture="qwen35")
INT8 = folder_files(values=32, model_type="qwen3_5_text", localchat_quant={"type": "int8"})


def found(path):
    model = resolve(str(path))
    return require_vision(model).name if can_see(model) else None


def refusal(name):
    with pytest.raises(InputError) as caught:
        require_vision(resolve(str(name)))
    return caught.value


@pytest.mark.parametrize(
    ("neighbours", "wanted"),
    [
        ({"mmproj-F16.gguf": PROJECTOR}, "mmproj-F16.gguf"),
        ({"mmproj-model-f16.gguf": PROJECTOR, "Eye-4B-Q4_0.gguf": MODEL}, "mmproj-model-f16.gguf"),
        ({"Eye-4B.mmproj-Q8_0.gguf": PROJECTOR}, "Eye-4B.mmproj-Q8_0.gguf"),
        ({"eye-4b-vision-f16.gguf": PROJECTOR}, "eye-4b-vision-f16.gguf"),
        ({"mmproj-Eye-F16.gguf": PROJECTOR, "mmproj-Eye-4B-F32.gguf": PROJECTOR}, "mmproj-Eye-4B-F32.gguf"),
        ({"mmproj-Eye-4B-F32.gguf": PROJECTOR, "mmproj-Eye-4B-BF16.gguf": PROJECTOR}, "mmproj-Eye-4B-BF16.gguf"),
        ({f"mmproj-{kind}.gguf": PROJECTOR for kind in ("BF16", "F16", "F32")}, "mmproj-F16.gguf"),
        ({f"mmproj-{kind}.gguf": PROJECTOR for kind in ("F16", "Q4_0", "Q8_0")}, "mmproj-Q8_0.gguf"),
        ({"mmproj-F32.gguf": PROJECTOR, "mmproj.gguf": PROJECTOR}, "mmproj.gguf"),
        ({"mmproj-Q8_0.gguf": PROJECTOR[:-9], "mmproj-F16.gguf": PROJECTOR}, "mmproj-F16.gguf"),
        ({"mmproj-F16.gguf": PROJECTOR, "Other-9B-Q8_0.gguf": WIDE_MODEL}, "mmproj-F16.gguf"),
        ({"mmproj-F16.gguf": projector_bytes(width=768, clip__has_llava_projector=True)}, "mmproj-F16.gguf"),
        ({"mmproj-F16.gguf": WIDE_PROJECTOR}, None),
        ({"mmproj-F16.gguf": projector_bytes(clip__has_vision_encoder=False, clip__has_audio_encoder=True)}, None),
        ({"mmproj-F16.gguf": projector_bytes(clip__projector_type="gemma3")}, None),
        ({"mmproj-F16.gguf": MODEL}, None),
        ({"mmproj-Other-4B-F16.gguf": PROJECTOR}, None),
        ({"mmproj-F16.gguf": PROJECTOR, "Other-4B-Q8_0.gguf": MODEL}, None),
        ({"mmproj-F16.gguf": b""}, None),
    ],
)
def test_a_model_gets_its_own_projector_in_the_best_type(tmp_path, neighbours, wanted):
    write_files(tmp_path / "m", neighbours | {"Eye-4B-Q8_0.gguf": MODEL})
    assert found(tmp_path / "m" / "Eye-4B-Q8_0.gguf") == wanted


def test_an_unquantized_model_gets_the_projector_that_the_stock_kernels_run_fastest(tmp_path):
    projectors = {f"mmproj-Eye-4B-{kind}.gguf": PROJECTOR for kind in ("F16", "Q8_0")}
    write_files(tmp_path / "m", projectors | {"Eye-4B-F16.gguf": MODEL})
    assert found(tmp_path / "m" / "Eye-4B-F16.gguf") == "mmproj-Eye-4B-F16.gguf"


def test_headers_tell_apart_two_models_that_a_projector_fits(tmp_path):
    files = {f"{name}-Q8_0.gguf": gguf_bytes(values=32, general__name=f"{name} 4B") for name in ("Eye", "Other")}
    write_files(tmp_path, files | {"mmproj-F16.gguf": projector_bytes(general__name="eye-4b")})
    assert [found(tmp_path / name) for name in files] == ["mmproj-F16.gguf", None]


@pytest.mark.parametrize(
    ("title", "projector_title", "is_paired"),
    [
        ("Llama 3.2 1B Instruct", "SmolVLM2 2.2B Instruct", False),
        ("SmolLM2 1.7B", "SmolVLM2-2.2B-Instruct", True),
        ("Cydonia 24B", "Mistral Small 3.2 24B", True),
        ("Vicuna 7B", "InternViT 300M", True),
        ("Llama 3.2 1B", "Hf", True),
        ("7b3f09c41e2b", "SmolVLM2 2.2B", True),
    ],
)
def test_a_stray_projector_is_refused_only_where_the_titles_are_unrelated(tmp_path, title, projector_title, is_paired):
    files = {
        "m-Q8_0.gguf": gguf_bytes(values=32, general__name=title),
        "mmproj-F16.gguf": projector_bytes(general__name=projector_title),
    }
    assert bool(found(write_files(tmp_path / "m", files) / "m-Q8_0.gguf")) == is_paired
    assert found(write_files(Path.home() / ".lmstudio/models/acme/m", files) / "m-Q8_0.gguf")


@pytest.mark.parametrize("owner", ["Eye-4B.gguf", "Eye-4B-Thinking.gguf", "model.gguf"])
def test_a_projector_that_is_named_for_one_model_is_no_others(tmp_path, owner):
    files = dict.fromkeys(["Eye-4B.gguf", "Eye-4B-Thinking.gguf", "model.gguf"], MODEL)
    write_files(tmp_path, files | {f"mmproj-{owner}": PROJECTOR})
    assert [name for name in files if found(tmp_path / name)] == [owner]


def test_only_a_quants_folder_shares_the_projector_above_it(tmp_path):
    write_files(tmp_path, {"Q8_0/a.gguf": MODEL, "other/a.gguf": MODEL, "mmproj-F16.gguf": PROJECTOR})
    assert [found(tmp_path / place / "a.gguf") for place in ("Q8_0", "other")] == ["mmproj-F16.gguf", None]


def test_other_programs_models_see(tmp_path):
    repo = {"Q8_0/Tuned-Q8_0.gguf": MODEL, "mmproj-Base-F16.gguf": PROJECTOR}
    write_files(Path.home() / ".lmstudio/models/acme/studio", repo)
    write_files(Path(os.environ["HF_HUB_CACHE"], "models--acme--cached/snapshots", "a" * 40), repo)
    for name, layers in {"eye": {"model": 1, "projector": 2}, "text": {"model": 3}}.items():
        listed = [{"mediaType": f"vnd.ollama.image.{kind}", "digest": f"sha256:{n}"} for kind, n in layers.items()]
        write_files(tmp_path / "ollama", {f"manifests/r/library/{name}/4b": json.dumps({"layers": listed}).encode()})
    write_files(tmp_path / "ollama" / "blobs", {"sha256-1": MODEL, "sha256-2": PROJECTOR, "sha256-3": MODEL})
    assert {model.record.id: model.vision and model.vision.path.name for model in installed()} == {
        "acme/cached:q8_0": "mmproj-Base-F16.gguf",
        "acme/studio:q8_0": "mmproj-Base-F16.gguf",
        "ollama/eye:4b": "sha256-2",
        "ollama/text:4b": None,
    }


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (seeing_files(), "m"),
        (seeing_files(model_type="llava"), None),
        (seeing_files() | {"model.safetensors": folder_files()["model.safetensors"]}, None),
        (seeing_files() | {"preprocessor_config.json": b"{"}, None),
        (INT8 | {f"vision/{name}": data for name, data in seeing_files().items()}, "vision"),
        (INT8, None),
    ],
)
def test_a_folder_needs_a_known_family_with_its_tensors_and_settings(tmp_path, files, wanted):
    assert found(write_files(tmp_path / "m", files)) == wanted


def test_a_text_model_names_a_catalog_model_that_fits_or_an_installed_one(tmp_path, machine):
    text = write_files(tmp_path / "text", folder_files())
    for gigabytes, repo in ((32, "unsloth/Qwen3.5-4B-GGUF"), (4, "HuggingFaceTB/SmolVLM2-500M-Video-Instruct")):
        machine(gigabytes)
        assert f"`localchat pull {repo}:" in refusal(text).hint
    write_files(Path.home() / ".lmstudio/models/acme/eye", {"eye-Q8_0.gguf": MODEL, "mmproj-F16.gguf": PROJECTOR})
    assert refusal(text).hint == "Use an installed model that can, such as `acme/eye:q8_0`."


def test_a_model_that_should_see_says_how_to_complete_it(tmp_path):
    write_files(Path.home() / ".lmstudio/models/acme/qwen", {"qwen-Q8_0.gguf": QWEN})
    manifest = {"layers": [{"mediaType": "vnd.ollama.image.model", "digest": "sha256:1"}]}
    write_files(tmp_path / "ollama", {"manifests/r/library/qwen3.5/4b": json.dumps(manifest).encode()})
    write_files(tmp_path, {"ollama/blobs/sha256-1": QWEN, "q.gguf": QWEN})
    (write_files(tmp_path / "full", seeing_files()) / "preprocessor_config.json").unlink()
    hints = {
        "acme/qwen": "`localchat pull acme/qwen:q8_0`",
        "ollama/qwen3.5:4b": "`localchat pull qwen3.5-4b`",
        tmp_path / "q.gguf": f"save it as {tmp_path / 'mmproj-q.gguf'}",
        tmp_path / "full": "Copy preprocessor_config.json",
        write_files(tmp_path / "int8", INT8): "`localchat quantize MODEL int8`",
    }
    for name, hint in hints.items():
        assert "is installed without its" in refusal(name).cause and hint in refusal(name).hint


def test_a_damaged_projector_is_named_and_text_still_loads(tmp_path):
    write_files(tmp_path, {"m.gguf": MODEL, "mmproj-m.gguf": PROJECTOR[:-9]})
    assert footprint(resolve(str(tmp_path / "m.gguf"))).vision(8192) == 0
    assert "mmproj-m.gguf is cut off" in refusal(tmp_path / "m.gguf").cause


def test_a_llama_cpp_without_libmtmd_names_the_installer(tmp_path, monkeypatch):
    write_files(tmp_path, {"m.gguf": MODEL, "mmproj-m.gguf": PROJECTOR})
    monkeypatch.setattr("localchat.backends.builds.has_mtmd", lambda: False)
    assert refusal(tmp_path / "m.gguf").hint == "Add it with `localchat install-gguf`."


@pytest.mark.parametrize(
    ("model", "vision"), [("Q8_0/m.gguf", "mmproj-F16.gguf"), ("int8", "int8/vision/model.safetensors")]
)
def test_vision_weights_change_a_signature_and_no_fingerprint(tmp_path, model, vision):
    path = write_files(tmp_path, {"Q8_0/m.gguf": MODEL} | {f"int8/{name}": data for name, data in INT8.items()}) / model
    signatures, before = [model_signature(path)], fingerprint(path)
    for data in (PROJECTOR, WIDE_PROJECTOR):
        write_files(tmp_path, {vision: data})
        signatures.append(model_signature(path))
    assert len(set(signatures)) == 3 and fingerprint(path) == before


@pytest.mark.parametrize("gpu", [None, Gpu("cuda", "RTX", 2 * 10**9, 2 * 10**9)])
def test_images_are_counted_and_take_nothing_from_text(tmp_path, machine, gpu):
    write_files(tmp_path, {"m.gguf": gguf_bytes(tensors=["blk.0.a", "blk.1.a"]), "mmproj-m.gguf": PROJECTOR})
    needs, here = footprint(resolve(str(tmp_path / "m.gguf"))), machine(2, gpu=gpu)
    text, seeing, huge = (check_fit(replace(needs, vision_weights=size), None, here) for size in (0, 1, 10**10))
    assert needs.vision_weights == len(PROJECTOR) and seeing.vision > 2**27
    assert seeing.in_ram + seeing.on_gpu == text.in_ram + text.on_gpu + seeing.vision
    assert (seeing.on_gpu > text.on_gpu) == bool(gpu)
    assert (huge.fits, huge.window, huge.offload, huge.on_gpu) == (True, text.window, text.offload, text.on_gpu)
    assert "images may not" in huge.describe() and "images may not" not in seeing.describe()


def test_a_float32_repo_is_not_taken_for_twice_its_size(machine):
    (variant,) = (one for one in catalog.variants(machine(16)) if one.entry.name == "smolvlm2-500m")
    assert variant.size == pytest.approx(546e6, rel=0.02)
