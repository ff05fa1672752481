"""Names as people paste them: links, and Ollama's names."""

import asyncio
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localchat.errors import LocalchatError, ModelError, ModelNotFoundError, UsageError
from localchat.models import hub_cache
from localchat.models.names import Name, parse, parse_without_disk
from localchat.models.pull import pull
from localchat.models.records import Record, record_folder, write_record
from localchat.models.remove import plan_removal, remove
from localchat.models.resolve import is_on_hub, resolve, to_fetch
from localchat.server.api.registry import ModelRegistry
from tests.fake_weights import gguf_bytes, write_files

HUB = "https://huggingface.co"
SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LLAMA = "bartowski/Meta-Llama-3.1-8B-Instruct-GGUF"
REPO = "acme/Chat-GGUF"
TWINS = ["chat-Q4_K_M.gguf", "chat-long-Q4_K_M.gguf", "old/chat-long-Q4_K_M.gguf", "old/chat ü-Q4_K_M.gguf"]
FILES = {name: gguf_bytes("q4_k_m", 32, seed=seed) for seed, name in enumerate([*TWINS, "chat-Q8_0.gguf"])}


def install(*model_ids):
    for model_id in model_ids:
        place = write_files(record_folder(model_id), {"a.gguf": gguf_bytes(model_id.partition(":")[2], 32)})
        write_record(Record(model_id, str(place / "a.gguf"), "quantized"))


def give_ollama(tmp_path, manifest):
    layers = {"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:abc"}]}
    files = {f"manifests/{manifest}": json.dumps(layers).encode(), "blobs/sha256-abc": gguf_bytes("q4_k_m", 32)}
    write_files(tmp_path / "ollama", files)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("a/b:Q4_K_M", Name("a/b", "q4_k_m")),
        ("a/b@v1.0:int8", Name("a/b", "int8", "v1.0")),
        ("a/b@main", Name("a/b")),
        ("hf.co/a/b:Q8_0", Name("a/b", "q8_0")),
        ("hf.co/a/b@dev:q8_0", Name("a/b", "q8_0", "dev")),
        ("hf.co/a/b:B-Q8_0.gguf", Name("a/b", file="B-Q8_0.gguf")),
        ("huggingface.co/a/b.git", Name("a/b")),
        ("HTTPS://WWW.HuggingFace.CO/a/b/TREE/MAIN/", Name("a/b")),
        (f"{HUB}/a/b?library=transformers", Name("a/b")),
        (f"{HUB}/a/b/?other=base_model:finetune#how-to:use", Name("a/b")),
        (f"{HUB}/a/b?library=gguf:q8_0", Name("a/b", "q8_0")),
        (f"{HUB}/a/b/discussions/3", Name("a/b")),
        (f"{HUB}/a/b/tree/dev:int8", Name("a/b", "int8", "dev")),
        (f"{HUB}/a/b/tree/feature/x", Name("a/b", None, "feature/x")),
        (f"{HUB}/a/b/tree/refs%2Fpr%2F1", Name("a/b", None, "refs/pr/1")),
        (f"{HUB}/a/b/tree/main/onnx", Name("a/b")),
        (f"{HUB}/a/b/tree/dev/UD-Q4_K_XL", Name("a/b", "ud-q4_k_xl", "dev")),
        (f"{HUB}/a/b/blob/main/README.md", Name("a/b")),
        (f"{HUB}/a/b/blob/main/model.safetensors", Name("a/b", "full")),
        (f"{HUB}/a/b/blob/main/B-Q4_K_M.gguf", Name("a/b", file="B-Q4_K_M.gguf")),
        (f"{HUB}/a/b/resolve/refs/pr/2/x/B%20C.GGUF?download=true", Name("a/b", None, "refs/pr/2", file="x/B C.GGUF")),
        (f"{HUB}/a/b/tree/v2?show_file_info=x%2FB.gguf", Name("a/b", None, "v2", file="x/B.gguf")),
        ("hf://a/b@v2/B.gguf", Name("a/b", None, "v2", file="B.gguf")),
        ("https://ollama.com/library/qwen3.5:4b?x=1", Name("ollama/qwen3.5", "4b")),
        ("ollama.com/library/smollm2/tags", Name("ollama/smollm2", "latest")),
        ("registry.ollama.ai/someone/tuned:8b", Name("ollama/someone/tuned", "8b")),
    ],
)
def test_what_a_name_says(text, name):
    assert parse(text) == parse_without_disk(text) == parse(str(name)) == name


def test_a_link_to_the_mirror_is_a_link_to_the_hub(hub):
    assert parse(f"{hub.url}/a/b/tree/main") == Name("a/b")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{HUB}/datasets/a/b", "Hugging Face's datasets"),
        ("hf.co/Spaces/a/b/blob/main/c.gguf", "Hugging Face's spaces"),
        (f"{HUB}/unsloth", "not to a model"),
        (f"{HUB}/models?library=gguf", "not to a model"),
        ("https://ollama.com/search?q=x", "not to one of Ollama's models"),
        ("https://me:secret@example.com/a/b.gguf?token=secret", "link to example.com,"),
        ("https://huggingface.co.example.com/a/b", "link to huggingface.co.example.com,"),
        ("github.com/a/b", "link to github.com,"),
    ],
)
def test_other_links_are_refused_without_a_request(hub, told, text, reason):
    with pytest.raises(ModelError, match=reason) as refusal:
        pull(text, told)
    assert "localchat search" in refusal.value.hint and "secret" not in str(refusal.value) and not hub.requests


def test_a_folder_that_looks_like_a_site_is_still_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"my.ai/models/x/x-Q8_0.gguf": gguf_bytes(values=32)}))
    assert resolve("my.ai/models/x:q8_0").path == str(tmp_path / "my.ai/models/x/x-Q8_0.gguf")


PIECES = [f"{HUB}/", "ollama.com/", "a", "smollm2", "/", "blob", "tree", "main", ":", "@", "?", "#", "%2F", "..", "\n"]


@given(st.lists(st.sampled_from([*PIECES, "360m", "latest", "-q8_0", ".gguf", "show_file_info="]), min_size=1))
def test_any_name_is_found_or_refused_with_a_next_step(pieces):
    with pytest.raises(LocalchatError) as refusal:
        resolve("".join(pieces))
    assert refusal.value.hint


def test_a_link_to_a_file_gets_that_very_file_and_removes_only_it(hub, told):
    hub.add(REPO, FILES)
    links = [f"{HUB}/{REPO}/resolve/main/{name.replace(' ü', '%20%C3%BC')}?download=true" for name in TWINS]
    for name, link in reversed(list(zip(TWINS, links, strict=True))):
        with pytest.raises(ModelNotFoundError, match=r"localchat pull hf\.co/acme/Chat-GGUF/blob/main/"):
            resolve(link)
        model = pull(link, told)
        assert Path(model.spec.path).read_bytes() == FILES[name]
        assert resolve(link) == resolve(link.upper()) == resolve(model.record.id) == pull(link.lower(), told).spec
    assert not hub.fetched("chat-Q8_0.gguf")
    paths = [Path(resolve(link).path) for link in links]
    for gone, link in enumerate(links, 1):
        remove(plan_removal(link))
        assert [path.exists() for path in paths] == [False] * gone + [True] * (len(links) - gone)


def test_a_link_to_any_part_at_any_revision_gets_the_whole_model(hub, told):
    parts = {f"Q4_0/big-0000{n}-of-00002.gguf": gguf_bytes("q4_0", 32, seed=n, split__count=2) for n in (1, 2)}
    hub.add(REPO, FILES)
    commit = hub.add(REPO, FILES | parts, ref="refs/pr/1")
    model = pull(f"{HUB}/{REPO}/blob/refs%2Fpr%2F1/Q4_0/big-00002-of-00002.gguf", told)
    assert [Path(file).read_bytes() for file in model.weights.files] == list(parts.values())
    assert resolve(f"{HUB}/{REPO.lower()}/blob/{commit}/Q4_0/big-00001-of-00002.gguf").path == model.spec.path
    with pytest.raises(ModelError, match=r"has no Q4_0/big-00002.*acme/Chat-GGUF:TAG.*q4_k_m, q8_0"):
        pull(f"{HUB}/{REPO}/blob/main/Q4_0/big-00002-of-00002.gguf", told)


@pytest.mark.parametrize(
    ("name", "model_id"),
    [
        ("smollm2:360m", f"{SMOL}:q8_0"),
        ("SmolLM2:360M-Instruct-Q4_0", f"{SMOL}:q4_0"),
        ("smollm2:360m:q4_0", f"{SMOL}:q4_0"),
        ("smollm2:360m-instruct-fp16", f"{SMOL}:f16"),
        ("ollama/smollm2:360m", f"{SMOL}:q8_0"),
        ("https://ollama.com/library/smollm2:360m", f"{SMOL}:q8_0"),
        ("smollm2-360m-instruct:latest", f"{SMOL}:q8_0"),
        (f"hf.co/{SMOL}:latest", f"{SMOL}:q8_0"),
        (f"hf.co/{SMOL}:Q4_0", f"{SMOL}:q4_0"),
        (f"{HUB}/{SMOL}/blob/main/any-Q4_0.gguf", f"{SMOL}:q4_0"),
        (f"{HUB}/{SMOL}?library=transformers", f"{SMOL}:q8_0"),
        ("llama3.1:8b", f"{LLAMA}:q4_k_m"),
        ("llama3.1:8b-instruct-q4_K_M", f"{LLAMA}:q4_k_m"),
        ("granite4:350m", "ibm-granite/granite-4.0-350m:q8_0"),
        ("qwen3.5:4b", "bartowski/Qwen_Qwen3.5-4B-GGUF:q8_0"),
        # Another size, quant or training is another model.
        *[(f"smollm2:{tag}", None) for tag in ("135m", "1.7b", "latest", "36m", "360m-instruct-q2_K", "360m-code")],
        *[(name, None) for name in ("smollm:360m", "llama3:8b", "llama3.1:latest", "llama3.1:70b", "qwen3.5:9b")],
        ("granite4:350m-h", None),
    ],
)
def test_commands_and_the_api_server_find_the_same_model(name, model_id):
    install(*(f"{SMOL}:{quant}" for quant in ("q8_0", "q4_0", "f16")), "HuggingFaceTB/SmolLM2-360M:q8_0")
    install(f"{LLAMA}:q4_k_m", "ibm-granite/granite-4.0-350m:q8_0", "bartowski/Qwen_Qwen3.5-4B-GGUF:q8_0")
    registry = ModelRegistry(resolve(f"{SMOL}:q8_0"), {})
    for find in (resolve, lambda name: asyncio.run(registry.find(name))):
        if model_id:
            assert find(name).id == model_id
        else:
            with pytest.raises(ModelNotFoundError):
                find(name)


@pytest.mark.parametrize(
    ("name", "fetched"),
    [
        ("qwen3.5:4b", "Qwen3.5-4B"),
        ("qwen3.5", "Qwen3.5-9B"),
        ("gemma4:12b-it-qat", "gemma-4-12B-it"),
        ("smollm2:latest", "SmolLM2-1.7B-Instruct"),
        ("smollm2:135m-instruct-q4_K_M", "SmolLM2-135M-Instruct:q4_k_m"),
        ("all-minilm:l6-v2", "all-MiniLM-L6-v2"),
        ("all-minilm:latest", "all-MiniLM-L6-v2"),
    ],
)
def test_the_catalog_supplies_what_is_not_installed(name, fetched):
    assert str(to_fetch(parse(name))) == fetched and is_on_hub(parse(name))


def test_pull_and_rm_take_ollamas_names(hub, told):
    hub.add("unsloth/Qwen3.5-4B-GGUF", {"q-Q4_K_M.gguf": FILES[TWINS[0]], "q-Q8_0.gguf": FILES["chat-Q8_0.gguf"]})
    model = pull("qwen3.5:4b-q4_K_M", told)
    assert model.record.id == "unsloth/Qwen3.5-4B-GGUF:q4_k_m" == pull("qwen3.5:4b", told).record.id
    with pytest.raises(ModelNotFoundError):
        plan_removal("qwen3.5:9b")
    remove(plan_removal("qwen3.5:4b"))
    assert not hub_cache.cached_repos()


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("llama3.2:3b", "`localchat search llama 3.2 3b gguf`.*`ollama pull llama3.2:3b`"),
        ("https://ollama.com/library/phi4", "`ollama pull phi4:latest`"),
        ("llama3.2", "`ollama pull llama3.2`"),
        ("gemma4:latest", "localchat knows gemma-4-12b"),
        ("ollama.com/someone/tuned:8b", "`ollama pull someone/tuned:8b`"),
    ],
)
def test_an_unknown_name_in_ollamas_form_is_explained(hub, told, name, hint):
    with pytest.raises(ModelNotFoundError, match=f"in Ollama's form.*{hint}"):
        pull(name, told)
    assert not hub.requests and not is_on_hub(parse(name))


def test_ollamas_own_models_keep_their_names(tmp_path):
    install(f"{SMOL}:q8_0")
    give_ollama(tmp_path, "registry.ollama.ai/library/smollm2/360m")
    give_ollama(tmp_path, f"hf.co/{REPO}/Q4_K_M")
    assert resolve("smollm2:360m").id == resolve("ollama.com/library/smollm2:360m").id == "ollama/smollm2:360m"
    assert resolve(f"hf.co/{REPO}:Q4_K_M").id == f"ollama/{REPO}:q4_k_m"
    registry = ModelRegistry(resolve("smollm2:360m"), {})
    for find in (resolve, lambda name: asyncio.run(registry.find(name))):
        with pytest.raises(ModelNotFoundError):
            find("smollm2:latest")


def test_two_copies_of_one_model_are_not_chosen_between():
    install(f"{LLAMA}:q8_0", "unsloth/Llama-3.1-8B-Instruct-GGUF:q4_0")
    with pytest.raises(UsageError, match=r"could mean bartowski/.* or unsloth/"):
        plan_removal("llama3.1:8b")
    assert resolve("llama3.1:8b-instruct-q4_0").quant == "q4_0"


def test_the_api_server_prefers_the_served_variant_and_opens_nothing(hub, tmp_path):
    install(f"{SMOL}:q8_0", f"{SMOL}:q4_0")
    served = resolve(f"{SMOL}:q4_0")
    registry = ModelRegistry(served, {"local": resolve(f"{SMOL}:q8_0")})
    assert asyncio.run(registry.find("smollm2:360m")) == asyncio.run(registry.find(f"{HUB}/{SMOL}/")) == served
    assert asyncio.run(registry.find("Local:latest")).quant == "q8_0"
    # A revision that led out of the cache to this file would select the snapshot.
    cached = write_files(hub_cache.repo_folder(REPO), {"snapshots/1/a.gguf": FILES[TWINS[0]], "refs/main": b"1"})
    write_files(cached.parent, {"outside": b"1"})
    assert asyncio.run(registry.find(f"{HUB}/{REPO}/blob/1/a.gguf")).path == str(cached / "snapshots/1/a.gguf")
    for name in (f"{REPO}@../../outside", f"hf.co/{REPO}/tree/..%2F..%2Foutside", served.path, f"file://{served.path}"):
        with pytest.raises(ModelNotFoundError):
            asyncio.run(registry.find(name))
    assert not hub.requests
