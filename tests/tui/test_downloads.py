"""Downloads in the chat app, from a hub on loopback."""

import pytest

from localchat.models import catalog
from localchat.models.store import installed
from tests import mock_hub
from tests.fake_weights import gguf_bytes


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The catalog has two chat models. Only the second is on the hub."""
    entries = [catalog.CatalogEntry(name, "A model", f"acme/{name}", 0.001) for name in ("best", "next")]
    variants = [catalog.CatalogVariant(entry, f"{entry.repo}:q8_0", 10**6, 10**6, True) for entry in entries]
    entries.append(catalog.recall_entry())
    monkeypatch.setattr(catalog, "entries", lambda: entries)
    monkeypatch.setattr(catalog, "variants", lambda *_: variants)
    for hub in mock_hub.serve(tmp_path, monkeypatch):
        hub.add("acme/next", {"next-Q8_0.gguf": gguf_bytes()})
        yield hub


async def test_the_first_run_shows_the_machine_and_downloads_while_one_types(start, hub, scripted, monkeypatch):
    monkeypatch.delenv("LOCALCHAT_MODEL")
    monkeypatch.setattr("localchat.models.store.Installed.spec", scripted)  # the download itself cannot run
    hub.add("acme/best", {"best-Q8_0.gguf": gguf_bytes()})
    hub.faults["best-Q8_0.gguf"] = ["stall"]
    async with start() as user:
        await user.sees("Welcome", "of memory", "Recommended", "best", "1 MB")
        await user.press("enter")
        await user.sees("131 kB of 263 kB")
        await user.send("hello")
        await user.is_told("still downloading")
        hub.resume.set()
        await user.sees("scripted:full · cpu")
        await user.press("enter")
        await user.sees("You said: hello")


@pytest.mark.parametrize("answer", ["n", "y"])
async def test_when_the_agreed_model_is_refused_the_next_needs_a_yes(start, hub, answer):
    hub.refused.add("acme/best")
    async with start() as user:
        await user.sees("Recommended")
        await user.press("enter")
        await user.sees("refused acme/best (HTTP 403)", "acme/next:q8_0", "download  263 kB", "Download it?")
        assert hub.fetched("next-Q8_0.gguf") == []
        await user.press(answer)
        await user.until(lambda: "Download it?" not in user.text and "cancel" not in user.text)
        assert [model.record.id for model in installed()] == ["acme/next:q8_0"] * (answer == "y")


async def test_a_download_that_is_larger_than_was_shown_needs_a_yes(start, hub):
    hub.add("acme/best", {"best-Q8_0.gguf": gguf_bytes()})
    hub.sizes["best-Q8_0.gguf"] = 3 * 10**6
    async with start() as user:
        await user.sees("Recommended", "1 MB")
        await user.press("enter")
        await user.sees("acme/best:q8_0", "download  3 MB", "Download it?")
        await user.press("escape")
        await user.sees("Nothing was downloaded")
    assert hub.fetched("best-Q8_0.gguf") == []


async def test_the_list_says_which_models_can_see_and_a_plan_names_the_projector(start, hub, scripted, monkeypatch):
    entry = catalog.CatalogEntry("sighted", "A model", "acme/sighted", 0.001, vision=True)
    variants = [*catalog.variants(), catalog.CatalogVariant(entry, "acme/sighted:q8_0", 1, 1, True)]
    monkeypatch.setattr(catalog, "variants", lambda *_: variants)
    projector = gguf_bytes("f16", architecture="clip", clip__has_vision_encoder=True)
    hub.add("acme/sighted", {"sighted-Q8_0.gguf": gguf_bytes(), "mmproj-F16.gguf": projector})
    async with start() as user:
        await user.send("/model")
        await user.sees("sighted")
        assert [row.split()[1] for row in user.rows if "vision · " in row] == ["sighted"]
        await user.press(*"vision", "enter")
        await user.sees("the projector mmproj-F16.gguf", "Download it?")


async def test_a_typed_name_shows_its_size_first_and_can_fail_or_be_stopped(start, hub, scripted):
    hub.faults["next-Q8_0.gguf"] = ["stall"]
    async with start() as user:
        await user.sees("scripted:full · cpu")
        await user.send("/model acme/absent")
        await user.is_told("The hub has no acme/absent.")
        await user.send("/model acme/next")
        await user.sees("download  263 kB", "Download it?")
        await user.press("y")
        await user.sees("131 kB of 263 kB")
        await user.press("escape")
        await user.until(lambda: "131 kB of 263 kB" not in user.text)
    assert installed() == []
