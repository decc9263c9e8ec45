"""Tables and servers for the tests of the embedded store."""

import importlib
import importlib.util

import pytest

from tfa_bridge._replay import reverb as embedded


@pytest.fixture(params=["embedded", "real"])
def api(request):
    """Each side in turn, so that real Reverb vouches for what a test expects."""
    if request.param == "embedded":
        return embedded
    if not importlib.util.find_spec("reverb"):
        pytest.skip("needs real Reverb")
    return importlib.import_module("reverb")


def table(api=embedded, sampler=None, *, name="t", size=100, limiter=None, **options):
    limiter = limiter or api.rate_limiters.MinSize(1)
    sampler = sampler or api.selectors.Uniform()
    return api.Table(name, sampler, api.selectors.Fifo(), size, limiter, **options)


def serve(*tables, api=embedded, **options):
    """A client, which keeps its server alive."""
    server = api.Server(list(tables), **options)
    client = server.localhost_client()
    client.server = server
    return client


def items(client, count=1, name="t"):
    return list(client.sample(name, count, emit_timesteps=False))


def numbers(client, count, name="t"):
    return [item.data[0].item() for item in items(client, count, name)]


def size(client, name="t"):
    return client.server_info()[name].current_size
