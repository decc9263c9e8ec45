"""But for `patch` and `unpatch`, no public call changes anything outside what it returns."""

import copy
import copyreg
import inspect
import os
import pickle
import random
import sys
import warnings

import gym
import gymnasium
import numpy as np
import pytest

import tfa_bridge

from tf_agents.networks.q_network import QNetwork
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.q_policy import QPolicy

from support.games import Relay

CACHES = ("__slotnames__", "__annotations__")  # which Python adds to a class when it reads them


def snapshot():
    """Each attribute of TF-Agents' and the Gyms' modules and classes, and the process's state."""
    state = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("tf_agents", "gym", "gymnasium"):
            for key, value in list(vars(module).items()):
                if not key.startswith("__") and not inspect.ismodule(value):
                    state[name, key] = id(value)
                if isinstance(value, type) and value.__module__ == name:
                    own = {k: id(v) for k, v in vars(value).items() if k not in CACHES}
                    state[name, key, "class"] = own
    return state | {
        "sys.path": list(sys.path),
        "sys.meta_path": list(sys.meta_path),
        "copyreg": dict(copyreg.dispatch_table),
        "warning filters": list(warnings.filters),
        "environment": dict(os.environ),
        "random": (random.getstate(), np.random.get_state()[1].tobytes()),
    }


def changes(before):
    after = snapshot()
    modules = {key[0] for key in before}
    is_new_module = lambda key: isinstance(key, tuple) and key[0] not in modules  # noqa: E731
    return [k for k in before | after if before.get(k) != after.get(k) and not is_new_module(k)]


def game():
    return tfa_bridge.wrap_env(Relay(), info_keys="action_mask")


def old_env():
    env = tfa_bridge.suite_gym.load("CartPole-v1")
    env.seed(0), env.reset()
    return env


def policy_and_env():
    env = tfa_bridge.to_tf_env(tfa_bridge.adapt(game(), "dqn"))
    splitter = tfa_bridge.mask_splitter
    network = QNetwork(splitter(env.observation_spec())[0], env.action_spec())
    policy = QPolicy(
        env.time_step_spec(),
        env.action_spec(),
        network,
        observation_and_action_constraint_splitter=splitter,
    )
    return GreedyPolicy(policy), env


SPEC, RNG = tfa_bridge.spec_from_gym_space(gym.spaces.Discrete(2)), np.random.default_rng(0)
EPISODE = {"observations": [0, 1], "actions": [2], "rewards": [0]}
EPISODE |= {"terminations": [False], "truncations": [False]}
CALLS = {
    "adapt": lambda: [tfa_bridge.adapt(game(), x, flatten=False, stack=2) for x in ("dqn", "ppo")],
    "check_env": lambda: [tfa_bridge.check_env(x, steps=50) for x in (Relay, game(), old_env())],
    "evaluate": lambda: tfa_bridge.evaluate(*policy_and_env(), episodes=3, seed=0),
    "export_policy": lambda: tfa_bridge.export_policy(*policy_and_env(), "policy"),
    "load": lambda: [(env := tfa_bridge.load("CartPole-v1")).reset(), env.render()],
    "load_batch": lambda: tfa_bridge.load_batch(Relay, 2, workers=2).close(),
    "load_episodes": lambda: [
        *tfa_bridge.load_episodes([EPISODE], tfa_bridge.load("FrozenLake-v1"))
    ],
    "load_run": lambda: [CALLS["train"](), tfa_bridge.load_run("run", Relay).evaluate(3)],
    "mask_splitter": lambda: tfa_bridge.mask_splitter(game().observation_spec()),
    "patch": lambda: tfa_bridge.patch(suites=True).__exit__(),
    "register_space": lambda: tfa_bridge.register_space(type("Own", (), {}), lambda space: None),
    "sample_bounded_spec": lambda: tfa_bridge.sample_bounded_spec(SPEC, RNG),
    "sample_spec_nest": lambda: tfa_bridge.sample_spec_nest([SPEC], RNG),
    "spec_from_gym_space": lambda: tfa_bridge.spec_from_gym_space(gymnasium.spaces.Text(3)),
    "to_gymnasium": lambda: tfa_bridge.to_gymnasium(old_env()).reset(seed=0),
    "to_tf_env": lambda: tfa_bridge.to_tf_env(game()),
    "train": lambda: tfa_bridge.train(Relay, steps=20, folder="run", settings={"xla": False}),
    "unpatch": tfa_bridge.unpatch,
    "validate_py_environment": lambda: tfa_bridge.validate_py_environment(
        game(), 3, tfa_bridge.mask_splitter, seed=0
    ),
    "with_preprocessing": lambda: tfa_bridge.with_preprocessing(QNetwork),
    "wrap_env": game,
    "copies": lambda: (copy.deepcopy(old_env()), pickle.dumps(old_env()), old_env().get_state()),
}


def test_every_public_function_is_tried():
    functions = {n for n in tfa_bridge.__all__ if inspect.isfunction(getattr(tfa_bridge, n))}
    assert functions <= set(CALLS)


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_a_call_leaves_the_process_as_it_was(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tfa_bridge.patch(suites=True):  # other libraries' imports set filters
        old_env()
    if name not in ("train", "load_run"):  # which refuse stock's learners
        tfa_bridge.unpatch()
    before = snapshot()
    CALLS[name]()
    assert changes(before) == []
