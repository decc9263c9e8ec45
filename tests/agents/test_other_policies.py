"""`evaluate` with an export, a function or "random", and the info that it gathers."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from test_export import Told, pushes

from tfa_bridge import (
    SpaceError,
    adapt,
    evaluate,
    export_policy,
    load,
    load_batch,
    to_tf_env,
    wrap_env,
)

import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment, wrappers
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies import PolicySaver

from support.envs import Scripted
from support.games import Relay

ACTIONS = spaces.MultiDiscrete([2, 3])


class Masked(Scripted):
    """It allows one combination, another at each step, and none once the episode is over."""

    def __init__(self, place, length=4):
        seen = {"place": spaces.Discrete(2), "action_mask": spaces.MultiBinary(5)}
        super().__init__(spaces.Dict(seen) if place == "observation" else seen["place"], ACTIONS)
        self.place, self.length = place, length
        if place == "method":
            self.action_masks = self.mask

    def mask(self):
        return np.int8(np.r_[np.eye(2)[self.t % 2], np.eye(3)[self.t % 3]] * (self.t < self.length))

    def show(self):
        seen = {"place": 0, "action_mask": self.mask()} if self.place == "observation" else 0
        return seen, {"action_mask": self.mask()} if self.place == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.show()

    def step(self, action):
        is_allowed = action.tolist() == [self.t % 2, self.t % 3]
        self.t += 1
        seen, info = self.show()
        return seen, float(is_allowed), self.t == self.length, False, info


@pytest.mark.parametrize("place", ["observation", "info", "method"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda make: wrap_env(make()),
        lambda make: to_tf_env(adapt(wrap_env(make()), "dqn", normalize=True)),
        lambda make: adapt(load_batch([make, make]), "ppo"),
        lambda make: wrap_env(SyncVectorEnv([make, make])),
        lambda make: TFPyEnvironment(wrap_env(make())),
    ],
)
def test_random_obeys_a_mask_wherever_it_is(place, wrap):
    assert evaluate("random", wrap(lambda: Masked(place)), 4).returns.tolist() == [4] * 4


def test_random_is_seeded_and_plays_games_and_floats():
    env = load_batch("Pendulum-v1", 2, max_episode_steps=5)
    first, again, other = (evaluate("random", env, 3, seed=s).returns.tolist() for s in (0, 0, 1))
    assert first == again != other
    assert evaluate("random", wrap_env(Relay()), 3).lengths.tolist() == [4, 2, 2]


@pytest.mark.parametrize("wrap", [lambda env: env, to_tf_env])
@pytest.mark.parametrize("lengths", [[3], [2, 5]])
def test_a_function_gets_one_observation_and_never_a_last_one(wrap, lengths):
    def allowed(seen):
        (parts,) = np.nonzero(seen["action_mask"])
        return [parts[0], parts[1] - 2]

    makers = [lambda n=n: Masked("observation", n) for n in lengths]
    env = wrap(load_batch(makers) if makers[1:] else wrap_env(makers[0]()))
    assert (
        evaluate(allowed, env, 2 * len(lengths)).returns.tolist() == np.repeat(lengths, 2).tolist()
    )


def test_what_is_no_policy_or_no_action_is_named(tmp_path):
    env = to_tf_env(load("CartPole-v1"))
    for action in (0.5, [0]):
        with pytest.raises(SpaceError, match=r"action: expected int64 of shape \(\)"):
            evaluate(lambda _, action=action: action, env)
    with pytest.raises(TypeError, match=r"pass agent\.policy"):
        evaluate(QNetwork(env.observation_spec(), env.action_spec()), env)
    for place in ("randon", tmp_path):
        with pytest.raises(ValueError, match="expected 'random' or a folder with a saved_model"):
            evaluate(place, env)


@pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")
def test_an_export_scores_as_its_policy_does(tmp_path):
    env = adapt(load_batch("CartPole-v1", 3), "dqn", stack=3, normalize=True)
    env.reset(), env.reset()
    policy = Told(env, lambda seen: tf.cast(seen[:, 2, 2] > 0.9 * seen[:, 0, 2], tf.int64))
    export_policy(policy, env, tmp_path / "export")
    expected, probe = evaluate(policy, env, 6, seed=0).returns.tolist(), env._stream.totals[0][0]
    model = tf.saved_model.load(str(tmp_path / "export"))
    for export, judge in ((tmp_path / "export", to_tf_env(env)), (model, env.wrapped_env())):
        assert evaluate(export, judge, 6, seed=0).returns.tolist() == expected
    assert env.current_time_step().is_first().all() and env._stream.totals[0][0] == probe
    with pytest.raises(ValueError, match="Pass an env that is not adapted"):
        evaluate(model, wrappers.PyEnvironmentBaseWrapper(env))
    with pytest.raises(ValueError, match="the policy expects observation"):
        evaluate(model, load("Acrobot-v1"))
    PolicySaver(pushes(plain := load("CartPole-v1"))).save(str(tmp_path / "saved"))
    assert evaluate(tmp_path / "saved", plain, 1).lengths[0] < 20


@pytest.mark.parametrize("place", ["observation", "method"])
def test_an_export_gets_the_mask_and_is_not_stopped_by_that_of_a_last_step(place, tmp_path):
    batch = load_batch([lambda n=n: Masked(place, n) for n in (2, 5)])
    env = adapt(batch, "dqn")
    export_policy(Told(env, lambda seen: tf.argmax(seen["action_mask"], 1)), env, tmp_path)
    for judge in (env, batch):
        assert evaluate(tmp_path, judge, 4).returns.tolist() == [2, 2, 5, 5]


class Reports(Scripted):
    """Every other episode succeeds, and only that one has a score."""

    def __init__(self):
        super().__init__(length=2)
        self.episodes, self.spot = 0, np.zeros(2)

    def step(self, action):
        seen, reward, ended, cut, _ = super().step(action)
        self.episodes += ended
        self.spot[:] = self.episodes
        won = ended and self.episodes % 2 == 1
        return (
            seen,
            reward,
            ended,
            cut,
            {"is_success": won, "spot": self.spot, **({"score": 7} if won else {})},
        )


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrap_env(Reports()),
        lambda: to_tf_env(adapt(load_batch(Reports, 2), "dqn")),
        lambda: wrap_env(SyncVectorEnv([Reports] * 2)),
        lambda: wrap_env(SyncVectorEnv([Reports] * 2, autoreset_mode="SameStep")),
    ],
)
def test_info_keys_are_gathered_at_the_last_steps(make):
    env = make()
    lanes = env.batch_size if env.batched else 1
    result = evaluate(lambda _: 0, env, 2 * lanes, info_keys=("is_success", "score", "spot"))
    assert result.info["is_success"].tolist() == [True, False] * lanes
    np.testing.assert_array_equal(result.info["score"], [7, np.nan] * lanes)
    assert result.info["spot"].tolist() == [[1, 1], [2, 2]] * lanes
    assert "is_success: 0.5 ± 0.5" in repr(result) and "is_success" in result._repr_html_()
    assert f"score (in {lanes} of {2 * lanes}): 7 ± 0" in repr(result)
    with pytest.raises(ValueError, match=r"expected 'success' in the info .* only .*'is_success'"):
        evaluate("random", env, 1, info_keys="success")


def test_an_env_without_an_info_has_no_keys():
    with pytest.raises(ValueError, match="found no keys"):
        evaluate("random", BatchedPyEnvironment([load("CartPole-v1")]), 1, info_keys=["won"])
