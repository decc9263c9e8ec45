"""`train` is blind to an env's units, and reports in them."""

import json
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfa_bridge
from tfa_bridge._agents import AdaptOptions, adapt_env
from tfa_bridge._training.returns import ReturnScale
from tfa_bridge._training.schedule import Schedule
from tfa_bridge._training.steps import Step

import tensorflow as tf

from support.lessons import Wage

SMALL = {"layers": [8], "batch_size": 16, "xla": False, "eval_every": 0, "log_every": 40}
train = partial(tfa_bridge.train, steps=80, seed=0, progress=False)


class Tank(gymnasium.Env):
    """The action fills or drains it, and it pays for a level near 0. Its bounds are wrong."""

    def __init__(self, is_discrete, scale=1.0, shift=0.0, pay=1.0):
        self.scale, self.shift, self.pay = scale, shift, pay
        self.action_space = spaces.Discrete(3, start=-1) if is_discrete else spaces.Box(-1, 1, ())
        self.observation_space = spaces.Dict(
            level=spaces.Box(-1, 1, (), np.float64), clock=spaces.Box(0, 9, (), np.int64)
        )

    def _seen(self):
        return {"level": self.level * self.scale + self.shift, "clock": self.t + int(self.shift)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.t = self.np_random.uniform(-2, 2), 0
        return self._seen(), {}

    def step(self, action):
        self.level, self.t = self.level + float(action), self.t + 1
        return self._seen(), -abs(self.level) * self.pay, False, self.t == 7, {}


def test_a_counter_that_float64_would_round_is_refused():
    with pytest.raises((ValueError, RuntimeError), match=r"clock: .* fits float64.*Count from"):
        train(partial(Tank, True, shift=2**60), "dqn", settings=SMALL)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "dqn", "c51", "sac", "td3"])
def test_other_units_give_the_same_run_and_figures_in_those_units(agent):
    settings = SMALL | ({"rollout": 4} if agent == "ppo" else {"learning_starts": 10})
    pay = 1e9 if agent in ("dqn", "td3") else 1e-9
    env = partial(Tank, agent in ("dqn", "c51"))
    plain = train(env, agent, settings=settings).history
    other = train(partial(env, 1e-3, 1e9, pay), agent, settings=settings).history
    for name, values in plain.items():
        factor = pay if name in ("return", "mean_q", "temperature") else 1
        np.testing.assert_allclose(other[name] / factor, values, rtol=0.02, atol=2e-3, err_msg=name)
    assert all(np.isfinite(x[-1]) for name, x in plain.items() if name != "eval_return")


def test_only_measures_and_counts_are_scaled():
    env = Wage()
    scaled = {
        "count": spaces.Box(0, 9, (2,), np.int32),
        "bytes": spaces.Box(0, 255, (3,), np.uint8),
        "field": spaces.Box(-np.inf, np.inf, (8, 8, 1)),
    }
    kept = {
        "pixels": spaces.Box(0, 255, (8, 8, 3), np.uint8),
        "shades": spaces.Box(0, 1, (8, 8, 1)),
        "board": spaces.Box(0, 1, (3, 3), np.int8),
        "flags": spaces.MultiBinary(2),
        "category": spaces.Discrete(3),
        "action_mask": spaces.MultiBinary(2),
    }
    env.observation_space = spaces.Dict(scaled | kept)
    options = AdaptOptions(normalize=True, flatten=False, encoding=2)
    moments = adapt_env(tfa_bridge.wrap_env(env), "dqn", options)._stream.moments
    assert {x.leaf.path.removeprefix("observation/") for x in moments.values()} == {*scaled}


def test_statistics_that_wait_miss_no_step_and_no_infinity():
    values = np.random.default_rng(0).normal(5e-20, 1e-21, (3000, 1)).astype(np.float32)
    env, shown = Wage(), iter([*values, np.float32([np.inf])])
    env.reset, env.step = (
        lambda **_: (next(shown), {}),
        lambda _: (next(shown), 0, False, False, {}),
    )
    adapted = adapt_env(
        tfa_bridge.wrap_env(env), "dqn", AdaptOptions(normalize=True, mask=False, encoding=2)
    )
    seen = [adapted.reset(), *(adapted.step(0) for _ in values[1:])]
    [(count, mean, squares)] = adapted._stream.totals
    counted = values[:count].astype(np.float64)
    assert count > 3000 - 32 and (mean, squares / count) == pytest.approx(
        (counted.mean(), counted.var()), rel=1e-9, abs=0
    )
    assert np.std([step.observation for step in seen]) == pytest.approx(1, abs=0.05)
    with pytest.raises(tfa_bridge.SpaceError, match="found inf"):
        adapted.step(0)


def test_returns_get_their_size_and_start_anew_with_each_episode():
    scale = ReturnScale(gamma=0.5, size=10)
    assert scale.factor == 1
    for kind, following, reward in [(0, 1, 2), (1, 2, 4), (2, 0, 0), (0, 1, -14)]:
        step = Step(np.array([kind]), [], [], [], np.array([following]), np.float32([reward]), None)
        scale(step, 0)
    factor = 10 / ((2**2 + 5**2 + 14**2) / 3) ** 0.5
    assert scale.scaled(step).reward == pytest.approx([-14 * factor])


@pytest.mark.parametrize(
    ("rate", "span", "expected"),
    [
        (8.0, range(100), [8, 8, 6, 2]),
        (8.0, range(50, 100), [8, 8, 8, 4]),
        (8.0, range(100, 100), [8, 8, 8, 8]),
        (lambda progress: tf.constant(4 * progress), range(50, 100), [0, 0, 1, 3]),
    ],
)
def test_a_round_of_updates_has_the_rate_of_the_step_at_which_its_data_began(rate, span, expected):
    schedule = Schedule(variable := tf.Variable(-1.0), rate, 0, span)
    rates = [variable.numpy(), *(schedule(steps) or variable.numpy() for steps in (25, 75, 100))]
    assert rates == expected


@pytest.mark.slow
def test_a_function_as_the_rate_is_followed_checked_and_asked_for_again(tmp_path):
    def rate(progress):
        return asked.append(progress) or 0.0

    asked, settings = [], {**SMALL, "learning_starts": 10, "train_every": 1}
    go = partial(train, Wage, "dqn", folder=tmp_path)
    run = go(settings={**settings, "learning_rate": rate})
    assert asked == sorted(asked) and asked[0] == 0 and 0.8 < asked[-1] < 1
    assert run.agent._q_network.variables[-1].numpy() == pytest.approx([-0.2, -0.2])  # as built
    with pytest.raises(ValueError, match="is a function, which its folder cannot hold"):
        go(steps=90)
    with pytest.raises(ValueError, match=r"learning_rate\(0.8\) to give a number.*found str"):
        go(steps=100, settings={"learning_rate": lambda progress: "fast"})
    with pytest.raises(TypeError, match="learning_rate to be a function of the progress"):
        go(steps=100, settings={"learning_rate": lambda: 1e-3})


@pytest.mark.slow
def test_a_longer_run_keeps_its_scale_and_chosen_settings_and_derives_the_others_anew(tmp_path):
    go = partial(train, Wage, "dqn", folder=tmp_path, settings=SMALL)
    first = go(settings={**SMALL, "learning_starts": 10})
    assert go().agent._return_scale.factor == first.agent._return_scale.factor != 1
    more = go(steps=200)
    assert (more.settings["learning_starts"], more.settings["exploration_steps"]) == (10, 20)
    assert json.loads((tmp_path / "run.json").read_text())["start"] == 80
