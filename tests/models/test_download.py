import errno
import os
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import scan_cache_dir, try_to_load_from_cache

from localchat.errors import ModelError, ModelNotFoundError, StorageError
from localchat.messages import Progress
from localchat.models import hub_cache
from localchat.models.pull import pull
from localchat.models.resolve import resolve
from localchat.models.store import installed
from tests.conftest import LOCALCHAT, wait_for
from tests.fake_weights import folder_files, gguf_bytes

REPO, FILE = "acme/chat-GGUF", "chat-Q8_0.gguf"
DATA = gguf_bytes()


@pytest.fixture(autouse=True)
def repo(hub):
    hub.add(REPO, {FILE: DATA, "README.md": b"hello"})


def content(model):
    return Path(model.weights.path).read_bytes()


def start_pull():
    return subprocess.Popen([*LOCALCHAT, "pull", REPO], stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def partial_size():
    return sum(path.stat().st_size for path in hub_cache.partial_files(REPO))


def test_a_download_lands_where_huggingface_hub_finds_it(told):
    model = pull(REPO, told)
    assert content(model) == DATA
    assert try_to_load_from_cache(REPO, FILE, cache_dir=hub_cache.cache_root()) == model.weights.path
    assert not scan_cache_dir(hub_cache.cache_root()).warnings
    assert told[-1] == Progress(f"downloading {REPO}", len(DATA), len(DATA), "bytes")


def test_a_dropped_connection_resumes(hub, told):
    hub.faults[FILE] = ["drop", 503, "drop"]
    assert content(pull(REPO, told)) == DATA
    half, three_quarters = len(DATA) // 2, len(DATA) * 3 // 4
    assert hub.fetched(FILE) == [None, f"bytes={half}-", f"bytes={half}-", f"bytes={three_quarters}-"]


def test_a_mirror_may_ignore_ranges(hub, told):
    hub.faults[FILE] = ["drop", "whole"]
    assert content(pull(REPO, told)) == DATA
    assert len(hub.fetched(FILE)) == 2


def test_a_flipped_byte_is_fetched_again(hub, told):
    hub.faults[FILE] = ["flip"]
    assert content(pull(REPO, told)) == DATA
    assert hub.fetched(FILE) == [None, None]


def test_content_that_is_always_wrong_is_never_installed(hub, told):
    hub.faults[FILE] = ["flip"] * 3
    with pytest.raises(ModelError, match=f"{FILE} .* checksum"):
        pull(REPO, told)
    assert installed() == [] and partial_size() == 0


def test_a_hub_that_stays_down_leaves_a_partial_for_the_next_pull(hub, told):
    hub.faults[FILE] = ["drop", 500, 500, 500]
    with pytest.raises(ModelError, match="will resume"):
        pull(REPO, told)
    assert installed() == []
    assert content(pull(REPO, told)) == DATA
    assert hub.fetched(FILE)[-1] == f"bytes={len(DATA) // 2}-"


def test_a_killed_pull_is_not_listed_and_resumes(hub, told):
    hub.faults[FILE] = ["stall"]
    with start_pull() as process:
        wait_for(partial_size)
        process.kill()
    kept = partial_size()
    with pytest.raises(ModelNotFoundError):
        resolve(REPO)
    assert content(pull(REPO, told)) == DATA
    assert hub.fetched(FILE) == [None, f"bytes={kept}-"]


def test_two_pulls_at_once_download_once(hub):
    hub.faults[FILE] = ["stall"]

    def let_the_first_finish(event):
        if isinstance(event, Progress) and event.phase.startswith("waiting"):
            hub.resume.set()

    with start_pull() as first:
        wait_for(partial_size)
        assert content(pull(REPO, let_the_first_finish)) == DATA
        assert first.communicate()[0].decode().strip() == f"{REPO}:q8_0"
    assert hub.fetched(FILE) == [None]


def test_a_disk_that_fills_gives_one_error_and_a_retry_works(told, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match=r"No space left.*pull again"):
        patch.setattr(os, "fsync", full)
        pull(REPO, told)
    assert installed() == []
    assert content(pull(REPO, told)) == DATA


@pytest.mark.parametrize("damage", [DATA[:-1] + b"?", DATA[:1000], b""], ids=["flipped", "cut", "empty"])
def test_pulling_again_mends_a_file_that_was_damaged_on_disk(told, damage):
    Path(pull(REPO, told).weights.path).write_bytes(damage)
    assert content(pull(REPO, told)) == DATA


def test_where_links_are_not_allowed_the_file_itself_goes_in_the_snapshot(hub, told, monkeypatch):
    def refuse(*_):
        raise OSError("a required privilege is not held")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    assert content(pull(REPO, told)) == content(pull(REPO, told)) == DATA
    assert len(hub.fetched(FILE)) == 1


def test_only_the_needed_files_are_fetched(hub, told):
    needed = folder_files()
    extras = ["pytorch_model.bin", "onnx/model.onnx", "modeling.py", "vocab.json", "consolidated.safetensors", "../x"]
    hub.add("acme/chat", needed | dict.fromkeys(extras, b"no"))
    model = pull("acme/chat:full", told)
    assert {path.name for path in Path(model.weights.path).iterdir()} == set(needed)


def test_cancelling_keeps_what_has_arrived(hub, told):
    def cancel(event):
        if isinstance(event, Progress) and event.phase.startswith("downloading"):
            raise InterruptedPull

    class InterruptedPull(Exception):
        pass

    with pytest.raises(InterruptedPull):
        pull(REPO, cancel)
    assert partial_size() > 0 and installed() == []
