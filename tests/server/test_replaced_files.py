"""A model's files are replaced by others of the same size and date."""

import os
import shutil
import zlib

import pytest

from localchat.backends.signature import model_signature
from localchat.config import disk_cache_folder
from localchat.engine.protocol import Generate
from localchat.errors import ModelNotFoundError
from localchat.messages import LoadOptions, Message, Request, SavedChat
from localchat.models.records import Record, fingerprint, record_folder, write_record
from localchat.models.resolve import resolve
from localchat.server.pool import Pool
from localchat.server.worker import Worker
from tests.scripted import scripted_model
from tests.server.test_pool import notices, rest


def replace(path, how="in place", at=-1):
    data, status = bytearray(path.read_bytes()), path.stat()
    data[at] ^= 1
    written = path if how == "in place" else path.with_name("new")
    written.write_bytes(data)
    os.utime(written, ns=(status.st_atime_ns, status.st_mtime_ns))
    written.replace(path)


@pytest.mark.parametrize("how", ["in place", "by rename"])
async def test_the_model_is_reloaded_and_its_saved_caches_are_dropped(scripted, tmp_path, how):
    pool, request = Pool(3600, LoadOptions()), Request((Message("user", "word " * 50),), chat=SavedChat("c", 0, 10**8))

    async def ask():
        events = await rest(pool.run(scripted, LoadOptions(), Generate(0, request)))
        return notices(events), events[-1].usage.cached_tokens > 0

    try:
        assert [await ask(), await ask()] == [([], False), ([], True)]
        replace(tmp_path / "scripted" / "model.safetensors", how)
        assert await ask() == ([f"Reloading {scripted.id}, as its files have changed."], False)
        assert not list(disk_cache_folder("c").iterdir())
    finally:
        await pool.stop()


def test_a_replaced_draft_model_counts_and_a_deleted_model_does_not(scripted, tmp_path):
    worker = Worker(scripted, LoadOptions(draft=scripted_model(tmp_path / "draft")))
    shutil.rmtree(scripted.path)
    assert not worker.files_changed()
    replace(tmp_path / "draft" / "model.safetensors")
    assert worker.files_changed()


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("a-00001-of-00002.gguf", "a-00002-of-00002.gguf"),
        *((".", name) for name in ("tokenizer.json", "generation_config.json", "chat_template.jinja", "merges.txt")),
        (".", "1_Pooling/config.json"),
        (".", "shards/one.safetensors"),
    ],
)
def test_every_file_of_a_model_is_in_its_signature_and_no_other(tmp_path, model, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    for file in (name, "a-00001-of-00002.gguf"):
        (tmp_path / file).write_bytes(b"content")
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"w": "shards/one.safetensors"}}')
    before = model_signature(tmp_path / model)
    (tmp_path / "results.json").write_text("{}")
    assert model_signature(tmp_path / model) == before
    replace(tmp_path / name)
    assert model_signature(tmp_path / model) != before


@pytest.mark.parametrize("release", ["first", "this"])
def test_quantized_weights_outlive_a_copy_of_their_source_but_not_a_change(tmp_path, home, monkeypatch, release):
    source, model_id = tmp_path / "source", f"{tmp_path / 'source'}:int8"
    scripted_model(source)
    made = scripted_model(record_folder(model_id) / "weights")
    files = sorted(file for file in source.iterdir() if file.suffix != ".txt")
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    origin = f"{zlib.crc32(ascii(stamps).encode()):08x}" if release == "first" else fingerprint(source)
    write_record(Record(model_id, made.path, "quantized", origin))
    assert resolve(model_id).path == made.path

    source.rename(tmp_path / "backup")
    shutil.copytree(tmp_path / "backup", source, copy_function=shutil.copy)
    monkeypatch.setenv("LOCALCHAT_HOME", str(shutil.copytree(home, tmp_path / "restored")))
    assert fingerprint(source) == origin and "restored" in resolve(model_id).path

    replace(source / "model.safetensors")
    assert fingerprint(source) != origin
    with pytest.raises(ModelNotFoundError, match="has changed since"):
        resolve(model_id)
