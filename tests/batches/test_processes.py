"""`workers=`: the serial batch's results from several processes, with nothing lost."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import BridgeWarning, load_batch, sample_spec_nest

from support.envs import Episodic, Reporter, Scripted
from support.processes import clean_environment, is_running, run_code
from support.values import assert_same

pytestmark = pytest.mark.slow
SHARED, ISOLATED = {"workers": 2}, {"workers": 2, "parallel": True}
both_kinds = pytest.mark.parametrize("kind", [SHARED, ISOLATED], ids=["shared", "isolated"])


def assert_equal_batches(batch, serial, calls=14):
    rng, kept = np.random.default_rng(0), []
    for call in range(calls):
        actions = sample_spec_nest(serial.action_spec(), rng, (serial.batch_size,))
        steps = [env.reset() if call == 9 else env.step(actions) for env in (batch, serial)]
        kept.append((*steps, batch.get_info(), serial.get_info()))
    for ours, theirs, our_info, their_info in kept:  # only now, so that reused memory would show
        assert_same((ours, our_info), (theirs, their_info))


def nested():
    payload = spaces.Tuple((spaces.MultiBinary(3), spaces.Sequence(spaces.Box(0, 1, (2,)))))
    return Episodic([(1, True), (3, False)], payload)


def echo():
    action = spaces.Dict(push=spaces.Box(-1, 1, (2,)), pick=spaces.MultiDiscrete([2, 3]))
    env = Scripted(action_space=action, reward=lambda env: env.actions[-1]["push"])
    env.reward_space = spaces.Box(-1, 1, (2,))
    return env


@pytest.mark.parametrize(
    ("make", "size", "workers", "options"),
    [
        ("Pendulum-v1", 5, 3, {"gym_env_wrappers": [gymnasium.wrappers.NormalizeReward]}),
        (nested, 3, 2, {"max_size": 60, "info_keys": ["t"]}),
        (echo, 2, 9, {"parallel": True}),
    ],
)
def test_results_equal_the_serial_batchs(make, size, workers, options):
    options = {"seed": 3, "max_episode_steps": 4, "discount": 0.9, **options}
    with load_batch(make, size, workers=workers, **options) as batch:
        assert_equal_batches(batch, load_batch(make, size, **{**options, "parallel": False}))


def test_without_room_for_shared_memory_the_results_are_the_same(monkeypatch):
    monkeypatch.setattr(os, "memfd_create", lambda name: os.open("/dev/full", os.O_RDWR))
    with load_batch("CartPole-v1", 3, seed=1, workers=2) as batch:
        assert_equal_batches(batch, load_batch("CartPole-v1", 3, seed=1))


SET_UP = """
import gin, gymnasium, tfa_bridge
import paying

class Mine(paying.Paying):
    pass

gin.bind_parameter("Paying.reward", 7)
gymnasium.register("Mine-v0", "__main__:Mine", kwargs={"reward": 3})
gymnasium.register("Paying-v0", "paying:Paying")
for what in (paying.Paying, "Paying-v0", "Mine-v0", lambda: gymnasium.make("Mine-v0")):
    with tfa_bridge.load_batch(what, 2, workers=2) as batch:
        batch.reset()
        print(batch.step([0, 0]).reward.tolist())
"""


def test_workers_inherit_gin_bindings_and_registered_envs(tmp_path):
    (tmp_path / "paying.py").write_text(
        "import gin\nfrom support.envs import Scripted\n"
        "@gin.configurable\nclass Paying(Scripted):\n"
        "    def __init__(self, reward=1):\n        super().__init__(reward=reward)"
    )
    assert run_code(SET_UP, paths=[tmp_path]).split("\n") == ["[7.0, 7.0]"] * 2 + ["[3.0, 3.0]"] * 2


def test_two_threads_may_call_one_batch():
    with load_batch("CartPole-v1", 2, **SHARED) as batch, ThreadPoolExecutor(2) as threads:
        batch.reset()
        steps = threads.submit(lambda: [batch.step([0, 1]) for _ in range(300)])
        assert {batch.get_attr("gravity") for _ in range(300)} == {(9.8, 9.8)}
        assert len(steps.result()) == 300


def test_an_info_that_cannot_leave_its_worker_is_named():
    with load_batch(lambda: Scripted(info={"lock": threading.Lock()}), 2, **SHARED) as batch:
        batch.reset()
        with pytest.raises(ValueError, match="lane 1, info/lock"):
            batch.get_info()


@pytest.mark.parametrize(("kind", "own_lanes"), [(SHARED, 2), (ISOLATED, 0)])
def test_who_steps_which_lanes(kind, own_lanes):
    with load_batch(Reporter, 5, **kind) as batch:
        batch.reset()
        info = batch.get_info()
    assert len(set(info["pid"])) == 2 and list(info["pid"]).count(os.getpid()) == own_lanes
    assert not info["has_tf"][own_lanes:].any()
    assert not any(map(is_running, info["pid"][own_lanes:]))


def test_auto_follows_the_cores_that_this_process_may_use():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert len(load_batch(Reporter, 4, workers="auto").gym) == 4
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("workers", [0, -1, 1.5, True, "all"])
def test_a_bad_number_of_workers(workers):
    with pytest.raises(ValueError, match="workers: expected a whole number, 1 or more, or 'auto'"):
        load_batch(Reporter, 2, workers=workers)


@pytest.mark.parametrize(("lane", "kind"), [(0, SHARED), (3, ISOLATED)])
def test_an_exception_is_the_envs_own_and_the_workers_live_on(lane, kind):
    with load_batch(partial(Reporter, "raise"), 4, **kind) as batch:
        batch.reset()
        pids = batch.get_info()["pid"].tolist()
        with pytest.raises(ZeroDivisionError, match="blew up"):
            batch.step(np.arange(4) == lane)
        with pytest.raises(RuntimeError, match=r"reset\(\)"):
            batch.step([0] * 4)
        assert batch.reset().is_first().all() and batch.get_info()["pid"].tolist() == pids


@pytest.mark.parametrize(("lane", "kind"), [(0, SHARED), (1, ISOLATED)])
def test_ctrl_c_keeps_the_envs(lane, kind, tmp_path):
    class Interrupts(Reporter):
        def step(self, action):
            if action:
                time.sleep(0.5)  # until the caller has sent its orders, and only waits
                os.kill(caller, signal.SIGINT)
                while not (tmp_path / "heard").exists():
                    time.sleep(0.02)
            return super().step(action)

    caller = os.getpid()
    with load_batch(Interrupts, 2, **kind) as batch:
        batch.reset()
        pids = batch.get_info()["pid"].tolist()
        with pytest.raises(KeyboardInterrupt):
            batch.step(np.arange(2) == lane)
        (tmp_path / "heard").touch()
        assert batch.reset().observation.tolist() == [[0], [0]]
        assert batch.get_info()["pid"].tolist() == pids


def test_new_workers_get_the_seeds_options_and_attributes():
    with load_batch(partial(Reporter, "exit"), 4, **SHARED) as batch:
        batch.reset(), batch.set_attr("level", [1, 2, 3, 4]), batch.set_reset_options({"x": 1})
        with pytest.raises(RuntimeError, match=r"lanes 2 to 3: its worker died \(exit code 7\)"):
            batch.step([0, 0, 0, 1])
        batch.seed(5), batch.reset()
        info = batch.get_info()
        assert (info["seed"].tolist(), info["options"]["x"].tolist()) == ([5, 6, 7, 8], [1] * 4)
        assert batch.get_attr("level") == (1, 2, 3, 4)


def test_a_warning_comes_once_from_all_shares_and_a_lane_keeps_its_number():
    def make():
        return gymnasium.wrappers.TimeLimit(Reporter(), 5)

    with pytest.warns(BridgeWarning, match="above the limit of 5") as caught:
        batch = load_batch(make, 4, max_episode_steps=9, **SHARED)
    with batch:
        assert [warning.category for warning in caught].count(BridgeWarning) == 1
        batch.reset()
        batch.set_attr("trouble", "shape")
        with pytest.raises(ValueError, match="lane 3, observation: expected shape"):
            batch.step([0, 0, 0, 1])


@both_kinds
def test_a_failed_render_or_call_raises_as_in_serial_and_the_batch_goes_on(kind):
    with load_batch(Reporter, 2, step_timeout=1e7, **kind) as batch:
        batch.reset()
        with pytest.raises(NotImplementedError, match="Reporter has no render method"):
            batch.render()
        with pytest.raises(AttributeError, match="no_such"):
            batch.call("no_such")
        with pytest.raises(TypeError, match="pickle"):
            batch.set_attr("handle", (x for x in ()))
        assert batch.step([0, 0]).is_mid().all()


def saves(path, seconds):
    class Saves(Reporter):
        def close(self):
            time.sleep(seconds)
            print("closing", end="")
            path.touch()

    return Saves


def test_close_lets_an_env_finish_and_flush(tmp_path, capfd, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    batch = load_batch(saves(tmp_path / "saved", 6), 1, parallel=True)
    # If an earlier test changed a global, a first worker has made and closed an env already.
    capfd.readouterr()
    (tmp_path / "saved").unlink(missing_ok=True)
    batch.close()
    assert (tmp_path / "saved").exists() and capfd.readouterr().out == "closing"


def test_close_warns_if_it_must_kill(tmp_path):
    batch = load_batch(saves(tmp_path / "saved", 600), 1, parallel=True, step_timeout=5)
    with pytest.warns(BridgeWarning, match="lane 0: .*was killed"):
        batch.close()


def test_the_time_out_covers_sending():
    def make():
        env = Reporter()
        env.action_space = spaces.Box(0, 1, (1_000_000,))
        return env

    batch = load_batch(make, 1, parallel=True, step_timeout=3)
    batch.reset()
    os.kill(pid := int(batch.get_info()["pid"][0]), signal.SIGSTOP)
    with pytest.raises(TimeoutError, match="lane 0"):
        batch.step(np.zeros((1, 1_000_000), np.float32))
    assert not is_running(pid)


def test_an_idle_worker_sleeps():
    with load_batch(Reporter, 2, **SHARED) as batch:
        batch.reset()
        status = Path(f"/proc/{batch.get_info()['pid'][1]}/stat")

        def ticks():
            time.sleep(0.3)
            return status.read_text().rpartition(")")[2].split()[11:13]

        wait_until(lambda: ticks() == ticks() and status.read_text().split()[2] == "S")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


STUCK = """
import os, tfa_bridge
from support.envs import Reporter

class Stuck(Reporter):
    def step(self, action):
        print(os.getpid(), flush=True)
        sum(range(10**13))  # native code, which holds the interpreter's lock

batch = tfa_bridge.load_batch(Stuck, 1, parallel=True)
batch.reset(), batch.step([0])
"""


def test_a_worker_in_native_code_ends_with_its_killed_parent_and_leaves_no_file(tmp_path):
    command, environment = [sys.executable, "-c", STUCK], clean_environment(TMPDIR=str(tmp_path))
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        assert "/dev/shm" not in Path(f"/proc/{pid}/maps").read_text()
        parent.kill()
    try:
        wait_until(lambda: not is_running(pid))
    finally:
        if is_running(pid):
            os.kill(pid, signal.SIGKILL)
    assert not list(tmp_path.glob("tfa*"))


LATE_IMPORT = """
import gym, gymnasium, tfa_bridge

for library in (gym, gymnasium):
    library.register("Late-v0", entry_point=f"{library.__name__}.envs.classic_control:PendulumEnv")

    def make(name=library.__name__):
        return __import__(name).make("Late-v0")

    with tfa_bridge.load_batch(make, 1, parallel=True) as batch:
        print(batch.reset().observation.shape)
"""


def test_workers_know_an_id_when_the_factory_is_the_first_to_import_the_library():
    assert run_code(LATE_IMPORT).split("\n") == ["(1, 3)"] * 2
