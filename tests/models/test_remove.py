import hashlib
from pathlib import Path

import pytest

from localchat.errors import ModelError, ModelNotFoundError, UsageError
from localchat.models import hub_cache
from localchat.models.files import files_under
from localchat.models.pull import pull
from localchat.models.remove import plan_removal, remove
from localchat.models.store import installed
from tests.fake_weights import folder_files, gguf_bytes, write_files

REPO = "acme/chat"
FILES = {"chat-Q8_0.gguf": gguf_bytes("q8_0"), "chat-Q4_0.gguf": gguf_bytes("q4_0")}


@pytest.fixture(autouse=True)
def commit(hub):
    return hub.add(REPO, FILES)


def ids():
    return [model.record.id for model in installed()]


def cache_as_another_program(commit, name, data):
    top, digest = hub_cache.repo_folder(REPO), hashlib.sha256(data).hexdigest()
    write_files(top, {f"blobs/{digest}": data, "refs/main": commit.encode()})
    (top / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
    (top / "snapshots" / commit / name).symlink_to(f"../../blobs/{digest}")
    return top / "snapshots" / commit / name


def test_it_frees_what_it_says_and_leaves_nothing(hub, told, home):
    hub.add("acme/whole", files := folder_files())
    pull("acme/whole:full", told)
    removal = plan_removal("whole")
    assert removal.id == "acme/whole:full"
    assert removal.size == pytest.approx(sum(map(len, files.values())), abs=500)
    remove(removal)
    assert not hub_cache.repo_folder("acme/whole").exists() and files_under(home / "data") == []


def test_one_variant_goes_and_the_other_stays(told):
    pull(f"{REPO}:q8_0", told)
    pull(f"{REPO}:q4_0", told)
    with pytest.raises(UsageError, match=f"{REPO}:q4_0 or {REPO}:q8_0"):
        plan_removal(REPO)
    remove(plan_removal(f"{REPO}:q8_0"))
    assert ids() == [f"{REPO}:q4_0"]


@pytest.mark.parametrize("stored", [FILES["chat-Q8_0.gguf"], b"damaged"], ids=["sound", "mended"])
def test_a_file_that_another_program_fetched_stays_even_after_a_pull(commit, told, stored):
    path = cache_as_another_program(commit, "chat-Q8_0.gguf", FILES["chat-Q8_0.gguf"])
    path.write_bytes(stored)
    with pytest.raises(ModelError, match="did not fetch"):
        plan_removal(REPO)
    pull(REPO, told)
    removal = plan_removal(REPO)
    assert "stay in the Hugging Face cache" in removal.describe()
    remove(removal)
    assert path.read_bytes() == FILES["chat-Q8_0.gguf"]


def test_a_blob_that_another_snapshot_uses_stays(told):
    theirs = cache_as_another_program("0" * 40, "chat-Q8_0.gguf", FILES["chat-Q8_0.gguf"])
    pull(REPO, told)
    remove(plan_removal(REPO))
    assert theirs.read_bytes() == FILES["chat-Q8_0.gguf"]


def test_files_that_another_installed_model_uses_stay(commit, told):
    pull(REPO, told)
    pull(f"{REPO}@{commit}", told)
    remove(plan_removal(REPO))
    assert ids() == [f"{REPO}@{commit}:q8_0"]


def test_an_unfinished_download_can_be_removed(hub, told):
    hub.faults["chat-Q8_0.gguf"] = ["drop", 404]
    with pytest.raises(ModelError):
        pull(REPO, told)
    removal = plan_removal(f"{REPO}:q8_0")
    assert removal.size == len(FILES["chat-Q8_0.gguf"]) // 2
    remove(removal)
    assert not hub_cache.repo_folder(REPO).exists()


def test_the_users_own_files_are_never_removed(tmp_path):
    folder = write_files(tmp_path / "mine", folder_files())
    write_files(Path.home() / ".lmstudio" / "models" / "acme" / "studio", FILES)
    for name, advice in ((str(folder), "any other file"), ("acme/studio:q8_0", "in LM Studio")):
        with pytest.raises(ModelError, match=advice):
            plan_removal(name)
    with pytest.raises(ModelNotFoundError):
        plan_removal("acme/absent")
