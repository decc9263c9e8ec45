"""Each part of a run by itself, on values that can be worked out by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

import tfa_bridge
from tfa_bridge._agents import RawObservations
from tfa_bridge._training.actor import Actor
from tfa_bridge._training.algorithms import C51, DQN, PPO
from tfa_bridge._training.algorithms.c51 import GridFitter
from tfa_bridge._training.algorithms.parts import Parts
from tfa_bridge._training.collector import Collector
from tfa_bridge._training.experience import Replay, Rollout
from tfa_bridge._training.history import History
from tfa_bridge._training.hooks import Callback
from tfa_bridge._training.loop import Loop
from tfa_bridge._training.policies import CompiledPolicy
from tfa_bridge._training.returns import ReturnScale
from tfa_bridge._training.steps import Batch, BatchShape, Step, TrainingError
from tfa_bridge._training.updater import Updater

import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.networks import Sequential
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep
from tf_agents.utils import common

from support.lessons import Stairs

FIRST, MID, LAST = 0, 1, 2
UNSCALED = ReturnScale(1, 0)


def random():
    return np.random.default_rng(0)


def stairs(*heights, agent="dqn", **options):
    batch = tfa_bridge.load_batch([lambda n=n: Stairs(n) for n in heights])
    return tfa_bridge.adapt(batch, agent, **options)


def actor_for(env, policy, raw=None):
    compiled = CompiledPolicy(policy, env.batch_size, random(), xla=False)
    actor = Actor(env, compiled, random(), raw=raw)
    actor.reset()
    return actor


class Counting(TFPolicy):
    """Remembers how many observations it has seen, and takes the action 1 at the second."""

    def __init__(self, env):
        super().__init__(env.time_step_spec(), env.action_spec(), tf.TensorSpec([], tf.int64))

    def _action(self, time_step, policy_state, seed):
        return PolicyStep(tf.cast(policy_state == 1, tf.int64), policy_state + 1)


def counting(*heights, **options):
    env = stairs(*heights, **options)
    return actor_for(env, Counting(env))


def test_the_actor_names_each_field_and_restarts_the_state_with_each_lanes_episode():
    actor = counting(2, 9)
    steps = [actor.step() for _ in range(5)]

    def lane(i, field):
        return [np.ravel(getattr(step, field))[i].item() for step in steps]

    assert lane(0, "step_type") == [FIRST, MID, LAST, FIRST, MID]
    assert lane(0, "next_step_type") == [MID, LAST, FIRST, MID, LAST]
    assert lane(0, "valid") == [True, True, False, True, True]
    assert lane(0, "observation") == [0, 1, 2, 0, 1]
    assert (lane(0, "reward"), lane(0, "discount")) == ([1, 2, 0, 1, 2], [1, 0, 1, 1, 0])
    assert (lane(0, "action"), lane(1, "action")) == ([0, 1, 0, 0, 1], [0, 1, 0, 0, 0])
    assert lane(1, "policy_state") == [0, 1, 2, 3, 4]


def test_the_history_counts_steps_and_averages_what_came_since_the_last_row():
    actor, history = counting(1, 3), History(2)
    assert [history.count(actor.step()) for _ in range(3)] == [2, 1, 2]
    history.losses += [1.0, 4.0]
    history.add_row(5), history.add_row(6)
    nan = np.nan
    expected = {"steps": [5, 6], "episodes": [3, 3], "return": [8 / 3, nan], "length": [5 / 3, nan]}
    np.testing.assert_equal(
        history.columns(), {**expected, "loss": [2.5, nan], "eval_return": [nan, nan]}
    )


def rollout_for(env, total=100, **settings):
    """A rollout and its actor, for a PPO agent that values each stair at ten times its number."""
    settings = PPO(layers=(), gamma=0.5, gae_lambda=0.5, xla=False, **settings)
    agent = Parts(env, settings).agent()
    kernel, _ = agent._value_net.variables
    kernel.assign([[10.0]])
    rollout = Rollout(agent, env.batch_size, settings, random(), total, UNSCALED)
    return rollout, actor_for(env, agent.collect_policy), agent


def test_a_rollout_gives_each_valid_step_once_an_epoch_with_its_advantage():
    rollout, actor, agent = rollout_for(stairs(2, agent="ppo"), rollout=4, batch_size=3, epochs=2)
    assert [rollout.add(actor.step(), i) for i in range(5)] == [0, 0, 0, 0, 2]
    steps = tf.nest.pack_sequence_as(agent.training_data_spec, rollout.sample(2).steps.flat())
    assert steps.reward.shape == (2, 3, 1)
    # The errors are 1 + 5 - 0 and 2 - 10. The second episode's first step ends the rollout.
    for epoch in np.stack([steps.reward, steps.policy_info["advantage"]], -1)[:, :, 0].tolist():
        assert sorted(epoch) == [[1, 6 - 8 / 4], [1, 6], [2, -8]]


@pytest.mark.parametrize(("steps", "due"), [(2, 3), (6, 0)])
def test_a_few_last_steps_are_trained_on_only_if_there_have_been_no_others(steps, due):
    rollout, actor, _ = rollout_for(stairs(9, agent="ppo"), rollout=4, batch_size=4, epochs=3)
    for i in range(steps):
        rollout.add(actor.step(), i)
    assert rollout.finish(actor.peek()) == due
    if due:  # the errors are 1 + 5 - 0 and 2 + 10 - 10, and the padding adds nothing
        advantages = rollout.sample(1).steps.policy_info[0]
        assert sorted(advantages.ravel()) == [2, 2, 6.5, 6.5]


def dqn_for(env):
    """Its values are one bias for each action, and an update halves that action's error."""
    layer = tf.keras.layers.Dense(2, kernel_initializer="zeros", kernel_constraint=tf.zeros_like)
    specs = Parts(env, DQN()).specs
    return DqnAgent(
        *specs,
        Sequential([layer]),
        tf.keras.optimizers.legacy.SGD(0.25),
        td_errors_loss_fn=common.element_wise_squared_loss,
        gamma=0.0,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )


def replay_for(env, raw=None, **settings):
    agent = dqn_for(env)
    replay = Replay(agent, env.batch_size, DQN(**settings), random(), 10, UNSCALED, raw)
    return replay, actor_for(env, agent.collect_policy, raw)


def test_replay_keeps_windows_that_start_in_an_episode_and_has_updates_due_at_its_rate():
    replay, actor = replay_for(stairs(2), learning_starts=3, train_every=0.5, batch_size=50)
    due = [replay.add(actor.step(), steps) for steps in (1, 2, 2, 3, 10, 11, 12)]
    assert due == [0, 0, 0, 0, 0, 16, 0] and replay.finish(actor.peek()) == 3
    [windows] = replay.sample(2).steps.observation
    assert windows.shape == (2, 50, 2, 1)
    assert np.unique(windows.reshape(-1, 2), axis=0).tolist() == [[0, 1], [1, 2]]


def test_prioritized_replay_weighs_a_window_by_how_rarely_it_is_drawn():
    replay, actor = replay_for(stairs(2), learning_starts=0, prioritized=True, batch_size=50)
    for _ in range(3):
        replay.add(actor.step(), 10)
    replay.finish(actor.peek())
    replay.report(np.where(replay.sample(1).steps.reward[..., 0] == 1, 1.0, -32.0))
    steps, weights = replay.sample(1)
    # 32 to the power of 0.6 is 8, and at the run's end the weights undo that in full.
    assert weights == pytest.approx(np.where(steps.reward[..., 0] == 1, 1, 1 / 8), rel=1e-4)


def test_replayed_observations_are_normalised_by_the_statistics_of_now(tmp_path):
    env = stairs(99, normalize=True)
    raw = RawObservations(env)
    earlier, actor = replay_for(env, raw)
    for steps in (1, 2):
        earlier.add(step := actor.step(), steps)
    earlier.save(tmp_path / "replay")
    replay = Replay(dqn_for(env), 1, DQN(), random(), 10, UNSCALED, raw)
    replay.restore(tmp_path / "replay", 2)
    replay.add(step, 3)
    expected = np.array([0, 1])  # with stair 2 the mean is 1, and the variance 2/3
    assert replay.sample(1).steps.observation[0][0, 0].ravel() == pytest.approx(
        (expected - 1) / (2 / 3) ** 0.5, abs=1e-5
    )
    env.step([0]), env.step([0])  # from 0 to 4, the mean is 2 and the variance 2
    assert replay.sample(1).steps.observation[0][0, 0].ravel() == pytest.approx(
        (expected - 2) / 2**0.5, abs=1e-5
    )


def paid(*rewards):
    """A batch of one window for each reward, in which the action 0 earns it."""
    ones = np.ones((len(rewards), 1, 2), np.float32)
    types, reward = ones.astype(np.int32), ones * np.float32(rewards)[:, None, None]
    return Step(types, [0 * ones[..., None]], [0 * ones.astype(np.int64)], [], types, reward, ones)


@pytest.mark.parametrize("xla", [False, True])
def test_the_updater_makes_k_updates_in_their_order_and_none_for_its_padding(xla):
    agent = dqn_for(stairs(2))
    updater = Updater(agent, BatchShape(4, 1, 2, has_weights=True), random(), xla)
    losses, errors = updater.update(Batch(paid(8, 0, 4), np.float32([[1], [1], [2]])))
    assert errors.tolist() == [[8], [-4], [2]] and losses == [64, 16, 8]
    assert agent._q_network.variables[1].numpy().tolist() == [4, 0]
    assert agent.train_step_counter == 3
    with pytest.raises(TrainingError, match=r"the loss is (nan|inf)"):
        updater.update(Batch(paid(1e30), np.float32([[1]])))


def fitted_grid(rewards, discounts, grid=(-1e-20, 0, 1e-20), **settings):
    fit = GridFitter(C51(**settings), grid := tf.Variable(grid, dtype=tf.float32))
    for reward, discount in zip(np.float32(rewards), np.float32(discounts), strict=True):
        fit(Step(None, [], [], [], None, reward[None], discount[None]), 0)
    return grid.numpy()


@pytest.mark.parametrize(
    ("rewards", "discounts", "reach"),
    [
        ([0, 0, 1], [1, 1, 0], 2.5),  # sparse
        ([-1e-6] * 500, [1] * 500, 1e-4),  # tiny, negative and endless
        ([1, 90, 1000, 2], [0, 0, 0, 0], 2500),  # growing
    ],
)
def test_c51s_grid_has_the_size_of_the_returns(rewards, discounts, reach):
    assert fitted_grid(rewards, discounts) == pytest.approx([-reach, 0, reach], rel=1e-5, abs=0)


@pytest.mark.parametrize("gamma", [0, 0.5, 0.9, 1])
def test_c51s_grid_holds_the_return_from_every_step(gamma):
    rng = random()
    for _ in range(20):
        rewards = rng.normal(rng.normal(), 1, 40) * 10.0 ** rng.integers(-2, 3, 40)
        discounts, value = rng.random(40) > 0.05, 0
        high = fitted_grid(rewards, discounts, gamma=gamma)[-1]
        for reward, discount in zip(rewards[::-1], discounts[::-1], strict=True):
            assert abs(value := reward + gamma * discount * value) <= high * 1.0001


def test_c51_keeps_an_end_that_was_set_and_the_wider_grid_of_a_resumed_run():
    assert fitted_grid([4], [0], (0, 0, 1e-20), min_return=0).tolist() == [0, 5, 10]
    assert fitted_grid([4], [0], (-50, 0, 50)).tolist() == [-50, 0, 50]


def test_epsilon_falls_in_a_straight_line_once_learning_starts():
    settings = DQN(learning_starts=100, exploration_steps=200, epsilon=0.2)
    values = [settings.random_share(False, steps) for steps in (0, 100, 150, 300, 999)]
    assert values == pytest.approx([1, 1, 0.8, 0.2, 0.2])


@pytest.mark.parametrize(
    ("stop_at", "expected"),
    [
        (None, "a4 b4 c6 a8 b8 b10 a12 b12 c12 a14 b14 c14"),
        (10, "a4 b4 c6 a8 b8 b10 a10 c10"),
    ],
)
def test_each_hook_is_called_on_its_own_intervals_and_once_at_the_end(stop_at, expected):
    calls, run = [], SimpleNamespace(steps=0, _history=History(2))

    def hook(name, *every):
        return Callback(
            every, lambda run: calls.append(f"{name}{run.steps}") or run.steps != stop_at
        )

    replay, actor = replay_for(stairs(99, 99), learning_starts=99)
    Loop(run, Collector(actor, replay), replay, updater=None).train(
        13, [hook("a", 4), hook("b", 4, 9), hook("c", 6, 0)]
    )
    assert calls == expected.split()
