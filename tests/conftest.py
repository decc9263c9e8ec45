import os
import signal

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
