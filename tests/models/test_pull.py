import json
import shutil
import sys
from pathlib import Path

import pytest
from huggingface_hub import close_session, constants

from localchat.errors import ModelError, ModelNotFoundError, UsageError
from localchat.models import catalog, hub_cache
from localchat.models.hub import HubError
from localchat.models.offers import with_next_best
from localchat.models.pull import pull, pull_first
from localchat.models.resolve import resolve
from localchat.models.store import installed
from tests.fake_weights import folder_files, gguf_bytes

REPO = "acme/Chat-GGUF"
FILES = {f"chat-{quant.upper()}.gguf": gguf_bytes(quant) for quant in ("q8_0", "q4_k_m", "q4_k_s", "f16")}
GIGABYTES = {"chat-Q8_0.gguf": 8.5, "chat-Q4_K_M.gguf": 4.9, "chat-Q4_K_S.gguf": 4.7, "chat-F16.gguf": 16}


@pytest.fixture(autouse=True)
def repo(hub):
    hub.add(REPO, FILES | {"mmproj-F16.gguf": b"a vision tower"})


@pytest.fixture
def large(hub, monkeypatch):
    """The repo claims the sizes of an 8B model, on a disk with room for them."""
    hub.sizes = {name: int(gb * 1e9) for name, gb in GIGABYTES.items()}
    free_disk(monkeypatch, 10**12)


def free_disk(monkeypatch, free):
    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


def planned(name, told, **options):
    plans = []
    with pytest.raises(ModelNotFoundError, match="Nothing was downloaded"):
        pull(name, told, agree=plans.append, **options)
    return plans[0]


@pytest.mark.parametrize("name", [f"{REPO}:Q4_K_M", f"{REPO.lower()}:q4_k_m", f"https://huggingface.co/{REPO}:q4_k_m"])
def test_the_tag_picks_the_file(hub, told, name):
    model = pull(name, told)
    assert (model.record.id, Path(model.weights.path).name) == (f"{REPO}:q4_k_m", "chat-Q4_K_M.gguf")
    assert [file for file in FILES if hub.fetched(file)] == ["chat-Q4_K_M.gguf"]


def test_a_missing_tag_lists_those_there_are(told):
    with pytest.raises(ModelError, match=r"no q2_k\. Choose from: f16, q4_k_m, q4_k_s, q8_0\."):
        pull(f"{REPO}:q2_k", told)


def test_without_a_tag_the_installed_variant_is_meant(hub, told):
    pull(f"{REPO}:q4_k_s", told)
    assert pull(REPO, told).record.id == f"{REPO}:q4_k_s"
    assert "up to date" in told.text and len(hub.fetched("chat-Q4_K_S.gguf")) == 1


def test_a_split_file_is_one_model_and_a_missing_part_is_named(hub, told):
    parts = {f"Q4_0/big-Q4_0-0000{n}-of-00002.gguf": gguf_bytes("q4_0", seed=n, split__count=2) for n in (1, 2)}
    hub.add("acme/big", parts)
    assert pull("acme/big", told).size == sum(map(len, parts.values()))
    assert [model.record.id for model in installed()] == ["acme/big:q4_0"]
    for missing in parts:
        hub.add("acme/holed", {name: data for name, data in parts.items() if name != missing})
        with pytest.raises(ModelError, match=f"lacks {missing}"):
            pull("acme/holed", told)


def test_a_revision_is_a_model_of_its_own(hub, told):
    older = gguf_bytes(seed=1)
    commit = hub.add(REPO, {"chat-Q8_0.gguf": older}, ref="refs/pr/1")
    pull(REPO, told)
    for revision in ("refs/pr/1", commit):
        assert pull(f"{REPO}@{revision}", told).record.id == f"{REPO}@{revision}:q8_0"
        assert Path(resolve(f"{REPO}@{revision}").path).read_bytes() == older
    assert Path(resolve(REPO).path).read_bytes() == FILES["chat-Q8_0.gguf"]
    with pytest.raises(ModelError, match="no branch, tag or commit"):
        pull(f"{REPO}@nope", told)


def test_pulling_again_updates_and_frees_the_old_file(hub, told):
    pull(REPO, told)
    hub.add(REPO, {"chat-Q8_0.gguf": (newer := gguf_bytes(seed=2))})
    pull(REPO, told)
    assert Path(resolve(REPO).path).read_bytes() == newer
    assert len(list((hub_cache.repo_folder(REPO) / "blobs").iterdir())) == 1


def test_a_gated_repo_says_how_to_get_in_and_takes_a_token(hub, told, monkeypatch):
    hub.gated.add(REPO)
    with pytest.raises(ModelError, match=r"gated.*HF_TOKEN"):
        pull(REPO, told)
    monkeypatch.setenv("HF_TOKEN", "granted")
    assert pull(REPO, told).weights.quant == "q8_0"


def test_a_mirror_that_names_a_commit_that_it_lacks_is_asked_for_main(hub, told):
    hub.stale_commit = "0" * 40
    assert pull(REPO, told).record.origin == hub.refs[REPO, "main"]


def test_a_proxy_is_used(hub, told, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", "http://hub.invalid")
    monkeypatch.setenv("http_proxy", hub.url)
    close_session()
    assert pull(REPO, told).weights.quant == "q8_0"


def test_an_installed_model_needs_no_network(hub, told):
    model = pull(REPO, told)
    hub.down, hub.requests = True, []
    assert resolve(REPO) == resolve("chat-gguf") == resolve(None) == model.spec
    assert hub.requests == []
    assert pull(REPO, told) == model and "Using the copy on this machine" in told.text
    with pytest.raises(ModelError, match=r"Cannot reach .*127\.0\.0\.1"):
        pull(f"{REPO}:f16", told)


def test_offline_mode_is_obeyed(hub, told, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE"):
        pull(REPO, told)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("acme/none", ModelError, "The hub has no acme/none"),
        ("smolm2-360m", ModelNotFoundError, "Did you mean smollm2-360m"),
        ("@lab", UsageError, "another machine"),
        ("  ", UsageError, "not a model's name"),
        ("./nowhere:int8", ModelError, "no file or folder"),
    ],
)
def test_a_wrong_name_gets_advice(told, name, error, message):
    with pytest.raises(error, match=message):
        pull(name, told)


PICKLED = {"config.json": folder_files()["config.json"], "pytorch_model.bin": b"pickle"}
ESCAPING = PICKLED | {"model.safetensors.index.json": json.dumps({"weight_map": {"a": "../a.safetensors"}}).encode()}


@pytest.mark.parametrize(
    ("files", "tag", "message"),
    [
        (PICKLED, "", r"pickled ones"),
        (ESCAPING, "", "does not list safetensors files"),
        (folder_files(model_type="novel", auto_map={"AutoModel": "code.Model"}), "", "code of its own"),
        (folder_files(quantization_config={"quant_method": "awq"}), "", "another engine"),
        (folder_files(architectures=["ViTForImageClassification"]), "", "not a chat or embedding model"),
        (folder_files(model_type="gemma2"), ":q8_0", r"cannot convert gemma2 models.*:int8 or :int4.*ready GGUF"),
        (folder_files(), ":iq1_s", "cannot make iq1_s"),
        (folder_files() | {"modules.json": b"[]"}, ":int8", "used at full size"),
        (folder_files() | {"config.json": b"<html>"}, "", "config.json in acme/odd is not valid JSON"),
        ({"a-Q8_0.gguf": b"garbage"}, "", "a-Q8_0.gguf in acme/odd is not a GGUF file"),
        ({"README.md": b"soon"}, "", "not a model"),
    ],
)
def test_what_cannot_work_is_refused_before_any_download(hub, told, files, tag, message):
    hub.add("acme/odd", files)
    with pytest.raises(ModelError, match=message):
        pull(f"acme/odd{tag}", told)
    assert not hub_cache.repo_folder("acme/odd").exists()


def test_a_tokenizer_that_cannot_be_converted_is_found_before_the_weights_come(hub, told):
    hub.add("acme/odd", {name: data for name, data in folder_files().items() if name != "tokenizer.json"})
    with pytest.raises(ModelError, match=":int8"):
        pull("acme/odd:q8_0", told)
    assert hub.fetched("model.safetensors") == []


def test_the_plan_is_told_first(large, machine, told, monkeypatch):
    machine(16)
    monkeypatch.setenv("LOCALCHAT_WINDOW", "4096")
    plan = planned(REPO, told)
    assert plan.quant == "q4_k_m"
    assert told.text.splitlines()[1:3] == ["  download  4.9 GB", "  disk      4.9 GB"]
    assert "at a context window of 4,096 tokens, of 13.2 GB usable: fits" in told.text


@pytest.mark.parametrize(
    ("gb", "advice"), [(10, f"{REPO}:q4_k_m would fit"), (4, "No variant of it fits; .*SmolLM2.* would")]
)
def test_what_cannot_fit_in_memory_is_refused_naming_what_can(large, machine, told, gb, advice):
    machine(gb)
    with pytest.raises(ModelError, match=f"needs .* of memory.*{advice}.*--force"):
        pull(f"{REPO}:f16", told)
    assert planned(f"{REPO}:f16", told, force=True).quant == "f16"


def test_a_window_that_cannot_fit_is_refused_naming_one_that_can(hub, machine, told, monkeypatch):
    machine(1)
    monkeypatch.setenv("LOCALCHAT_WINDOW", "131072")
    hub.add("acme/deep", {"deep-Q8_0.gguf": gguf_bytes(llama__attention__head_count_kv=64)})
    with pytest.raises(ModelError, match="would fit with --window 8192"):
        pull("acme/deep", told)


def test_a_disk_that_is_too_small_is_refused_first(hub, told, monkeypatch):
    free_disk(monkeypatch, 1000)
    with pytest.raises(ModelError, match="has 1 kB free"):
        pull(REPO, told)
    assert hub.fetched("chat-Q8_0.gguf") == []
    assert pull(REPO, told, force=True).weights.quant == "q8_0"


def test_the_disk_needed_counts_the_download_the_result_and_the_scratch_file(hub, told, monkeypatch):
    hub.add("acme/chat", folder_files())
    hub.sizes["model.safetensors"] = 2 * 10**9
    free_disk(monkeypatch, 10**12)
    assert sum(planned("acme/chat:q4_k_m", told).disk.values()) == pytest.approx(4.62e9, rel=0.02)


@pytest.mark.parametrize(
    ("config", "has_gguf", "quant"),
    [({}, True, "q8_0"), ({}, False, "int8"), ({"model_type": "gemma2"}, True, "int8")],
)
def test_without_a_tag_the_best_variant_that_can_be_made_is_chosen(hub, told, monkeypatch, config, has_gguf, quant):
    if not has_gguf:
        monkeypatch.setitem(sys.modules, "llama_cpp", None)
    hub.add("acme/chat", folder_files(**config))
    assert planned("acme/chat", told).quant == quant


@pytest.mark.parametrize("failure", ["lookup", "download"])
def test_after_a_failure_the_next_model_is_offered_and_not_taken(hub, machine, told, failure):
    machine(16)
    first, second = catalog.recommend()[:2]
    hub.add(first.entry.gguf.repo, {"first-Q4_K_M.gguf": gguf_bytes("q4_k_m")})
    hub.add(second.entry.gguf.repo, FILES)
    hub.refused |= {first.entry.gguf.repo} if failure == "lookup" else set()
    hub.faults["first-Q4_K_M.gguf"] = [403, 403]
    with pytest.raises(ModelNotFoundError, match="Nothing was downloaded"):
        pull_first(with_next_best(first.model), told, lambda plan: plan.id == first.model)
    assert "(HTTP 403)" in told.text and second.model in told.text and hub.fetched("chat-Q4_K_M.gguf") == []
    assert pull_first(with_next_best(first.entry.name), told, lambda plan: True).record.id == second.model


def test_when_the_hub_is_down_no_other_model_is_tried(hub, told):
    hub.down = True
    with pytest.raises(HubError, match="Cannot reach"):
        pull_first(["acme/one", "acme/two"], told, lambda plan: True)
    assert not any("two" in path for path, _ in hub.requests)


def test_a_notice_gives_the_whole_cause_and_drops_the_hint(told, monkeypatch):
    def down(name):
        raise HubError("Cannot reach the hub: No route. Tried twice.", "Check the network.")

    pull(REPO, told)
    monkeypatch.setattr("localchat.models.pull.hub_manifest", down)
    pull(REPO, told)
    assert told.text.endswith("Cannot reach the hub: No route. Tried twice. Using the copy on this machine.")
