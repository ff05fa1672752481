import pytest

from tests.engines import Engine
from tests.scripted import plug_in, scripted_model


@pytest.fixture
def float32(monkeypatch):
    """torch would compute in bfloat16 on a CPU that has units for it."""
    monkeypatch.setattr("localchat.hardware.cpu_has_bfloat16", lambda: False)


@pytest.fixture
def scripted_engine(tmp_path, monkeypatch):
    """Makes an Engine on a scripted model. Load options go in `options`; the rest goes to `scripted_model`."""
    plug_in(monkeypatch.setattr)

    def make(options=None, **script):
        folder = tmp_path / "scripted"
        if script or not folder.exists():
            make.model = scripted_model(folder, **script)
        return Engine(make.model, **options or {})

    return make


@pytest.fixture
def no_quiet_time(monkeypatch):
    monkeypatch.setattr("localchat.engine.rerender.QUIET_SECONDS", 0)
