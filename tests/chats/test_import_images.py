"""Images through export and import."""

import json
import zipfile

import pytest
from msgspec import structs

from localchat.chats import export
from localchat.chats.export import as_json, as_markdown
from localchat.chats.importing.parsing import read_export
from localchat.chats.importing.report import ImportReport
from localchat.chats.importing.saving import save_chats
from localchat.chats.records import SavedMessage
from localchat.errors import StorageError, UsageError
from localchat.wire.images import write_data_url
from tests.chats.exports import bring, chatgpt, current, gpt, open_webui
from tests.conftest import ROOT
from tests.pictures import image

ONE, TWO = image("1", name="one.png"), image("2", (40, 30), name="two.png", at=4)


@pytest.fixture
def chat(store):
    chat = store.create()
    question = store.add(chat.id, None, SavedMessage("user", "Compare", "Compare", ("one.png", "two.png"), (ONE, TWO)))
    store.add(chat.id, question.id, SavedMessage("tool", "Seen", images=(ONE,)))
    return store.get(chat.id)


def taken_out(store, chat):
    exported = json.loads(as_json(store, [chat]))
    store.delete(chat.id)
    return exported


def images_of(store, message):
    return tuple(structs.replace(each, data=store.image_data(each.digest)) for each in message.images)


def test_a_round_trip_carries_each_image_once(store, chat):
    exported = taken_out(store, chat)
    assert exported["version"] == 2 and list(exported["images"]) == [ONE.digest, TWO.digest]
    assert json.dumps(exported).count(exported["images"][ONE.digest]) == 1
    branch, notices = current(store, exported)
    assert [images_of(store, message) for message in branch] == [(ONE, TWO), (ONE,)] and not notices
    assert not bring(store, exported)[0][0].new
    del exported["chats"][0]["messages"][0]["images"][0]
    assert bring(store, exported)[0][0].new


def test_a_version_2_export_imports_whole(store):
    exported = json.loads((ROOT / "tests/fixtures/export-v2.json").read_text("utf-8"))
    (question, reply), notices = current(store, exported)
    assert [(each.name, each.at) for each in question.images] == [("left.png", 0), ("right.jpg", 8)]
    assert [each.digest for each in question.images] == list(exported["images"])
    assert (reply.content, notices) == ("They differ.", "")


def test_an_export_with_no_image_is_version_1(store, chat):
    exported = json.loads(as_json(store, [store.create()]))
    assert exported["version"] == 1 and list(exported) == ["format", "version", "chats"]


def test_what_an_export_claims_of_an_image_is_not_believed(store, chat):
    exported = taken_out(store, chat)
    exported["images"][ONE.digest] = exported["images"][TWO.digest]
    first, second = exported["chats"][0]["messages"][0]["images"]
    first["at"], second["at"], second["width"] = 10**30, -5, -1
    question = current(store, exported)[0][0]
    assert images_of(store, question) == (structs.replace(TWO, name="one.png", at=7), structs.replace(TWO, at=7))
    with pytest.raises(StorageError):
        store.image_data(ONE.digest)


@pytest.mark.parametrize("damage", [lambda data: data[:200], lambda data: "é!", lambda data: None, lambda data: [7]])
def test_a_damaged_image_leaves_a_mark_and_is_reported(store, chat, damage):
    exported = taken_out(store, chat)
    exported["images"][ONE.digest] = damage(exported["images"][ONE.digest])
    (question, result), notices = current(store, exported)
    assert question.content == question.typed == "Compare\n\n[image left out: one.png]"
    assert (images_of(store, question), question.files, result.images) == ((TWO,), ("two.png",), ())
    assert notices == "Left out 2 images."


def test_an_export_that_could_not_be_imported_is_refused(store, chat, monkeypatch):
    size = len(as_json(store, [chat]).encode())
    monkeypatch.setattr(export, "MAX_IMPORT_BYTES", size - 1)
    with pytest.raises(UsageError, match=r"import limit.*fewer chats"):
        as_json(store, [chat])


def test_markdown_names_images(store, chat):
    assert as_markdown(store, chat).endswith(
        "## User\n\n*Image: one.png (320×80)*\n\n*Image: two.png (40×30)*\n\nCompare\n\n"
        "## Tool\n\n*Image: one.png (320×80)*\n\n```\nSeen\n```\n"
    )


def test_openai_messages_keep_their_data_urls(store):
    urls = write_data_url(ONE), "data:image/png;base64,AAAA"
    parts = [{"type": "text", "text": "Look"}, *({"type": "image_url", "image_url": {"url": url}} for url in urls)]
    [question], notices = current(store, [{"role": "user", "content": parts}])
    assert images_of(store, question) == (structs.replace(ONE, name="", at=4),)
    assert (question.content, notices) == ("Look[image_url left out]", "Left out 1 image.")


URL = write_data_url(ONE)


@pytest.mark.parametrize(
    "fields",
    [
        {"files": [{"type": "image", "url": URL}]},
        {"images": [URL]},
        {"content": [{"type": "image_url", "image_url": {"url": URL}}]},
        {"content": f"![]({URL})"},
    ],
)
def test_open_webui_keeps_the_images_of_questions(store, fields):
    (question, reply), notices = current(store, open_webui({"role": "user"} | fields, {"role": "assistant"} | fields))
    assert (question.content, images_of(store, question)) == ("", (structs.replace(ONE, name=""),))
    assert (reply.content, reply.images, notices) == ("[image left out]", (), "Left out 1 image.")


@pytest.mark.parametrize("unpacked", [False, True])
def test_the_pictures_of_a_chatgpt_export_are_found_by_their_ids(store, tmp_path, unpacked):
    pointers = "file-service://file-Ab1", "sediment://file_00f", "file-service://file-Ab", "file-service://file-bad"
    parts = [{"content_type": "image_asset_pointer", "asset_pointer": pointer} for pointer in pointers]
    attachments = {"attachments": [{"id": "file-Ab1", "name": "one.png"}]}
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as archive:
        archive.writestr("conversations.json", json.dumps(chatgpt(gpt("user", {"parts": parts}, metadata=attachments))))
        for name, data in {"file-Ab1-one.png": ONE.data, "u/file_00f.dat": TWO.data, "file-bad.png": b"no"}.items():
            archive.writestr(name, data)
        if unpacked:
            archive.extractall(path := tmp_path / "export")
    report = ImportReport()
    [imported] = save_chats(store, read_export(str(path), report))
    assert images_of(store, store.branch(imported.chat.id)[0]) == (ONE, structs.replace(TWO, name="", at=0))
    assert report.notices() == ["Left out 2 images.", "Did not import 1 other file: file-bad.png."]
