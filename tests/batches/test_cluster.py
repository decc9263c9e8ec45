"""`cluster="ray"`, on real Ray: the results of one process, and what a lost worker costs."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import gymnasium
import numpy as np
import pytest

from tfa_bridge import load_batch, train

from support.envs import Reporter
from support.fragile import Fragile
from support.lessons import Doors
from support.processes import clean_environment, is_running
from support.values import assert_same

ray = pytest.importorskip("ray")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning")]
ON_RAY = {"workers": 2, "cluster": "ray"}
SMALL = {"layers": [8], "batch_size": 8, "xla": False, "eval_every": 0, "log_every": 20}
quick = partial(train, seed=0, progress=False, lanes=4)


@pytest.fixture(scope="module")
def cluster():
    """A session of the program's own, with room for two workers."""
    from tfa_bridge._batches import ray_actors

    ray_actors._start(is_local=True, cpus=2)
    yield
    ray.shutdown()


def gone(pids):
    deadline = time.monotonic() + 20
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return not any(map(is_running, pids))


def test_a_batch_equals_the_serial_one_and_leaves_the_programs_session_running(cluster):
    class Local(Doors):  # as in a notebook, it has no module to be imported from
        def render(self):
            return np.full((2, 2, 3), self.locked, np.uint8)

    gymnasium.register("LocalDoors-v0", Local, kwargs={"mask": "method"})
    options = {"seed": 5, "info_keys": ["action_mask"]}
    serial, batch = load_batch(partial(Local, "method"), 3, **options), None
    try:
        batch = load_batch("LocalDoors-v0", 3, cluster="ray", **options)
    finally:
        del gymnasium.registry["LocalDoors-v0"]
    with batch:
        steps = [env.reset() for env in (batch, serial)]
        for _ in range(12):
            steps = [
                env.step(steps[1].observation["action_mask"].argmax(1)) for env in (batch, serial)
            ]
            assert_same(
                *(
                    (x, y.get_info(), y.render())
                    for x, y in zip(steps, (batch, serial), strict=True)
                )
            )
        assert batch.get_attr("locked") == serial.call("locked")
        assert ray.available_resources().get("CPU", 0) == 0  # a worker for each CPU
    assert ray.is_initialized()


def test_an_exception_and_a_death_name_their_lanes_and_a_reset_mends_both(cluster):
    with load_batch(partial(Reporter, "raise"), 4, **ON_RAY) as batch:
        batch.reset()
        pids = {*batch.get_info()["pid"].tolist()}
        assert len(pids - {os.getpid()}) == 2 and not batch.get_info()["has_tf"].any()
        with pytest.raises(ZeroDivisionError) as caught:
            batch.step([0, 0, 0, 1])
        assert "lanes 2 to 3" in str(caught.value.__cause__) and "envs.py" in str(
            caught.value.__cause__
        )
        batch.reset()
        os.kill(batch.get_info()["pid"][0], signal.SIGKILL)
        with pytest.raises(RuntimeError, match="lanes 0 to 1: its worker died"):
            batch.step([0] * 4)
        batch.reset()
        pids |= {*batch.get_info()["pid"].tolist()}
        assert batch.step([0] * 4).is_mid().all()
    assert len(pids) == 4 and gone(pids)


def test_too_many_workers_are_an_error_in_the_stated_time(cluster, monkeypatch):
    monkeypatch.setattr("tfa_bridge._batches.cluster._LEAST_WAIT", 5)
    with pytest.raises(RuntimeError, match=r"in 5 s, .* room for \d of 3. .* of its 2 CPUs"):
        load_batch(Reporter, 3, workers=3, cluster="ray", step_timeout=1)


def test_self_play_equals_that_in_one_process(cluster):
    from support.turns import Nim

    go = partial(quick, Nim, "ppo", steps=100, settings=SMALL | {"rollout": 4, "epochs": 1})

    def has_no_tensorflow(run):
        lanes = run.env._stepper.lanes
        assert not any(lanes.visit(lambda _: "tensorflow" in sys.modules, [()] * 4))

    np.testing.assert_equal(go(callback=has_no_tensorflow, **ON_RAY).history, go().history)


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_train_replaces_a_worker_and_no_transition_spans_the_gap(
    cluster, agent, tmp_path, monkeypatch, caplog
):
    from tfa_bridge._training.updater import Updater

    def doom(run):
        run.env.set_attr("fatal", [None, None, None, 7])
        assert not any(run.env.call("has_tf"))

    batches, update, lives = [], Updater.update, tmp_path / "lives"
    monkeypatch.setattr(
        Updater, "update", lambda self, x: batches.append(x.steps) or update(self, x)
    )
    own = {"rollout": 12, "epochs": 2} if agent == "ppo" else {"learning_starts": 40, "n_step": 3}
    lives.write_text("x" if agent == "ppo" else "xxxx")
    options = {"settings": SMALL | own | {"checkpoint_every": 20}, "normalize": False, **ON_RAY}
    go = partial(quick, partial(Fragile, lives), agent, steps=200, callback=doom, **options)
    if agent == "ppo":
        run = go()
        assert run.history["lost_episodes"].sum() == 2 and run.history["episodes"][-1] == 0
    else:  # the attribute reaches each new worker too
        with pytest.raises(
            RuntimeError, match=r"(?s)lanes 2 to 3: .* lost 3 times.*step 80 is kept"
        ):
            go(folder=tmp_path / "run")
    assert "lanes 2 to 3: its worker has died" in caplog.text
    kind, following, stair, reward, discount = (
        np.concatenate([np.reshape(column, (-1, x.reward.shape[-1])) for column in columns])
        for x in batches[:1]
        for columns in zip(
            *((y[0], y.next_step_type, y.observation[0], y.reward, y.discount) for y in batches),
            strict=True,
        )
    )
    played = kind != 2
    assert (reward[played] == stair[played] + 1).all() and (discount[played] == 1).all()
    # It timed out at the last stair that was seen. PPO ends each rollout in that way too.
    timed_out = played & (following == 2)
    assert 6 in stair[timed_out] and (agent == "ppo" or {*stair[timed_out]} == {6})
    assert (kind[:, 1:] == following[:, :-1]).all() and stair.max() > 15


def test_a_script_gets_a_local_ray_on_loopback_that_ends_with_its_batch_or_its_driver():
    psutil = pytest.importorskip("psutil")
    code = """if True:
        import os, signal, gymnasium, tfa_bridge
        from support.envs import Reporter
        class Mine(Reporter):
            level = lambda self: os.environ["LEVEL"]
        gymnasium.register("Mine-v0", "__main__:Mine")
        handler = signal.getsignal(signal.SIGTERM)
        for os.environ["LEVEL"] in "12":
            with tfa_bridge.load_batch("Mine-v0", 1, cluster="ray") as batch:
                assert batch.call("level") == (os.environ["LEVEL"],)
                assert "RAY_USAGE_STATS_ENABLED" not in os.environ
                print(signal.getsignal(signal.SIGTERM) == handler, flush=True), input()
            print("closed", flush=True), input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {k: v for k, v in clean_environment().items() if not k.startswith("RAY")}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as script:
        try:
            for is_killed in False, True:
                assert script.stdout.readline() == "True\n"
                family = [driver := psutil.Process(script.pid), *driver.children(recursive=True)]
                names = {x.pid: x.name() for x in family[1:]}
                sockets = [x for p in family if is_running(p.pid) for x in p.net_connections()]
                listening = {x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN}
                assert {x.removeprefix("::ffff:") for x in listening} == {"127.0.0.1"}
                if is_killed:
                    script.kill()
                else:
                    print(file=script.stdin, flush=True)
                    assert script.stdout.readline() == "closed\n"
                # After a kill, Ray's two helper agents take another minute.
                assert gone(
                    [pid for pid, name in names.items() if not (is_killed and "Agent" in name)]
                )
                if not is_killed:
                    print(file=script.stdin, flush=True)
        finally:
            script.kill()
