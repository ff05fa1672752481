import pytest

from localchat.backends import loading
from localchat.errors import ModelError

_ANOTHER = "Try another variant of it, or another model from `localchat search`."


@pytest.mark.parametrize(
    ("error", "cause", "hint"),
    [
        (ModelError("Dr. Who lacks a tensor.", "Copy it again."), "Dr. Who lacks a tensor.", "Copy it again."),
        (ModelError("Dr. Who lacks a tensor."), "Dr. Who lacks a tensor.", _ANOTHER),
        (RuntimeError("a kernel failed\nat line 3"), "a kernel failed.", _ANOTHER),
    ],
)
def test_a_failed_load_keeps_the_cause_and_the_hint_apart(scripted_engine, monkeypatch, error, cause, hint):
    def fail(*_):
        raise error

    monkeypatch.setattr(loading, "open_backend", fail)
    with pytest.raises(ModelError) as raised:
        scripted_engine()
    assert (raised.value.cause, raised.value.hint) == (f"{scripted_engine.model.id} failed on cpu: {cause}", hint)
