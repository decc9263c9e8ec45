"""The training scripts in the tf-agents wheel, unedited and on a tiny budget."""

import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest

import tfa_bridge

import tensorflow as tf
import tf_agents
from tf_agents.agents import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies import PolicySaver
from tf_agents.replay_buffers import TFUniformReplayBuffer

from support.processes import run_python

pytestmark = pytest.mark.slow

WHEEL = Path(tf_agents.__file__).parent
TASK = "InvertedPendulum-v5"
# In a folder of its own, since TF-Agents imports it whenever it can.
PATHS = [os.environ["DM_CONTROL"]] if "DM_CONTROL" in os.environ else []
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "MUJOCO_GL": "disable"}


def bindings(flag="gin_param", **values):
    return [f"--{flag}=train_eval.{name}={value!r}" for name, value in values.items()]


SMALL = bindings(num_eval_episodes=1, batch_size=4, replay_buffer_capacity=2000, log_interval=1)
STEPS = [*SMALL, *bindings(initial_collect_steps=8)]
RECURRENT = [*SMALL, *bindings(train_steps_per_iteration=1, train_sequence_length=2)]
RECURRENT += bindings(debug_summaries=False, summarize_grads_and_vars=False)
PPO = [f"--env_name={TASK}", "--num_environment_steps=1", "--num_parallel_environments=2"]
PPO += ["--collect_episodes_per_iteration=2", "--num_epochs=1", "--num_eval_episodes=1"]
ONCE = "--num_iterations=1"
SCRIPTS = {  # what each needs, and its arguments
    "dqn/train_eval": ("gym", [ONCE, *STEPS]),
    "reinforce/train_eval": ("gym", [ONCE]),
    "ddpg/train_eval": ("mujoco", [ONCE, *STEPS, *bindings(env_name=TASK)]),
    "sac/train_eval": ("mujoco", [*STEPS, *bindings(env_name=TASK, num_iterations=1)]),
    "ppo/train_eval_clip_agent": ("mujoco", PPO),
    "ddpg/train_eval_rnn": ("dm_control", [ONCE, *RECURRENT]),
    "sac/train_eval_rnn": ("dm_control", [*RECURRENT, *bindings(num_iterations=1)]),
}


def require(*modules):
    for module in modules:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")


def run_script(path, folder, arguments):
    command = "-m", "tfa_bridge", "run", path, f"--root_dir={folder}", *arguments
    return run_python(*command, paths=PATHS if "rnn" in path.name else [], **QUIET)


def recorded_losses(folder):
    files = map(str, folder.rglob("events.out.tfevents.*"))
    events = [event for file in files for event in tf.compat.v1.train.summary_iterator(file)]
    values = [value for event in events for value in event.summary.value]
    return [tf.make_ndarray(value.tensor) for value in values if value.tag.startswith("Losses/")]


def script_path(name):
    return WHEEL / "agents" / f"{name.replace('/', '/examples/v2/')}.py"


def test_the_table_has_every_script():
    found = {p for p in WHEEL.glob("agents/*/examples/v2/train_eval*.py") if "_test" not in p.name}
    assert found == set(map(script_path, SCRIPTS))


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_stock_script_trains(name, tmp_path):
    module, arguments = SCRIPTS[name]
    if module != "dm_control" or not PATHS:
        require(module)
    result = run_script(script_path(name), tmp_path, arguments)
    assert result.returncode == 0, result.stderr[-3000:]
    losses = recorded_losses(tmp_path)
    assert losses and np.isfinite(losses).all()
    if name.startswith("ppo"):
        assert list(tmp_path.rglob("saved_model.pb"))


def test_the_stock_atari_script_trains(tmp_path):
    require("ale_py", "cv2")
    small = {"initial_collect_steps": 8, "batch_size": 2, "replay_capacity": 50, "eval_episodes": 1}
    small |= {"max_episode_frames_collect": 40, "max_episode_frames_eval": 40}
    arguments = [ONCE, *bindings("gin_bindings", **small)]
    result = run_script(WHEEL / "examples/dqn/mnih15/dqn_train_eval_atari.py", tmp_path, arguments)
    assert result.returncode == 0, result.stderr[-3000:]
    assert list(tmp_path.rglob("saved_model.pb"))


def test_the_atari_pipeline_without_reverb(tmp_path):
    require("ale_py", "cv2")
    from tf_agents.environments import suite_atari

    tfa_bridge.patch(suites=True)
    stack = suite_atari.DEFAULT_ATARI_GYM_WRAPPERS_WITH_STACKING
    game = suite_atari.load(suite_atari.game(), max_episode_steps=9, gym_env_wrappers=stack)
    env = TFPyEnvironment(game)
    scale = tf.keras.layers.Lambda(lambda frames: tf.cast(frames, tf.float32) / 255)
    network = QNetwork(env.observation_spec(), env.action_spec(), scale, None, [(4, 8, 8)], [8])
    optimizer, counter = tf.keras.optimizers.Adam(), tf.Variable(0)
    agent = DqnAgent(
        env.time_step_spec(), env.action_spec(), network, optimizer, train_step_counter=counter
    )
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 1, 30)
    DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=20).run()
    before = network.get_weights()[-1]
    assert tf.math.is_finite(agent.train(buffer.get_next(4, 2)[0]).loss)
    assert counter == 1 and (network.get_weights()[-1] != before).any()
    assert buffer.gather_all().step_type[0, 8:11].numpy().tolist() == [1, 2, 0]
    PolicySaver(agent.policy).save(str(tmp_path))
