"""Attaching and showing images in the chat app."""

import io
import os
import sys

import PIL.Image
import pytest
from msgspec import structs
from PIL import ImageGrab

from localchat import config
from localchat.chats.records import SavedMessage, Stats
from localchat.errors import InputError
from localchat.messages import Context
from localchat.tui import thumbnails
from localchat.tui.clipboard import read_clipboard
from localchat.tui.completion import suggest
from localchat.tui.paths import dropped_paths
from localchat.tui.render.pictures import draw
from tests.documents.test_images import png
from tests.pictures import image, picture, saved
from tests.scripted import scripted_model
from tests.tui.user import saved_chat


@pytest.fixture(autouse=True)
def colors(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr("textual.constants.COLOR_SYSTEM", "256")


@pytest.fixture(scope="module")
def sighted(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("models") / "sighted", sees=True).path


def pasted_files():
    return list((config.folder("cache") / "pasted").glob("*"))


def question(*images):
    return SavedMessage("user", "Look", images=images)


def test_an_image_is_completed_and_can_be_dropped_in_every_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (paths := [tmp_path / "Shot at 9\u202fAM.PNG", tmp_path / "it's.jpg"]):
        path.write_bytes(image().data)
    assert [each.text for each in suggest("@sho", {})] == ['@"Shot at 9\u202fAM.PNG" ']
    urls = [path.as_uri() for path in paths]
    spellings = [" ".join(f'"{path}"' for path in paths), "\r\n".join(urls), "\n".join(map(str, paths))]
    spellings.append(" ".join(url.replace("//", "//localhost", 1) for url in urls))
    if sys.platform != "win32":
        spellings.append(" ".join(str(path).replace(" ", "\\ ").replace("'", "\\'") for path in paths))
    assert all(dropped_paths(text) == list(map(str, paths)) for text in spellings)


async def test_a_clipboard_image_has_a_file_only_while_a_draft_mentions_it(start, sighted, monkeypatch):
    monkeypatch.setattr(ImageGrab, "grabclipboard", lambda: picture(size=(90, 30)))
    async with start(model=sighted) as user:
        await user.press("ctrl+v")
        await user.sees(".png (90×30)")
        [path] = pasted_files()
        assert sys.platform == "win32" or path.stat().st_mode & 0o077 == 0
        await user.controller.composer.save_all()
    (abandoned := path.with_name("clipboard-0000000000.png")).touch()
    for old in (path, abandoned):
        os.utime(old, (0, 0))
    async with start(model=sighted) as user:
        await user.until(lambda: pasted_files() == [path])
        typed = user.typed + "What?"
        assert (await user.ask(typed)).status == "done"
        [sent] = user.chat.state.branch[0].images
        assert (sent.width, sent.height) == (90, 30)
        await user.until(lambda: not pasted_files())
        assert user.chat.state.chat.title == f"@{path.name} What?"
        await user.send("/new")
        await user.ask(typed)  # as from the prompt history
        assert user.chat.state.branch[0].images == (sent,)
        await user.until(lambda: not pasted_files())


async def test_with_no_image_the_key_says_why_or_pastes_what_was_copied_here(start, scripted, monkeypatch):
    outcomes = [None, NotImplementedError(), ChildProcessError("xclip error"), None]

    def grab():
        if error := outcomes.pop(0):
            raise error

    monkeypatch.setattr(ImageGrab, "grabclipboard", grab)
    async with start() as user:
        for told in ("has no image", "needs wl-paste", "Cannot read the clipboard: xclip error."):
            await user.press("ctrl+v")
            await user.is_told(told)
        user.app.copy_to_clipboard("words")
        await user.press("ctrl+v")
        await user.until(lambda: user.typed == "words")


@pytest.mark.parametrize(("height", "told"), [(10_001, "limit of 110 million pixels"), (9_000, "truncated")])
def test_a_clipboard_image_is_measured_before_it_is_decoded(monkeypatch, recwarn, height, told):
    data = png(11_000, height, 1, 0, b"")[:-20]
    monkeypatch.setattr(ImageGrab, "grabclipboard", lambda: PIL.Image.open(io.BytesIO(data)))
    with pytest.raises(InputError, match=told):
        read_clipboard()
    assert not [each for each in recwarn if each.category is PIL.Image.DecompressionBombWarning]


async def test_a_text_model_refuses_and_the_draft_stays(start, scripted, tmp_path, store):
    (path := tmp_path / "my photo.JPG").write_bytes(saved(picture(), "JPEG"))
    async with start() as user:
        await user.paste(path.as_uri())
        await user.sees("+ my photo.JPG (320×80)")
        await user.press("enter")
        await user.is_told("cannot see")
        await user.until(lambda: user.typed == f'@"{path}" ')
    assert store.chats() == []


def test_a_cell_holds_two_pixels():
    drawn = picture("", (1, 2))
    drawn.putpixel((0, 0), (255, 0, 0))
    [line] = draw(saved(drawn), 1, 1)
    assert (line.text, line.spans[0].style.foreground.hex, line.spans[0].style.background.hex) == (
        "▀",
        "#FF0000",
        "#FFFFFF",
    )


async def test_only_thumbnails_near_the_view_are_made_and_each_once(start, scripted, store, monkeypatch):
    made = []
    monkeypatch.setattr(thumbnails, "draw", lambda data, *size: made.append(data) or draw(data, *size))
    chat = saved_chat(store, *(question(image(str(n), name=f"{n}.png")) for n in range(100)))
    async with start(chat) as user:
        for key in ("pageup", "pageup", "pagedown", "pagedown"):
            await user.press(key)
            await user.until(lambda: "▀" * 48 in user.text and "░" not in user.text)
        await user.sees("+ 99.png (320×80)")
    assert len(set(made)) == len(made) < 20


async def test_a_missing_or_damaged_image_keeps_its_name_and_the_rest_unfold(start, scripted, store):
    images = [image(str(n), (8, 2), name=f"[b]{n}\x1b.png") for n in range(4)]
    chat = saved_chat(store, question(images[0], structs.replace(images[1], data=b"\x89PNG"), *images[2:]))
    with store.transaction(write=True) as sql:
        sql.execute("DELETE FROM images WHERE digest = ?", (images[0].digest,))
    async with start(chat) as user:
        await user.sees("[b]0␛.png (8×2) cannot be shown", "[b]1␛.png (8×2) cannot be shown", "▀" * 8)
        await user.click("1 more image")
        await user.sees("[b]3␛.png (8×2)")


@pytest.mark.parametrize("no_color", [False, True])
async def test_without_the_colors_an_image_is_its_name_and_size(start, scripted, store, monkeypatch, no_color):
    if no_color:
        monkeypatch.setenv("NO_COLOR", "1")
    else:
        monkeypatch.setattr("textual.constants.COLOR_SYSTEM", "standard")
    async with start(saved_chat(store, question(image(name="a.png")))) as user:
        await user.sees("+ a.png (320×80)")
        assert not {"▀", "░"} & set(user.text)


async def test_a_cut_tells_of_its_images(start, scripted, store):
    def reply(**cut):
        return SavedMessage("assistant", "Yes", stats=Stats.of(Context(512, 400, **cut)))

    tiny = image(size=(2, 2))
    only_an_image = reply(dropped_images=1)
    chat = saved_chat(
        store, question(tiny), only_an_image, "Q", only_an_image, "Q", reply(dropped=(0, 1), dropped_images=1)
    )
    async with start(chat, size=(80, 40)) as user:
        await user.sees("2 earlier messages and 1 image dropped", "context window, left out 1 image.")
        assert user.text.count("To fit the") == 1
