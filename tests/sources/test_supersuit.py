"""SuperSuit's vector envs, over a real PettingZoo game."""

import numpy as np
import pytest

from tfa_bridge import check_env, wrap_env

from support.values import assert_same

supersuit = pytest.importorskip("supersuit")
spread = pytest.importorskip("mpe2.simple_spread_v4")
pytestmark = pytest.mark.slow


def vector(games=None, **options):
    env = supersuit.pettingzoo_env_to_vec_env_v1(spread.parallel_env(max_cycles=3))
    return env if games is None else supersuit.concat_vec_envs_v1(env, games, **options)


class FourValues:
    """Drops what SuperSuit's wrapper for Stable-Baselines3 drops, which needs PyTorch itself."""

    def __init__(self, venv):
        self.venv, self.num_envs = venv, venv.num_envs
        self.observation_space, self.action_space = venv.observation_space, venv.action_space
        self.step_async = venv.step_async

    def reset(self):
        return self.venv.reset()[0]

    def step_wait(self):
        observations, rewards, terminations, truncations, infos = self.venv.step_wait()
        return observations, rewards, terminations | truncations, infos

    def has_attr(self, name):
        return self.venv.has_attr(name)


@pytest.mark.parametrize("outer", [lambda env: env, FourValues], ids=["bare", "four values"])
@pytest.mark.parametrize("options", [{}, {"games": 2}, {"games": 2, "num_cpus": 2}], ids=str)
def test_the_seed_the_final_observation_and_the_time_out_come_through(outer, options):
    source, bare = vector(**options), spread.parallel_env(max_cycles=3)
    with pytest.raises(ValueError, match="lose its first step"):
        wrap_env(outer(source))
    env = wrap_env(outer(source), late_start=True)
    env.seed(7)
    assert_same(env.reset().observation[:3], np.stack([*bare.reset(seed=7)[0].values()]))
    for _ in range(3):
        step = env.step(np.ones(env.batch_size, np.int64))
        observations = bare.step(dict.fromkeys(bare.agents, 1))[0]
        assert_same(step.observation[:3], np.stack([*observations.values()]))
    assert step.is_last().all() and step.discount.all()
    assert env.step(np.ones(env.batch_size, np.int64)).is_first().all()
    source.close()


def test_the_checker_finds_no_error_but_the_late_start():
    report = check_env(lambda: vector(2), tf=False, steps=200)
    (error,) = [finding for finding in report.findings if finding.severity == "error"]
    assert error.path == "wrap_env" and "late_start=True" in error.hint
