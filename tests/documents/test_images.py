import hashlib
import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pillow_heif
import pytest
from PIL import ExifTags, ImageCms, ImageDraw, ImageOps, PngImagePlugin

from localchat.documents import guard, images, paged
from localchat.documents.images import read_image
from localchat.documents.read import (
    Document,
    compose,
    placed_images,
    read_bytes,
    read_path,
    read_paths,
    with_scanned_pages,
)
from localchat.errors import InputError
from localchat.messages import MAX_IMAGES, Message
from tests.documents.samples import at, drawn_pdf
from tests.pictures import picture, saved

pillow_heif.register_heif_opener()
KINDS = ["PNG", "JPEG", "WEBP", "HEIF", "GIF", "AVIF", "BMP", "TIFF"]
RED, WHITE, BLACK = (255, 0, 0), (255, 255, 255), (0, 0, 0)
SCAN = "0 500 100 100 re f\n"  # a page with a black square in its top left corner


def flag(mode="RGB"):
    """Its top left quarter is red."""
    drawn = PIL.Image.new("RGB", (64, 32), WHITE)
    drawn.paste(RED, (0, 0, 32, 16))
    return drawn.convert(mode)


def seen(data):
    return PIL.Image.open(io.BytesIO(read_image(data).data))


def is_like(got, wanted, tolerance=6):
    got, wanted = (np.asarray(each.convert("RGB"), float) for each in (got, wanted))
    return got.shape == wanted.shape and np.abs(got - wanted).mean() < tolerance


def exif(orientation=1):
    tags = PIL.Image.Exif()
    tags[ExifTags.Base.Orientation], tags[ExifTags.Base.ImageDescription] = orientation, "secret"
    return tags.tobytes()


def png(width, height, depth, colour, rows):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0), b"IDAT" + zlib.compress(rows)]
    framed = (struct.pack(">I", len(one) - 4) + one + struct.pack(">I", zlib.crc32(one)) for one in (*chunks, b"IEND"))
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("kind", KINDS)
def test_each_format_is_known_by_its_content_and_comes_out_in_a_form_that_stays(kind):
    (image,) = read_bytes(saved(flag(), kind), "a.TXT", images=True).images
    assert (image.name, image.width, image.height) == ("a.TXT", 64, 32)
    assert image.digest == hashlib.sha256(image.data).hexdigest() and read_image(image.data, "a.TXT") == image
    assert image.media_type == ("image/jpeg" if kind in ("JPEG", "HEIF", "AVIF") else "image/png")
    assert is_like(seen(image.data), flag())


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_file_is_refused(kind):
    data = saved(picture(), kind)
    for size in 40, len(data) * 3 // 4:
        with pytest.raises(InputError, match=r"Cannot read cut: it is damaged"):
            read_image(data[:size], "cut")


@pytest.mark.parametrize("text", ["BMW sales rose in 2024, by 4 %.", "RIFF and WEBP", "II* MM"])
def test_text_that_starts_like_an_image_stays_text(text):
    assert read_bytes(text.encode(), "a.png", images=True) == Document("a.png", text)


@pytest.mark.parametrize("kind", ["EPS", "ICO", "PPM"])
def test_other_formats_are_never_opened(kind):
    with pytest.raises(InputError, match="it is not a JPEG, PNG"):
        read_image(saved(flag(), kind))


@pytest.mark.parametrize(
    ("kind", "orientation"),
    [*(("JPEG", each) for each in range(1, 9)), *((each, 6) for each in ("PNG", "WEBP", "HEIF", "AVIF", "TIFF"))],
)
def test_a_photo_is_turned_upright_once_and_loses_its_exif(kind, orientation):
    upright = flag()
    upright.info["exif"] = exif(orientation)
    image = read_image(saved(flag(), kind, exif=exif(orientation)))
    assert is_like(seen(image.data), ImageOps.exif_transpose(upright)) and b"secret" not in image.data


def test_nothing_but_the_pixels_is_passed_on():
    text = PngImagePlugin.PngInfo()
    text.add_text("Place", "secret")
    plain_png, plain_jpeg = saved(flag()), saved(flag(), "JPEG")
    for data in (
        saved(flag(), pnginfo=text),
        plain_png + b"secret" + plain_png[-12:],  # as a careless crop leaves it
        plain_jpeg + b"secret\xff\xd9",
        saved(flag(), "JPEG", comment="secret"),
        saved(flag(), "JPEG", xmp=b"secret"),
        saved(flag(), "JPEG", exif=b"Exif\0\0broken secret"),
    ):
        assert b"secret" not in read_image(data).data and is_like(seen(data), flag())


def test_a_plain_file_is_kept_and_a_screenshot_loses_no_pixel():
    for data in saved(picture(), compress_level=1), saved(picture().convert("L")), saved(picture(), "JPEG", quality=30):
        assert read_image(data).data == data
    for data in saved(picture().convert("RGBA")), saved(picture(), "WEBP", lossless=True):
        assert seen(data).tobytes() == picture().tobytes()


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "MPO", "TIFF"])
def test_only_the_first_frame_is_read(kind):
    data = saved(flag(), kind, save_all=True, append_images=[PIL.Image.new("RGB", (64, 32))])
    assert is_like(seen(data), flag()) and not getattr(seen(data), "is_animated", False)
    assert read_bytes(data, "a", images=True).notes == ("a: left out all but its first page",) * (kind == "TIFF")


@pytest.mark.parametrize(
    ("mode", "kind"), [("P", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("1", "TIFF"), ("LA", "PNG"), ("LAB", "TIFF")]
)
def test_any_mode_keeps_its_colours(mode, kind):
    assert is_like(seen(saved(flag(mode), kind)), flag(mode))


def test_more_than_8_bits_are_scaled_and_not_clipped():
    levels = np.array([[0, 100 * 257, 65535]])
    for data in (
        saved(PIL.Image.fromarray(levels.astype("<u2"))),
        saved(PIL.Image.fromarray(levels.astype(">u2")), "TIFF"),
        saved(PIL.Image.fromarray((levels / 65535).astype("f4")), "TIFF"),
        png(3, 1, 16, 2, b"\0" + levels.repeat(3).astype(">u2").tobytes()),
    ):
        assert list(seen(data).convert("L").tobytes()) == [0, 100, 255] and read_image(data).data[24] == 8


def test_colours_go_through_the_profile_unless_it_is_broken():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    assert seen(saved(flag(), icc_profile=swapped)).getpixel((0, 0)) == (0, 0, 255)
    assert seen(saved(flag(), icc_profile=b"broken")).getpixel((0, 0)) == RED


@pytest.mark.parametrize(
    ("panel", "inks", "background"),
    [
        (None, [], 255),
        (None, [BLACK], 255),
        (None, [WHITE], 128),
        (None, [WHITE, BLACK], 128),
        (WHITE, [], 128),
        (WHITE, [BLACK], 255),
        (BLACK, [WHITE], 128),
    ],
)
@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_what_is_transparent_gets_a_background_on_which_the_rest_shows(kind, panel, inks, background):
    drawn = PIL.Image.new("RGBA", (400, 300))
    if panel:
        ImageDraw.Draw(drawn).rounded_rectangle((20, 40, 380, 280), 12, panel)
    for index, ink in enumerate(inks):  # as the strokes of a caption
        ImageDraw.Draw(drawn).rectangle((15 + 24 * index, 8, 17 + 24 * index, 24), ink)
    flat = seen(saved(drawn, kind))
    assert flat.mode == "RGB" and flat.getpixel((0, 0)) == (background,) * 3
    assert [flat.getpixel((16 + 24 * index, 16)) for index in range(len(inks))] == inks


def test_a_png_may_have_megabytes_of_metadata():
    text = PngImagePlugin.PngInfo()
    text.add_text("Diagram", "x" * 3_000_000, zip=True)
    assert is_like(seen(saved(flag(), pnginfo=text, icc_profile=b"x" * 2_000_000)), flag())


@pytest.mark.parametrize(
    ("size", "kind", "kept"),
    [((1, 1), "GIF", (1, 1)), ((4000, 3000), "JPEG", (2364, 1773)), ((70_000, 1), "PNG", (70_000, 1))],
)
def test_a_large_image_is_scaled_down_by_area(size, kind, kept):
    image = read_image(saved(PIL.Image.new("L", size), kind))
    assert (image.width, image.height) == kept == seen(image.data).size and read_image(image.data) == image


def test_past_the_limit_of_pixels_the_header_is_enough_to_refuse():
    with pytest.raises(InputError, match="more than the limit of 110 million pixels"):
        read_image(png(11_000, 10_001, 8, 0, b""))
    with pytest.raises(InputError, match="damaged"):
        read_image(png(12_000, 9_000, 8, 0, b"")[:-20])


def test_an_image_is_decoded_once_while_the_cache_has_room(monkeypatch):
    calls, parse = [], guard.parse_guarded
    monkeypatch.setattr(guard, "parse_guarded", lambda *call: calls.append(call[1]) or parse(*call))
    a, b, c = (saved(picture(text)) for text in ("one", "two", "three"))
    monkeypatch.setattr(images, "_CACHE_BYTES", len(a) + max(len(b), len(c)))
    assert [read_image(data, name).name for data, name in zip([a, b, a, c, a, b], "uvwxyz", strict=True)] == [*"uvwxyz"]
    assert calls == [a, b, c, b]
    with ThreadPoolExecutor(2) as threads:
        assert [image.data for image in threads.map(read_image, [a, b, c] * 5)] == [a, b, c] * 5


def test_only_a_questions_own_files_may_be_images(tmp_path):
    (tmp_path / "a.HEIC").write_bytes(saved(flag(), "HEIF"))
    (tmp_path / "b.txt").write_text("words")
    with pytest.raises(InputError, match="it is an image"):
        read_path(tmp_path / "a.HEIC")
    (folder,) = read_paths([tmp_path])
    assert not folder.images and folder.notes == (f"{tmp_path}: left out 1 file: a.HEIC (it is an image)",)
    with pytest.raises(InputError, match=f"limit of {MAX_IMAGES} images"):
        read_paths([*[tmp_path / "a.HEIC"] * (MAX_IMAGES + 1), "never read"])


def parts(documents, question):
    content = compose(documents, question)
    message = Message("user", content, images=placed_images(documents, content))
    return [part if isinstance(part, str) else [part.name] for part in message.parts()]


def test_pictures_keep_their_order_among_files_and_add_no_text():
    a, b = (read_bytes(saved(flag()), name, images=True) for name in ("a", ""))
    note, framed = Document("n", "words"), '<file name="n">\nwords\n</file>'
    assert parts([a, b], "Why?") == [["a"], ["stdin"], "Why?"]
    assert parts([a, note, b], "Why?") == [["a"], f"{framed}\n", ["stdin"], "\nWhy?"]
    assert parts([note, b], "") == [framed, ["stdin"]]


def test_a_page_with_no_text_becomes_an_image_under_its_number_unless_it_is_blank():
    data = drawn_pdf(SCAN, at(20, 100, "Words"), "", "1 g " + SCAN, SCAN)
    document = read_bytes(data, "a", images=True)
    assert (document.text, document.notes, document.images) == ("[Page 2]\nWords", read_bytes(data, "a").notes, ())
    scanned = with_scanned_pages(document)
    before, between, after = '<file name="a">\n[Page 1]\n', "\n\n[Page 2]\nWords\n\n[Page 5]\n", "\n</file>\n\nWhy?"
    assert parts([scanned], "Why?") == [before, ["a, page 1"], between, ["a, page 5"], after] and not scanned.notes
    page = seen(scanned.images[0].data)
    assert page.width == page.height > 1400 and (page.getpixel((9, 9)), page.getpixel((999, 9))) == (BLACK, WHITE)
    with pytest.raises(InputError, match="all of its pages are blank"):
        with_scanned_pages(read_bytes(drawn_pdf("", ""), images=True))


def test_scanned_pages_past_the_limit_are_named(monkeypatch):
    monkeypatch.setattr(paged, "MAX_SCANNED_PAGES", 2)
    document = with_scanned_pages(read_bytes(drawn_pdf(SCAN, "", SCAN, SCAN, SCAN), "a", images=True))
    assert (document.text, len(document.images)) == ("[Page 1]\n\n\n[Page 3]\n", 2)
    assert document.notes == ("a: left out 2 pages with no text, past the limit of 2: 4, 5",)
