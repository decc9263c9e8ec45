"""Jobs on this Python that share a real Reverb server, which runs on REVERB_PYTHON."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from tfa_bridge._replay import reverb

from support.processes import TESTS, clean_environment
from support.real_reverb import free_port, reverb_python

pytestmark = pytest.mark.slow


class Jobs:
    def __init__(self, stack, folder):
        self._stack, self._folder, self._processes = stack, folder, {}

    def start(self, name, python, *arguments):
        log = self._stack.enter_context((self._folder / name).open("w"))
        command = [python, "-m", "tfa_bridge", "run", *arguments]
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=clean_environment(), cwd=self._folder
        )
        self._processes[name] = self._stack.enter_context(process)
        self._stack.callback(process.kill)

    def log(self, name):
        return (self._folder / name).read_text()

    def finish(self, *names):
        deadline = time.monotonic() + 280
        while any(self._processes[name].poll() is None for name in names):
            time.sleep(0.1)
            for name, process in self._processes.items():
                assert not process.poll() and time.monotonic() < deadline, self.log(name)[-3000:]


@pytest.fixture
def jobs(tmp_path):
    with ExitStack() as stack:
        yield Jobs(stack, tmp_path)


def test_a_collector_and_a_learner_without_reverb_share_a_real_server(jobs, tmp_path):
    if reverb_python() == sys.executable:
        pytest.skip("test_examples.py runs these jobs where this Python has Reverb")
    address = f"localhost:{free_port()}"
    example = TESTS.parent / "examples" / "reverb_training.py", f"--address={address}"
    jobs.start("server", reverb_python(), *example, "server")
    for role in "collector", "learner":
        jobs.start(role, sys.executable, "--replay=embedded", *example, role, "--train-steps=100")
    jobs.finish("collector", "learner")
    assert "train step 100: loss" in jobs.log("learner")
    assert (tmp_path / "runs" / "cartpole" / "policy" / "saved_model.pb").exists()
    physics = gymnasium.make("CartPole-v1").unwrapped
    for sample in reverb.Client(address).sample("experience", 300, emit_timesteps=False):
        _, observations, actions, *_ = sample.data
        physics.reset()
        physics.state = observations[0]
        np.testing.assert_allclose(physics.step(int(actions[0]))[0], observations[1], atol=1e-5)


def test_tf_agents_distributed_sac_example(jobs, tmp_path):
    """It is in TF-Agents' repository, and the wheel leaves it out."""
    if "TF_AGENTS_SOURCE" not in os.environ:
        pytest.skip("TF_AGENTS_SOURCE does not name a checkout of tensorflow/agents")
    scripts = Path(
        os.environ["TF_AGENTS_SOURCE"], "tf_agents/experimental/distributed/examples/sac"
    )
    port, root = free_port(), f"--root_dir={tmp_path / 'run'}"
    shared = [root, "--env_name=HalfCheetah-v5"]
    for use in "replay_buffer", "variable_container":
        shared.append(f"--{use}_server_address=localhost:{port}")
    budgets = {
        "train": ["num_iterations=20", "batch_size=8"],
        "collect": ["initial_collect_steps=50", "max_train_steps=20"],
    }
    jobs.start("server", reverb_python(), scripts / "sac_reverb_server.py", root, f"--port={port}")
    for job, budget in budgets.items():
        bindings = [f"--gin_bindings={job}.{binding}" for binding in budget]
        script = scripts / f"sac_{job}.py"
        jobs.start(job, sys.executable, "--replay", "embedded", script, *shared, *bindings)
    jobs.finish("train", "collect")
    tables = reverb.Client(f"localhost:{port}").server_info()
    assert tables["experience"].current_size >= 49
    assert tables["experience"].rate_limiter_info.sample_stats.completed >= 20 * 8
    assert tables["variables"].rate_limiter_info.insert_stats.completed == 21
