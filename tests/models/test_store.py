"""Records, other programs' models, and what a name means."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from localchat.errors import ModelError, ModelNotFoundError, StorageError, UsageError
from localchat.models import hub_cache
from localchat.models.records import QuantQuality, Record, read_record, record_folder, write_record
from localchat.models.resolve import remember, resolve
from localchat.models.store import installed
from tests.conftest import ROOT
from tests.fake_weights import folder_files, gguf_bytes, write_files

RECORD_V1 = (ROOT / "tests" / "fixtures" / "record-v1.json").read_bytes()


def install(model_id, **options):
    place = write_files(record_folder(model_id), {"a.gguf": gguf_bytes(model_id.partition(":")[2], **options)})
    write_record(Record(model_id, str(place / "a.gguf"), "quantized"))


def test_a_version_1_record_opens_whole(home):
    place = home / "data" / "models" / "acme-chat-q8_0-887a02e1"
    write_files(place, {"record.json": RECORD_V1, "12fd25f77366.gguf": gguf_bytes()})
    assert record_folder("acme/chat:q8_0") == place
    commit, path = "12fd25f77366fa6b3b4b768ec3050bf629380bac", str(place / "12fd25f77366.gguf")
    expected = Record("acme/chat:q8_0", path, "quantized", commit, 269060552, QuantQuality(0.004213, 0.9635), 1)
    assert [model.record for model in installed()] == [expected]
    write_record(expected)
    assert json.loads((place / "record.json").read_bytes()) == json.loads(RECORD_V1)


def test_a_newer_record_is_left_alone_and_a_damaged_one_is_absent():
    place = write_files(record_folder("a/b:q8_0"), {"record.json": RECORD_V1.replace(b'"version": 1', b'"version": 2')})
    with pytest.raises(StorageError, match="newer localchat"):
        read_record(place)
    assert installed() == []
    assert read_record(write_files(place, {"record.json": RECORD_V1[:40]})) is None


def test_other_programs_models_are_listed_and_used_in_place(tmp_path):
    studio = write_files(Path.home() / ".lmstudio/models/acme/Studio-GGUF", {"s-Q4_K_M.gguf": gguf_bytes("q4_k_m")})
    manifest = {"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:abc"}]}
    ollama = {"manifests/registry/library/llama3/latest": json.dumps(manifest).encode()}
    write_files(tmp_path / "ollama", ollama | {"blobs/sha256-abc": gguf_bytes("q4_0")})
    write_files(hub_cache.repo_folder("acme/cached") / "snapshots" / "1", folder_files())
    write_files(hub_cache.repo_folder("acme/vision") / "snapshots" / "1", folder_files(architectures=["ViTModel"]))
    assert [(model.record.id, model.source) for model in installed()] == [
        ("acme/cached:full", "Hugging Face cache"),
        ("acme/Studio-GGUF:q4_k_m", "LM Studio"),
        ("ollama/llama3:latest", "Ollama"),
    ]
    assert resolve("studio-gguf").path == str(studio / "s-Q4_K_M.gguf")
    assert resolve("llama3") == resolve("ollama/llama3:q4_0")
    assert resolve("llama3").path == str(tmp_path / "ollama" / "blobs" / "sha256-abc")


def test_no_tag_means_the_variant_last_used_or_else_the_best():
    for quant in ("q4_0", "q8_0", "f16"):
        install(f"acme/chat:{quant}")
    assert resolve("acme/chat").quant == "q8_0"
    remember(resolve("acme/chat:q4_0"))
    assert resolve("acme/chat").quant == resolve(None).quant == "q4_0"


def test_no_name_means_the_setting_or_else_the_largest_that_suits(monkeypatch):
    with pytest.raises(ModelNotFoundError, match="No chat model"):
        resolve(None)
    install("acme/small:q8_0", values=32)
    install("acme/large:q8_0", values=64)
    assert resolve(None).id == "acme/large:q8_0"
    monkeypatch.setenv("LOCALCHAT_MODEL", "small")
    assert resolve(None).id == "acme/small:q8_0"


def test_a_short_name_that_fits_two_models_is_refused():
    install("one/chat:q8_0")
    install("two/chat:q8_0")
    with pytest.raises(UsageError, match="one/chat or two/chat"):
        resolve("chat")


def test_a_damaged_model_says_how_to_mend_it():
    install("acme/chat:q8_0")
    os.truncate(resolve("acme/chat").path, 5000)
    with pytest.raises(ModelError, match=r"a\.gguf is cut off.*localchat pull acme/chat:q8_0"):
        resolve("acme/chat")


def test_paths_may_be_relative_and_hold_any_character(tmp_path, monkeypatch):
    folder = write_files(tmp_path / "my modèls @ home", folder_files() | {"x-Q4_0.gguf": gguf_bytes("q4_0")})
    monkeypatch.chdir(folder)
    assert resolve(".") == resolve("model.safetensors") == resolve(resolve(".").id)
    assert resolve("x-Q4_0.gguf").path == resolve(".:q4_0").path == str(folder / "x-Q4_0.gguf")
    with pytest.raises(ModelNotFoundError, match="localchat pull"):
        resolve(".:int8")


def test_finding_an_installed_model_imports_nothing_slow():
    install("acme/chat:q8_0")
    code = "import sys, localchat.cli.first_model as m; m.model_to_use(None); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "transformers", "numpy", "llama_cpp", "huggingface_hub", "httpx2"} & set(imported)
