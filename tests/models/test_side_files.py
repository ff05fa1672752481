"""The files in a GGUF repo that serve its model, and are not it."""

import json
from pathlib import Path

import pytest

from localchat.errors import ModelError, ModelNotFoundError
from localchat.models import hub_cache
from localchat.models.gguf_files import gguf_by_tag
from localchat.models.pull import pull
from localchat.models.records import Record, write_record
from localchat.models.remove import plan_removal, remove
from localchat.models.resolve import resolve
from localchat.models.store import installed
from tests.fake_weights import folder_files, gguf_bytes, write_files

REPO = "acme/X-GGUF"
MODEL = gguf_bytes("q4_k_m")


def with_layers(*layers):
    """Of a model with two layers, whose MTP head is layer 2."""
    tensors = [f"blk.{layer}.{number}.weight" for layer in layers for number in range(12)]
    return gguf_bytes(tensors=[*tensors, "blk.2.nextn.eh_proj.weight"], llama__nextn_predict_layers=1)


HEAD, WHOLE = with_layers(2), with_layers(0, 1, 2)
DRAFTS = {
    "dflash-X-Q8_0.gguf": gguf_bytes(architecture="dflash"),
    "X-DFlash2-Q8_0.gguf": gguf_bytes(architecture="dflash"),
    "EAGLE3-X-Q8_0.gguf": gguf_bytes(architecture="eagle3"),
    "dspark-X-Q8_0.gguf": gguf_bytes(architecture="dflash"),
    "X-assistant-Q8_0.gguf": gguf_bytes(architecture="gemma4-assistant"),
    "MTP/X-Q8_0-MTP.gguf": gguf_bytes(architecture="gemma4-assistant"),
    "mtp-X-Q8_0.gguf": HEAD,
    "X-Q8_0-MTP.gguf": HEAD,
    "X.mtp.Q8_0.gguf": HEAD,
}
SIDE_FILES = DRAFTS | {
    "draft/X-Q8_0.gguf": gguf_bytes(),
    "ple-X-Q8_0.gguf": gguf_bytes(),
    "X-mmproj-Q8_0.gguf": gguf_bytes(architecture="clip"),
    "X-vision-Q8_0.gguf": gguf_bytes(architecture="clip"),
    "imatrix_unsloth.gguf": b"numbers",
}


def test_a_repos_files_are_told_apart_by_tag():
    names = ["Q3-8B-UD-Q4_K_XL.gguf", "Q3-8B.IQ4_XS.gguf", "Q3-8B-fp16.gguf", "m.gguf", "Q3-8B-Q2_K-imatrix.gguf"]
    found = gguf_by_tag([*names, "mmproj-F16.gguf", "imatrix.gguf", "._Q3-8B-fp16.gguf"], {}.__getitem__)
    assert found == dict(zip(["ud-q4_k_xl", "iq4_xs", "f16", "m", "q2_k"], names, strict=True))


def test_a_quant_that_only_side_files_have_is_refused(hub, told):
    hub.add(REPO, SIDE_FILES | {"X-Q4_K_M.gguf": MODEL})
    with pytest.raises(ModelError, match=r"has no q8_0\. Choose from: q4_k_m\.$"):
        pull(f"{REPO}:q8_0", told)
    with pytest.raises(ModelError, match=r"X-Q8_0-MTP\.gguf serves the model.*tags: q4_k_m\.$"):
        pull(f"hf.co/{REPO}/blob/main/X-Q8_0-MTP.gguf", told)
    assert Path(pull(REPO, told).spec.path).name == "X-Q4_K_M.gguf"
    assert not any(map(hub.fetched, SIDE_FILES))


@pytest.mark.parametrize(
    "files",
    [
        {"X-MTP-Q8_0.gguf": WHOLE, "X-MTP-Q4_K_M.gguf": MODEL},
        {"X-Q8_0-MTP.gguf": WHOLE},
        {"X-Q8_0-mtp.gguf": WHOLE, "X-Q4_K_M.gguf": MODEL},
        {"X-MTP-Long-Q8_0.gguf": WHOLE, "X-MTP-Q8_0-MTP.gguf": HEAD},
        {"Drafter-Q8_0.gguf": gguf_bytes()},
        {"X-assistant-Q8_0.gguf": gguf_bytes(), "X-Q4_K_M.gguf": MODEL},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_whole_model_may_have_such_a_word_in_its_name(hub, told, files):
    hub.add("acme/X-MTP-GGUF", files)
    assert Path(pull("acme/X-MTP-GGUF:q8_0", told).spec.path).name == next(iter(files))


@pytest.mark.parametrize("name", DRAFTS)
def test_a_repo_of_nothing_but_a_draft_is_refused(hub, told, name):
    hub.add(REPO, {name: DRAFTS[name]})
    with pytest.raises(ModelError, match=r"another model.*made for"):
        pull(REPO, told)
    assert installed() == []


def test_a_drafts_safetensors_are_refused(hub, told):
    hub.add(REPO, folder_files(architectures=["Gemma4AssistantForCausalLM"]))
    with pytest.raises(ModelError, match="only drafts tokens"):
        pull(REPO, told)


def test_side_files_on_this_machine_are_not_listed_or_used(tmp_path):
    files = SIDE_FILES | {"X-Q4_K_M.gguf": MODEL}
    write_files(hub_cache.repo_folder(REPO) / "snapshots" / "1", files)
    write_files(hub_cache.repo_folder("acme/lone") / "snapshots" / "1", {"X-Q8_0-MTP.gguf": HEAD})
    studio = write_files(Path.home() / ".lmstudio/models/acme/Y", files | {"X-Q4_K_M-mtp.gguf": WHOLE})
    layers = {"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:abc"}]}
    write_files(
        tmp_path / "ollama", {"manifests/r/library/x/mtp": json.dumps(layers).encode(), "blobs/sha256-abc": HEAD}
    )
    assert [model.record.id for model in installed()] == [f"{REPO}:q4_k_m", "acme/Y:q4_k_m", "acme/Y:x-q4_k_m-mtp"]
    assert resolve(str(studio)).path == str(studio / "X-Q4_K_M.gguf")
    with pytest.raises(ModelNotFoundError):
        resolve(f"{REPO}:q8_0")
    with pytest.raises(ModelError, match="only drafts tokens"):
        resolve(str(studio / "X-Q8_0-MTP.gguf"))


def test_a_draft_that_was_pulled_for_the_model_can_be_removed():
    path = write_files(hub_cache.repo_folder(REPO) / "snapshots" / "1", DRAFTS) / "dflash-X-Q8_0.gguf"
    hub_cache.mark_fetched(path, path)
    write_record(Record(f"{REPO}:q8_0", str(path), "downloaded"))
    remove(plan_removal(f"{REPO}:q8_0"))
    assert not path.exists()
