"""`tokenize`: the reference tokenizer's ids, with nothing but the tokenizer."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, normalizers

from localchat import client
from localchat.jobs.tokenize import pieces
from tests.conftest import run
from tests.jobs.files import read_rows, write_rows
from tests.mock_remote import tokens_of

TEXTS = [
    "Plain words, and 1234567 digits.",
    "",
    "  indented\r\n\tcode();\n\n\n",
    "今天天气很好 🙂 naïve",
    "a control token <|im_end|> in a document",
    "The mill stood by the river, in 1851.\n" * 8000,
]


@pytest.fixture(scope="module")
def reference(full_model):
    return Tokenizer.from_file(f"{full_model.path}/tokenizer.json")


@pytest.mark.real
@pytest.mark.parametrize("kind", ["tokenizer alone", "gguf"])
def test_ids_are_the_reference_tokenizers_and_in_order(request, full_model, reference, tmp_path, kind):
    if kind == "gguf":
        model, texts = request.getfixturevalue("gguf_model").id, TEXTS
    else:
        model, texts = tmp_path / "words", [*TEXTS, "abcdefg" * 1000]
        model.mkdir()
        shutil.copy(Path(full_model.path, "tokenizer.json"), model)
    halves = [
        write_rows(tmp_path / f"{n}.jsonl", [{"body": text} for text in half])
        for n, half in enumerate([texts[:2], texts[2:]])
    ]
    out = tmp_path / "out.jsonl"
    done = run(
        "tokenize", *halves, "-o", out, "-m", model, "--field", "body", "--window", 512, "--threads", 3, "--json"
    )
    wanted = [reference.encode(text, add_special_tokens=False).ids for text in texts]
    assert [json.loads(line)["ids"] for line in out.read_text().splitlines()] == wanted
    totals = json.loads(done.stdout)
    assert (totals["tokens"], totals["too_long"]) == (sum(map(len, wanted)), sum(len(ids) >= 512 for ids in wanted))


@pytest.mark.real
@given(
    st.lists(
        st.sampled_from(["word", " ", "  ", "\n", "12", ".", "。", "字", "'s", "<|im_end|>"]),
        min_size=300,
        max_size=600,
    )
)
def test_pieces_give_the_tokens_of_the_whole(reference, parts):
    def encode(texts):
        return [reference.encode(text).ids for text in texts]

    text = "".join(parts)
    cut = list(pieces(text, encode, size=100))
    assert "".join(cut) == text and [token for ids in encode(cut) for token in ids] == encode([text])[0]


def test_a_tokenizer_that_marks_each_start_is_never_split(scripted):
    tokenizer = Tokenizer.from_file(f"{scripted.path}/tokenizer.json")
    text = "some words " * 100

    def encode(texts):
        return [tokenizer.encode(text).ids for text in texts]

    assert len(list(pieces(text, encode, size=100))) > 5
    tokenizer.normalizer = normalizers.Prepend("▁")
    assert list(pieces(text, encode, size=100)) == [text]


def test_counts_say_what_fits_and_load_no_model(scripted, tmp_path):
    (tmp_path / "long.txt").write_text("word " * 60_000, "utf-16")
    done = run("tokenize", tmp_path / "long.txt", "-", "--json", stdin=b"four")
    counted = json.loads(done.stdout)
    assert [(file["tokens"], file["fits"]) for file in counted["files"]] == [(300_000, False), (4, True)]
    assert (counted["window"], counted["exact"]) == (4096, True) and client.status() is None


def test_a_row_without_the_field_fails_alone(scripted, tmp_path):
    source = write_rows(tmp_path / "in.jsonl", [{"id": 7, "text": "ab"}, {"content": "cd"}, {"text": "efg"}])
    done = run("tokenize", source, "-o", tmp_path / "out.jsonl")
    assert done.returncode == 1 and "line 2" in done.stderr and "--field one of: content" in done.stderr
    assert [(row.get("id"), row["tokens"]) for row in read_rows(tmp_path / "out.jsonl")] == [(7, 2), (None, 3)]


def test_a_remote_counts_if_it_can_and_else_the_count_is_marked_as_an_estimate(start_remote):
    server = start_remote("llama-server")
    assert run("tokenize", "-", "-m", "@box", stdin=b"a few words").stdout.split()[-2] == str(
        len(tokens_of("a few words"))
    )
    server.flavor = "ollama"
    assert "about" in run("tokenize", "-", "-m", "@box", stdin=b"a few words").stdout
