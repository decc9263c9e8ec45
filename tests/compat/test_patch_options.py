"""What `patch` and `run` switch on, where it reaches, and that `unpatch` takes all of it back."""

import copyreg
import importlib.util
import sys
import textwrap
import types
from multiprocessing import spawn

import numpy as np
import pytest

import tfa_bridge
from tfa_bridge import patch, unpatch
from tfa_bridge._cli import run as runner

import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import to_n_step_transition
from tf_agents.utils.tensor_normalizer import StreamingTensorNormalizer

from support.processes import run_python


def snapshot():
    found = {"finders": tuple(sys.meta_path), "pickling": tuple(copyreg.dispatch_table)}
    found["children"], found["is_tensor"] = spawn.get_preparation_data, tf.is_tensor
    found["calls"] = type(tf.function(print)).__call__
    for name, module in list(sys.modules.items()):
        if name.startswith(("tf_agents", "gym.", "tensorflow.python.data.ops.iterator_ops")):
            for key, value in vars(module).items():
                if isinstance(value, type):
                    found |= {(name, key, k): v for k, v in vars(value).items() if callable(v)}
                if key != "reverb" and not key.startswith("__"):
                    found[name, key] = id(value)
    return found


@pytest.mark.filterwarnings("ignore:fast=True")
def test_unpatch_undoes_every_option_in_any_order():
    def patch_all():
        patch(truncation=True), patch(suites=True), patch(fast=True), patch(fast=False)
        patch(fast=True)

    patch_all(), unpatch()  # so that every module is imported
    before = snapshot()
    patch_all()
    assert snapshot() != before
    unpatch()
    assert snapshot() == before


@pytest.mark.parametrize("options", [{"replay": "real"}, {"fast": "yes"}])
def test_a_wrong_option_is_refused_and_changes_nothing(options):
    finders = list(sys.meta_path)
    with pytest.raises(ValueError, match="expected"):
        patch(**options)
    assert sys.meta_path == finders


def test_the_name_of_a_reverb_that_is_imported_is_not_taken(monkeypatch):
    monkeypatch.setitem(sys.modules, "reverb", real := types.ModuleType("reverb"))
    with pytest.raises(RuntimeError, match="before importing Reverb"):
        patch(replay="embedded")
    with pytest.warns(UserWarning, match="already imported"), patch(fast=True):
        assert importlib.import_module("reverb") is real


@pytest.mark.parametrize(
    ("words", "own", "program"),
    [
        ("--replay embedded --fast a.py --fast", "--replay embedded --fast", ("a.py", False)),
        ("--replay=auto -m a --fast", "--replay=auto", ("a", True)),
        ("--no-fast -- -a.py --fast", "--no-fast", ("-a.py", False)),
    ],
)
def test_only_the_options_before_the_program_are_ours(words, own, program):
    assert runner.split(words.split()) == (own.split(), (*program, ["--fast"]))


def test_dqn_trains_while_tensorflow_checks_for_nan():
    env = tfa_bridge.to_tf_env(tfa_bridge.load("CartPole-v1"))
    network = QNetwork(env.observation_spec(), env.action_spec())
    agent = DqnAgent(env.time_step_spec(), env.action_spec(), network, tf.keras.optimizers.Adam())
    batch = tensor_spec.zero_spec_nest(agent.collect_data_spec, outer_dims=[4, 2])
    with patch():
        tf.debugging.enable_check_numerics()
        try:
            assert np.isfinite(
                [agent.train(batch).loss, tf.function(agent.train)(batch).loss]
            ).all()
        finally:
            tf.debugging.disable_check_numerics()
        assert np.isnan(to_n_step_transition(batch, 0.9).time_step.reward).all()  # as in stock


def test_adapt_leaves_other_normalisers_as_they_are():
    def normalised():
        normalizer = StreamingTensorNormalizer(tf.TensorSpec([], tf.int32))
        normalizer.update(values := tf.constant([0, 100, 200]))
        return normalizer.normalize(values).numpy().tolist()

    stock = normalised()
    tfa_bridge.adapt(tfa_bridge.load("Blackjack-v1"), "ppo", flatten=False)
    assert normalised() == stock == [-1, 0, 1]


@pytest.mark.slow
def test_the_options_of_run_reach_every_kind_of_child(tmp_path):
    code = """
        import multiprocessing, sys

        def report(methods):
            from tfa_bridge import _patching as patches
            print(patches._options.embedded, patches._options.fast, flush=True)
            if methods:
                context = multiprocessing.get_context(methods[0])
                child = context.Process(None, report, args=[methods[1:]])
                child.start(), child.join()
                return
            assert "tensorflow" not in sys.modules
            import reverb.rate_limiters
            from tf_agents.environments import ParallelPyEnvironment, suite_gym
            from tf_agents.replay_buffers import reverb_utils
            from tf_agents.system import multiprocessing as system
            assert reverb_utils.reverb.rate_limiters is reverb.rate_limiters
            multiprocessing.set_start_method("fork", force=True)
            # Only the bridge's suite takes `info_keys`, and nothing has called handle_main.
            make = lambda: suite_gym.load("CartPole-v1", info_keys=())
            with ParallelPyEnvironment([make]) as env:
                print(reverb.rate_limiters.__name__, env.reset().step_type)
            system.enable_interactive_mode()
            import tfa_bridge
            tfa_bridge.unpatch()
            ours = [f for f in sys.meta_path if "tfa_bridge._patches" in type(f).__module__]
            print(ours, "reverb" in sys.modules, type(reverb_utils.reverb).__name__)

        if __name__ == "__main__":
            report(["forkserver", "spawn"])
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(code))
    command = "-m", "tfa_bridge", "run", "--replay", "embedded", "--no-fast", "main.py"
    result = run_python(*command, cwd=tmp_path)
    assert result.stdout.splitlines() == [
        *["True False"] * 3,
        "tfa_bridge._replay.reverb.rate_limiters [0]",
        "[] False LazyLoader",
    ], result.stderr
