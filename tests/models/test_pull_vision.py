"""Vision weights are planned, pulled, listed and removed with their model, or added to it later."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec import UNSET, structs

from localchat.cli.models import list_models, search, show
from localchat.errors import InputError
from localchat.models import hub_cache
from localchat.models.convert.projectors import VISION_PHASE
from localchat.models.files import delete_tree, files_under
from localchat.models.pull import make, pull
from localchat.models.records import record_folder, write_record
from localchat.models.remove import plan_removal, remove
from localchat.models.store import installed
from localchat.models.vision import require_vision
from localchat.text import human_size
from tests.fake_weights import gguf_bytes, projector_bytes, seeing_files
from tests.mock_hub import files_of
from tests.tiny_vision import tiny_vision_model

REPO = "acme/eye-GGUF"
MODELS = {f"eye-{quant.upper()}.gguf": gguf_bytes(quant, architecture="qwen35") for quant in ("q8_0", "q4_0", "f16")}
PROJECTORS = {f"mmproj-{kind}.gguf": projector_bytes(seed=len(kind)) for kind in ("F16", "BF16")}


@pytest.fixture(autouse=True)
def repo(hub):
    hub.add(REPO, MODELS | PROJECTORS)


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    return files_of(tiny_vision_model("idefics3", tmp_path_factory.mktemp("smolvlm")))


def as_before_images(model, *unfetched):
    """Leaves what a release without images installed."""
    for path in unfetched:
        path.resolve().unlink()
        path.unlink()
    write_record(structs.replace(model.record, vision=UNSET))
    with pytest.raises(InputError, match=f"is installed without its .* with `localchat pull {model.record.id}`"):
        require_vision(model.spec)


def test_a_projector_is_planned_fetched_and_counted(hub, told):
    plans = []
    model = pull(f"{REPO}:q4_0", told, agree=lambda plan: not plans.append(plan))
    size = len(PROJECTORS["mmproj-F16.gguf"])
    assert f"the projector mmproj-F16.gguf, {human_size(size)}" in told.text and "more for images" in told.text
    assert plans[0].download == sum(plans[0].disk.values()) == model.size == len(MODELS["eye-Q4_0.gguf"]) + size
    assert [name for name in PROJECTORS if hub.fetched(name)] == [require_vision(model.spec).name]
    shown = json.loads(CliRunner().invoke(show, [REPO, "--json"]).stdout)
    assert (shown["vision"], shown["size"], shown["memory"]["vision"]) == (True, model.size, plans[0].fit.vision)
    assert CliRunner().invoke(list_models).stdout.splitlines()[1].split()[4:6] == ["chat", "yes"]


def test_search_says_which_models_see():
    found = json.loads(CliRunner().invoke(search, ["--json"]).stdout)
    seeing = ["gemma-4-12b", "qwen3.5-9b", "qwen3.5-4b", "smolvlm2-500m", "smolvlm-256m"]
    assert [entry["name"] for entry in found if entry["vision"]] == seeing
    assert [entry["name"] for entry in json.loads(CliRunner().invoke(search, ["vision", "--json"]).stdout)] == seeing


def test_each_model_of_a_repo_gets_its_own_projector(hub, told):
    files = {f"{name}/{name}-Q8_0.gguf": gguf_bytes(seed=seed) for seed, name in enumerate(("a", "b", "c"))}
    hub.add("acme/many", files | {"a/mmproj-F16.gguf": projector_bytes(), "mmproj-b-F16.gguf": projector_bytes(seed=1)})
    models = [pull(f"hf.co/acme/many/blob/main/{name}", told) for name in files]
    assert [model.vision and model.vision.path.name for model in models] == [
        "mmproj-F16.gguf",
        "mmproj-b-F16.gguf",
        None,
    ]


def test_pulling_again_adds_only_the_projector_whatever_the_memory(hub, told, machine):
    model = pull(f"{REPO}:q8_0", told)
    as_before_images(model, model.vision.path)
    machine(0.01)
    assert pull(REPO, told).vision and "to add only what it needs for images" in told.text
    assert [len(hub.fetched(name)) for name in ("eye-Q8_0.gguf", "mmproj-F16.gguf")] == [1, 2]


def test_pulling_again_fixes_a_damaged_projector(told):
    model = pull(f"{REPO}:q8_0", told)
    model.vision.path.write_bytes(b"GGUF")
    with pytest.raises(InputError, match=r"mmproj-F16\.gguf is cut off.*localchat pull"):
        require_vision(model.spec)
    assert pull(REPO, told).vision


def test_a_repo_with_no_projector_is_not_offered_again(hub, told):
    hub.add(REPO, MODELS)
    as_before_images(pull(f"{REPO}:q8_0", told))
    with pytest.raises(InputError, match=r"q8_0 cannot see images\. Get one that can"):
        require_vision(pull(REPO, told).spec)


def test_a_projector_goes_with_the_last_variant_that_uses_it(told):
    kept, _ = (pull(f"{REPO}:{quant}", told) for quant in ("q4_0", "f16"))
    remove(plan_removal(f"{REPO}:f16"))
    assert kept.vision and plan_removal(f"{REPO}:q4_0").size > kept.size
    remove(plan_removal(f"{REPO}:q4_0"))
    assert not hub_cache.repo_folder(REPO).exists()


def test_an_update_frees_the_old_projector(hub, told):
    pull(f"{REPO}:q8_0", told)
    hub.add(REPO, MODELS | {"mmproj-F16.gguf": (newer := projector_bytes(seed=9))})
    assert pull(REPO, told).vision.path.read_bytes() == newer
    assert len(files_under(hub_cache.repo_folder(REPO) / "blobs")) == 2


def test_a_full_model_gets_its_processor_settings_and_no_onnx(hub, told):
    hub.add("acme/eye", seeing_files() | {"onnx/model.safetensors": b"x", "onnx/config.json": b"{}"})
    model = pull("acme/eye:full", told)
    assert sorted(files_under(Path(model.weights.path))) == sorted(seeing_files())
    assert model.size == len(seeing_files()["model.safetensors"])
    as_before_images(model, Path(model.weights.path, "preprocessor_config.json"))
    assert pull("acme/eye", told).vision and len(hub.fetched("model.safetensors")) == 1


@pytest.mark.parametrize("quant", ["int8", "q8_0"])
def test_a_quantized_model_gains_its_vision_weights_and_keeps_its_text_weights(
    hub, told, inline, monkeypatch, smolvlm, quant
):
    monkeypatch.setattr("localchat.models.quality.check", lambda *_: None)
    hub.add("acme/eye", smolvlm)
    as_before_images(full := pull("acme/eye:full", told), Path(full.weights.path, "preprocessor_config.json"))
    model = make("acme/eye", quant, told)
    assert model.size == model.weights.size + model.vision.size

    delete_tree(model.vision.path)
    remove(plan_removal("acme/eye:full"))
    write_record(structs.replace(model.record, vision=True))
    place = record_folder(model.record.id)
    before, stamp = files_of(place), Path(model.weights.files[0]).stat().st_mtime_ns

    def cancel(event):
        if getattr(event, "phase", "") == VISION_PHASE:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pull(model.record.id, cancel)
    assert files_of(place) == before and model in installed()
    assert pull(model.record.id, told).vision and Path(model.weights.files[0]).stat().st_mtime_ns == stamp
    pull(model.record.id, told)
    assert told[-1].text == f"{model.record.id} is up to date."
