"""Random draws that last keep their distribution and their share."""

import numpy as np
import pytest

from tfa_bridge._spaces.leaf import Leaf
from tfa_bridge._training import exploration
from tfa_bridge._training.exploration import Durations, Noise, RandomActions, UntilFound
from tfa_bridge._training.steps import Step


def random():
    return np.random.default_rng(0)


def draws(noise, draw, steps=400):
    return np.stack([noise.step() or draw() for _ in range(steps)])


def test_a_durations_chance_falls_with_its_square():
    durations = Durations(random(), 3)
    shares = np.bincount(durations.draw(100_000)) / 100_000
    assert shares == pytest.approx(np.array([0, 36, 9, 4]) / 49, abs=0.005)
    assert durations.mean == pytest.approx(66 / 49)


@pytest.mark.parametrize("lasts", [False, True])
def test_noise_is_standard_normal_at_each_step_and_each_lanes_own(lasts):
    noise = Noise(random(), 500, lasts)
    values = draws(noise, lambda: noise.normal(2))
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.03)
    assert len(np.unique(values[-1])) == 1000
    kept = 1 - 1 / Durations(random(), exploration.LONGEST).mean
    assert np.mean(values[101:] == values[100:-1]) == pytest.approx(kept * lasts, abs=0.02)


@pytest.mark.parametrize("share", [0.02, 0.5, 1])
def test_repeated_random_actions_take_the_share_that_was_asked(share):
    action = Leaf.of("action", (2,), np.float32, 1, 2)
    actions = RandomActions(action, 1000, random())
    own = [np.zeros((1000, 2), np.float32)]
    taken = np.stack([actions.mix(own, share, lambda x: x)[0] for _ in range(400)])[100:]
    assert np.mean(taken > 0) == pytest.approx(share, rel=0.1)
    assert ((taken == 0) | (taken >= 1)).all() and (taken[1:] == taken[:-1])[taken[1:] > 0].any()


def test_noise_lasts_until_rewards_have_differed_or_episodes_terminated(monkeypatch):
    monkeypatch.setattr(exploration, "ENOUGH_FINDS", 2)
    watch, lasting = UntilFound(noise := Noise(random(), 1, lasts=True)), []
    # A plain step, a time-out, the step after it, a termination and a prize.
    for kind, reward, discount in [(0, -1, 1), (1, -1, 1), (2, 0, 1), (0, -1, 0), (0, 5, 1)]:
        watch(Step(np.array([kind]), [], [], [], None, np.array([reward]), np.array([discount])), 0)
        lasting.append(noise.lasts)
    assert lasting == [True] * 4 + [False]
