"""A good run prints only what the bridge and the user's program have to say."""

import importlib.util
import io
import shutil
from pathlib import Path

import pytest

from tfa_bridge._install.native_logs import sift
from tfa_bridge._install.quiet import is_about_an_old_name

from support.processes import run_python

PROGRAM = """
import gym, tensorflow as tf
from tf_agents.environments import TFPyEnvironment, suite_gym
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.utils.value_ops import discounted_return

env = TFPyEnvironment(suite_gym.load("CartPole-v1"))
tf.function(RandomTFPolicy(env.time_step_spec(), env.action_spec()).action)(env.reset())
discounted_return(tf.ones(3), tf.ones(3), provide_all_returns=False)
exec("env is ()")
"""


@pytest.fixture(scope="module")
def run_uncompiled(tmp_path_factory):
    """Runs the command on a copy of TF-Agents that has no .pyc files."""
    folder = tmp_path_factory.mktemp("uncompiled")
    home = Path(importlib.util.find_spec("tf_agents").origin).parent
    shutil.copytree(home, folder / home.name, ignore=shutil.ignore_patterns("*.pyc", "*_test.py"))
    (folder / "main.py").write_text(PROGRAM)
    return lambda *words: run_python("-B", "-m", "tfa_bridge", *words, cwd=folder, paths=[folder])


@pytest.mark.slow
def test_run_shows_only_the_programs_own_warning(run_uncompiled):
    result = run_uncompiled("run", "main.py")
    assert result.returncode == 0 and len(result.stderr.splitlines()) == 1, result.stderr
    assert result.stderr.startswith("<string>:1: SyntaxWarning")


@pytest.mark.slow
def test_train_shows_only_its_title_and_its_progress(run_uncompiled):
    result = run_uncompiled("train", "CartPole-v1", "--steps=64", "--set=rollout=8")
    title, *rest = filter(None, result.stderr.splitlines())
    assert result.returncode == 0 and title.startswith("Training ppo"), result.stderr
    assert [line for line in rest if "steps/s]" not in line and "steps/s," not in line] == []


def test_a_real_native_warning_is_passed_on():
    harmless = b"E0000 cuda.cc:57] failed call to cuInit: CUDA error: UNKNOWN ERROR (303)\n"
    real = b"E0000 cuda.cc:57] failed call to cuInit: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH\n"
    trace = b"=== Source Location Trace: === \nxla/cuda_status.cc:50\n\n"
    sift(io.BytesIO(harmless + trace + real + trace + b"no newline"), output := io.BytesIO())
    assert output.getvalue() == real + trace + b"no newline"


def test_an_old_name_is_a_false_alarm_only_in_a_library():
    text = r"From C:\{}\types.py:114: The name tf.train.Optimizer is deprecated."
    assert is_about_an_old_name(text.format("tf_agents"))
    assert not is_about_an_old_name(text.format("my_project"))
