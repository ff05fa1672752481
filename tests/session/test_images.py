import base64
from pathlib import Path

import pytest

from localchat.chats.records import SavedMessage
from localchat.config import Preset
from localchat.documents import images, paged
from localchat.documents.read import Document, read_bytes, read_paths
from localchat.errors import InputError, StorageError
from localchat.jobs.read_all import MapReduce
from localchat.messages import MAX_IMAGES
from localchat.session import seeing
from localchat.session.calls import WarmUp
from localchat.session.turn import Continue, Retry, Send
from tests.conftest import run as run_command
from tests.documents.samples import at, drawn_pdf
from tests.documents.test_images import SCAN
from tests.engines import words
from tests.mock_remote import images_in, start_remote  # noqa: F401
from tests.odd_server import add_odd_server, call
from tests.pictures import image, picture, saved
from tests.scripted import scripted_model, set_script
from tests.session.test_turn import notices, run, said

WIDE, SQUARE = saved(picture()), saved(picture("7", (64, 64)))


@pytest.fixture(scope="module")
def seer(shared):
    return scripted_model(shared[0] / "seer", window=1024, sees=True)


@pytest.fixture
def session(open_session, seer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.png").write_bytes(WIDE)
    Path("b.PNG").write_bytes(SQUARE)
    Path("scan.pdf").write_bytes(drawn_pdf(SCAN))
    Path("mixed.pdf").write_bytes(drawn_pdf(at(20, 100, "Words"), SCAN))
    set_script(seer.path)
    return open_session(model=seer.id)


def sent(request):
    return [each.data for each in request.images]


def test_every_request_has_the_chats_images_though_their_files_are_gone(session, open_session, requests):
    run(session, "Is @b.PNG in @a.png?")
    question, answer = session.state.branch
    assert answer.content == "You said: [64x64][320x80]Is @b.PNG in @a.png?" and question.files == ("b.PNG", "a.png")
    assert [session.image_data(each) for each in question.images] == [SQUARE, WIDE]
    Path("a.png").unlink()
    again = open_session(session.state.chat_id)
    again.configure(Preset(model=session.settings.model, max_tokens=2))
    for intent in Retry(0), Send("Not @b.PNG but @a.png", replaces=question), Continue(), Send("And?"):
        run(again, intent)
    WarmUp(again).run("", lambda event: None)
    assert said(again.state.branch)[0] == "Not @b.PNG but @a.png" and requests[-1].prefill_only
    assert [sent(request) for request in requests] == [[SQUARE, WIDE]] * 6


def test_an_edit_leaves_each_image_in_its_place(session, requests):
    Path("n.txt").write_text("words")
    run(session, Send("", read_paths(["a.png", "n.txt", "b.PNG"])))
    assert session.state.chat.title == "a.png, n.txt, b.PNG"
    for text in "Why?", "How?":
        run(session, Send(text, replaces=session.state.branch[0]))
    assert said(session.state.branch)[1] == 'You said: [320x80]<file name="n.txt">\nwords\n</file>[64x64]\n\nHow?'
    session.add_question(SavedMessage("user", "As imported", images=(image(at=11),)), session.state.branch[0])
    run(session, Send("Hi", replaces=session.state.branch[0]))
    assert said(session.state.branch) == ["Hi", "You said: [320x80]Hi"]


def test_an_edit_of_the_mentions_keeps_what_no_mention_attached(session):
    def edited(text):
        run(session, Send(text, replaces=session.state.branch[0]))
        return session.state.branch[0].files, said(session.state.branch)[1].removeprefix("You said: ")

    Path("n.txt").write_text("words")
    run(session, Send("What?", [Document("", "log"), read_bytes(WIDE, images=True)]))
    piped, note = ("stdin", "stdin"), '<file name="n.txt">\nwords\n</file>'
    assert edited("@b.PNG @n.txt @scan.pdf")[0] == (*piped, "b.PNG", "n.txt", "scan.pdf")
    Path("scan.pdf").unlink()
    assert edited("And @n.txt?") == ((*piped, "n.txt"), f"log\n[320x80]\n{note}\n\nAnd @n.txt?")
    assert edited("Why?") == (piped, "log\n[320x80]\nWhy?")
    session.add_question(SavedMessage("user", "As imported", images=(image(at=11),)), session.state.branch[0])
    assert edited("@b.PNG") == (("b.PNG",), "[320x80][64x64]@b.PNG")
    assert edited("Hi") == ((), "[320x80]Hi")
    run(session, Send("What?", read_paths(["./a.png"]), replaces=session.state.branch[0]))
    assert edited("Is @a.png wide?") == (("./a.png",), "[320x80]Is @a.png wide?")
    assert edited("@n.txt") == (("n.txt",), f"{note}\n\n@n.txt")


def test_each_mention_that_is_not_among_the_attachments_is_told_of(session):
    Path("d").mkdir()
    Path("d/n.txt").write_text("words")
    Path("d/c.png").write_bytes(WIDE)
    accepted = run(session, Send("@a.png @b.PNG @d/n.txt @d/c.png", read_paths(["./b.PNG", "d"])))[0]
    unread = [warning.split()[0] for warning in accepted.warnings if "sent as text" in warning]
    assert unread == ["@a.png", f"@{Path('d/c.png')}"]


def test_a_text_model_refuses_a_new_image_and_goes_on_without_old_ones(session, scripted, store, requests):
    run(session, "See @a.png")
    session.configure(Preset(model=scripted.id))
    before = session.state.branch
    for intent in Send("See @b.PNG"), Retry(0):
        with pytest.raises(InputError, match="cannot see images"):
            run(session, intent)
    assert session.state.branch == before == store.branch(session.state.chat_id)
    told = [*notices(run(session, "say:one")), *notices(run(session, "say:two"))]
    assert told == [f"{scripted.id} cannot see images, so those earlier in this chat are left out."]
    assert said(session.state.branch)[-1] == "two" and not requests[-1].images and session.state.branch[0].images


@pytest.mark.parametrize(("limit", "value"), [("MAX_IMAGES", 2), ("MAX_IMAGE_BYTES", len(WIDE + SQUARE))])
def test_past_a_limit_the_oldest_images_are_left_out(session, requests, monkeypatch, limit, value):
    monkeypatch.setattr(seeing, limit, value)
    assert not notices(run(session, "say:@ @a.png @b.PNG"))
    assert notices(run(session, "say:@ @a.png"))[0].startswith("Left out 1 old image")
    assert [[each.data for each in one.images] for one in requests[-1].messages] == [[SQUARE], [], [WIDE]]


def test_one_question_past_a_limit_is_refused(session, store, monkeypatch):
    with pytest.raises(InputError, match="limit of 100 images"):
        run(session, Send("", [Document("a", "", images=(image(),))] * (MAX_IMAGES + 1)))
    monkeypatch.setattr(images, "MAX_IMAGE_BYTES", len(WIDE))
    with pytest.raises(InputError, match="these images are over the limit"):
        run(session, "@a.png @b.PNG")
    assert store.chats() == []


def test_a_chat_that_can_no_longer_be_saved_keeps_its_images(session, store, monkeypatch, requests):
    def full(*_):
        raise StorageError("The disk is full.")

    run(session, "@a.png")
    monkeypatch.setattr(store, "add", full)
    run(session, Send("@b.PNG", must_save=False))
    run(session, "And?")
    assert session.store is None and sent(requests[-1]) == [WIDE, SQUARE]


def test_scanned_pages_are_rendered_only_for_a_model_that_sees(session, scripted, monkeypatch):
    assert not run(session, "@mixed.pdf @scan.pdf")[0].warnings
    assert "[Page 1]\n[1449x1449]\n</file>" in said(session.state.branch)[1]
    assert [each.name for each in session.state.branch[0].images] == ["mixed.pdf, page 2", "scan.pdf, page 1"]
    monkeypatch.delattr(paged.ParsedPdf, "with_images")
    session.configure(Preset(model=scripted.id))
    assert run(session, "say:@ @mixed.pdf")[0].warnings == ["mixed.pdf: no text on 1 page, blank or scanned: 2"]
    with pytest.raises(InputError, match=r"probably scanned\. Run it through OCR first\. .* cannot see images"):
        run(session, "@scan.pdf")


def test_a_remote_is_sent_images_and_one_that_refuses_them_leaves_no_chat_stuck(session, start_remote):  # noqa: F811
    remote = start_remote(window=4096)
    session.configure(Preset(model="@box"))
    run(session, "@mixed.pdf")
    run(session, "@scan.pdf")
    assert [len(images_in(body)) for body in remote.generations] == [0, 1]
    remote.sees = False
    run(session, "@a.png")
    assert isinstance(session.state.error, InputError)
    (told,) = (text for text in notices(run(session, "Words, then")) if "Left out" in text)
    assert "Left out 2 images" in told and "not a multimodal model" in told
    assert said(session.state.branch)[-1] == "echo: Words, then" and not session.state.error


def test_a_remote_that_limits_images_gets_the_newest(session, start_remote):  # noqa: F811
    remote = start_remote(window=4096)
    remote.fault = lambda _, body: (
        (400, "At most 1 image(s) may be provided") if len(images_in(body or {})) > 1 else None
    )
    session.configure(Preset(model="@box"))
    run(session, "@a.png")
    told = notices(run(session, "@b.PNG"))[-1]
    assert told.startswith("Left out 1 image of this chat.") and "At most 1 image(s)" in told
    run(session, "And now?")
    first, second, third = (images_in(body) for body in remote.generations if len(images_in(body)) == 1)
    assert first != second == third and not session.state.error


def test_reading_in_parts_keeps_the_images_with_the_notes(session, seer, requests):
    set_script(seer.path, {"brief notes": "a note", "Notes on each part": "From the notes."})
    text = words(0, 400)
    documents = [Document("long", text), *read_paths(["a.png"])]
    run(session, Send("Why?", documents, rewrite=lambda *turn: MapReduce(*turn).condensed(text, "Why?")))
    assert said(session.state.branch)[1] == "From the notes." and sent(requests[-1]) == [WIDE]
    assert not any(request.images for request in requests[:-1])


def test_a_tools_image_goes_to_a_model_that_sees(session, seer, scripted, tmp_path, requests):
    add_odd_server("", env={"LOG": str(tmp_path / "log"), "PICTURE": base64.b64encode(SQUARE).decode()})
    session.use_tools(["odd"])
    session.allow = ("*",)
    with session.toolbox:
        for model in seer, scripted:
            set_script(model.path, {"Look": call("picture"), "[64x64]": "A square.", "not text": "A note."})
            session.configure(Preset(model=model.id))
            run(session, "Look @a.png" if model is seer else "Look")
    assert said(session.state.branch)[3::4] == ["A square.", "A note."] and sent(requests[1]) == [WIDE, SQUARE]


def test_ask_takes_images_from_files_and_stdin(session, seer, store):
    assert run_command("ask", "-m", seer.id, stdin=SQUARE).stdout == "You said: [64x64]\n"
    done = run_command("ask", "-c", "--no-save", "-f", "a.png", "And?", stdin=Path("scan.pdf").read_bytes())
    assert (done.stdout, done.stderr) == ("You said: [320x80][Page 1]\n[1449x1449]\n\nAnd?\n", "")
    assert [one.files for one in store.branch(store.latest().id)] == [("stdin",), ()]


def test_recall_is_not_suggested_for_images_that_were_left_out(session):
    events = run(session, Send("say:hi", read_paths(["a.png"]) * 30))
    assert session.state.branch[-1].stats.fit.dropped_images and not notices(events)
    assert "pull recall" in notices(run(session, Send("say:hi", [Document("a.txt", words(0, 900))])))[0]
