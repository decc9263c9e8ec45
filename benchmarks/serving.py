"""What the transforms cost in an env and in an exported policy: `python benchmarks/serving.py`.

It needs the extras `onnx` and `tflite`.
"""

import tempfile
from pathlib import Path

import gymnasium
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from tfa_bridge import adapt, export_policy, load_batch, to_tf_env, wrap_env

import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.policies import PolicySaver

from common import coin_flips, duration, print_row, seconds_per_call, start_table, stepper
from images import Catch

BOTH = {"stack": 4, "normalize": True}


def cost(label, ours, peer):
    mine, theirs = seconds_per_call(ours, peer)
    print_row(label, duration(mine), duration(theirs), f"{mine / theirs:.2f}x")


def step_cost(label, make, **options):
    envs = adapt(make(), "dqn", **options), make()
    cost(label, *(stepper(env.step, coin_flips(64)) for env in envs))


def call_cost(label, batch, network_class, **options):
    """The stock policy is handed tensors that are already adapted, which favours it."""
    env = adapt(batch, "dqn", **options)
    tf_env = to_tf_env(env)
    network = network_class(tf_env.observation_spec(), tf_env.action_spec(), **env.network_inputs())
    specs = tf_env.time_step_spec(), tf_env.action_spec()
    policy = DqnAgent(*specs, network, tf.keras.optimizers.Adam()).policy
    time_step = tf_env.reset()
    arrays = batch.current_time_step().observation
    observation = tf.nest.map_structure(tf.constant, arrays)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("ours", "ours.onnx", "ours.tflite"):
            export_policy(policy, env, f"{folder}/{name}")
        PolicySaver(policy).save(f"{folder}/stock")
        ours, stock = (tf.saved_model.load(f"{folder}/{name}") for name in ("ours", "stock"))
        session = onnxruntime.InferenceSession(f"{folder}/ours.onnx")
        lite = Interpreter(model_content=Path(folder, "ours.tflite").read_bytes())
    state, memory = ours.initial_state(batch.batch_size), stock.get_initial_state(batch.batch_size)
    names = [each.name for each in session.get_inputs() if each.name.startswith("observation")]
    inputs = dict(zip(names, tf.nest.flatten(arrays), strict=True))
    inputs |= {f"state_{name}": part.numpy() for name, part in state.items()}
    run_lite = lite.get_signature_runner()
    theirs, *mine = seconds_per_call(
        lambda: stock.action(time_step, memory),
        lambda: ours.act(observation, state),
        lambda: session.run(None, inputs),
        lambda: run_lite(**inputs),
    )
    print_row(label, duration(theirs), *(f"{duration(x)}, {x / theirs:.2f}x" for x in mine))


def recurrent(*specs, **inputs):
    return QRnnNetwork(*specs, lstm_size=(40,), **inputs)


def native_vector():
    return wrap_env(gymnasium.make_vec("CartPole-v1", 64, "vector_entry_point"))


if __name__ == "__main__":
    start_table("A step of 64 CartPoles", "Adapted", "Unadapted", "Cost")
    for name, options in (("stack=4", {"stack": 4}), ("normalize", {"normalize": True})):
        step_cost(f"load_batch, {name}", lambda: load_batch("CartPole-v1", 64), **options)
    step_cost("load_batch, both", lambda: load_batch("CartPole-v1", 64), **BOTH)
    step_cost("CartPole's NumPy vector env, both", native_vector, **BOTH)

    start_table("A call of a DQN policy", "Stock saved policy", "SavedModel", "ONNX", "TFLite")
    call_cost("CartPole", load_batch("CartPole-v1", 1), QNetwork)
    call_cost("CartPole, stacked and normalised", load_batch("CartPole-v1", 1), QNetwork, **BOTH)
    call_cost("the same, 64 lanes", load_batch("CartPole-v1", 64), QNetwork, **BOTH)
    call_cost("the same, recurrent", load_batch("CartPole-v1", 64), recurrent, **BOTH)
    call_cost("image and number, stacked", load_batch(Catch, 1), QNetwork, flatten=False, **BOTH)
    call_cost("the same, 64 lanes", load_batch(Catch, 64), QNetwork, flatten=False, **BOTH)
