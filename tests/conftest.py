"""Every test gets a home of its own, and none of the user's settings."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent
LOCALCHAT = [sys.executable, "-m", "localchat"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("LOCALCHAT_")]:
    del os.environ[variable]

pytest_plugins = ["tests.mock_remote", "tests.real_models"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Also stops any service that the test started."""
    from localchat import client

    path = tmp_path / "home"
    monkeypatch.setenv("LOCALCHAT_HOME", str(path))
    yield path
    monkeypatch.setenv("LOCALCHAT_HOME", str(path))
    client.stop()


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """A scripted model, which is also the `model` setting. `scripted_model` and `set_script` change it."""
    from tests.scripted import scripted_model

    model = scripted_model(tmp_path / "scripted")
    monkeypatch.setenv("LOCALCHAT_WORKER", "tests.scripted")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("LOCALCHAT_MODEL", model.id)
    return model


def run(*arguments, stdin=b"", timeout=120, **options):
    """Run the command as a user would. Its stdout and stderr come back as text."""
    command = [*LOCALCHAT, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=timeout, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result
