"""The recall model as something to install, choose and count."""

import json

import pytest

from localchat.config import Settings
from localchat.errors import LocalchatError
from localchat.models import catalog
from localchat.models.memory import footprint
from localchat.models.pull import pull
from localchat.models.recall import missing_recall, recall_model
from localchat.models.remove import plan_removal, remove
from localchat.models.resolve import resolve
from tests.conftest import run
from tests.fake_weights import folder_files, gguf_bytes, write_files

ID = "ibm-granite/granite-embedding-97m-multilingual-r2:full"
ENCODER = folder_files(model_type="modernbert", architectures=["ModernBertModel"])
MB = 10**6


@pytest.fixture(autouse=True)
def published(hub):
    hub.add(catalog.recall_entry().repo, ENCODER)
    hub.add("acme/chat-GGUF", {"chat-Q8_0.gguf": gguf_bytes()})


def test_auto_follows_a_pull_and_an_rm(told):
    settings = Settings()
    assert recall_model(settings) is None
    assert missing_recall(settings).endswith("run `localchat pull recall` (220 MB).")
    pull("recall", told)
    assert told.text.startswith(f"{ID}\n  download  131 kB") and "memory    180 MB" in told.text
    model = recall_model(settings)
    assert (model.id, model.kind, missing_recall(settings)) == (ID, "recall", None)
    assert footprint(model).total(8192) == 180 * MB
    assert recall_model(Settings(recall_model="none")) is None
    remove(plan_removal("recall"))
    assert recall_model(settings) is None and missing_recall(settings)
    assert missing_recall(Settings(recall_model="none")) is None


def test_a_file_named_recall_does_not_hide_it(told, tmp_path, monkeypatch):
    pull("recall", told)
    monkeypatch.chdir(write_files(tmp_path / "here", {"recall": b"notes"}))
    assert recall_model(Settings()).id == ID


def test_it_is_never_the_chat_model(told):
    pull("recall", told)
    with pytest.raises(LocalchatError, match="No chat model is installed"):
        resolve(None)
    assert all(pick.entry.kind == "chat" for pick in catalog.recommend())


def test_any_embedding_model_may_be_named(tmp_path):
    folder = write_files(tmp_path / "encoder", ENCODER)
    model = recall_model(Settings(recall_model=str(folder)))
    assert (model.path, model.kind) == (str(folder), "recall")
    assert footprint(model).total(256) > 430 * MB  # torch runs it


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("chat-GGUF", "acme/chat-GGUF:q8_0 is a chat model. Set recall_model to"),
        ("@box", "runs on another machine. Set recall_model to"),
        ("recall", "recall_model setting cannot be used. recall is not installed. Get it with `localchat pull recall`"),
        ("./gone", "recall_model setting cannot be used. There is no file or folder"),
        ("./bert.gguf", "is a GGUF file, and only safetensors can serve. Set recall_model to"),
    ],
)
def test_a_wrong_setting_says_what_to_do(name, words, told, tmp_path, monkeypatch):
    pull("acme/chat-GGUF", told)
    monkeypatch.chdir(write_files(tmp_path / "here", {"bert.gguf": gguf_bytes(architecture="bert")}))
    with pytest.raises(LocalchatError) as raised:
        recall_model(Settings(recall_model=name))
    assert words in str(raised.value)


def test_the_commands_say_what_it_is_for_and_count_it(told, monkeypatch):
    alone = json.loads(run("pull", "acme/chat-GGUF", "--json").stdout)["memory"]
    pulled = run("pull", "recall")
    assert pulled.stdout == f"{ID}\n" and pulled.stderr.splitlines()[-1].startswith("Recall now uses it")
    assert json.loads(run("show", "chat-GGUF", "--json").stdout)["memory"] == alone | {
        "needed": alone["needed"] + 180 * MB
    }
    remove(plan_removal("chat-GGUF"))
    pull("acme/chat-GGUF", told)
    assert "including 180 MB for the recall model" in told.text
    monkeypatch.setenv("LOCALCHAT_RECALL_MODEL", "none")
    assert "as the setting recall_model is none. Set that to auto." in run("pull", "recall").stderr
