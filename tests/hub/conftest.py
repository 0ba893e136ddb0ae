import socket
from contextlib import closing

import pytest
from hub_user import User
from mock_hub import MockHub, MockModelScope


@pytest.fixture
def hub():
    with closing(MockHub()) as running:
        yield running


@pytest.fixture
def user(tmp_path, hub):
    return User(tmp_path, hub)


@pytest.fixture(params=[MockHub, MockModelScope])
def any_user(request, tmp_path):
    """A user of each hub in turn."""
    with closing(request.param()) as running:
        person = User(tmp_path, running)
        if request.param is MockModelScope:
            person.environment |= {"VLLM_USE_MODELSCOPE": "1", "MODELSCOPE_ENDPOINT": running.api.url}
        yield person


@pytest.fixture
def held_port():
    """A bound socket: it refuses connections, or after listen() takes them and never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture
def dead_endpoint(held_port):
    return f"http://127.0.0.1:{held_port.getsockname()[1]}"
