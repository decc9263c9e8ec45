import pytest

from support import reverb_calls
from support.real_reverb import free_port, real_reverb


class RealServer:
    def __init__(self, real):
        self._real, self.port = real, free_port()
        self.address = f"localhost:{self.port}"

    def start(self, folder=None):
        self._real(reverb_calls.start_server, self.port, folder and str(folder))

    def stop(self):
        self._real(reverb_calls.stop_server, self.port)


@pytest.fixture(scope="session")
def real():
    with real_reverb() as call:
        yield call


@pytest.fixture
def server(real):
    """A real server that has not started yet."""
    server = RealServer(real)
    yield server
    server.stop()


@pytest.fixture
def address(server):
    server.start()
    return server.address
