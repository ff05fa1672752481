"""Every test gets a home of its own, and none of the user's settings."""

import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("LOCALCHAT_") and name != "LOCALCHAT_THREADS"]:
    del os.environ[variable]

pytest_plugins = ["tests.real_models"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    path = tmp_path / "home"
    monkeypatch.setenv("LOCALCHAT_HOME", str(path))
    return path
