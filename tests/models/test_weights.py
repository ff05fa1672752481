"""Broken files are refused by name, before a worker sees them."""

import json
import os
import struct
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from localchat.errors import ModelError
from localchat.models.gguf_header import FormatError, read_header
from localchat.models.shape import shape_from_gguf
from localchat.models.weights import examine
from tests.fake_weights import CONFIG, folder_files, gguf_bytes, write_files

GGUF = gguf_bytes(values=32)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 5\n"
DAMAGE = {
    "cut off": lambda data: data[: len(data) // 2],
    "one byte short": lambda data: data[:-1],
    "empty": lambda data: b"",
    "garbage": lambda data: bytes(range(256)) * 4,
    "a web page": lambda data: b"<!doctype html><title>Sign in</title>",
    "a pointer": lambda data: POINTER,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["m.gguf", *folder_files()])
def test_a_damaged_file_is_named(tmp_path, name, damage):
    files = folder_files() | {"m.gguf": GGUF}
    write_files(tmp_path, files | {name: DAMAGE[damage](files[name])})
    with pytest.raises(ModelError, match=f"{name} is a Git LFS" if damage == "a pointer" else f"{name} is "):
        examine(tmp_path / name if name == "m.gguf" else tmp_path)


def test_a_missing_part_or_shard_is_named(tmp_path):
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    files = folder_files() | {"model.safetensors.index.json": json.dumps(index).encode()}
    files |= {"one.safetensors": files.pop("model.safetensors"), "m-00002-of-00002.gguf": GGUF}
    write_files(tmp_path, files)
    with pytest.raises(ModelError, match=r"two\.safetensors is missing"):
        examine(tmp_path)
    with pytest.raises(ModelError, match=r"m-00001-of-00002\.gguf is missing"):
        examine(tmp_path / "m-00002-of-00002.gguf")


def test_a_file_that_changes_is_examined_again(tmp_path):
    path = write_files(tmp_path, {"m.gguf": GGUF}) / "m.gguf"
    assert examine(path) == examine(path)
    os.truncate(path, len(GGUF) - 1)
    with pytest.raises(ModelError, match="cut off"):
        examine(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_by_a_windows_editor_is_read(tmp_path, encoding):
    config = json.dumps(CONFIG | {"hidden_size": 256.0}, indent=1).replace("\n", "\r\n").encode(encoding)
    assert examine(write_files(tmp_path, folder_files() | {"config.json": config})).shape.hidden == 256


NUMBERS = st.sampled_from([0, 1, 8, 9, 255, 2**16, 2**22, 2**31, 2**32 - 1, 2**63, 2**64 - 1])
PATCHES = st.one_of(st.binary(min_size=1, max_size=4), NUMBERS.map(struct.Struct("<Q").pack))


@settings(max_examples=600)
@given(st.lists(st.tuples(st.integers(4, len(GGUF) - 128), PATCHES), min_size=1, max_size=3), st.integers(0, 200))
def test_the_header_reader_survives_any_damage_in_bounded_memory(patches, cut):
    data = bytearray(GGUF)
    for at, patch in patches:
        data[at : at + len(patch)] = patch
    tracemalloc.start()
    try:
        with suppress(FormatError):
            shape_from_gguf(read_header(bytes(data[: len(data) - max(cut - 100, 0)])))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
