import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from localchat.documents.read import read_bytes
from localchat.errors import InputError
from tests.documents.samples import FILES

WESTERN = "Le café coûte 5 € — “très” cher.\nÀ bientôt\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_common_encodings_and_line_ends(encoding, line_end):
    assert read_bytes(WESTERN.replace("\n", line_end).encode(encoding)).text == WESTERN


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("é", "cp1252"),
        ("ok\n" * 50_000 + "Größe: 5 µm", "cp1252"),
        ("item,price\ntea,£3\ncake,£4\n", "cp1252"),
        ("naïve résumé", "cp1252"),
        ("Dear Sir,\n\xa0\nThanks for it", "cp1252"),
        ("Добрий день, як справи? Її немає вдома", "koi8-u"),
        ("Καλημέρα, τι κάνεις σήμερα;", "cp1253"),
        ("오늘 날씨가 좋아서 공원에 갔습니다.", "cp949"),
        ("Сегодня хорошая погода, и мы идём гулять в парк после работы.", "cp1251"),
        ("Wczoraj byłem w Łodzi i zjadłem śniadanie z moją żoną, później poszliśmy na spacer.", "cp1250"),
        ("今日は天気が良いので、公園へ散歩に行きました。", "cp932"),
        ("今天天气很好，我们下班以后一起去公园散步，然后回家吃饭。", "gb18030"),
    ],
    ids=lambda value: value[:8],
)
def test_legacy_encodings(text, encoding):
    assert read_bytes(text.encode(encoding)).text == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("czech-cp1250.txt", "Večeře je v pět, přines čaj.\n"),
        ("turkish-cp1254.txt", "Yarın sabah kapıyı açık bırakın, çiçekler güneş istiyor.\n"),
        ("cut-utf8.txt", "The café opens at nine. Soup costs 4 \ufffd"),
    ],
)
def test_short_files(name, text):
    assert read_bytes((FILES / name).read_bytes()).text == text


@pytest.mark.parametrize("text", [WESTERN, "Сегодня хорошая погода.", "今日は天気が良い。"])
def test_a_bad_byte_in_utf8_costs_only_itself(text):
    assert read_bytes(b"\xa9" + text.encode() + b"\xff" + text.encode()).text == f"\ufffd{text}\ufffd{text}"


@pytest.mark.parametrize("damage", [b"\xff", b"\xe2\x82"])
def test_one_accent_is_enough_to_tell_damaged_utf8(damage):
    assert read_bytes("café ".encode() + damage + b" more").text == "café \ufffd more"


@pytest.mark.parametrize(
    "text",
    ["id\x01name\x1fcity\x1e", "\x1b[31merror\x1b[0m\a\n" * 3, "~{abcd~} +AGE-", "ok\n" * 100_000 + "Größe"],
    ids=len,
)
def test_logs_and_code_are_never_changed(text):
    assert read_bytes(text.encode()).text == text


def test_a_log_with_colors_a_stray_zero_and_a_cut_character_is_text():
    data = ("\x1b[31mérreur\x1b[0m née à l'été\n" * 5 + "\0é").encode()[:-1]
    assert read_bytes(data).text == "\x1b[31mérreur\x1b[0m née à l'été\n" * 5 + "\ufffd"


@settings(deadline=None)  # the first example loads chardet
@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Cf"])))
def test_utf8_is_never_changed(text):
    assert read_bytes(text.encode()).text == text


@pytest.mark.parametrize("data", [random.Random(0).randbytes(4000), bytes(4000), b"\x7fELF\2\1\1" + bytes(57)], ids=len)
def test_binary_is_refused_by_name(data):
    with pytest.raises(InputError, match=r"Cannot read a\.bin: it is binary"):
        read_bytes(data, "a.bin")
