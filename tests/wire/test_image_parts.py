"""Images in content parts, without a server."""

import base64
import json
from urllib.parse import quote

import msgspec
import pytest

from localchat.errors import InputError
from localchat.messages import Message
from localchat.wire import images
from localchat.wire.decoding import decode
from localchat.wire.images import read_data_url, write_data_url
from localchat.wire.openai.chat import ChatCompletions
from localchat.wire.openai.messages import ChatMessage, RequestMessage, write_message
from tests.pictures import image

PICTURE = image()
DATA = PICTURE.data + b"\xfb\xff" * ((1 - len(PICTURE.data)) * 2 % 3)  # so that its base64 ends in padding
BASE64 = base64.b64encode(DATA).decode()


@pytest.mark.parametrize(
    "url",
    [
        f"data:image/png;base64,{BASE64}",
        f"data:image/jpg;base64,{BASE64.rstrip('=')}",
        f"DATA:application/octet-stream;name=a.png;BASE64, {BASE64}",
        f"data:;base64,{base64.encodebytes(DATA).decode()}".replace("\n", "\r\n"),
        f"data:image/png,{base64.urlsafe_b64encode(DATA).decode()}",
        f"data:image/png;base64,{quote(BASE64, safe='')}",
    ],
    ids=["plain", "unpadded", "odd header", "in lines", "URL-safe", "percent-encoded"],
)
def test_base64_as_clients_send_it(url):
    assert BASE64.endswith("==") and {"+", "/"} <= set(BASE64)
    read = read_data_url(url)
    assert (read.width, read.height) == (320, 80)


@pytest.mark.parametrize(
    ("url", "why"),
    [
        ("data:image/png;base64", "it has no data"),
        ("data:image/png;base64,", "it has no data"),
        (f"data:image/png;base64,b'{BASE64}'", "not valid base64"),
        ("data:image/png;base64,é", "not valid base64"),
        ("data:image/png;base64,aGVsbG8=", "not a JPEG"),
    ],
    ids=["no comma", "empty", "a Python repr", "not ASCII", "text"],
)
def test_a_bad_data_url_is_named(url, why):
    with pytest.raises(InputError, match=f"Cannot read image 2: .*{why}"):
        read_data_url(url, "image 2")


@pytest.mark.parametrize("at", [0, 2, 4])
def test_an_image_that_is_written_reads_back_in_its_place(at):
    message = Message("user", "abcd", images=(image(at=at), image("5", at=at)))
    assert msgspec.convert(write_message(message), ChatMessage).as_message() == message


def test_a_logged_image_that_cannot_be_read_leaves_a_mark():
    urls = ["https://example.test/a.png", "data:,junk", write_data_url(PICTURE), 7]
    parts = ["a", "b", *({"type": "image_url", "image_url": url} for url in urls)]
    asked = msgspec.convert({"role": "user", "content": parts}, ChatMessage).as_message()
    mark = "[image_url left out]"
    before = f"a\nb\n{mark}\n{mark}"
    assert asked.parts() == [before, image(at=len(before)), mark]
    replied = msgspec.convert({"role": "assistant", "content": parts}, ChatMessage).as_message()
    assert not replied.images and replied.content.count(mark) == 4


def test_every_choice_gets_the_images():
    body = {"n": 2, "messages": [write_message(Message("user", "ab", images=(image(at=1),)))]}
    adapter = ChatCompletions(decode(json.dumps(body).encode(), ChatCompletions.body_type), "auto")
    adapter.set_images([read_data_url(url) for url in adapter.image_urls])
    assert [work.request.images for work in adapter.work] == [[image(at=1)]] * 2 and not adapter.image_urls


def test_images_that_grow_too_large_once_read_are_refused(monkeypatch):
    monkeypatch.setattr(images, "MAX_READ_BYTES", len(PICTURE.data))
    images.check_image_bytes([PICTURE])
    with pytest.raises(InputError, match="images take more than"):
        images.check_image_bytes([PICTURE] * 2)


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"image_url": {"url": f"data:;base64,{BASE64}"}}, {"text": "q"}]},
        {"content": [{"image_url": f"data:;base64,{BASE64}", "text": "q"}]},
        {"content": [{"source": {"data": BASE64}}, {"text": "q"}]},
        {"content": "q", "images": [BASE64]},
        {"content": [{"type": "text", "text": "q"}], "images": [f"data:;base64,{BASE64}", None]},
    ],
    ids=["no type", "no type, with text", "no type, a source", "Ollama's", "Ollama's, as a URL"],
)
def test_images_in_looser_forms_are_taken(fields):
    message = msgspec.convert({"role": "user"} | fields, RequestMessage).as_message()
    assert message.parts() == [images.UnreadImage("", 0, 0, url=f"data:;base64,{BASE64}"), "q"]
