"""`action_masks()`, as sb3-contrib's users write it, reaches the observation."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tfa_bridge import evaluate, load_batch, to_gymnasium, wrap_env

from support.games import Relay

KEYS = {"info_keys": "action_mask"}


class Turning(gymnasium.Env):
    """Step t allows only action t. It ends on the second, and has no mask once it terminates."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(3)

    def __init__(self, terminates=False):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        is_over = self.t == 2
        return self.t, 0.0, is_over and self.terminates, is_over and not self.terminates, {}

    def action_masks(self):
        assert not (self.terminates and self.t == 2)
        return [action == self.t for action in range(3)]


def masks(env):
    return [np.ravel(env.step([0]).observation["action_mask"]).tolist() for _ in range(4)]


def wrapped():
    return gymnasium.wrappers.RecordEpisodeStatistics(Turning())


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrap_env(wrapped(), **KEYS),
        lambda: load_batch(wrapped, 1, **KEYS),
        lambda: load_batch(lambda: wrap_env(wrapped()), 1, **KEYS),
        lambda: wrap_env(to_gymnasium(wrap_env(wrapped())), **KEYS),
        lambda: wrap_env(SyncVectorEnv([wrapped]), **KEYS),
        lambda: wrap_env(SyncVectorEnv([wrapped], autoreset_mode=AutoresetMode.DISABLED), **KEYS),
        pytest.param(lambda: wrap_env(AsyncVectorEnv([wrapped]), **KEYS), marks=pytest.mark.slow),
        pytest.param(lambda: load_batch(wrapped, 1, parallel=True, **KEYS), marks=pytest.mark.slow),
    ],
)
def test_each_step_has_its_own_mask_and_so_has_a_time_out(make):
    with make() as env:
        assert masks(env) == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    "env",
    [Turning(terminates=True), SyncVectorEnv([Turning], autoreset_mode=AutoresetMode.SAME_STEP)],
)
def test_last_allows_everything_where_the_env_has_no_mask_for_it(env):
    env = wrap_env(env, late_start=True, **KEYS)  # so that a vector env resets within the step
    assert masks(env) == [[1, 0, 0], [0, 1, 0], [1, 1, 1], [1, 0, 0]]


def test_several_parts_end_to_end():
    env = Turning()
    env.action_space, env.action_masks = spaces.MultiDiscrete([2, 3]), lambda: [1, 0, 0, 1, 1]
    assert wrap_env(env, **KEYS).reset().observation["action_mask"].tolist() == [1, 0, 0, 1, 1]


def test_an_env_with_no_mask_is_told_both_ways_to_give_one():
    env = Turning()
    env.action_masks = None
    with pytest.raises(ValueError, match=r"every info, or give the env an action_masks\(\)"):
        wrap_env(env, **KEYS).reset()


class ByDict(Relay):
    """Its masks come from the method alone. `step` refuses action 1."""

    def _observe(self, acted):
        seen, _ = super()._observe(acted)
        return seen, {agent: {} for agent in seen}

    def action_masks(self):
        return {agent: [1, 0, int(agent == "runner_0")] for agent in self.agents}


class ByArgument(ByDict):
    def action_masks(self, agent):
        return super().action_masks()[agent]


@pytest.mark.parametrize("game", [ByDict, ByArgument])
def test_each_agent_of_a_game_has_its_own_mask(game):
    env = load_batch(game, 1, **KEYS)
    assert env.reset().observation["action_mask"].tolist() == [[1, 0, 1], [1, 0, 0], [1, 1, 1]]
    for judge in (env, load_batch(game, 2)):
        assert set(evaluate("random", judge, 12, seed=0).lengths) == {2, 4}
