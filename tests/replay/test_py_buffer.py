"""Stock's PyUniformReplayBuffer with its repairs."""

import numpy as np
import pytest

import tfa_bridge

import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.replay_buffers.py_hashed_replay_buffer import PyHashedReplayBuffer
from tf_agents.replay_buffers.py_uniform_replay_buffer import PyUniformReplayBuffer
from tf_agents.specs import ArraySpec
from tf_agents.train import Actor, Learner
from tf_agents.train.utils import spec_utils, train_utils
from tf_agents.trajectories.trajectory import Trajectory

SPEC = {"lane": ArraySpec((), np.int32), "time": ArraySpec((2,), np.int64)}


def filled(lanes, steps, capacity):
    buffer = PyUniformReplayBuffer(SPEC, capacity)
    for time in range(steps):
        buffer.add_batch({"lane": np.arange(lanes), "time": np.full((lanes, 2), time)})
    return buffer


@pytest.mark.parametrize("lanes", [None, 3])
def test_an_actor_fills_it_and_a_learner_trains_from_it(lanes, tmp_path):
    env = tfa_bridge.load_batch("CartPole-v1", lanes) if lanes else tfa_bridge.load("CartPole-v1")
    observations, actions, time_steps = spec_utils.get_tensor_specs(env)
    step, network = train_utils.create_train_step(), QNetwork(observations, actions)
    optimizer = tf.keras.optimizers.Adam()
    agent = DqnAgent(time_steps, actions, network, optimizer, train_step_counter=step)
    buffer = PyUniformReplayBuffer(agent.collect_data_spec, capacity=100)
    policy = PyTFEagerPolicy(agent.collect_policy, batch_time_steps=not lanes)
    Actor(env, policy, step, steps_per_run=30, observers=[buffer.add_batch]).run()
    assert buffer.num_frames() >= 30

    def dataset():
        return buffer.as_dataset(sample_batch_size=8, num_steps=2, num_parallel_calls=3)

    windows = next(iter(dataset()))
    assert windows.observation.shape == (8, 2, 4)
    np.testing.assert_array_equal(windows.next_step_type[:, 0], windows.step_type[:, 1])
    make = {"experience_dataset_fn": dataset}
    learner = Learner(str(tmp_path), step, agent, *[dataset] * bool(lanes), **{} if lanes else make)
    assert np.isfinite(learner.run(iterations=2).loss) and step.numpy() == 2


@pytest.mark.parametrize("capacity", [12, 14, 100])
def test_every_window_is_drawn_and_none_leaves_its_lane_or_passes_the_newest_step(capacity):
    np.random.seed(0)
    windows = next(iter(filled(3, 9, capacity).as_dataset(500, 3)))
    lanes, times = windows["lane"].numpy(), windows["time"].numpy()[..., 0]
    assert (np.diff(lanes) == 0).all() and (np.diff(times) == 1).all()
    held = [(lane, time) for time in range(9) for lane in range(3)][-capacity:]
    assert set(zip(lanes[:, 0], times[:, 0], strict=True)) == {s for s in held if s[1] < 7}


@pytest.mark.parametrize(
    "arguments", [(), (4,), (None, 3), (4, 3), (4, 3, False), (None, 2, False)]
)
def test_one_lane_gives_stocks_samples_for_the_same_seed(arguments):
    def sample():
        np.random.seed(1)
        return filled(1, 25, 10).get_next(*arguments)

    ours = sample()
    tfa_bridge.unpatch()
    tf.nest.map_structure(np.testing.assert_array_equal, ours, sample())


def test_a_sample_is_a_copy():
    buffer = filled(1, 1, 1)
    step = buffer.get_next()
    buffer.add_batch({"lane": 0, "time": np.array([7, 7])})
    assert step["time"].tolist() == [0, 0]


def test_gather_all_gives_each_lanes_steps_from_the_oldest():
    assert filled(2, 5, 7).gather_all()["time"][..., 0].tolist() == [[2, 3, 4]] * 2
    assert filled(1, 2, 7).gather_all()["time"][..., 0].tolist() == [[0, 1]]
    assert filled(1, 0, 7).gather_all()["time"].shape == (1, 0, 2)


def test_lanes_stay_apart_after_a_checkpoint_and_after_unpatch(tmp_path):
    saved, restored = filled(3, 5, 100), PyUniformReplayBuffer(SPEC, 100)
    path = tf.train.Checkpoint(buffer=saved).save(str(tmp_path / "buffer"))
    tf.train.Checkpoint(buffer=restored).restore(path).assert_consumed()
    assert (np.diff(restored.get_next(50, 2)["lane"]) == 0).all()
    tfa_bridge.unpatch()
    assert (np.diff(saved.get_next(50, 2)["lane"]) == 0).all()


def test_the_hashed_buffer_takes_lanes_and_frees_their_frames():
    scalar = ArraySpec((), np.int32)
    spec = Trajectory(scalar, ArraySpec((2, 2), np.int32), scalar, (), scalar, scalar, scalar)
    buffer, zeros = PyHashedReplayBuffer(spec, capacity=5), np.zeros(2, np.int32)
    for time in range(6):
        frames = np.int32([np.full((2, 2), 10 * lane + time) for lane in range(2)])
        buffer.add_batch(Trajectory(zeros, frames, zeros, (), zeros, zeros, zeros))
    assert buffer.gather_all().observation[..., 0, 0].tolist() == [[4, 5], [14, 15]]
    assert len(buffer._frame_buffer) == 5


def test_misuse_is_named_and_loses_nothing():
    buffer = filled(3, 2, 9)
    with pytest.raises(ValueError, match="holds batches of 3, and was given a batch of 1"):
        buffer.add_batch({"lane": 0, "time": np.zeros(2)})
    with pytest.raises(ValueError, match=r"time should have the shape \(3, 2\), and has \(2,\)"):
        buffer.add_batch({"lane": np.arange(3), "time": np.zeros(2)})
    with pytest.raises(ValueError, match="has 2 steps in each lane, and num_steps is 3"):
        buffer.get_next(num_steps=3)
    assert buffer.gather_all()["lane"].tolist() == [[0, 0], [1, 1], [2, 2]]
    buffer.clear()
    with pytest.raises(ValueError, match="has 0 steps"):
        buffer.get_next(2)
    with pytest.raises(ValueError, match="1 to 9, its capacity"):
        buffer.add_batch({"lane": np.arange(10), "time": np.zeros((10, 2))})
