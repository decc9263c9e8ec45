"""Normalising statistics stay true, and a policy that gets the wrong ones is warned."""

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from tfa_bridge import (
    BridgeWarning,
    adapt,
    evaluate,
    load,
    load_batch,
    to_gymnasium,
    to_tf_env,
    wrap_env,
)

from tf_agents.policies.random_tf_policy import RandomTFPolicy

from support.games import Relay


def policy_for(env):
    env = to_tf_env(env)
    return RandomTFPolicy(env.time_step_spec(), env.action_spec())


def normalizing(steps):
    env = adapt(load("CartPole-v1"), "dqn", normalize=True)
    for _ in range(steps):
        env.step(0)
    return env


def test_an_agent_that_has_yet_to_join_adds_nothing():
    class Shifted(Relay):
        def _observe(self, acted):
            observations, infos = super()._observe(acted)
            return {agent: value + 5 for agent, value in observations.items()}, infos

    env = adapt(wrap_env(Shifted()), "dqn", normalize=True)
    assert env.reset().observation[:2].tolist() == [[0], [0]]


@pytest.mark.parametrize(
    "nest",
    [
        lambda env: load_batch([lambda: env]),
        lambda env: wrap_env(to_gymnasium(env)),
        lambda env: wrap_env(SyncVectorEnv([lambda: to_gymnasium(env)])),
    ],
)
def test_evaluating_adds_nothing_however_the_env_is_nested(nest):
    env, probe = normalizing(9), np.ones(4, np.float32)
    before = env.to_agent_observation(probe).tolist()
    evaluate(policy_for(env), nest(env), 1)
    assert env.to_agent_observation(probe).tolist() == before


@pytest.mark.slow
def test_evaluating_adds_nothing_in_a_worker_and_training_then_goes_on():
    def make():
        return adapt(load("CartPole-v1"), "dqn", normalize=True)

    def probe():
        return np.array(batch.call("to_agent_observation", np.zeros(4, np.float32)))

    with load_batch(make, 2, workers=2) as batch:
        batch.reset(), batch.reset()
        before = probe()
        evaluate(policy_for(batch), batch, 2)
        assert (probe() == before).all()
        batch.reset()
        assert (probe() != before).all()


@pytest.mark.filterwarnings("error::tfa_bridge.BridgeWarning")
def test_training_goes_on_after_a_warning_of_evaluate_was_raised():
    env, probe = normalizing(0), np.ones(4, np.float32)
    with pytest.raises(BridgeWarning, match="has seen no observation"):
        evaluate(policy_for(env), env, 1)
    env.reset()
    assert env.to_agent_observation(probe).tolist() == [10] * 4


def test_statistics_that_the_policy_was_not_trained_with_are_named():
    with pytest.warns(BridgeWarning, match="has seen no observation"):
        evaluate(policy_for(normalizing(0)), normalizing(0), 1)
    with pytest.warns(BridgeWarning, match="policy was built for other bounds"):
        evaluate(policy_for(load("CartPole-v1")), normalizing(9), 1)
