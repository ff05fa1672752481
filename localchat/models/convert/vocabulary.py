"""A model folder's tokenizer, template and sampling defaults, as GGUF metadata."""

import re
from pathlib import Path
from typing import Any

from gguf import TokenType
from tokenizers import Regex, Tokenizer, pre_tokenizers

from localchat.backends.folder_text import read_text
from localchat.models.convert.families import unsupported
from localchat.models.files import read_json

_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"


def _words(letter: str, number: str) -> str:
    return rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{_LEAD}[{letter}]+|{number}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{_SPACES}"


# llama.cpp builds its pre-tokenizers in, by name. These are the splits that each name stands for.
SPLITS = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "llama-bpe": [_words(r"\p{L}", r"\p{N}{1,3}")],
    "minicpm5": [r"\p{N}{1,3}", _words(r"\p{L}", r"\p{N}+")],
    "qwen2": [_words(r"\p{L}", r"\p{N}")],
    "qwen35": [_words(r"\p{L}\p{M}", r"\p{N}")],
    "tekken": [
        rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
    ],
}
# No two of them split this text alike.
_PROBE_TEXT = "It's I'LL camelCase (x)   1234567 a1.\n/b;\r\n\n  नमस्ते 你好，世界 \t end  "
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_SAMPLING_KEYS = {"temperature": "temp", "top_p": "top_p", "min_p": "min_p", "repetition_penalty": "penalty_repeat"}


def text_metadata(folder: Path, size: int) -> dict[str, Any]:
    """For a model with `size` embeddings."""
    if not (folder / "tokenizer.json").exists():
        raise unsupported("a model without a tokenizer.json")
    text = read_text(folder)
    keys = _vocabulary(folder, size)
    ids = {spelling: token for token, spelling in enumerate(keys["tokens"])}
    eos = ids.get(text.tokenizer.eos)
    # GGUF has three places for end tokens. llama.cpp knows the usual further ones by their spelling.
    ends = sorted(
        (token for token in text.tokenizer.end_tokens if token < size), key=lambda token: (token != eos, token)
    )
    keys |= dict(zip(("eos_token_id", "eot_token_id", "eom_token_id"), ends, strict=False))
    keys |= {"bos_token_id": ids.get(text.tokenizer.bos, eos), "add_bos_token": text.tokenizer.adds_bos}
    keys["suppress_tokens"] = sorted(token for token in text.suppressed if token < size) or None
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    metadata["tokenizer.chat_template"] = text.template or None
    metadata["general.sampling.top_k"] = text.sampling.top_k
    for name, key in _SAMPLING_KEYS.items():
        if (value := getattr(text.sampling, name)) is not None:
            metadata[f"general.sampling.{key}"] = float(value)
    return {key: value for key, value in metadata.items() if value is not None}


def _vocabulary(folder: Path, size: int) -> dict[str, Any]:
    described = read_json(folder / "tokenizer.json")
    model = described["model"]
    if model.get("type") != "BPE":
        raise unsupported(f"a {model.get('type')} tokenizer")
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    tokens, kinds = _tokens(described, size)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    metadata = {"tokens": tokens, "token_type": kinds}
    if model.get("byte_fallback"):
        return metadata | _sentencepiece(tokenizer, tokens, merges)
    name = _pre_tokenizer_name(tokenizer)
    if name == "llama-bpe" and not model.get("ignore_merges"):
        name = "smaug-bpe"  # the same splits, but a word in the vocabulary is still built up by merges
    return metadata | {"model": "gpt2", "pre": name, "merges": [" ".join(merge) for merge in merges]}


def byte_level_splitter(patterns: list[str]) -> Any:
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    return pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def _tokens(described: dict[str, Any], size: int) -> tuple[list[str], list[int]]:
    model = described["model"]
    known = {
        token: (text, TokenType.BYTE if model.get("byte_fallback") and _BYTE.fullmatch(text) else TokenType.NORMAL)
        for text, token in model["vocab"].items()
    }
    for added in described.get("added_tokens", ()):
        known[added["id"]] = added["content"], TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    # Embedding tables are often padded past the tokenizer's last token.
    entries = [known.get(token, (f"[PAD{token}]", TokenType.UNUSED)) for token in range(size)]
    return [text for text, _ in entries], [int(kind) for _, kind in entries]


def _sentencepiece(tokenizer: Tokenizer, tokens: list[str], merges: list[list[str]]) -> dict[str, Any]:
    """llama.cpp joins the pair whose result scores highest, so a piece scores by its earliest merge."""
    ranks = {"".join(merge): rank for rank, merge in reversed(list(enumerate(merges)))}
    return {
        "model": "llama",
        "pre": "default",
        "scores": [-float(ranks.get(text, len(merges))) for text in tokens],
        "add_space_prefix": tokenizer.encode("a", add_special_tokens=False).tokens[0].startswith("▁"),
    }


def _pre_tokenizer_name(tokenizer: Tokenizer) -> str:
    """Found by behaviour, since one split has many spellings."""
    if tokenizer.pre_tokenizer is not None:
        pieces = tokenizer.pre_tokenizer.pre_tokenize_str(_PROBE_TEXT)
        for name, patterns in SPLITS.items():
            if byte_level_splitter(patterns).pre_tokenize_str(_PROBE_TEXT) == pieces:
                return name
    raise unsupported("this model's way of splitting text into words")
