"""Training programs written against TF-Agents alone: `python stock_programs.py NAME [memory]`.

Each function builds one and returns its round, and how many env steps a round takes. After a
warm-up, the program prints its env steps a second, or else its peak memory as the rounds go by.
programs.py runs them with and without the bridge.
"""

import resource
import statistics
import sys
import tempfile
import time

import tensorflow as tf
from tf_agents import agents, environments, networks, replay_buffers
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.drivers import dynamic_step_driver, py_driver
from tf_agents.environments import TFPyEnvironment, suite_gym
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.train import Actor, Learner, actor
from tf_agents.train.utils import spec_utils, train_utils
from tf_agents.trajectories import from_transition
from tf_agents.utils import common

CAPACITY = 5000  # steps, so that a buffer is full before memory is first read
Adam = tf.keras.optimizers.Adam
ActorNetwork = networks.actor_distribution_network.ActorDistributionNetwork


def dqn_for(env):
    observations, actions, time_steps = spec_utils.get_tensor_specs(env)
    network = networks.q_network.QNetwork(observations, actions, fc_layer_params=(100, 50))
    agent = agents.DqnAgent(time_steps, actions, network, Adam(1e-3))
    agent.train = common.function(agent.train)
    return agent


def reverb_for(agent):
    """Returns a buffer of pairs of steps, and the observer that fills it."""
    import reverb

    choices = reverb.selectors.Uniform(), reverb.selectors.Fifo()
    server = reverb.Server(
        [reverb.Table("pairs", *choices, CAPACITY, reverb.rate_limiters.MinSize(1))]
    )
    SERVERS.append(server)  # it stops when nothing refers to it
    spec = agent.collect_data_spec
    buffer = replay_buffers.ReverbReplayBuffer(spec, "pairs", 2, local_server=server)
    return buffer, replay_buffers.ReverbAddTrajectoryObserver(buffer.py_client, "pairs", 2)


def batches_of(buffer, size=64):
    return buffer.as_dataset(size, num_steps=2, num_parallel_calls=3).prefetch(3)


def dqn_reverb():
    """DQN with a Python driver and Reverb, as in the tutorial"""
    env = suite_gym.load("CartPole-v0")
    agent = dqn_for(env)
    buffer, observer = reverb_for(agent)
    policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
    py_driver.PyDriver(env, policy, [observer], max_steps=200).run(env.reset())
    driver = py_driver.PyDriver(env, policy, [observer], max_steps=1)
    batches = iter(batches_of(buffer))

    def one_round():
        driver.run(env.current_time_step())
        agent.train(next(batches)[0])

    return one_round, 1


def dqn_graph():
    """DQN with a TF driver and the TF buffer"""
    env = TFPyEnvironment(suite_gym.load("CartPole-v0"))
    agent = dqn_for(env)
    buffer = replay_buffers.TFUniformReplayBuffer(agent.collect_data_spec, 1, CAPACITY)
    driver = dynamic_step_driver.DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch])
    collect = common.function(driver.run)
    for _ in range(200):
        collect()
    batches = iter(batches_of(buffer))
    return lambda: (collect(), agent.train(next(batches)[0])), 1


def dqn_eager():
    """DQN that collects in eager code, as in the C51 tutorial"""
    env = TFPyEnvironment(suite_gym.load("CartPole-v0"))
    agent = dqn_for(env)
    buffer = replay_buffers.TFUniformReplayBuffer(agent.collect_data_spec, 1, CAPACITY)

    def collect():
        before = env.current_time_step()
        chosen = agent.collect_policy.action(before)
        buffer.add_batch(from_transition(before, chosen, env.step(chosen.action)))

    for _ in range(100):
        collect()
    batches = iter(batches_of(buffer))
    return lambda: (collect(), agent.train(next(batches)[0])), 1


def ppo_graph():
    """PPO on a batch of 8 envs with a TF driver"""
    lanes = [suite_gym.load("CartPole-v1") for _ in range(8)]
    env = TFPyEnvironment(environments.BatchedPyEnvironment(lanes))
    observations, actions, time_steps = spec_utils.get_tensor_specs(env)
    policy = ActorNetwork(observations, actions, fc_layer_params=(64, 64))
    value = networks.value_network.ValueNetwork(observations, fc_layer_params=(64, 64))
    settings = {"num_epochs": 4, "use_gae": True, "importance_ratio_clipping": 0.2}
    agent = agents.PPOClipAgent(time_steps, actions, Adam(3e-4), policy, value, **settings)
    buffer = replay_buffers.TFUniformReplayBuffer(agent.collect_data_spec, 8, 256)
    driver = dynamic_step_driver.DynamicStepDriver(
        env, agent.collect_policy, [buffer.add_batch], num_steps=1024
    )
    collect, train = common.function(driver.run), common.function(agent.train)
    return lambda: (collect(), train(buffer.gather_all()), buffer.clear()), 1024


def sac_learner():
    """SAC with Actor, Learner and Reverb"""
    env, step, folder = suite_gym.load("Pendulum-v1"), train_utils.create_train_step(), FOLDER.name
    observations, actions, time_steps = spec_utils.get_tensor_specs(env)
    critic = CriticNetwork((observations, actions), joint_fc_layer_params=(64, 64))
    squashed = {"continuous_projection_net": TanhNormalProjectionNetwork}
    policy = ActorNetwork(observations, actions, fc_layer_params=(64, 64), **squashed)
    optimizers = [Adam(3e-4) for _ in range(3)]
    agent = agents.SacAgent(
        time_steps, actions, critic, policy, *optimizers, train_step_counter=step
    )
    buffer, observer = reverb_for(agent)
    acting = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
    Actor(env, acting, step, 200, observers=[observer]).run()
    watched = {"observers": [observer], "metrics": actor.collect_metrics(10), "summary_dir": folder}
    collector = Actor(env, acting, step, 1, **watched)
    learner = Learner(folder, step, agent, lambda: batches_of(buffer))
    return lambda: (collector.run(), learner.run()), 1


FOLDER, SERVERS = tempfile.TemporaryDirectory(), []
PROGRAMS = {
    each.__name__: each for each in (dqn_reverb, dqn_graph, dqn_eager, ppo_graph, sac_learner)
}


def rate(one_round, steps, seconds=0.5):
    start, rounds = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < seconds:
        one_round()
        rounds += 1
    return rounds * steps / spent


if __name__ == "__main__":
    one_round, steps = PROGRAMS[sys.argv[1]]()
    for _ in range(max(200 // steps, 5)):
        one_round()
    if sys.argv[2:] == ["memory"]:
        for count in range(1, 100_001):
            one_round()
            if count in (10_000, 55_000, 100_000):
                print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
    else:
        # The median leaves out PPO's second trace, which comes when a rollout's length changes.
        print("rate", statistics.median(rate(one_round, steps) for _ in range(7)))
