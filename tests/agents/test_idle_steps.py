"""The truncation repair keeps idle steps out of every loss, and takes all that stock takes."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from test_truncation import build, experience_for, pays_one, steps_of

from tfa_bridge import adapt, load_batch, patch, to_tf_env, wrap_env

import tensorflow as tf
from tf_agents import agents
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.categorical_q_network import CategoricalQNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.specs import BoundedTensorSpec
from tf_agents.train.ppo_learner import PPOLearner
from tf_agents.trajectories import trajectory

from support.agents import SMALL, build_with_inputs
from support.games import Relay
from support.processes import run_code

CONTROL = ("sac", "td3", "ddpg")


class Game(Relay):
    """One agent plays throughout, one leaves early, and one joins late and leaves early."""

    def __init__(self, is_continuous=False, spans=((0, 5), (0, 2), (2, 3))):
        super().__init__(spans)
        self._actions = spaces.Box(-1, 1, ()) if is_continuous else spaces.Discrete(2)

    def action_space(self, agent):
        return self._actions

    def _observe(self, acted):
        observations, _ = super()._observe(acted)  # its mask is for other actions
        return observations, {agent: {} for agent in observations}

    def step(self, actions):
        return super().step(dict.fromkeys(actions, 2))


class RecurrentAtoms(QRnnNetwork):
    """Stock has no recurrent network for C51, though the agent takes one."""

    num_atoms = 3

    def __init__(self, input_tensor_spec, name="atoms"):
        atoms = BoundedTensorSpec((), tf.int64, 0, 2 * self.num_atoms - 1)
        super().__init__(input_tensor_spec, atoms, lstm_size=(4,), name=name)

    def call(self, observation, step_type=None, network_state=(), training=False):
        logits, state = super().call(observation, step_type, network_state, training)
        return tf.reshape(logits, tf.concat([tf.shape(logits)[:-1], [2, 3]], 0)), state


def agent_for(kind, env):
    tf.keras.utils.set_random_seed(0)
    name, *traits = kind.split()
    specs, seen = (env.time_step_spec(), env.action_spec()), env.observation_spec()
    adam, steps = tf.keras.optimizers.Adam(1e-2), {"n_step_update": 3 if "3" in traits else 1}
    if name == "c51":
        q = CategoricalQNetwork(seen, specs[1], 5, **SMALL)
        q = RecurrentAtoms(seen) if "recurrent" in traits else q
        return agents.CategoricalDqnAgent(*specs, q, adam, **steps)
    if name in CONTROL or "recurrent" in traits:
        return build_with_inputs(name, env, recurrent="recurrent" in traits)
    if name in ("dqn", "ddqn"):
        learner = agents.DqnAgent if name == "dqn" else agents.dqn.dqn_agent.DdqnAgent
        return learner(*specs, QNetwork(seen, specs[1], **SMALL), adam, **steps)
    actor, values = ActorDistributionNetwork(seen, specs[1], **SMALL), ValueNetwork(seen, **SMALL)
    if name == "reinforce":
        values = values if "baseline" in traits else None
        return agents.ReinforceAgent(*specs, actor, adam, values, entropy_regularization=0.1)
    options = {"use_gae": "gae" in traits, "entropy_regularization": 0.1, "num_epochs": 2}
    options["compute_value_and_advantage_in_train"] = "prepared" not in traits
    return agents.PPOAgent(*specs, adam, actor, values, **options)


def game_for(kind, **options):
    name = kind.split()[0].replace("ddqn", "dqn")
    return to_tf_env(adapt(wrap_env(Game(name in CONTROL, **options)), name))


def play(env, policy, count=12):
    rows, now, state = [], env.reset(), policy.get_initial_state(env.batch_size)
    for _ in range(count):
        choice = policy.action(now, state)
        rows.append(trajectory.from_transition(now, choice, following := env.step(choice.action)))
        now, state = following, choice.state
    return tf.nest.map_structure(lambda *frames: tf.stack(frames, 1), *rows)


def batch_for(agent, steps):
    if not (length := agent.train_sequence_length):
        return agent.preprocess_sequence(steps)
    starts = range(steps.reward.shape[1] - length + 1)
    return tf.nest.map_structure(
        lambda x: tf.concat([x[:, i : i + length] for i in starts], 0), steps
    )


def spoiled(steps):
    """With another observation and action wherever a step starts at LAST."""

    def swap(values, other):
        return tf.where(steps.is_boundary()[(..., *[None] * (values.ndim - 2))], other, values)

    flipped = -steps.action if steps.action.dtype.is_floating else 1 - steps.action
    return steps.replace(
        observation=swap(steps.observation, 30.0), action=swap(steps.action, flipped)
    )


def trained(kind, env, steps):
    agent = agent_for(kind, env)
    agent.initialize()
    losses = [float(agent.train(batch_for(agent, steps)).loss) for _ in range(2)]
    return losses, np.concatenate([np.ravel(v) for v in tf.nest.flatten(agent.policy.variables())])


KINDS = [
    "dqn",
    "ddqn 3",
    "c51",
    "c51 3",
    "reinforce",
    "reinforce baseline",
    "ppo",
    "ppo gae prepared",
]
KINDS += [*CONTROL, *(f"{name} recurrent" for name in ("dqn", "c51", "ppo", *CONTROL))]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_no_loss_and_no_weight_depends_on_a_waiting_lane(kind):
    env = game_for(kind)
    steps = play(env, agent_for(kind, env).collect_policy)
    for found, expected in zip(
        *(trained(kind, env, x) for x in (spoiled(steps), steps)), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["c51 recurrent", "reinforce", "ppo", *CONTROL])
def test_a_game_without_idle_steps_gives_stocks_results(kind):
    env = game_for(kind, spans=((0, 3), (0, 3)))
    steps = play(env, agent_for(kind, env).collect_policy)
    with patch(truncation=False):
        losses, weights = trained(kind, env, steps)
    found = trained(kind, env, steps)
    assert found[0] == losses and (found[1] == weights).all()


@pytest.mark.parametrize("kind", ["c51", "reinforce baseline"])
def test_the_loss_is_stocks_on_the_steps_that_were_played(kind):
    env = game_for(kind)
    agent = agent_for(kind, env)
    steps = batch_for(agent, play(env, agent.collect_policy))
    if kind == "c51":
        played = tf.nest.map_structure(lambda x: x[~steps.is_boundary()[:, 0]], steps)
    else:
        played = tf.nest.map_structure(lambda x: x[~steps.is_boundary()][None], steps)

    def loss(batch):
        info = agent_for(kind, env).train(batch)
        return float(info.loss - getattr(info.extra, "entropy_regularization_loss", 0))

    with patch(truncation=False):
        expected = loss(played)
    assert loss(steps) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_ppos_learner_normalises_by_the_steps_that_were_played(tmp_path):
    agent = agent_for("ppo prepared", env := game_for("ppo"))
    agent.update_normalizers_in_train = False
    steps = batch_for(agent, play(env, agent.collect_policy))
    lanes = tf.data.Dataset.from_tensor_slices((spoiled(steps), tf.zeros((3, 12)))).batch(1)
    dataset = partial(tf.data.Dataset.cache, lanes)
    agent.train_step_counter.assign(0)
    PPOLearner(str(tmp_path), agent.train_step_counter, agent, dataset, dataset, 3, 1, 12, 36).run()
    count, mean, *_ = agent._observation_normalizer.variables
    # The first lane never waits, so its sample is counted whole, as stock counts it.
    counted = ~steps.is_boundary() | [[True], [False], [False]]
    played = spoiled(steps).observation[counted].numpy()
    np.testing.assert_allclose([count[0], mean[0]], [len(played), played.mean()], rtol=1e-5)
    assert int(agent.train_step_counter) == 3 * 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["c51 3", "ppo", "ddpg"])
def test_xla_and_weights_give_the_same_results(kind):
    env, results = game_for(kind), []
    steps = play(env, agent_for(kind, env).collect_policy)
    for compiled in (False, True):
        agent = agent_for(kind, env)
        batch = batch_for(agent, steps)
        shape = batch.reward.shape[: 1 if agent.train_sequence_length else 2]
        weights = tf.random.stateless_uniform(shape, (0, 0))
        train = tf.function(agent.train, jit_compile=True) if compiled else agent.train
        results.append([float(train(batch, weights).loss) for _ in range(2)])
    np.testing.assert_allclose(*results, rtol=1e-3, equal_nan=False)


@pytest.mark.slow
def test_c51_goes_into_a_saved_model_and_keeps_stocks_checkpoint(tmp_path):
    def training(agent, batch):
        return tf.function(lambda: agent.train(batch).loss)

    env, sizes = pays_one(times_out=True), []
    for is_patched in (False, True):
        patch(truncation=is_patched)
        agent, _ = build("c51 1", env)
        model = tf.train.Checkpoint(agent=agent)
        model.train = training(agent, experience_for(agent, env))
        model.train()
        path = model.write(str(tmp_path / str(is_patched)))
        sizes.append((tf.train.list_variables(path), len(agent.variables)))
    assert sizes[0] == sizes[1]
    tf.saved_model.save(model, str(tmp_path / "model"))
    assert float(tf.saved_model.load(str(tmp_path / "model")).train()) == float(model.train())
    tf.train.Checkpoint(agent=agent).read(str(tmp_path / "False")).assert_consumed()


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_a_window_of_sparse_observations_stops_at_a_time_out(wrap):
    windows = [steps_of(ends)[1] for ends in ("mTmm", "mmmmm", "Tmmm")]
    dense = tf.nest.map_structure(lambda *rows: tf.concat(rows, 0), *windows)
    frames = tf.one_hot(tf.cast(dense.observation, tf.int32), 5)
    sparse = dense.replace(observation={"sparse": tf.sparse.from_dense(frames)})
    final = wrap(trajectory.to_n_step_transition)(sparse, 0.9).next_time_step.observation
    assert tf.sparse.to_dense(final["sparse"]).numpy().argmax(1).tolist() == [2, 4, 1]
    untyped = dense.replace(step_type=(), next_step_type=())
    assert trajectory.to_n_step_transition(untyped, 0.9)[2].observation.numpy().tolist() == [4] * 3


@pytest.mark.slow
def test_the_repairs_train_on_two_replicas():
    code = """
        import tfa_bridge
        import tensorflow as tf
        devices = [tf.config.LogicalDeviceConfiguration()] * 2
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, devices)
        from test_idle_steps import agent_for, batch_for, game_for, play
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        for kind in "c51", "ppo":
            env = game_for(kind)
            alone = agent_for(kind, env)
            batch = batch_for(alone, play(env, alone.collect_policy))
            with strategy.scope():
                agent = agent_for(kind, env)
            losses = tf.function(lambda: strategy.run(agent.train, (batch,)).loss)()
            print(round(float(strategy.reduce("sum", losses, None) / alone.train(batch).loss), 3))
    """
    assert run_code(code, cwd=Path(__file__).parent).split() == ["1.0"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", CONTROL)
def test_a_critic_does_not_learn_from_the_step_after_a_time_out(kind):
    env = to_tf_env(adapt(load_batch("Pendulum-v1", 2, max_episode_steps=3), kind))
    steps = play(env, agent_for(kind, env).collect_policy)
    paid = steps.replace(reward=tf.where(steps.is_boundary(), 100.0, steps.reward))
    assert trained(kind, env, paid)[0] == trained(kind, env, steps)[0]


def test_behavioural_cloning_refuses_idle_steps_and_takes_the_others():
    env = game_for("dqn")
    specs = env.time_step_spec(), env.action_spec()
    network = QNetwork(env.observation_spec(), env.action_spec(), **SMALL)
    agent = agents.BehavioralCloningAgent(*specs, network, tf.keras.optimizers.SGD(0.1))
    steps = play(env, agent.collect_policy)
    rows = tf.nest.map_structure(lambda x: x[tf.ones_like(steps.is_boundary())], steps)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"idle steps.*is_boundary"):
        agent.train(rows)
    assert agent.train(tf.nest.map_structure(lambda x: x[~rows.is_boundary()], rows)).loss > 0
