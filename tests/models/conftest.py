import pkgutil

import pytest

from localchat import hardware
from localchat.messages import Notice
from tests import mock_hub


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """No test here can see, or delete, the user's own models."""
    yield from mock_hub.serve(tmp_path, monkeypatch)


@pytest.fixture
def machine(monkeypatch):
    """Call it to have another machine."""

    def become(gb, threads=8, gpu=None):
        other = hardware.Machine("Linux", "CPU", threads, int(gb * 2**30), int(gb * 2**29), gpu)
        monkeypatch.setattr(hardware, "detect", lambda: other)
        monkeypatch.setattr("localchat.backends.installed.can_use", lambda *_: True)
        return other

    return become


@pytest.fixture
def inline(monkeypatch):
    """Quantize and check in this process, which has paid for importing torch already."""

    def run_here(function, *arguments, phase, report, backend=None):
        return pkgutil.resolve_name(function)(*arguments, report)

    for module in ("quantize", "quality"):
        monkeypatch.setattr(f"localchat.models.{module}.run_isolated", run_here)


class Told(list):
    """A `report` that keeps what it is told."""

    def __call__(self, event):
        self.append(event)

    @property
    def text(self):
        return "\n".join(event.text for event in self if isinstance(event, Notice))


@pytest.fixture
def told():
    return Told()
