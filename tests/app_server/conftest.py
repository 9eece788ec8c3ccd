import pytest

from ..conformance.workspace import open_workspace
from .support import Server


@pytest.fixture
def space():
    with open_workspace() as space:
        yield space
        assert not space.stderr.exists() or "Traceback" not in space.stderr.read_text()


@pytest.fixture(scope="module")
def shared_server():
    with open_workspace() as space:
        yield (server := Server(space))
        assert server.client.close_stdin() == 0
        assert space.stderr.read_text() == ""


@pytest.fixture
def server(shared_server):
    shared_server.model.replies.clear()
    return shared_server
