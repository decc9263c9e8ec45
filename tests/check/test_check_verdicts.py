"""Envs that are easily misjudged."""

import sys
import threading
import traceback

import numpy as np
import pytest
from gymnasium import spaces

import tensorflow as tf
from tf_agents.bandits.environments import (
    bernoulli_py_environment,
    piecewise_bernoulli_py_environment,
    random_bandit_environment,
    stationary_stochastic_py_environment,
    wheel_py_environment,
)
from tf_agents.environments import TFPyEnvironment
from tf_agents.specs import ArraySpec, BoundedArraySpec, BoundedTensorSpec

from checking import check, check_with_tf, codes, line_of, quick
from support import faulty
from support.native import Countdown
from support.unlearnable import Paid


def linear_bandit():
    return stationary_stochastic_py_environment.StationaryStochasticPyEnvironment(
        lambda: np.random.uniform(size=(2, 3)).astype(np.float32), [np.min, np.max], batch_size=2
    )


def random_tf_bandit():
    from tensorflow_probability import distributions

    contexts = distributions.Independent(distributions.Normal(tf.zeros((2, 3)), 1.0), 1)
    return random_bandit_environment.RandomBanditEnvironment(
        contexts, distributions.Normal(tf.zeros(2), 1.0), BoundedTensorSpec((), tf.int32, 0, 1)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        linear_bandit,
        lambda: TFPyEnvironment(linear_bandit()),
        random_tf_bandit,
        lambda: bernoulli_py_environment.BernoulliPyEnvironment([0.2, 0.8], batch_size=2),
        lambda: piecewise_bernoulli_py_environment.PiecewiseBernoulliPyEnvironment(
            [[0.1, 0.9], [0.9, 0.1]], iter(lambda: 50, None), batch_size=2
        ),
        lambda: wheel_py_environment.WheelPyEnvironment(
            0.5, [1.2, 1, 1, 1, 1], [0.1] * 5, 50, 0.1, 2
        ),
    ],
)
def test_bandits_are_sound(make):
    report = check_with_tf(make, steps=200)
    assert report.findings == []
    assert report.ranges["episode length"].high == 1


class Discounted(Countdown):
    def discount_spec(self):
        return BoundedArraySpec((2,), np.float32, 0, 1)

    def time_step_spec(self):
        return super().time_step_spec()._replace(discount=self.discount_spec())

    def _widen(self, time_step):
        return time_step._replace(discount=np.float32([1, 0.5]) * time_step.discount)

    def _reset(self):
        return self._widen(super()._reset())

    def _step(self, action):
        return self._widen(super()._step(action))


def test_a_declared_vector_discount_is_sound_and_an_undeclared_one_names_the_spec():
    assert codes(check_with_tf(Discounted, steps=500)) == set()
    undeclared = type("Undeclared", (Discounted,), {"discount_spec": Countdown.discount_spec})
    finding = quick(undeclared).findings[0]
    assert finding.path == "discount" and "time_step_spec" in finding.hint


def test_a_wrong_reward_spec_is_named():
    class Misdeclared(Countdown):
        def reward_spec(self):
            return ArraySpec((1,), np.int32)

    hints = [finding.hint for finding in quick(Misdeclared).findings]
    assert hints and all("`reward_spec()`" in hint for hint in hints)


def test_a_seedless_pyenvironment_whose_later_episodes_start_elsewhere_is_a_warning():
    class Drifts(Countdown):
        start = 9

        def _reset(self):
            self.start = max(self.start - 1, 0)
            return super()._reset()._replace(observation=np.int32([self.start, 0]))

    assert codes(quick(Drifts)) == {("state-leak", "warning")}


def test_a_draw_in_the_constructor_is_no_leak_and_hides_none():
    class Draws(Countdown):
        def __init__(self):
            super().__init__()
            self.prize = np.random.uniform()

        def _step(self, action):
            return super()._step(action)._replace(reward=np.float32(self.prize))

    class DrawsAndLeaks(faulty.KeepsItsScore):
        def __init__(self):
            super().__init__()
            self.score = np.random.uniform()

    assert "state-leak" in quick(Draws).coverage.checks and not quick(Draws).findings
    assert codes(quick(DrawsAndLeaks)) == {("state-leak", "error")}


def test_an_ending_at_a_fixed_step_may_be_a_death():
    (finding,) = quick(faulty.TimeOutAsDeath).findings
    assert "time-out" in finding.message and "death" in finding.message


@pytest.mark.parametrize(
    ("dtype", "value", "code"),
    [
        (np.float16, lambda env: env.x * 1e-10, "obs-lossy-cast"),
        (np.float32, lambda env: 2.0**40 + env.x, "obs-lossy-cast"),
        (np.float16, lambda env: 0.1**env.t, "obs-dtype"),  # it only fades
        (np.float32, lambda env: 1 + env.x * 1e-16, "obs-dtype"),  # rounding noise
    ],
)
def test_a_cast_is_lossy_if_it_wipes_out_every_change(dtype, value, code):
    class Narrow(Paid):
        def __init__(self):
            super().__init__()
            self.observation_space = spaces.Box(-np.inf, np.inf, (2,), dtype)

        def observe(self):
            return np.array([value(self), self.noise])

    assert [finding.code for finding in check(Narrow, steps=500).findings] == [code]


def leave(*arguments, **keywords):
    sys.exit()


@pytest.mark.parametrize(
    ("base", "method"),
    [
        *((faulty.Drawn, name) for name in ("reset", "step", "render", "close", "action_masks")),
        *((Countdown, name) for name in ("seed", "get_info", "close")),
    ],
)
def test_an_exit_from_any_method_is_a_finding_with_its_line(base, method):
    report = check(type("Leaves", (base,), {method: leave}), steps=200)
    finding = report.findings[0]
    assert (finding.code, finding.severity, line_of(finding)) == ("crash", "error", "sys.exit()")
    assert report.specs and "obs-bounds" in report.coverage.checks


def test_an_env_that_is_tied_to_one_thread_is_told_of_isolation():
    class Tied(Paid):
        home = threading.get_ident()

        def move(self, action):
            # TensorFlow may also run a graph on the calling thread, under this function.
            in_graph = any(frame.name == "quick_execute" for frame in traceback.extract_stack())
            assert threading.get_ident() == self.home and not in_graph

    (finding,) = check_with_tf(Tied, steps=100).findings
    assert "tfa_bridge.to_tf_env(factory, isolation=True)" in finding.hint


def test_ignore_takes_one_path_and_reports_what_matched_nothing():
    class TwoFaults(faulty.Keyed):
        def observe(self):
            return {"pos": np.float32([0, 999]), "lit": 5}

    entries = ["obs-bounds:observation/pos", "obs-bounds:observation/gone", "crash", "tf-failure"]
    report = check(TwoFaults, steps=200, ignore=entries)
    assert [finding.path for finding in report.findings] == ["observation/lit"]
    assert report.unused_ignores == ("crash", "obs-bounds:observation/gone")
    assert "ignore crash matched nothing" in str(report)
    with pytest.raises(ValueError, match=r"fail_on: .*Did you mean 'no-signal'"):
        check(TwoFaults, fail_on="nosignal")


@pytest.mark.parametrize(
    ("base", "name"),
    [(Countdown, "action_spec"), (Countdown, "observation_spec"), (Paid, "action_space")],
)
def test_a_crash_while_opening_names_the_spec_or_space_that_raised(base, name):
    def broken(self):
        raise ZeroDivisionError

    broken.__code__ = broken.__code__.replace(co_name=name)
    member = property(broken, lambda self, value: None) if name.endswith("space") else broken
    (finding,) = quick(type("Broken", (base,), {name: member})).findings
    assert (finding.code, finding.path) == ("crash", name)


def test_a_report_that_passes_with_no_steps_says_so():
    report = quick(lambda: 1 / 0, ignore=["crash"])
    assert "OK, no findings, but no step was checked" in str(report).splitlines()[0]
