"""`train` learns, and does the right thing with masks, images, games and time-outs."""

import gc
import json
import random
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

import tfa_bridge
from tfa_bridge import train
from tfa_bridge._training.algorithms import C51, DQN, Task

import tensorflow as tf
from tf_agents.agents import DqnAgent, PPOClipAgent
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.trajectories import restart

from support.games import Relay
from support.lessons import Aim, Doors, Lamps, Stairs, Wage

pytestmark = pytest.mark.slow
SMALL = {"layers": [16], "learning_rate": 0.01, "eval_every": 0, "batch_size": 32}
PPO = {**SMALL, "rollout": 16, "epochs": 4}
REPLAY = {**SMALL, "learning_starts": 100}
Q = {**REPLAY, "n_step": 1, "target_every": 20, "gamma": 0.5}
TINY = {**Q, "learning_starts": 5, "xla": False, "eval_every": 10, "eval_episodes": 1}
quick = partial(train, seed=0, progress=False)


def weights(run):
    return [variable.numpy() for variable in run.policy.variables()]


@pytest.mark.parametrize(
    ("agent", "mask", "settings"),
    [
        ("ppo", "method", PPO),
        ("dqn", "info", {**Q, "prioritized": True, "n_step": 2}),
        ("c51", "observation", {**Q, "atoms": 11, "min_return": 0, "max_return": 2}),
    ],
)
def test_a_mask_is_obeyed_from_collection_to_the_export(agent, mask, settings, tmp_path):
    run = quick(Doors, agent, steps=1500, settings=settings, gym_kwargs={"mask": mask})
    result = run.evaluate(10, info_keys=["is_success"])
    assert result.returns.tolist() == [4] * 10 and result.info["is_success"].all()
    run.export(tmp_path)
    model, key = (
        tf.saved_model.load(str(tmp_path)),
        "door" if mask == "observation" else "observation",
    )
    only_other = {key: np.float32([[1, 0, 0]]), "action_mask": np.int32([[0, 0, 1]])}
    assert model.act(only_other, model.initial_state(1))[0] == 2


@pytest.mark.parametrize(
    ("agent", "middle", "reach"), [("auto", 0.001, 0.001), ("td3", 2000, 1000)]
)
def test_a_continuous_action_is_learnt_in_its_own_units(agent, middle, reach, capsys):
    env, settings = partial(Aim, middle, reach), {**REPLAY, "layers": [32, 32]}
    run = train(env, agent, steps=900, seed=0, settings=settings)
    assert run.evaluate(20).returns.mean() > -0.12 > run.history["return"][0]
    said = capsys.readouterr().err
    assert ("It is sac because the action is continuous" in said) == (agent == "auto")
    assert "900/900" in said and "return=" in said


class Lottery(Wage):
    """The action 0 pays 1. The other pays nothing at first, and later 1,000 every tenth time."""

    plays = 0

    def step(self, action):
        self.plays += 1
        prize = 1000.0 * (self.plays > 300 and self.np_random.random() < 0.1)
        return np.ones(1, np.float32), prize if action else 1.0, True, False, {}


def test_c51s_grid_follows_returns_that_grow_and_comes_back_on_resuming(tmp_path):
    settings = {**Q, "epsilon": 1, "buffer_size": 500, "atoms": 11, "xla": False}
    quick(Lottery, "c51", steps=900, settings=settings, folder=tmp_path)
    run = quick(Lottery, "c51", steps=900, folder=tmp_path)
    assert (run.settings["min_return"], run.settings["max_return"]) == (-2000, 2000)
    values = run.policy.wrapped_policy.distribution(restart(tf.zeros([1, 1]), 1)).action.logits[0]
    assert abs(values[0]) < 35 and 40 < values[1] < 250


def test_an_image_and_a_number_are_read_together():
    run = quick(Lamps, steps=2500, settings={**PPO, "learning_rate": 0.003})
    assert run.env.observation_spec()["camera"].dtype == np.uint8
    assert run.evaluate(20).returns.mean() == 1


@pytest.mark.parametrize(
    ("agent", "settings", "value"),
    [
        ("ppo", {**PPO, "rollout": 5}, lambda run, x: run.agent._value_net(x)[0]),
        ("dqn", {**Q, "n_step": 3}, lambda run, x: run.agent._q_network(x)[0]),
    ],
)
def test_time_outs_and_the_ends_of_rollouts_bootstrap(agent, settings, value):
    run = quick(Wage, agent, steps=2000, max_episode_steps=3, settings={**settings, "gamma": 0.8})
    scaled = value(run, tf.zeros([1, 1])).numpy()  # an observation that never changes is 0
    assert scaled / run.agent._return_scale.factor == pytest.approx(5, abs=0.15)


def test_a_game_shares_one_policy_and_counts_no_idle_step():
    run = quick(Relay, steps=1200, lanes=2, settings={**PPO, "rollout": 32})
    assert run.env.batch_size == 6 and 1200 <= run.steps < 1206
    assert run.evaluate(3).returns.tolist() == [8, 4, 4]
    assert run.history["episodes"][-1] == pytest.approx(1200 * 3 / 8, abs=6)


def test_the_seed_decides_the_first_weights_even_after_keras_has_been_seeded():
    def first_weights():
        run = quick("Pendulum-v1", "td3", steps=4, settings={"layers": [4], "eval_every": 0})
        return weights(run)

    plain = first_weights()
    tf.keras.utils.set_random_seed(5)
    np.testing.assert_equal(first_weights(), plain)


def test_the_same_seed_gives_the_same_run_whatever_the_process_has_drawn():
    def one(seed=0, **more):
        tf.random.set_seed(None), np.random.seed(), random.seed()
        settings = {**PPO, "eval_every": 200, "log_every": 200}
        return quick(Doors, steps=400, seed=seed, settings=settings, normalize=True, **more)

    first, again, other = one(), one(workers=2), one(seed=1)
    np.testing.assert_equal((again.history, weights(again)), (first.history, weights(first)))
    assert other.history["loss"][-1] != first.history["loss"][-1]
    assert {len(column) for column in first.history.values()} == {2}
    page = first._repr_html_()
    assert page.count("<polyline") == 2 and "ppo on Doors, 400 steps" in page


def test_a_users_network_gets_the_observation_without_its_mask_and_a_callback_stops_the_run():
    def actor(observation_spec, action_spec):
        assert observation_spec.shape == (3,)
        return ActorDistributionNetwork(observation_spec, action_spec, fc_layer_params=(7,))

    env, settings = SyncVectorEnv([Doors] * 4), {**PPO, "log_every": 100}
    run = quick(
        env, steps=10**6, network=actor, callback=lambda run: run.steps < 300, settings=settings
    )
    assert run.steps // 10 == 30 and weights(run)[0].shape == (3, 7) and not env.closed


def test_a_users_agent_may_take_whole_rollouts_and_trains_on_what_there_is():
    def build(time_steps, actions):
        seen = time_steps.observation
        networks = ActorDistributionNetwork(seen, actions), ValueNetwork(seen)
        return PPOClipAgent(
            time_steps, actions, tf.keras.optimizers.Adam(), *networks, num_epochs=2
        )

    settings = {**PPO, "xla": False, "rollout": 10**9}
    with pytest.warns(match="has its own batch_size, epochs, layers, learning_rate"):
        run = quick(Doors(mask=None), "ppo", steps=50, build_agent=build, settings=settings)
    assert run.agent._optimizer.iterations == 2 and not {"gamma", "epochs"} & run.settings.keys()


def test_a_users_ppo_agent_gets_its_normalisers_updated_a_greedy_policy_and_a_new_count():
    def build(time_steps, actions):
        seen = time_steps.observation
        networks = ActorDistributionNetwork(seen, actions, fc_layer_params=()), ValueNetwork(seen)
        for_learner = dict.fromkeys(
            ("compute_value_and_advantage_in_train", "update_normalizers_in_train"), False
        )
        optimizer = tf.keras.optimizers.Adam()
        return PPOClipAgent(
            time_steps,
            actions,
            optimizer,
            *networks,
            greedy_eval=False,
            num_epochs=1,
            **for_learner,
        )

    tf.compat.v1.train.get_or_create_global_step().assign(77)
    settings = {"eval_every": 0, "rollout": 8, "epochs": 1, "xla": False}
    run = quick(
        Stairs, "ppo", steps=6, lanes=1, build_agent=build, settings=settings, normalize=False
    )
    # It saw the stairs 0, 1 and 2 twice. The top, from which no step starts, does not count.
    assert run.agent._observation_normalizer.normalize(
        tf.constant([[1.0], [2.0]])
    ).numpy() == pytest.approx(np.array([[0], [1.5**0.5]]), abs=1e-2)
    assert run.agent.train_step_counter == 1
    assert len(set(run.policy.action(restart(tf.ones([50, 1]), 50)).action.numpy())) == 1


def test_a_users_dqn_agent_starts_with_random_steps_that_obey_the_mask():
    def build(time_steps, actions):
        splitter = tfa_bridge.mask_splitter
        network = QNetwork(splitter(time_steps.observation)[0], actions, fc_layer_params=())
        optimizer = tf.keras.optimizers.Adam()
        return DqnAgent(time_steps, actions, network, optimizer, splitter, epsilon_greedy=0)

    class Locked(Wage):
        action_space, taken = spaces.Discrete(3), set()

        def action_masks(self):
            return [True, False, True]

        def step(self, action):
            self.taken.add(int(action))
            return super().step(action)

    settings = {"eval_every": 0, "learning_starts": 30, "xla": False}
    quick(Locked, "dqn", steps=60, build_agent=build, settings=settings)
    assert Locked.taken == {0, 2}


def dqn_without_mask(time_steps, actions):
    layers = {"observation": tf.keras.layers.Flatten(), "action_mask": tf.keras.layers.Flatten()}
    join = tf.keras.layers.Lambda(lambda parts: parts[1])
    network = QNetwork(time_steps.observation, actions, layers, join)
    return DqnAgent(time_steps, actions, network, tf.keras.optimizers.Adam())


def recurrent(*specs):
    return QRnnNetwork(*specs, lstm_size=(4,))


def with_spaces(action, mask):
    env = Doors(mask=None)
    env.action_space, env.action_masks = action, lambda: mask
    return env


JOINT = partial(with_spaces, spaces.MultiDiscrete([2, 3]), np.ones((2, 3), bool))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"settings": {"learning_rat": 1}}, ValueError, "mean 'learning_rate'.*gamma, layers"),
        ({"agent": "dqn", "settings": {"epochs": 1}}, ValueError, "no setting 'epochs'.*for ppo"),
        ({"settings": {"gamma": 2}}, ValueError, "gamma: expected a number from 0 to 1, found"),
        ({"gamma": 0.9}, TypeError, r"Pass it as settings=\{'gamma'"),
        ({"steps": 0}, ValueError, "steps: expected a whole number"),
        ({"settings": {"batch_size": 1}}, ValueError, "learns nothing from one. Set batch_size"),
        (
            {"agent": "dqn", "settings": {"learning_starts": 201}},
            ValueError,
            "lower learning_starts",
        ),
        ({"agent": "dqn", "lanes": 40}, ValueError, "at step 201.*lower n_step or lanes"),
        (
            {"agent": "dqn", "settings": {"train_every": 1e-300}},
            ValueError,
            "train_every: expected",
        ),
        ({"agent": "sac", "settings": {"tau": 0}}, ValueError, "tau: expected"),
        ({"settings": {"learning_rate": 1e39}}, ValueError, "learning_rate: expected"),
        (
            {"agent": "dqn", "settings": TINY, "eval_env": partial(Doors, nan_at=1)},
            RuntimeError,
            "step 10: an evaluation.*found nan",
        ),
        ({"gym_env_wrappers": [NormalizeObservation]}, ValueError, "scales observations itself"),
        ({"gym_env_wrappers": [NormalizeReward]}, ValueError, "NormalizeReward scales rewards"),
        ({"agent": "a2c"}, ValueError, "one of auto, ppo, dqn, c51, sac, td3"),
        ({"agent": "sac"}, ValueError, "cannot fit this env to sac"),
        ({"env": JOINT, "agent": "ppo"}, ValueError, "Only dqn and c51 can obey"),
        ({"env": partial(with_spaces, Aim().action_space, [1])}, ValueError, "could not obey"),
        (
            {"env": lambda: tfa_bridge.adapt(tfa_bridge.wrap_env(Aim()), "sac")},
            ValueError,
            "adapted",
        ),
        ({"network": {"q": QNetwork}}, ValueError, r"the keys \['actor', 'critic'\], found 'q'"),
        ({"agent": "dqn", "network": recurrent, "settings": Q}, ValueError, "recurrent.*'memory'"),
        ({"agent": "dqn", "build_agent": dqn_without_mask}, RuntimeError, "the mask forbids"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(arguments, error, message):
    with pytest.raises(error, match=message):
        quick(**{"env": Doors, "steps": 200, **arguments})


def test_c51_says_when_returns_leave_a_grid_that_the_user_set():
    settings = {**Q, "learning_starts": 5, "gamma": 1, "max_return": 2, "xla": False}
    with pytest.warns(tfa_bridge.BridgeWarning, match="return was 3, and C51"):
        quick(Wage, "c51", steps=10, max_episode_steps=3, settings=settings)


def test_the_users_limit_cuts_evaluations_on_a_vector_env_too():
    run = quick(SyncVectorEnv([Wage] * 2), "dqn", steps=10, settings={**TINY, "eval_max_steps": 7})
    assert (
        run.history["eval_return"].tolist() == [7] and run.evaluate(3).returns.tolist() == [7] * 3
    )


class Restarting:
    """As baselines' VecEnv, it starts a lane's next episode in the step that ends one."""

    observation_space, action_space, num_envs = Wage.observation_space, Wage.action_space, 2

    def reset(self):
        self.time = 0
        return np.ones((2, 1), np.float32)

    def step_async(self, actions):
        self.time += 1

    def step_wait(self):
        return np.ones((2, 1), np.float32), np.ones(2), np.full(2, self.time % 4 == 0), [{}, {}]

    def step(self, actions):
        self.step_async(actions)
        return self.step_wait()

    def close(self):
        pass


@pytest.mark.filterwarnings("ignore:.*cannot be seeded")
def test_a_vec_env_that_starts_late_trains_only_when_that_is_allowed():
    with pytest.raises(ValueError, match="late_start=True"):
        quick(Restarting, "dqn", steps=10, settings=TINY)
    run = quick(Restarting, "dqn", steps=10, settings=TINY, late_start=True)
    assert run.evaluate(4).returns.tolist() == [4, 3, 4, 3]


def test_an_episode_that_is_cut_unasked_is_never_scored_as_whole(monkeypatch, tmp_path):
    monkeypatch.setattr("tfa_bridge._training.hooks.evaluations._LONGEST_PLAYED", 20)
    with pytest.warns(tfa_bridge.BridgeWarning, match="not ended after 20 steps"):
        run = quick(partial(Stairs, 30), "dqn", steps=10, settings=TINY, folder=tmp_path)
    assert np.isnan(run.history["eval_return"]).all()
    assert json.loads((tmp_path / "best.json").read_text())["cut"] is True
    assert run.evaluate(1).returns.tolist() == [30 * 31 / 2]
    monkeypatch.setattr("tfa_bridge._training.run._LONGEST_PLAYED", 29)
    with pytest.raises(RuntimeError, match=r"not ended after 29 steps.*eval_max_steps"):
        run.evaluate(1)


def test_a_finished_run_leaves_no_graph_behind():
    def graphs_after_a_run():
        quick(Wage, "dqn", steps=10, lanes=3, settings={**TINY, "eval_every": 0})
        for _ in range(3):
            gc.collect()
        return sum(issubclass(type(each), tf.Graph) for each in gc.get_objects())

    assert graphs_after_a_run() >= graphs_after_a_run()


def test_the_manual_gives_the_defaults_of_q_learning_with_and_without_images():
    text = (Path(__file__).parents[2] / "docs/training.md").read_text()
    plain, images, c51 = (
        vars(x) for x in (DQN(**DQN.defaults(Task(1))), DQN(**DQN.defaults(Task(1, True))), C51())
    )
    for name in ("learning_rate", "batch_size", "n_step", "target_every"):
        assert re.search(rf"\| `{name}` .*\| {plain[name]} \({c51[name]}\) \|", text)
        assert images[name] == (0.00025 if name == "learning_rate" else c51[name])
