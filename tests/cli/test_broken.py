"""A model that failed its self-test is listed as broken, until it passes."""

import json
from pathlib import Path

import pytest

from localchat.errors import ModelError
from localchat.models.broken import recording_self_test, why_broken
from localchat.models.records import Record, write_record
from tests.conftest import run
from tests.scripted import set_script


def status_of(name):
    [model] = [model for model in json.loads(run("list", "--json").stdout) if model["id"] == name]
    return model["status"], model["reason"]


def test_it_is_listed_as_broken_with_the_reason_until_it_passes(scripted):
    name = "acme/scripted:full"
    write_record(Record(name, scripted.path, "downloaded"))
    set_script(scripted.path, fault="load")
    assert status_of(name) == ("installed", None)

    failed = run("ask", "-m", name, "hi")
    assert failed.returncode == 1 and "`localchat search`" in failed.stderr
    status, reason = status_of(name)
    assert status == "broken" and "this model cannot load" in reason
    for shown in run("list").stdout, run("show", name).stdout:
        assert f"broken: {reason}" in shown and f"`localchat pull {name}`" in shown

    set_script(scripted.path)
    assert run("ask", "-m", name, "say:well").stdout == "well\n"
    assert status_of(name) == ("installed", None)


def fail(model, error, decisive=True):
    with pytest.raises(type(error)), recording_self_test(model, decisive):
        raise error


@pytest.mark.parametrize(
    ("error", "decisive"),
    [
        (ModelError("Its logits are not finite."), False),  # on a GPU, or with another dtype left to try
        (MemoryError(), True),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), True),
        (OSError("Input/output error"), True),
    ],
)
def test_what_may_be_the_machines_fault_is_not_held_against_it(scripted, error, decisive):
    fail(scripted, error, decisive)
    assert why_broken(scripted.path) is None


def test_new_files_get_a_new_chance(scripted):
    fail(scripted, ModelError("Its logits are not finite."))
    assert why_broken(scripted.path) == "Its logits are not finite."
    config = Path(scripted.path, "config.json")
    config.write_text(config.read_text() + "\n")
    assert why_broken(scripted.path) is None
