"""The catalog's repos that cannot be downloaded in tests, as mocks with their files' names and their models' sizes."""

import json

import pytest

from localchat.models import catalog, ollama
from localchat.models.manifest import hub_manifest
from localchat.models.names import parse
from localchat.models.pull import pull
from localchat.models.remove import plan_removal
from localchat.models.resolve import resolve
from tests.fake_weights import gguf_bytes

VOCAB = 30000  # enough that the header is longer than the part that is read before a download
SLIDES = [(layer + 1) % 6 > 0 for layer in range(48)]
GEMMA = {
    "name": "gemma-4-12b",
    "files": ["gemma-4-12b-it-qat-q4_0.gguf", "mmproj-gemma-4-12b-it-qat-q4_0.gguf"],
    "tags": {"q4_0"},
    "shards": ["model.safetensors"],
    "config": {
        "architectures": ["Gemma4UnifiedForConditionalGeneration"], "model_type": "gemma4_unified",
        "text_config": {
            "hidden_size": 3840, "intermediate_size": 15360, "num_hidden_layers": 48, "num_attention_heads": 16,
            "num_key_value_heads": 8, "head_dim": 256, "global_head_dim": 512, "num_global_key_value_heads": 1,
            "attention_k_eq_v": True, "sliding_window": 1024, "max_position_embeddings": 262144, "vocab_size": VOCAB,
            "layer_types": ["sliding_attention" if slides else "full_attention" for slides in SLIDES],
        },
    },
    "family": "gemma4",
    "header": {
        "embedding_length": 3840, "feed_forward_length": 15360, "block_count": 48, "attention.head_count": 16,
        "attention.head_count_kv": [8 if slides else 1 for slides in SLIDES], "context_length": 262144,
        "attention.key_length": 512, "attention.value_length": 512, "attention.key_length_swa": 256,
        "attention.value_length_swa": 256, "attention.sliding_window": 1024, "attention.sliding_window_pattern": SLIDES,
    },
    "cache": (8 * 2 * 512, 40 * 2 * 8 * 256),
}  # fmt: skip
QWEN = {
    "name": "qwen3.5-4b",
    "files": [
        *(f"Qwen3.5-4B-{quant}.gguf" for quant in ("Q4_K_M", "BF16", "IQ4_NL", "UD-IQ2_XXS", "UD-Q4_K_XL")),
        *("mmproj-BF16.gguf", "mmproj-F16.gguf", "imatrix_unsloth.gguf_file"),
    ],
    "tags": {"q4_k_m", "bf16", "iq4_nl", "ud-iq2_xxs", "ud-q4_k_xl"},
    "shards": ["model.safetensors-00001-of-00002.safetensors", "model.safetensors-00002-of-00002.safetensors"],
    "config": {
        "architectures": ["Qwen3_5ForConditionalGeneration"], "model_type": "qwen3_5",
        "text_config": {
            "hidden_size": 2560, "intermediate_size": 9216, "num_hidden_layers": 32, "num_attention_heads": 16,
            "num_key_value_heads": 4, "head_dim": 256, "full_attention_interval": 4, "linear_num_value_heads": 32,
            "linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
            "linear_conv_kernel_dim": 4, "max_position_embeddings": 262144, "vocab_size": VOCAB,
        },
    },
    "family": "qwen35",
    "header": {
        "embedding_length": 2560, "feed_forward_length": 9216, "block_count": 32, "attention.head_count": 16,
        "attention.head_count_kv": 4, "attention.key_length": 256, "attention.value_length": 256,
        "context_length": 262144, "full_attention_interval": 4, "ssm.inner_size": 4096, "ssm.state_size": 128,
        "ssm.conv_kernel": 4, "ssm.group_count": 16,
    },
    "cache": (8 * 2 * 4 * 256, 0),
}  # fmt: skip


def publish(hub, model):
    entry, family = catalog.lookup(model["name"]), model["family"]
    keys = {f"{family}.{key}": value for key, value in model["header"].items()}
    weights = gguf_bytes(entry.gguf.tag, 32, family, tokens=map(str, range(VOCAB)), **keys)
    hub.add(entry.gguf.repo, dict.fromkeys(model["files"], weights))
    index = {"weight_map": dict(zip("ab", model["shards"], strict=False))}
    files = {"config.json": json.dumps(model["config"]).encode()} | dict.fromkeys(model["shards"], b"weights")
    hub.add(entry.repo, files | {"model.safetensors.index.json": json.dumps(index).encode()})
    return entry


@pytest.mark.parametrize("model", [GEMMA, QWEN], ids=lambda model: model["name"])
def test_both_repos_of_an_entry_are_understood_alike(hub, model):
    entry = publish(hub, model)
    ready, full = (hub_manifest(parse(f"{entry.name}:{tag}")) for tag in (entry.gguf.tag, "full"))
    assert ready.sizes.keys() == model["tags"] and ready.paths[entry.gguf.tag] == model["files"][:1]
    assert full.kind == "chat" and full.paths["full"][-len(model["shards"]) :] == model["shards"]
    assert ready.shape == full.shape
    assert (ready.shape.full_per_token, ready.shape.sliding_per_token) == model["cache"]


def test_unsloths_quants_may_be_named_without_their_prefix(hub, told):
    repo = publish(hub, QWEN).gguf.repo
    name = f"hf.co/{repo}:Q4_K_XL"
    assert pull(name, told, force=True).record.id == resolve(name).id == plan_removal(name).id == f"{repo}:ud-q4_k_xl"


def test_the_tiny_tool_model_has_ollamas_name_too():
    entry = catalog.lookup("granite-4.0-350m")
    assert entry.repo == "ibm-granite/granite-4.0-350m"
    assert ollama.read_name(parse("granite4:350m")).entry == entry
    assert ollama.read_name(parse("granite4:350m-h")).entry is None


@pytest.mark.parametrize("gguf", [True, False])
def test_a_model_with_one_use_is_listed_but_never_recommended(machine, gguf):
    laptop, entry = machine(16), catalog.lookup("granite-4.0-350m")
    assert any(pick.entry == entry and pick.is_comfortable for pick in catalog.variants(laptop, gguf))
    assert entry not in [pick.entry for pick in catalog.recommend(laptop, gguf)]
