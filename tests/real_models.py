"""Real small models, made once and kept between runs. Each fixture is a ModelSpec whose id any home resolves."""

import hashlib
from pathlib import Path

import pytest
from filelock import FileLock

from localchat.models.weights import examine

ROOT = Path(__file__).parent.parent
_KEPT = ROOT / ".models_cache"
_MAKERS = ["localchat/models/convert", "localchat/models/torch"]


def _download(repo):
    from huggingface_hub import snapshot_download

    files = {
        "allow_patterns": ["*.safetensors", "*.json", "*.txt"],
        "ignore_patterns": ["onnx/*", "runs/*", "openvino/*"],
    }
    try:
        path = Path(snapshot_download(repo, local_files_only=True, **files))
        if (path / "model.safetensors").exists() and (path / "tokenizer.json").exists():
            return path
    except OSError:
        pass
    return Path(snapshot_download(repo, **files))


def _spec(path):
    weights = examine(path)
    return weights.spec(f"{path}:{weights.quant}" if path.is_dir() else str(path))


def _made(source, quant, suffix=""):
    """Made again when the code that makes it changes."""
    from localchat.models.quantize import quantize

    code = b"".join(file.read_bytes() for folder in _MAKERS for file in sorted((ROOT / folder).glob("*.py")))
    target = _KEPT / hashlib.sha256(code).hexdigest()[:12] / f"smollm2-135m-{quant}{suffix}"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.parent / f"{quant}.lock"):
        if not target.exists():
            quantize(Path(source.path), quant, target, lambda progress: None)
    return _spec(target)


@pytest.fixture(scope="session")
def full_model():
    return _spec(_download("HuggingFaceTB/SmolLM2-135M-Instruct"))


@pytest.fixture(scope="session")
def int8_model(full_model):
    return _made(full_model, "int8")


@pytest.fixture(scope="session")
def gguf_model(full_model):
    return _made(full_model, "q8_0", ".gguf")


@pytest.fixture(scope="session", params=["int8_model", "gguf_model"])
def real_model(request):
    """SmolLM2-135M on each backend."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def embedding_model():
    return _spec(_download("sentence-transformers/all-MiniLM-L6-v2"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the ModelSpec of a tiny random float32 model, by family and backend."""
    from tests.tiny_models import tiny_gguf

    folder = tmp_path_factory.mktemp("tiny")

    def get(family, backend):
        if not (folder / f"{family}.gguf").exists():
            tiny_gguf(family, folder)
        return _spec(folder / (family if backend == "torch" else f"{family}.gguf"))

    return get
