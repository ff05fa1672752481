"""Reading JSONL and JSON as people save them."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localchat.errors import InputError
from localchat.jobs import rows
from localchat.jobs.rows import InputFiles

VALUES = [{"prompt": "Café “déjà vu”"}, {"prompt": "two\nlines", "id": 2}]
LINES = "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in VALUES)


def read(tmp_path, data):
    path = tmp_path / "in.jsonl"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return list(InputFiles([str(path)]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_rows(tmp_path, encoding, end):
    found = read(tmp_path, LINES.replace("\n", end).encode(encoding))
    assert [row.parse() for row in found] == VALUES
    assert [row.digest() for row in found] == [row.digest() for row in read(tmp_path, LINES)]


def test_one_line_from_another_editor_far_into_a_file(tmp_path):
    found = read(tmp_path, LINES.encode() * 2000 + LINES.encode("cp1252") + LINES.encode("utf-8-sig"))
    assert [row.parse() for row in found] == VALUES * 2002


def test_a_row_is_numbered_by_its_line_and_only_newlines_end_lines(tmp_path):
    found = read(tmp_path, '\n{"a": "x\u2028y\x85z"}\n  \n{"a": "\\ud83d", "b": NaN},\n{"a": "raw\ttab"}')
    assert [(row.number, row.parse()) for row in found] == [
        (2, {"a": "x\u2028y\x85z"}),
        (4, {"a": "\ufffd", "b": None}),
        (5, {"a": "raw\ttab"}),
    ]
    assert found[1].place.endswith("in.jsonl, line 4")


@pytest.mark.parametrize("line", ["{oops}", "[1]", '"text"', '{"a": ' + "[" * 100_000, '{"a": ' + "9" * 5000 + "}"])
def test_a_bad_line_spoils_only_itself(tmp_path, line):
    first, bad, last = read(tmp_path, f"{{}}\n{line}\n{{}}\n")
    with pytest.raises(InputError):
        bad.parse()
    assert first.parse() == last.parse() == {}


@given(
    st.lists(st.dictionaries(st.text(max_size=4), st.text(max_size=40) | st.booleans() | st.integers()), min_size=1),
    st.sampled_from([None, 2]),
    st.integers(1, 30),
)
def test_an_array_is_read_whatever_falls_on_a_block_boundary(tmp_path, monkeypatch, values, indent, block):
    monkeypatch.setattr(rows, "_BLOCK", block)
    assert [row.parse() for row in read(tmp_path, json.dumps(values, indent=indent))] == values


def test_objects_spread_over_lines_as_jq_prints_them(tmp_path):
    found = read(tmp_path, "\n".join(json.dumps(value, indent=2) for value in VALUES))
    assert [(row.number, row.place[-6:], row.parse()) for row in found] == [
        (1, "line 1", VALUES[0]),
        (2, "line 4", VALUES[1]),
    ]


@pytest.mark.parametrize("text", ['[\n{"a": 1},\n{"a": oops},\n{"a": "%s"}]' % ("x" * 99), '[\n{"a": 1},\n{"a": "cut'])
def test_a_broken_array_names_the_line(tmp_path, text):
    with pytest.raises(InputError, match=r"not valid JSON.* line 3"):
        read(tmp_path, text)


@pytest.mark.parametrize("layout", ["{}\n", "[{}]"])
def test_a_row_past_the_limit_is_refused(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(rows, "MAX_INPUT_BYTES", 2**20)
    with pytest.raises(InputError, match="line 1 is over the limit"):
        read(tmp_path, layout.format(json.dumps({"a": "x" * 2**22})))


def test_memory_does_not_grow_with_an_array(tmp_path):
    path = tmp_path / "data.json"
    path.write_text(json.dumps([{"context": "word " * 20_000}] * 400))
    tracemalloc.start()
    count = sum(1 for _ in InputFiles([str(path)]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400 and peak < path.stat().st_size / 5


def test_what_is_not_text_or_not_there_is_named(tmp_path):
    with pytest.raises(InputError, match="compressed"):
        read(tmp_path, b"\x1f\x8b\x08\x00")
    with pytest.raises(InputError, match=r"absent.jsonl"):
        list(InputFiles([str(tmp_path / "absent.jsonl")]))
