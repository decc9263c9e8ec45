import copy
import subprocess
import sys
import threading
import time
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import load, load_batch, register_space, wrap_env

from support.envs import Episodic, Reporter, Scripted
from support.processes import clean_environment, is_running, run_python
from support.values import assert_same

both_modes = pytest.mark.parametrize(
    "parallel", [False, pytest.param(True, marks=pytest.mark.slow)]
)


@both_modes
def test_lane_i_is_the_single_env_with_seed_plus_i(parallel):
    options = {"max_episode_steps": 9, "discount": 0.9, "gym_kwargs": {"sutton_barto_reward": True}}
    singles = [load("CartPole-v1", **options) for _ in range(2)]
    for lane, env in enumerate(singles):
        env.seed(5 + lane)
    with load_batch("CartPole-v1", 2, seed=5, parallel=parallel, **options) as batch:
        for call in range(40):
            time_step = batch.step([1, call % 2])
            for lane, action in enumerate([1, call % 2]):
                assert_same([part[lane] for part in time_step], singles[lane].step(action))
        assert batch.render().shape == (2, 400, 600, 3)


@pytest.mark.slow
def test_both_modes_agree_on_spaces_that_gymnasium_cannot_share():
    payload = spaces.Tuple((spaces.Text(4), spaces.Sequence(spaces.Box(0, 1, (2,)))))
    make = partial(Episodic, [(1, True), (3, False)], payload)
    serial = load_batch(make, 2, max_size=60, info_keys=["t"])
    with load_batch(make, 2, max_size=60, info_keys=["t"], parallel=True) as parallel:
        for _ in range(9):
            assert_same(parallel.step([1, 2]), serial.step([1, 2]))
            assert_same(parallel.get_info(), serial.get_info())


def test_info_keeps_every_key_and_value_of_every_lane():
    infos = iter([{"x": 1, "deep": {"a": [1]}}, {"x": 0.5, "name": "two"}, None])
    batch = load_batch(lambda: Scripted(info=next(infos)), 3)
    batch.reset()
    info = batch.get_info()
    assert (info["x"].tolist(), info["_x"].tolist()) == ([1, 0.5, 0], [True, True, False])
    assert (info["name"].tolist(), info["deep"]["a"][0]) == ([None, "two", None], [1])


def test_lanes_that_share_a_buffer_keep_their_own_values():
    buffer, numbers = np.zeros(2, np.float32), iter(range(9))

    def observe(env):
        buffer[:] = next(numbers)
        return buffer

    assert load_batch(partial(Scripted, observation=observe), 3).reset()[3][:, 0].tolist() == [
        0,
        1,
        2,
    ]


def test_close_reaches_every_lane_and_a_copy_goes_on_alike():
    batch = load_batch(Scripted, 2, seed=0)
    batch.reset()
    assert_same(copy.deepcopy(batch).step([0, 1]), batch.step([0, 1]))
    batch.close()
    assert [env.closed for env in batch.gym] == [True, True]


@both_modes
def test_a_factory_that_shares_one_instance_is_an_error(parallel):
    shared = Reporter()
    with pytest.raises(ValueError, match="same instance"):
        load_batch(lambda: gymnasium.Wrapper(shared), 2, parallel=parallel)


@pytest.mark.parametrize("actions", [[0, 1], [0] * 4, 0, [[0, 0, 0]]])
def test_actions_of_the_wrong_batch_size_are_an_error(actions):
    batch = load_batch(Scripted, 3)
    batch.reset()
    with pytest.raises(ValueError, match=r"action: expected shape \(3,\), for a batch size of 3"):
        batch.step(actions)
    assert batch.gym[0].actions == []


def test_an_env_that_runs_out_of_data_does_not_shorten_the_batch():
    rewards = iter([1.0])
    batch = load_batch(partial(Scripted, reward=lambda env: next(rewards)), 2)
    batch.reset()
    with pytest.raises(StopIteration):
        batch.step([0, 0])


def test_a_stock_wrapper_that_would_pick_lanes_for_elements_is_refused_and_the_fix_works():
    from tf_agents.environments import wrappers  # here, since workers import this module

    options = {"env_wrappers": [partial(wrappers.ObservationFilterWrapper, idx=[1])]}
    with pytest.raises(ValueError, match="ObservationFilterWrapper cannot handle a batch"):
        load_batch(Scripted, 2, **options)
    batch = load_batch(lambda: wrap_env(Scripted(), **options), 3)
    assert batch.reset().observation.shape == (3, 1)


def test_bad_arguments():
    sizes = iter([2, 3])
    with pytest.raises(
        ValueError, match="lane 1, action: expected the shape, dtype and bounds of lane 0"
    ):
        load_batch(lambda: Scripted(action_space=spaces.Discrete(next(sizes))), 2)
    with pytest.raises(TypeError, match="lambda: MyEnv"):
        load_batch(Scripted(), 2)
    with pytest.raises(ValueError, match="num_envs"):
        load_batch(Scripted, 0)
    with pytest.raises(ValueError, match="seed: expected one number, or 2"):
        load_batch(Scripted, 2, seed=[1, 2, 3])
    with pytest.raises(TypeError, match="cannot be sent to a worker"):
        load_batch(partial(Scripted, lock=threading.Lock()), 2, parallel=True)


@both_modes
def test_a_lossy_cast_and_a_wrong_shape_name_their_lane(parallel):
    with load_batch(Reporter, 2, gym_kwargs={"trouble": "lossy"}, parallel=parallel) as batch:
        batch.reset()
        with pytest.raises(ValueError, match=r"lane 1, observation: .*found 300"):
            batch.step([0, 1])
    with load_batch(Reporter, 2, gym_kwargs={"trouble": "shape"}, parallel=parallel) as batch:
        batch.reset()
        with pytest.raises(ValueError, match="lane 1, observation: expected shape"):
            batch.step([0, 1])


class Tag(spaces.Space):
    pass


@pytest.mark.slow
def test_a_worker_gets_just_the_registered_spaces_that_it_needs():
    import tensorflow as tf

    register_space(Tag, lambda space: spaces.Discrete(3), encode=lambda space, value: len(value))
    register_space(type("Unused", (spaces.Space,), {"__module__": "elsewhere"}), tf.identity)
    make = partial(
        Scripted, Tag(), observation="ab", info=lambda _: {"tf": "tensorflow" in sys.modules}
    )
    with load_batch(make, 1, parallel=True) as batch:
        assert (batch.reset().observation, batch.get_info()["tf"]) == (2, False)


def start_workers(trouble=None, **options):
    batch = load_batch(partial(Reporter, trouble), 2, parallel=True, **options)
    batch.reset()
    return batch, batch.get_info()


@pytest.mark.slow
def test_workers_do_without_tensorflow_and_end_on_close():
    batch, info = start_workers(seed=[9, 4], reset_options={"level": 2})
    assert (info["has_tf"].tolist(), info["seed"].tolist()) == ([False, False], [9, 4])
    assert info["options"]["level"].tolist() == [2, 2]
    assert len(set(info["pid"])) == 2 and all(map(is_running, info["pid"]))
    batch.close()
    batch.close()
    assert not any(map(is_running, info["pid"]))
    with pytest.raises(RuntimeError, match="workers have ended"):
        batch.step([0, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "error", "message"),
    [
        ("exit", RuntimeError, r"lane 1: its worker died \(exit code 7\)"),
        (
            "segfault",
            RuntimeError,
            r"(?s)lane 1: its worker died \(signal SIGSEGV\).*envs.py.* in step",
        ),
        ("hang", TimeoutError, r"(?s)lane 1: the env hangs.*step_timeout.*envs.py.* in step"),
    ],
)
def test_trouble_in_a_worker_names_its_lane_and_leaves_no_process(trouble, error, message):
    batch, info = start_workers(trouble, step_timeout=4 if trouble == "hang" else 60)
    with pytest.raises(error, match=message):
        batch.step([0, 1])
    assert not any(map(is_running, info["pid"]))


@pytest.mark.slow
def test_a_constructor_that_raises_in_a_worker():
    with pytest.raises(KeyError, match="no such level"):
        load_batch(partial(Reporter, "build"), 1, parallel=True)


SCRIPT = """
import sys, time
import gymnasium, numpy as np
import tfa_bridge, tensorflow
from support.envs import Reporter

class Marker:
    pass

class Local(Reporter):
    def reset(self, **keywords):
        observation, info = super().reset(**keywords)
        return observation, {**info, "marker": Marker()}

gymnasium.register("Local-v0", Local)
batch = tfa_bridge.load_batch("Local-v0", 2, parallel=True)
batch.reset()
info = batch.get_info()
assert isinstance(info["marker"][0], Marker) and not info["has_tf"].any()
print(*info["pid"], flush=True)
time.sleep(float(sys.argv[1]))
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_its_workers_end_with_it(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    result = run_python(tmp_path / "train.py", 0)
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.split()) == 2 and not any(map(is_running, result.stdout.split()))


@pytest.mark.slow
def test_workers_end_when_the_parent_is_killed():
    command = [sys.executable, "-c", SCRIPT, "60"]
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE) as parent:
        pids = parent.stdout.readline().decode().split()
        parent.kill()
    deadline = time.monotonic() + 20
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(pids) == 2 and not any(map(is_running, pids))
