"""Single envs that reset themselves inside `step`."""

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tfa_bridge import adapt, load_batch, to_gymnasium, wrap_env

from support.envs import Scripted
from support.games import Relay


class Restless(gymnasium.Env):
    """It shows its step, and times out on the second."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, key="final_obs", resets=True):
        self.key, self.resets = key, resets

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {"t": 0}

    def step(self, action):
        self.t += 1
        shown, info, is_over = np.float32([self.t]), {"t": self.t}, self.t == 2
        if is_over:
            final = {self.key: shown, "final_info": info}
            shown, info = self.reset() if self.resets else (shown, info)
            info = {**info, **final}
        return shown, 1.0, False, is_over, info


def doubled(env):
    return wrappers.TransformObservation(env, lambda x: 2 * x, env.observation_space)


def shown(env):
    return [env.step([0]).observation.item() for _ in range(6)]


@pytest.mark.parametrize("make", [lambda f: wrap_env(f()), lambda f: load_batch(f, 1)])
@pytest.mark.parametrize(
    "key", ["final_obs", "final_observation", "terminal_obs", "terminal_observation"]
)
def test_last_has_the_final_observation(make, key):
    env = make(lambda: wrappers.RecordEpisodeStatistics(Restless(key)))
    assert shown(env) == [0, 1, 2] * 2


def test_info_keys_read_the_final_info():
    env = wrap_env(Restless(), info_keys="t")
    assert [env.step(0).observation["t"] for _ in range(4)] == [0, 1, 2, 0]


class Resets(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, _, truncated, _ = self.env.step(action)
        info = {"final_observation": observation} if truncated else {}
        return self.reset()[0] if truncated else observation, reward, False, truncated, info


class Shifts(gymnasium.Wrapper):
    def reset(self, **keywords):
        observation, info = self.env.reset(**keywords)
        return observation + 1, info

    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation + 1, *rest


class Doubles(gymnasium.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        observation *= 2
        return observation, *rest


def test_a_wrapper_may_do_the_reset():
    assert shown(wrap_env(Resets(Restless(resets=False)))) == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("wrap", "name"), [(doubled, "Transform"), (Shifts, "Shifts"), (Doubles, "the wrappers")]
)
def test_a_final_observation_that_may_have_missed_a_wrapper_is_refused(wrap, name):
    with pytest.raises(ValueError, match=f"info/final_obs: .*not have been through {name}"):
        shown(wrap_env(wrap(Restless())))


def test_a_final_observation_outside_the_space_is_refused():
    with pytest.raises(ValueError, match=r"info/final_obs: .*found str 'over'"):
        shown(wrap_env(Scripted(spaces.Box(0, 1, (1,)), length=2, info={"final_obs": "over"})))


def test_an_adapted_env_keeps_its_own_final_observation():
    def make():
        return adapt(wrap_env(Restless()), "dqn", stack=2)

    for env in (load_batch(make, 1), wrap_env(to_gymnasium(make()))):
        assert np.ravel([env.step([0]) for _ in range(3)][-1].observation).tolist() == [1, 2]


def test_old_gyms_own_wrapper():
    wrapper = getattr(gym.wrappers, "AutoResetWrapper", None) or pytest.skip("no such wrapper")
    envs = [wrap_env(wrap(gym.make("CartPole-v1"))) for wrap in (wrapper, lambda env: env)]
    finals = []
    for env in envs:
        env.seed(0)
        while not (step := env.step(1)).is_last():
            pass
        finals.append(step.observation.tolist())
    assert finals[0] == finals[1]


def same_step(make, kind=SyncVectorEnv):
    return kind([make], autoreset_mode="SameStep")


@pytest.mark.parametrize("key", ["final_obs", "terminal_observation"])
def test_a_lane_that_resets_before_its_vector_env_does(key):
    vector = wrappers.vector.ClipReward(same_step(lambda: Restless(key)), 0, 1)
    env = wrap_env(vector, info_keys="t")
    seen = [env.step([0]).observation for _ in range(6)]
    assert [(x["observation"].item(), x["t"].item()) for x in seen] == [(0, 0), (1, 1), (2, 2)] * 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: same_step(lambda: doubled(Restless())), "not been through TransformObservation"),
        pytest.param(
            lambda: same_step(Restless, AsyncVectorEnv), "resets itself", marks=pytest.mark.slow
        ),
    ],
)
def test_such_a_lane_is_refused_where_its_final_observation_cannot_be_used(make, cause):
    with wrap_env(make()) as env, pytest.raises(ValueError, match=cause):
        shown(env)


@pytest.mark.parametrize("end", [1, 2])
def test_a_game_that_resets_itself(end):
    class Restarts(Relay):
        def step(self, actions):
            seen, rewards, left, cut, infos = super().step(actions)
            if not self.agents:
                seen, infos = self.reset()[0], {a: {"final_obs": x} for a, x in seen.items()}
            return seen, rewards, left, cut, infos

    env = wrap_env(Restarts([(0, end), (0, 2)]))
    seen = [env.step([0, 0]).observation.ravel().tolist() for _ in range(6)]
    assert seen == [[0, 0], [1, 1], [end, 2]] * 2


def test_an_adapter_between_generations_changes_no_observation():
    class Halved(gym.RewardWrapper):
        def reward(self, reward):
            return reward / 2

    assert shown(wrap_env(Restless(), gym_env_wrappers=[Halved])) == [0, 1, 2] * 2
