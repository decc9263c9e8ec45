"""Where a run's variables are held, with two logical CPUs, and that TensorFlow says nothing."""

import pytest

from support.processes import run_python

PROGRAM = """
import warnings
import tfa_bridge
from tfa_bridge import train
from support.lessons import Doors
import tensorflow as tf
from tf_agents.networks.q_network import QNetwork

warnings.simplefilter("error", tfa_bridge.BridgeWarning)
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

def places(agent, **options):
    run = train(Doors, agent, steps=60, progress=False, settings={"eval_episodes": 1}, **options)
    variables = [*run.agent.variables, *run.agent._optimizer.variables()]
    print(*sorted({x.device[-5:] for x in variables}), int(run.agent.train_step_counter) > 0)

def elsewhere(*specs):
    with tf.device("CPU:1"):
        (network := QNetwork(*specs)).create_variables()
    return network

with tf.device("CPU:1"):
    places("ppo")
places("dqn")
places("dqn", network=elsewhere)
"""


@pytest.mark.slow
def test_a_run_keeps_to_one_device_or_does_without_xla_and_prints_nothing():
    done = run_python("-c", PROGRAM)
    assert done.stdout.splitlines() == ["CPU:1 True", "CPU:0 True", "CPU:0 CPU:1 True"], done.stderr
    assert done.stderr == ""
