import os
import signal
from multiprocessing.pool import ThreadPool

import pytest
from hypothesis import HealthCheck, settings

import tfa_bridge  # before TensorFlow, so that it selects Keras

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# A shell ignores SIGINT in its background jobs, and Python would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("support")

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _leave_tf_agents_unpatched():
    yield
    tfa_bridge.unpatch()


@pytest.fixture(autouse=True)
def _close_thread_pools(monkeypatch):
    """Stock's batches open one each. Left open, it warns in whichever later test collects it."""
    pools, start = [], ThreadPool.__init__

    def start_and_keep(pool, *arguments, **keywords):
        start(pool, *arguments, **keywords)
        pools.append(pool)

    monkeypatch.setattr(ThreadPool, "__init__", start_and_keep)
    yield
    for pool in pools:
        pool.close()
