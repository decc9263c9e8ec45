"""An env in a worker behaves as it would in the script's own process, or is refused."""

import importlib
import multiprocessing
import random
import sys
import threading
from functools import partial

import gin
import gymnasium
import numpy as np
import pytest

from tfa_bridge import load_batch

from support.envs import Scripted

pytestmark = pytest.mark.slow

MODULE = """
import gin, numpy as np
from support.envs import Scripted

BONUS, _SECRET, TABLE, NOISE = 0, 0, {"a": 0}, np.random.default_rng(0)
_is_started = False

@gin.configurable
def tip(amount=lambda: 0):
    return amount()

class Paying(Scripted):
    wage = 0

    def __init__(self):
        global _is_started
        self.has_started, _is_started = not _is_started, True
        super().__init__(reward=BONUS + _SECRET + TABLE["a"] + self.wage + self.extra() + tip())

    def extra(self):
        return 0

    def draw(self):
        return NOISE.random()
"""


@pytest.fixture
def paying(tmp_path, monkeypatch):
    (tmp_path / "paying_module.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    with gin.config.interactive_mode():
        yield importlib.import_module("paying_module")
    del sys.modules["paying_module"]
    gin.clear_config()


def test_what_the_script_changed_after_the_import_reaches_the_workers(paying):
    paying.BONUS, paying._SECRET, paying.TABLE["a"], paying.Paying.wage = 1, 2, 4, 8
    paying.Paying.extra = lambda self: 16
    gin.bind_parameter("paying_module.tip.amount", lambda: 32)
    with load_batch(lambda: importlib.import_module("paying_module").Paying(), 2, workers=2) as env:
        env.reset()
        assert env.step([0, 0]).reward.tolist() == [63, 63]
        assert len(set(env.call("draw"))) == 2


def test_what_making_an_env_changes_stays_with_its_process(paying):
    paying.Paying()
    with load_batch(paying.Paying, 1, parallel=True) as batch:
        assert batch.get_attr("has_started") == (True,)


def test_a_change_that_cannot_be_sent_is_refused(paying):
    paying.TABLE["lock"] = threading.Lock()
    with pytest.raises(TypeError, match=r"changed paying_module\.TABLE"):
        load_batch(paying.Paying, 1, parallel=True)


def test_a_class_attribute_of_a_librarys_env(monkeypatch):
    kind = type(gymnasium.make("Acrobot-v1").unwrapped)
    monkeypatch.setattr(kind, "LINK_MASS_1", 3.0)
    monkeypatch.setitem(gymnasium.Env.metadata, "mode", gymnasium.vector.AutoresetMode.DISABLED)
    with load_batch("Acrobot-v1", 2, workers=2) as batch:
        assert batch.get_attr("LINK_MASS_1") == (3.0, 3.0)


def test_a_simulator_that_a_copy_would_build_anew_is_refused():
    class Simulator(Scripted, gymnasium.utils.EzPickle):
        def __init__(self):
            Scripted.__init__(self), gymnasium.utils.EzPickle.__init__(self)

    with pytest.raises(TypeError, match="holds a Simulator"):
        load_batch([lambda env=env: env for env in (Simulator(), Simulator())], workers=2)


def test_a_factory_that_counts_its_calls_and_shares_a_generator():
    lengths, noise = [4, 3, 2, 1], np.random.default_rng(0)

    def make():
        return Scripted(length=lengths.pop(), reward=lambda env: noise.random())

    with load_batch(make, 4, workers=2) as batch:
        batch.reset()
        assert batch.get_attr("length") == (1, 2, 3, 4)
        assert len(set(batch.step([0] * 4).reward)) == 4


def test_the_global_generator_follows_the_scripts_seed_and_no_two_streams_are_alike():
    def rewards():
        make = partial(Scripted, reward=lambda env: np.random.random())
        with load_batch(make, 1, parallel=True) as batch:
            return batch.reset() and batch.step([0]).reward.item()

    np.random.seed(0), random.seed(0)
    first, second = rewards(), rewards()
    np.random.seed(0), random.seed(0)
    assert rewards() == first != second


def test_an_env_may_start_a_process():
    def make():
        child = multiprocessing.get_context("spawn").Process(target=int)
        child.start(), child.join()
        return Scripted(length=child.exitcode + 7)

    with load_batch(make, 1, parallel=True) as batch:
        assert batch.get_attr("length") == (7,)
