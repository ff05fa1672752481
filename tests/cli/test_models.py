"""The model commands, and the first run, against a hub on loopback."""

import json
import re

import click
import pytest

from localchat.cli import first_model
from localchat.cli.models import model_details
from localchat.cli.pull import offer_draft, quantize
from localchat.errors import ModelNotFoundError
from localchat.models import catalog
from localchat.models.names import parse
from localchat.models.resolve import locate
from localchat.models.store import installed
from tests import mock_hub
from tests.conftest import run
from tests.fake_weights import folder_files, gguf_bytes

REPO = "acme/chat-GGUF"


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    for hub in mock_hub.serve(tmp_path, monkeypatch):
        hub.add(REPO, {"chat-Q8_0.gguf": gguf_bytes()})
        yield hub


@pytest.fixture
def answers(monkeypatch):
    """A person at a terminal, who gives these answers."""
    given = []
    monkeypatch.setattr(first_model, "interactive", lambda: True)
    monkeypatch.setattr(click, "confirm", lambda *_, **__: given.pop(0))
    return given


def test_from_pull_to_an_answer_to_rm(hub, tmp_path):
    from tests.tiny_models import tiny_model

    hub.add("acme/tiny", mock_hub.files_of(tiny_model("llama", tmp_path)))
    pulled = run("pull", "acme/tiny", "--threads", "1")
    assert (pulled.returncode, pulled.stdout) == (0, "acme/tiny:q8_0\n")
    for words in ("download", "memory", "fits", "KL 0.000", "`localchat rm acme/tiny:full`"):
        assert words in pulled.stderr
    shown = json.loads(run("show", "tiny", "--json").stdout)
    assert shown["path"].endswith(".gguf") and set(shown["quality"]) == {"kl", "top1"} and shown["memory"]["fits"]
    assert [model["id"] for model in json.loads(run("list", "--json").stdout)] == ["acme/tiny:full", "acme/tiny:q8_0"]

    hub.requests.clear()
    answer = json.loads(run("ask", "hi", "--json", "--max-tokens", "2", "--threads", "1").stdout)
    assert answer["engine"]["model"] == "acme/tiny:q8_0" and hub.requests == []

    refused = run("rm", "tiny")
    assert refused.returncode == 2 and "frees" in refused.stderr and len(installed()) == 2
    assert run("rm", "tiny", "--yes").returncode == 0
    assert installed() == [] and json.loads(run("ps", "--json").stdout)["models"] == []


def test_search_covers_the_catalog_and_the_hub_and_survives_the_hub(hub):
    hub.add("acme/Qwen-\x1b[31mtuned", {})
    found = run("search", "QWEN")
    assert "qwen3.5-4b" in found.stdout and "acme/Qwen-" in found.stdout and "\x1b" not in found.stdout
    hub.down = True
    alone = run("search", "qwen", "--json")
    assert {hit["source"] for hit in json.loads(alone.stdout)} == {"catalog"}
    assert alone.returncode == 0 and "Only the catalog was searched" in alone.stderr


def test_off_a_terminal_a_first_run_fetches_the_starter(hub, capsys):
    hub.add(catalog.STARTER, {"starter-Q8_0.gguf": gguf_bytes()})
    assert first_model.model_to_use(None, verbose=False).id == f"{catalog.STARTER}:q8_0"
    shown = capsys.readouterr()
    assert shown.out == "" and re.fullmatch(r"No model is installed.*SmolLM2-360M.*\d+ MB.*\n", shown.err)


def test_off_a_terminal_a_named_model_is_never_fetched(hub):
    with pytest.raises(ModelNotFoundError, match=f"localchat pull {REPO}"):
        first_model.model_to_use(REPO)
    assert hub.requests == []


def test_on_a_terminal_a_named_model_is_offered(answers):
    answers += [False, True]
    with pytest.raises(ModelNotFoundError, match="Nothing was downloaded"):
        first_model.model_to_use(REPO)
    assert first_model.model_to_use(REPO).id == f"{REPO}:q8_0"


def test_on_a_terminal_a_first_run_offers_the_best_that_the_hub_has(hub, answers):
    repo, _, tag = catalog.recommend()[-1].model.partition(":")
    hub.add(repo, {f"m-{tag}.gguf": gguf_bytes(tag)})
    answers.append(True)
    assert first_model.model_to_use(None).id == f"{repo}:{tag}" and answers == []


def test_enter_alone_does_not_take_a_model_in_place_of_the_one_that_was_named(hub, answers, monkeypatch, capsys):
    hub.add(catalog.lookup("smollm2-135m").repo, {"small-Q8_0.gguf": gguf_bytes()})
    monkeypatch.setattr(click, "confirm", lambda _, default, err: default)
    with pytest.raises(ModelNotFoundError, match="Nothing was downloaded"):
        first_model.model_to_use("smollm2-360m")
    assert re.search(r"The hub has no .*360M.*\n.*135M.*\n  download", capsys.readouterr().err)
    assert hub.fetched("small-Q8_0.gguf") == []


def test_pull_names_the_next_best_and_leaves_it(hub):
    hub.add(catalog.lookup("smollm2-135m").repo, {"small-Q8_0.gguf": gguf_bytes()})
    done = run("pull", "smollm2-360m")
    assert done.returncode == 1 and "`localchat pull smollm2-135m`" in done.stderr and installed() == []


def test_on_a_terminal_quantize_asks_before_it_downloads(hub, answers, monkeypatch):
    hub.add("acme/chat", folder_files())
    monkeypatch.setattr("localchat.cli.pull.interactive", lambda: True)
    answers.append(False)
    with pytest.raises(ModelNotFoundError, match="Nothing was downloaded"):
        quantize.main(["acme/chat", "int8"], standalone_mode=False)
    assert hub.fetched("model.safetensors") == []


@pytest.fixture
def drafted_family(hub, tmp_path, monkeypatch):
    """The catalog's 1.7B and its draft, as tiny models on the hub."""
    from tests.tiny_models import tiny_model

    files = mock_hub.files_of(tiny_model("llama", tmp_path))
    for name in ("smollm2-1.7b", "smollm2-135m"):
        hub.add(catalog.lookup(name).repo, files)
    monkeypatch.setenv("LOCALCHAT_THREADS", "1")


def test_pull_offers_the_draft_model_and_it_is_then_used_and_counted(drafted_family, answers, monkeypatch, capsys):
    def ask():
        done = run("ask", "hi", "-m", "smollm2-1.7b", "--json", "--max-tokens", "2")
        return json.loads(done.stdout)["engine"]["draft_model"], done.stderr

    def needed():
        return model_details(locate(parse("smollm2-1.7b")))["memory"]["needed"]

    hint = "`localchat pull smollm2-135m:q8_0`"
    assert hint in run("pull", "smollm2-1.7b").stderr
    (draft, told), alone = ask(), needed()
    assert draft is None and hint in told
    run("stop")
    assert hint not in ask()[1]

    answers += [False, True]
    offer_draft(locate(parse("smollm2-1.7b")), may_ask=True)
    assert "download" in capsys.readouterr().err and needed() == alone
    offer_draft(locate(parse("smollm2-1.7b")), may_ask=True)
    assert ask()[0] == "HuggingFaceTB/SmolLM2-135M-Instruct:q8_0" and needed() > alone
    monkeypatch.setenv("LOCALCHAT_DRAFT_MODEL", "none")
    assert ask()[0] is None and needed() == alone


@pytest.mark.parametrize(("name", "words"), [("smollm2-360m", "localchat pull"), ("@box", "another machine")])
def test_a_draft_model_that_is_not_here_is_refused_by_its_setting(scripted, monkeypatch, name, words):
    monkeypatch.setenv("LOCALCHAT_DRAFT_MODEL", name)
    done = run("ask", "hi")
    assert done.returncode and "draft_model" in done.stderr and words in done.stderr
