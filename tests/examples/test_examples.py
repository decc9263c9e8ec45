import runpy
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import gymnasium
import numpy as np
import pytest

from tfa_bridge import load_batch

import tensorflow as tf

from support.processes import TESTS, clean_environment
from support.taxi import RefusesMaskedActions

pytestmark = pytest.mark.slow

EXAMPLES = TESTS.parent / "examples"


def test_the_ppo_recipe_never_takes_a_masked_action():
    batch = load_batch(
        "Taxi",
        4,
        seed=0,
        gym_env_wrappers=[RefusesMaskedActions],
        info_keys=["action_mask"],
        max_episode_steps=12,
    )
    losses = runpy.run_path(str(EXAMPLES / "masked_ppo.py"))["train"](batch, rounds=3, length=30)
    assert np.isfinite(losses).all() and len(set(losses)) == 3


def wait_until(condition, *processes):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline and all(p.poll() is None for p in processes)
        time.sleep(0.1)


def test_reverb_training_survives_a_killed_collector_and_never_mixes_lanes(tmp_path):
    reverb = pytest.importorskip("reverb")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def says(name, text):
        return lambda: text in (tmp_path / name).read_text()

    with ExitStack() as stack:

        def start(name, *arguments):
            log = stack.enter_context((tmp_path / name).open("w"))
            command = [
                sys.executable,
                EXAMPLES / "reverb_training.py",
                *arguments,
                "--address",
                address,
            ]
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=clean_environment(), cwd=tmp_path
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        server = start("server", "server")
        victim, survivor = (start(f"collector{n}", "collector", f"--number={n}") for n in (0, 1))
        learner = start("learner", "learner", "--train-steps=600")
        for name in ("collector0", "collector1"):
            wait_until(says(name, "mean return"), server, victim, survivor, learner)
        client = reverb.Client(address)
        victim.kill()
        victim.wait()
        size_at_kill = client.server_info()["experience"].current_size
        assert learner.wait(240) == 0 and survivor.wait(120) == 0
        assert client.server_info()["experience"].current_size > size_at_kill
        items = [sample.data for sample in client.sample("experience", 1000, emit_timesteps=False)]

    assert tf.saved_model.load(str(tmp_path / "runs" / "cartpole" / "policy")).action
    physics = gymnasium.make("CartPole-v1").unwrapped
    for step_types, observations, actions, *_ in items:
        physics.reset()
        physics.state = observations[0]
        assert step_types[0] != 2
        np.testing.assert_allclose(physics.step(int(actions[0]))[0], observations[1], atol=1e-5)
