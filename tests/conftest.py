import os
import signal
from multiprocessing.pool import ThreadPool

import pytest
from hypothesis import HealthCheck, settings

from tfa_bridge._patching import repair_on_import  # before TensorFlow, to select Keras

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
def _back_to_the_default_repairs():
    """By its name it is set up first, and so it ends after `monkeypatch` has put things back."""
    yield
    repair_on_import()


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
