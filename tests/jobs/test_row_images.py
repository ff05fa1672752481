"""Rows with images, as a user runs them."""

import pytest

from localchat.errors import InputError
from localchat.jobs.images import images_in, read_row_images
from localchat.wire.images import write_data_url
from tests.conftest import run
from tests.jobs.files import question, read_rows, write_rows
from tests.mock_remote import images_in as images_sent
from tests.mock_remote import start_remote  # noqa: F401
from tests.pictures import image, picture, saved
from tests.scripted import scripted_model

URL = write_data_url(image())
BASE64 = URL.partition(",")[2]
NOT_FOR_THE_MODEL = [
    {"prompt": "a", "image": one} for one in ("https://shop.example/a.jpg", "a.jpg", "docker://a", URL)
]


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def showing(url):
    return [{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": url}]}]


def test_images_by_path_and_as_data_with_bad_ones_among_them(scripted, tmp_path):
    model = scripted_model(tmp_path / "seeing", sees=True)
    (tmp_path / "set").mkdir()
    (photo := tmp_path / "set/Photo 1.JPG").write_bytes(saved(picture(size=(60, 90)), "JPEG"))
    rows = [
        {"prompt": "a", "images": [{"path": photo.name}, BASE64, None, "https://shop.example/a.jpg"]},
        {"messages": [{"role": "user", "content": "a"}], "image": photo.as_uri()},
        {"messages": showing(URL)},
        {"prompt": "a", "image": "ubuntu:24.04"},
        {"custom_id": "c", "body": {"messages": showing({"url": str(photo)})}},
        {"prompt": "a", "image": "late.png"},
        {"messages": showing(URL[:300])},
    ]
    write_rows(tmp_path / "set/in.jsonl", rows)
    done = run("batch", "set/in.jsonl", "-o", "out.jsonl", "-m", model.id)
    assert done.returncode == 1 and "2 of 7 rows failed" in done.stderr and '"image" is not an image' in done.stderr
    assert 'URLs in "images" are ignored' in done.stderr
    *plain, openai = read_rows(tmp_path / "out.jsonl")
    said = [row["text"].removeprefix("You said: ") for row in plain]
    assert said == ["[60x90][320x80]a", "[60x90]a", "a[320x80]", "a"]
    assert openai["response"]["body"]["choices"][0]["message"]["content"] == "You said: a[60x90]"
    missing, damaged = (row["error"]["message"] for row in read_rows(tmp_path / "out.jsonl.errors"))
    assert "late.png" in missing and "Cannot read image 1" in damaged
    assert all(URL[30:60] not in path.read_text() for path in tmp_path.glob("out.jsonl*"))
    (tmp_path / "set/late.png").write_bytes(image().data)
    assert "1 of 7 rows failed" in run("batch", "set/in.jsonl", "-o", "out.jsonl", "-m", model.id).stderr


def test_a_text_model_refuses_before_it_loads(scripted, tmp_path):
    write_rows(tmp_path / "in.jsonl", [{"messages": showing(URL)}] * 2)
    done = run("batch", "in.jsonl", "-o", "out.jsonl")
    assert done.returncode == 1 and "cannot see" in done.stderr and "None of its 2 rows" in done.stderr
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("https://example.test/a.png", "batch fetches none"),
        ("A" * 5000, "not a path"),
        ("a\0.png", "not a path"),
        (".", "not a file"),
        ("notes", "not a JPEG"),
    ],
    ids=["URL", "too long", "null", "folder", "text"],
)
def test_what_is_no_image_file(tmp_path, source, why):
    (tmp_path / "notes").write_text("Words.")
    with pytest.raises(InputError, match=why):
        read_row_images([source], tmp_path)


def test_a_column_holds_images_only_if_it_names_one(tmp_path):
    (tmp_path / "scan").touch()
    data = f"data:;base64,{BASE64}"
    for column, wanted in [
        ("scan", ["scan"]),
        (["a.HEIC", None, "b"], ["a.HEIC", "b"]),
        (BASE64, [data]),
        ({"bytes": None, "path": "a.png"}, ["a.png"]),
        ({"bytes": BASE64, "path": "a.png"}, [data]),
        ([None], []),
    ]:
        assert images_in(column, tmp_path) == (wanted, False, False)
    for column in (3, "python:3.12", "a" * 5000, {"tag": "latest"}):
        assert images_in(column, tmp_path) == ([], False, True)
    assert images_in("docker://ubuntu", tmp_path) == ([], True, False)
    assert images_in(["a.png", 3, {"src": "https://shop.example/a.jpg"}], tmp_path) == (["a.png"], True, True)


def test_a_text_model_ignores_the_columns_and_says_so_once(scripted, tmp_path):
    write_rows(tmp_path / "in.jsonl", NOT_FOR_THE_MODEL)
    done = run("batch", "in.jsonl", "-o", "out.jsonl")
    assert done.returncode == 0 and done.stderr.count("ignored") == 1 and "cannot see images. " in done.stderr
    assert [row["text"] for row in read_rows(tmp_path / "out.jsonl")] == ["You said: a"] * 4


@pytest.mark.parametrize("refusal", [(400, "org/big is not a multimodal model"), (422, "content must be a string")])
def test_a_text_remote_ignores_the_columns(start_remote, tmp_path, refusal):  # noqa: F811
    start_remote(window=4096).fault = lambda _, body: refusal if body and images_sent(body) else None
    write_rows(tmp_path / "in.jsonl", NOT_FOR_THE_MODEL)
    done = run("batch", "in.jsonl", "-o", "out.jsonl", "-m", "@box")
    assert done.returncode == 0 and done.stderr.count(refusal[1]) == 1
    assert [row["text"] for row in read_rows(tmp_path / "out.jsonl")] == ["echo: a"] * 4


def test_a_remote_that_sees_answers_no_row_without_its_images(start_remote, tmp_path):  # noqa: F811
    remote = start_remote(window=4096)
    remote.fault = lambda _, body: (400, "At most 1 image(s)") if body and len(images_sent(body)) > 1 else None
    write_rows(tmp_path / "in.jsonl", [{"prompt": "a", "images": images} for images in ([URL], [URL, URL], ["a.jpg"])])
    assert "2 of 3 rows failed" in run("batch", "in.jsonl", "-o", "out.jsonl", "-m", "@box").stderr
    assert all(images_sent(body) for body in remote.generations)


def test_jobs_that_take_only_text_say_so(scripted, tmp_path):
    write_rows(tmp_path / "in.jsonl", [question(1) | {"image": "a.png"}])
    assert '"image" is left out' in run("eval", "longbench", "in.jsonl").stderr
    assert "images are not counted" in run("tokenize", "in.jsonl", "--field", "question", "-o", "ids.jsonl").stderr
