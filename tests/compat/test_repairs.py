import copy
import importlib.util
import pickle
import sys
from pathlib import Path

import gym
import numpy as np
import pytest

import tfa_bridge
from tfa_bridge import _patching as patches
from tfa_bridge import patch, suite_gym
from tfa_bridge._install import versions
from tfa_bridge._patches.repairs import REPAIRS, Repair

import tensorflow as tf
from tf_agents.agents import DqnAgent, PPOAgent, PPOClipAgent
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.policies import PolicySaver
from tf_agents.specs import tensor_spec
from tf_agents.utils.example_encoding_dataset import TFRecordObserver, load_tfrecord_dataset

from support.processes import run_python
from support.values import assert_same

CLASHES = versions.release("tensorflow") < (2, 16) and versions.release("typing-extensions") >= (
    4,
    6,
)


def test_the_manual_lists_every_repair():
    manual = (Path(__file__).parents[2] / "docs/install.md").read_text()
    assert [repair.fault for repair in REPAIRS if repair.fault not in manual] == []


def test_an_opt_in_repair_of_a_method_is_undone(monkeypatch):
    def changes():
        yield "agents.ppo.ppo_agent", "PPOAgent.compute_advantages", "own"
        yield "agents.ppo.ppo_clip_agent", "PPOClipAgent.get_loss", "inherited"

    monkeypatch.setattr(patches, "REPAIRS", [Repair("", changes, option="suites")])
    tfa_bridge.unpatch()
    stock = PPOAgent.compute_advantages
    with patch():
        assert PPOAgent.compute_advantages is stock
        with patch(suites=True):
            assert (PPOAgent.compute_advantages, PPOClipAgent.get_loss) == ("own", "inherited")
        assert PPOAgent.compute_advantages is stock and "get_loss" not in vars(PPOClipAgent)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_summaries_take_an_int32_step(wrap, tmp_path):
    step, writer = tf.Variable(7), tf.summary.create_file_writer(str(tmp_path))
    with writer.as_default():
        wrap(lambda: tf.summary.scalar("loss", 1.0, step=step))()
    writer.close()
    events = tf.compat.v1.train.summary_iterator(str(next(tmp_path.iterdir())))
    assert [event.step for event in events if event.summary.value] == [7]


@pytest.mark.slow
def test_a_recurrent_agent_trains_and_saves(tmp_path):
    env = tfa_bridge.to_tf_env(tfa_bridge.load("CartPole-v1"))
    network = QRnnNetwork(env.observation_spec(), env.action_spec(), lstm_size=[4])
    specs = env.time_step_spec(), env.action_spec()
    agent = DqnAgent(*specs, network, tf.keras.optimizers.Adam(), train_step_counter=tf.Variable(0))
    agent.train(tensor_spec.zero_spec_nest(agent.collect_data_spec, outer_dims=[4, 2]))
    PolicySaver(agent.policy).save(str(tmp_path))
    assert tf.saved_model.load(str(tmp_path)).get_initial_state(1)


@pytest.mark.slow
@pytest.mark.skipif(not CLASHES, reason="needs TensorFlow 2.15 and a newer typing-extensions")
def test_a_recurrent_agent_saves_when_tensorflow_came_first(tmp_path):
    code = f"""if True:
        import tensorflow as tf, tfa_bridge
        from tf_agents.agents import DqnAgent
        from tf_agents.networks.q_rnn_network import QRnnNetwork
        from tf_agents.policies import PolicySaver
        from tf_agents.specs import tensor_spec
        env = tfa_bridge.to_tf_env(tfa_bridge.load("CartPole-v1"))
        network = QRnnNetwork(env.observation_spec(), env.action_spec(), lstm_size=[4])
        agent = DqnAgent(env.time_step_spec(), env.action_spec(), network, tf.optimizers.Adam())
        agent.train(tensor_spec.zero_spec_nest(agent.collect_data_spec, outer_dims=[4, 2]))
        PolicySaver(agent.policy).save({str(tmp_path)!r})
    """
    result = run_python("-c", code, WRAPT_DISABLE_EXTENSIONS="")
    assert result.returncode == 0, result.stderr


def test_records_of_every_dtype_come_back(tmp_path):
    names = ("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
    value = {name: np.arange(2, dtype=name)[None] for name in names}
    path = str(tmp_path / "steps.tfrecord")
    observer = TFRecordObserver(path, {name: tf.TensorSpec([2], name) for name in names})
    observer(value)
    observer.close()
    (found,) = load_tfrecord_dataset([path]).as_numpy_iterator()
    for name in names:
        assert_same(found[name], value[name])


def test_every_env_of_old_gym_that_needs_no_extra_runs_and_pickles():
    homes = ("gym.envs.classic_control", "gym.envs.toy_text")
    ids = [s.id for s in gym.envs.registry.all() if str(s.entry_point).startswith(homes)]
    assert {"Acrobot-v1", "CliffWalking-v0"} <= set(ids)
    for env_id in ids:
        tfa_bridge.validate_py_environment(suite_gym.load(env_id, max_episode_steps=9), 2)
        space = gym.make(env_id).action_space
        space.seed(0)
        twins = copy.deepcopy(space), pickle.loads(pickle.dumps(space))
        assert_same([twin.sample() for twin in twins], [space.sample()] * 2)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Reverb has a build")
def test_the_error_for_reverb_says_what_to_use():
    from tf_agents.replay_buffers import ReverbReplayBuffer

    assert importlib.util.find_spec("reverb") is None
    with pytest.raises(ModuleNotFoundError, match=r"past Python 3\.11.*TFUniformReplayBuffer"):
        ReverbReplayBuffer(tf.TensorSpec([]), "table", 2, server_address="localhost:1")


@pytest.mark.slow
def test_the_keras_switch_knows_the_nightly_packages(tmp_path):
    for name in ("keras_nightly", "tf_keras_nightly"):
        (folder := tmp_path / f"{name}-3.9.0.dev1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 3.9.0.dev1\n")
    (tmp_path / "gin").symlink_to(Path(importlib.util.find_spec("gin").origin).parent)
    code = "import os, tfa_bridge; print(os.environ['TF_USE_LEGACY_KERAS'])"
    result = run_python("-S", "-c", code, paths=[tmp_path])  # -S hides the installed packages
    assert result.stdout == "1\n", result.stderr
