"""The sizes that decide a model's memory, from a transformers config or a GGUF header."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from localchat.models.gguf_header import Header

_UNSTATED_WINDOW = 4096
_MAX_LAYERS = 1024
MAX_PATCHES = 16_384  # of one image, at four for each token
_LEAST_PATCHES = 2520  # Gemma 4 takes this many, and its files do not say so
# Every Nth layer has full attention, in families whose files may leave that unsaid.
_SLIDING_PERIODS = {
    "gemma2": 2, "gemma3": 6, "gemma3_text": 6, "gemma3n": 5, "cohere2": 4, "gpt-oss": 2, "olmo2": 4, "exaone4": 4,
}  # fmt: skip


class Shape(Struct):
    max_window: int
    vocab: int
    hidden: int
    feed_forward: int
    heads: int
    # Numbers in the KV cache, summed over the layers of each kind.
    full_per_token: int = 0
    sliding_per_token: int = 0
    state_per_sequence: int = 0  # of recurrent layers, whatever the length
    sliding_window: int = 0


class EncoderShape(Struct, frozen=True):
    """Of an image encoder."""

    hidden: int
    feed_forward: int
    patches: int  # that it takes at once. 0 for one that takes an image whole, at any resolution


class _Numbers:
    """Files are written by strangers: whatever is not a sensible whole number counts as absent."""

    def __init__(self, values: Mapping[str, Any], layer: int = 0) -> None:
        self._values, self._layer = values, layer

    def __call__(self, *keys: str, default: int = 0) -> int:
        for key in keys:
            value = self._values.get(key)
            if isinstance(value, list) and self._layer < len(value):
                value = value[self._layer]
            if isinstance(value, int | float) and 0 <= value < 2**31 and value == int(value):
                return int(value)
        return default


def shape_from_config(config: Mapping[str, Any]) -> Shape:
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else config
    number = _Numbers(text)
    hidden = number("hidden_size", "n_embd", "d_model", "dim")
    shape = Shape(
        max_window=number("max_position_embeddings", "n_positions", "max_seq_len") or _UNSTATED_WINDOW,
        vocab=number("vocab_size"),
        hidden=hidden,
        feed_forward=number("intermediate_size", "n_inner", "ffn_dim", default=4 * hidden),
        heads=number("num_attention_heads", "n_head", "n_heads") or 1,
        sliding_window=number("sliding_window") if text.get("use_sliding_window", True) else 0,
    )
    layers = min(number("num_hidden_layers", "n_layer", "n_layers"), _MAX_LAYERS)
    for layer in range(layers - number("num_kv_shared_layers")):
        kind = _layer_kind(text, layer, shape)
        if kind == "full_attention":
            shape.full_per_token += _config_kv(text, layer, shape, is_full=True)
        elif kind == "sliding_attention" and shape.sliding_window:
            shape.sliding_per_token += _config_kv(text, layer, shape, is_full=False)
        elif "attention" in kind and kind != "linear_attention":
            shape.full_per_token += _config_kv(text, layer, shape, is_full=False)
        else:
            shape.state_per_sequence += _config_state(number, hidden)
    return shape


def _layer_kind(text: Mapping[str, Any], layer: int, shape: Shape) -> str:
    kinds, number = text.get("layer_types"), _Numbers(text)
    if isinstance(kinds, list) and layer < len(kinds):
        return str(kinds[layer])
    if number("linear_num_value_heads"):
        return "linear_attention" if (layer + 1) % (number("full_attention_interval") or 4) else "full_attention"
    period = number("sliding_window_pattern") or _SLIDING_PERIODS.get(str(text.get("model_type")), 0)
    slides = shape.sliding_window and (not period or (layer + 1) % period)
    return "sliding_attention" if slides else "full_attention"


def _config_kv(text: Mapping[str, Any], layer: int, shape: Shape, is_full: bool) -> int:
    own: dict[str, Any] = {}
    if isinstance(per_layer := text.get("per_layer_config"), dict):
        keys = (key for key in per_layer if key.lstrip("0") == str(layer).lstrip("0"))
        own = next((per_layer[key] for key in keys if isinstance(per_layer[key], dict)), {})
    elif is_full:  # Gemma 4 gives its full layers other heads
        wide = _Numbers(text)
        shared = wide("num_global_key_value_heads") if text.get("attention_k_eq_v") else 0
        own = {"head_dim": wide("global_head_dim"), "num_key_value_heads": shared}
    number = _Numbers({**text, **{key: value for key, value in own.items() if value}})
    if number("kv_lora_rank"):
        return shape.heads * (number("qk_nope_head_dim") + number("qk_rope_head_dim") + number("v_head_dim"))
    return 2 * (number("num_key_value_heads") or shape.heads) * (number("head_dim") or shape.hidden // shape.heads)


def _config_state(number: _Numbers, hidden: int) -> int:
    if heads := number("linear_num_value_heads"):
        values, key = heads * number("linear_value_head_dim"), number("linear_key_head_dim")
        return values * key + number("linear_conv_kernel_dim") * (values + 2 * number("linear_num_key_heads") * key)
    inner, state = number("mamba_expand") * hidden, number("mamba_d_state")
    history = number("mamba_d_conv") * (inner + 2 * number("mamba_n_groups") * state)
    return inner * state + history + hidden * number("conv_L_cache")


def encoder_from_config(config: Mapping[str, Any]) -> EncoderShape:
    number = _Numbers(config["vision_config"])
    hidden = number("hidden_size", default=1152)
    return EncoderShape(hidden, number("intermediate_size", default=4 * hidden), _patches(number))


def encoder_from_gguf(header: Header) -> EncoderShape:
    number = _Numbers({key.removeprefix("clip.vision."): value for key, value in header.values.items()})
    return EncoderShape(number("embedding_length"), number("feed_forward_length"), _patches(number))


def _patches(number: _Numbers) -> int:
    """An encoder that merges patches may state an image size, but is not held to it."""
    side = number("image_size") // (number("patch_size") or 16)
    return 0 if number("spatial_merge_size") else min(max(side**2, _LEAST_PATCHES), MAX_PATCHES)


def shape_from_gguf(header: Header) -> Shape:
    family = str(header.values.get("general.architecture"))
    values = {key.removeprefix(f"{family}."): value for key, value in header.values.items()}
    number = _Numbers(values)
    layers = min(number("block_count"), _MAX_LAYERS) - number("nextn_predict_layers")
    each = [_Numbers(values, layer) for layer in range(layers - number("attention.shared_kv_layers"))]
    shape = Shape(
        max_window=number("context_length") or _UNSTATED_WINDOW,
        vocab=number("vocab_size") or min(header.lengths.get("tokenizer.ggml.tokens", 0), 2**31),
        hidden=number("embedding_length"),
        feed_forward=max((own("feed_forward_length") for own in each), default=0),
        heads=max((own("attention.head_count") for own in each), default=1) or 1,
        sliding_window=number("attention.sliding_window"),
    )
    pattern = "attention.sliding_window_pattern"
    period = number(pattern) or _SLIDING_PERIODS.get(family, 1)
    interval = number("full_attention_interval") or (4 if family.startswith(("qwen35", "qwen3next")) else 1)
    for layer, own in enumerate(each):
        heads = own("attention.head_count_kv", "attention.head_count")
        slides = own(pattern) if isinstance(values.get(pattern), list) else (layer + 1) % period
        if own("attention.recurrent_layers", default=(layer + 1) % interval) or not heads:
            shape.state_per_sequence += _gguf_state(own, shape.hidden)
        elif slides and shape.sliding_window:
            shape.sliding_per_token += heads * _gguf_head(own, shape, "_swa")
        else:
            shape.full_per_token += heads * _gguf_head(own, shape, "")
    return shape


def _gguf_head(number: _Numbers, shape: Shape, suffix: str) -> int:
    key, value = (
        number(f"attention.{part}_length{suffix}", f"attention.{part}_length", default=shape.hidden // shape.heads)
        for part in ("key", "value")
    )
    return key if number("attention.key_length_mla") else key + value  # latent attention stores no values


def _gguf_state(number: _Numbers, hidden: int) -> int:
    inner, state = number("ssm.inner_size"), number("ssm.state_size")
    history = number("ssm.conv_kernel") * (inner + 2 * number("ssm.group_count") * state)
    return inner * state + history + hidden * number("shortconv.l_cache")
