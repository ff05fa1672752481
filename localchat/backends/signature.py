"""Telling whether a model's files have changed, without reading them whole.

Size and date are not enough, as `cp -p` keeps both. A signature also changes when the content has not, as with a new
hard link or a restored backup, so nothing that is costly to make again may depend on it alone.
"""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

_FOLDER_FILE = re.compile(
    r".*(\.safetensors|\.index\.json|config\.json|\.model|\.jinja)"
    r"|(tokenizer|special_tokens_map|added_tokens|chat_template|modules|vocab)\.json|(vocab|merges)\.txt"
)
GGUF_PART = re.compile(r"(.+)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)
PROJECTOR_NAME = re.compile(r"(?!\._).*(mmproj|projector|vision).*\.gguf", re.IGNORECASE | re.DOTALL)
_PROJECTOR_FOLDER = re.compile(".*mmproj.*", re.IGNORECASE)
VISION_FOLDER = "vision"  # in an int8 or int4 folder
_NESTED_SHARD = re.compile(rb'"([^"]*/[^"]*\.safetensors)"')
_SAMPLE_BYTES = 4096


def file_signature(path: Path) -> str:
    """A rename changes the inode, and a write the ctime. Windows and FAT keep no ctime, so the content is sampled."""
    with path.open("rb", buffering=0) as file:
        status, sample = os.fstat(file.fileno()), 0
        for offset in (0, status.st_size // 2, max(0, status.st_size - _SAMPLE_BYTES)):
            file.seek(offset)
            sample = zlib.crc32(file.read(_SAMPLE_BYTES), sample)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino} {status.st_ctime_ns} {sample}"


def model_signature(path: str | Path) -> str:
    """Of all the files that a model is loaded from. Empty if they are gone or cannot be read."""
    with suppress(OSError):
        if files := [(file.name, file_signature(file)) for file in model_files(Path(path))]:
            for file in _vision_files(Path(path)):
                with suppress(OSError):  # text needs none of them
                    files.append((file.name, file_signature(file)))
            return f"{zlib.crc32(ascii(files).encode()):08x}"
    return ""


def content_signature(path: str | Path) -> str:
    """Of sizes and samples alone, so it outlasts a copy or a new download. Raises OSError."""
    fields = (file_signature(file).split() for file in model_files(Path(path)))
    return f"{zlib.crc32(ascii([(size, sample) for size, *_, sample in fields]).encode()):08x}"


def model_files(path: Path) -> list[Path]:
    """The parts of a GGUF file; or a folder's weights, config, tokenizer and template."""
    if path.is_dir():
        files = [file for file in path.iterdir() if _FOLDER_FILE.fullmatch(file.name)]
        files += path.glob("[0-9]*_*/config.json")  # an embedding model's pooling
        if (index := path / "model.safetensors.index.json").is_file() and b"/" in (listing := index.read_bytes()):
            files += [path / os.fsdecode(name) for name in set(_NESTED_SHARD.findall(listing))]
    else:
        files = list(map(path.with_name, split_parts(path.name)))
    return sorted(file for file in files if file.is_file())  # opening a pipe would wait for ever


def _vision_files(path: Path) -> list[Path]:
    """A quantized folder's vision weights, or every file that could be a GGUF model's projector."""
    if path.is_dir():
        files = _named(path / VISION_FOLDER, _FOLDER_FILE)
    else:
        places = [path.parent, path.parent.parent]
        places += [inner for place in places for inner in _named(place, _PROJECTOR_FOLDER)]
        files = [file for place in places for file in _named(place, PROJECTOR_NAME) if file != path]
    return sorted(filter(os.path.isfile, files))


def _named(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    try:
        return [folder / name for name in os.listdir(folder) if pattern.fullmatch(name)]  # noqa: PTH208
    except OSError:
        return []


def split_parts(file_name: str) -> list[str]:
    """The names of all the parts of a split GGUF file, from any one of them. A whole file is its own only part."""
    part = GGUF_PART.fullmatch(file_name)
    if part is None or not 1 <= int(part[2]) <= int(part[3]):
        return [file_name]
    return [f"{part[1]}-{number:05}-of-{part[3]}{part[4]}" for number in range(1, int(part[3]) + 1)]
