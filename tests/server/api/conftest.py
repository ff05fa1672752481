import pytest

from tests.scripted import scripted_model, set_script
from tests.server.harness import Server


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("port")


@pytest.fixture(scope="session")
def shared_server(shared_folder):
    model = scripted_model(shared_folder / "scripted")
    arguments = ["-m", model.id, "--alias", f"local-model={model.id}", "--allow-origin", "https://app.test"]
    with Server(shared_folder / "home", *arguments, env={"HF_HUB_CACHE": str(shared_folder / "hub")}) as server:
        server.ready()
        yield server


@pytest.fixture
def script(shared_server, shared_folder):
    """Changes what the shared server's model does, for one test."""
    yield lambda **script: set_script(shared_folder / "scripted", **script)
    set_script(shared_folder / "scripted")


@pytest.fixture
def server(shared_server, script):
    return shared_server


@pytest.fixture(scope="session")
def openai_client(shared_server):
    with shared_server.openai() as client:
        yield client


@pytest.fixture(scope="session")
def anthropic_client(shared_server):
    with shared_server.anthropic() as client:
        yield client
