"""Workers against the limit of open files."""

import multiprocessing
import os
import re

import pytest

import tfa_bridge

resource = pytest.importorskip("resource")


@pytest.mark.slow
def test_too_many_workers_are_refused_and_the_number_that_is_named_fits():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    children = set(multiprocessing.active_children())
    tfa_bridge.load("CartPole-v1").close()
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 14, before[1]))
    try:
        with pytest.raises(OSError, match=r"too many workers.*not 64.*ulimit -n") as caught:
            tfa_bridge.load_batch("CartPole-v1", 64, parallel=True)
        assert set(multiprocessing.active_children()) <= children
        most = int(re.search(r"room for (\d+)", str(caught.value))[1])
        batch = tfa_bridge.load_batch("CartPole-v1", 64, parallel=True, workers=most)
        assert most >= 2 and len(batch.reset().reward) == 64
        batch.close()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
