"""TF-Agents' Reverb observers on a batch: with real Reverb where it is installed."""

import importlib
from functools import partial

import numpy as np
import pytest

import tfa_bridge

import tensorflow as tf
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.replay_buffers.reverb_utils import (
    ReverbAddEpisodeObserver,
    ReverbAddTrajectoryObserver,
    ReverbTrajectorySequenceObserver,
)
from tf_agents.trajectories import PolicyStep, trajectory

from support.envs import Episodic
from support.games import Relay

FIRST, MID, LAST = 0, 1, 2
OBSERVERS = {
    "windows": partial(ReverbAddTrajectoryObserver, sequence_length=2),
    "steps": partial(ReverbAddTrajectoryObserver, sequence_length=1),
    "strides": partial(ReverbAddTrajectoryObserver, sequence_length=3, stride_length=2),
    "padded": partial(
        ReverbAddTrajectoryObserver,
        sequence_length=4,
        pad_end_of_episodes=True,
        tile_end_of_episodes=True,
    ),
    "sequences": partial(ReverbTrajectorySequenceObserver, sequence_length=3, stride_length=3),
    "episodes": partial(ReverbAddEpisodeObserver, max_sequence_length=9),
}


@pytest.fixture
def serve():
    tfa_bridge.patch(suites=True)
    reverb, servers = importlib.import_module("reverb"), []

    def serve(signature=None):
        servers.append(reverb.Server([reverb.Table.queue("t", 1000, signature=signature)]))
        return servers[-1].localhost_client()

    yield serve
    for server in servers:
        server.stop()


def drain(client):
    size = client.server_info()["t"].current_size
    return list(client.sample("t", size, emit_timesteps=False)) if size else []


def contents(client):
    return sorted(repr([(a.dtype, a.tolist()) for a in item.data]) for item in drain(client))


def play(env, count, act=None):
    policy, now, steps = RandomPyPolicy(env.time_step_spec(), env.action_spec()), env.reset(), []
    for _ in range(count):
        action = act or policy.action(now)
        before, now = now, env.step(action.action)
        steps.append(trajectory.from_transition(before, action, now))
    return steps


def batches(count, lanes=3):
    plans = [[(2, True), (5, False)], [(4, False)], [(1, True), (3, True)]][:lanes]
    return play(tfa_bridge.load_batch([partial(Episodic, plan) for plan in plans]), count)


def lane_of(step, lane):
    return tf.nest.map_structure(lambda rows: rows[lane], step)


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("kind", OBSERVERS)
def test_a_batch_writes_what_a_stock_observer_for_each_lane_would(serve, kind, lanes):
    steps, ours, stock = batches(14, lanes), serve(), serve()
    observer = OBSERVERS[kind](ours, "t")
    for step in steps:
        observer(step)
    observer.flush()
    for lane in range(lanes):
        single = OBSERVERS[kind](stock, "t")
        for step in steps:
            single(lane_of(step, lane))
        single.close()
    expected = contents(stock)
    assert contents(ours) == expected and expected


@pytest.mark.parametrize("kind", OBSERVERS)
def test_an_idle_lane_writes_what_an_env_without_the_wait_would(serve, kind):
    # Both games take five calls. The agents play steps 0 to 4, 0 to 2, and 1 to 3.
    steps = play(tfa_bridge.wrap_env(Relay()), 10, PolicyStep(np.int64([2, 2, 2])))
    ours, stock = serve(), serve()
    observer = OBSERVERS[kind](ours, "t")
    for step in steps:
        observer(step)
    observer.close()
    for lane, (start, end) in enumerate([(0, 4), (0, 2), (1, 3)]):
        single = OBSERVERS[kind](stock, "t")
        for time in [*range(start, end + 1), *range(5 + start, 6 + end)]:
            step = lane_of(steps[time], lane)
            single(step._replace(next_step_type=np.int32(FIRST)) if time % 5 == end else step)
        single.close()
    assert contents(ours) == contents(stock)


def test_a_bandits_steps_from_last_to_last_are_all_written(serve):
    client, last, zeros = serve(), np.int32([LAST, LAST]), np.zeros(2, np.float32)
    observer = OBSERVERS["steps"](client, "t")
    for _ in range(3):
        observer(trajectory.Trajectory(last, zeros, zeros, (), last, zeros, zeros))
    observer.close()
    assert len(drain(client)) == 6


def test_reset_close_and_priorities_reach_every_lane(serve):
    client, steps = serve(), batches(2, lanes=2)
    episodes, windows = OBSERVERS["episodes"](client, "t"), OBSERVERS["strides"](client, "t")
    for step in steps:
        episodes(tf.nest.map_structure(tf.constant, step))
        windows(step)
    episodes.update_priority(7)
    episodes.reset()
    windows.reset()  # no lane has a whole window
    assert [(item.info.priority, len(item.data[0])) for item in drain(client)] == [(7, 2)] * 2
    episodes.close()
    with pytest.raises(ValueError, match="writer"):
        episodes(steps[0])
    episodes.open()
    episodes(steps[0])
    episodes.reset()
    assert [len(item.data[0]) for item in drain(client)] == [1, 1]


def test_a_table_whose_signature_has_the_lanes_gets_whole_batches_as_in_stock(serve):
    steps = batches(3)
    spec = tf.nest.map_structure(lambda a: tf.TensorSpec((None, *a.shape), a.dtype), steps[0])
    client = serve(spec)
    observer = OBSERVERS["sequences"](client, "t")
    for step in steps:
        observer(step)
    observer.close()
    assert [item.data[0].shape for item in drain(client)] == [(3, 3)]


def test_a_subclass_sees_each_batch_once(serve):
    class Doubling(ReverbAddTrajectoryObserver):
        def __call__(self, step):
            super().__call__(step._replace(reward=2 * step.reward))

    client, step = serve(), batches(1)[0]
    observer = Doubling(client, "t", 1)
    observer(step._replace(reward=np.float32([1, 2, 3])))
    observer.close()
    assert sorted(item.data[-2][0] for item in drain(client)) == [2, 4, 6]


def test_misuse_is_named(serve):
    observer, step = OBSERVERS["windows"](serve(), "t"), batches(1)[0]
    with pytest.raises(ValueError, match=r"given 3 lanes, but reward has the shape \(\)"):
        observer(step._replace(reward=np.float32(0)))
    observer(step)
    with pytest.raises(ValueError, match="episodes of 3 lanes, and was given 2"):
        observer(batches(1, lanes=2)[0])
    observer.reset(write_cached_steps=False)
    observer(batches(1, lanes=2)[0])
