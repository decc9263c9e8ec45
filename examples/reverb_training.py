"""DQN on CartPole across processes or machines, with Reverb and `tf_agents.train`.

The server needs Python 3.10 or 3.11 on Linux, and `pip install ".[reverb]"`. The other jobs run on
any Python. Start each in its own terminal:

    python examples/reverb_training.py server --address localhost:8008
    python examples/reverb_training.py collector --address localhost:8008 --number 0
    python examples/reverb_training.py collector --address localhost:8008 --number 1
    python examples/reverb_training.py learner --address localhost:8008 --root-dir runs/cartpole

Collectors may come and go, and stop when the learner is done. Reverb listens on every interface
and has no authentication, so use it on a network that you trust.
"""

# ruff: noqa: E402
import argparse
import itertools
import os

import tfa_bridge

tfa_bridge.patch(suites=True)  # gives `reverb` on any Python

import reverb
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.experimental.distributed import ReverbVariableContainer
from tf_agents.metrics.py_metrics import AverageReturnMetric
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies import PolicySaver, PyTFEagerPolicy
from tf_agents.replay_buffers import ReverbAddTrajectoryObserver, ReverbReplayBuffer
from tf_agents.specs import tensor_spec
from tf_agents.train import Actor, Learner
from tf_agents.train.utils import spec_utils, train_utils

EXPERIENCE, VARIABLES = "experience", "variables"
SEQUENCE_LENGTH = 2
BATCH_SIZE = 128
STEPS_A_PUSH = 50


class Job:
    """What every role builds alike: the env, the agent, and the variables that they share."""

    def __init__(self, num_envs, seed=None):
        self.env = tfa_bridge.adapt(
            tfa_bridge.load_batch("CartPole-v1", num_envs, seed=seed), "dqn"
        )
        observations, actions, time_steps = spec_utils.get_tensor_specs(self.env)
        self.train_step = train_utils.create_train_step()
        self.agent = DqnAgent(
            time_steps,
            actions,
            QNetwork(observations, actions, fc_layer_params=(128, 128)),
            tf.keras.optimizers.Adam(1e-3),
            target_update_period=100,
            gamma=0.99,
            train_step_counter=self.train_step,
        )
        self.agent.initialize()
        self.finished = tf.Variable(False)
        self.variables = {
            "policy": self.agent.collect_policy.variables(),
            "train_step": self.train_step,
            "finished": self.finished,
        }


def server(flags):
    job = Job(1)
    experience = reverb.Table(
        EXPERIENCE,
        sampler=reverb.selectors.Uniform(),
        remover=reverb.selectors.Fifo(),
        max_size=100_000,
        rate_limiter=reverb.rate_limiters.MinSize(1000),
        signature=tensor_spec.add_outer_dim(job.agent.collect_data_spec),
    )
    variables = reverb.Table(
        VARIABLES,
        sampler=reverb.selectors.Uniform(),
        remover=reverb.selectors.Fifo(),
        max_size=1,
        rate_limiter=reverb.rate_limiters.MinSize(1),
        signature=tf.nest.map_structure(lambda v: tf.TensorSpec(v.shape, v.dtype), job.variables),
    )
    running = reverb.Server([experience, variables], port=int(flags.address.rpartition(":")[2]))
    ReverbVariableContainer(f"localhost:{running.port}", [VARIABLES]).push(job.variables)
    print("serving", flush=True)
    running.wait()


def collector(flags):
    # Lane i gets seed + i, so collectors keep num_envs apart.
    job = Job(flags.num_envs, seed=flags.number * flags.num_envs)
    container = ReverbVariableContainer(flags.address, [VARIABLES])
    writer = ReverbAddTrajectoryObserver(reverb.Client(flags.address), EXPERIENCE, SEQUENCE_LENGTH)
    returns = AverageReturnMetric(batch_size=flags.num_envs, buffer_size=20)
    policy = PyTFEagerPolicy(job.agent.collect_policy, use_tf_function=True, batch_time_steps=False)
    actor = Actor(
        job.env, policy, job.train_step, steps_per_run=200, observers=[writer], metrics=[returns]
    )
    for run in itertools.count():
        container.update(job.variables)
        if job.finished:
            break
        actor.run()
        if run % 10 == 0:
            print(
                f"train step {int(job.train_step)}: mean return {returns.result():.0f}", flush=True
            )
    writer.close()


def learner(flags):
    job = Job(1)
    container = ReverbVariableContainer(flags.address, [VARIABLES])
    replay = ReverbReplayBuffer(
        job.agent.collect_data_spec, EXPERIENCE, SEQUENCE_LENGTH, flags.address
    )
    trainer = Learner(
        flags.root_dir,
        job.train_step,
        job.agent,
        lambda: replay.as_dataset(BATCH_SIZE, SEQUENCE_LENGTH).prefetch(2),
    )
    while job.train_step < flags.train_steps:
        loss = trainer.run(iterations=STEPS_A_PUSH).loss
        container.push(job.variables)
        print(f"train step {int(job.train_step)}: loss {loss:.3f}", flush=True)
    PolicySaver(job.agent.policy).save(os.path.join(flags.root_dir, "policy"))
    job.finished.assign(True)
    container.push(job.variables)


if __name__ == "__main__":
    roles = {role.__name__: role for role in (server, collector, learner)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("role", choices=roles)
    parser.add_argument("--address", default="localhost:8008", help="the server's host:port")
    parser.add_argument("--number", type=int, default=0, help="give each collector its own")
    parser.add_argument("--num-envs", type=int, default=8, help="for each collector")
    parser.add_argument("--train-steps", type=int, default=10_000)
    parser.add_argument(
        "--root-dir", default="runs/cartpole", help="for checkpoints and the policy"
    )
    flags = parser.parse_args()
    roles[flags.role](flags)
