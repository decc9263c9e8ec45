"""A check changes nothing but the env that it plays."""

import copyreg
import os
import random
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from checking import check, check_with_tf, codes
from support.envs import founding_env
from support.games import Relay
from support.native import Countdown


def state():
    classes = {
        (name, key): dict(vars(value))
        for name, module in list(sys.modules.items())
        if name.startswith(("tf_agents.trajectories", "tf_agents.environments", "tf_agents.specs"))
        for key, value in vars(module).items()
        if isinstance(value, type)
    }
    generators = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    process = list(sys.path), dict(copyreg.dispatch_table), list(warnings.filters), dict(os.environ)
    return classes, generators, process


def leaky_old_gym_env():
    """The checker copies an instance to tell a leak from chance."""
    import gym

    env = founding_env()
    env.dice, step = gym.utils.seeding.np_random(0)[0], env.step
    env.step = lambda action: (step(action)[0], np.random.default_rng().random(), True, {})
    return env


@pytest.mark.parametrize("make", [lambda: Relay, lambda: Countdown, leaky_old_gym_env])
def test_the_process_is_left_as_it_was(make):
    check_with_tf(Countdown, steps=1)  # which imports all that a check needs
    target, before = make(), state()
    check_with_tf(target, steps=100)
    assert state() == before


def test_nothing_is_patched_while_the_env_runs():
    from tf_agents.specs import array_spec

    samplers = set()

    class Watching(Countdown):
        def _step(self, action):
            samplers.add(array_spec.sample_bounded_spec)
            return super()._step(action)

    check_with_tf(Watching, steps=20)
    assert samplers == {array_spec.sample_bounded_spec}


@pytest.mark.parametrize("is_package", [False, True])
def test_files_with_one_name_do_not_meet(tmp_path, is_package):
    for folder, base in (("sound", "Walk"), ("faulty", "NanReward")):
        home = Path(tmp_path, folder, "rooms")
        home.mkdir(parents=True)
        if is_package:
            (home / "__init__.py").touch()
        (home / "parts.py").write_text(f"from support.faulty import {base} as Base")
        (home / "room.py").write_text(
            f"import warnings\nfrom {'.' * is_package}parts import Base as Env\n"
            "warnings.simplefilter('ignore')"
        )
    before = state()
    sound, faulty = (
        check(f"{tmp_path}/{folder}/rooms/room.py:Env", steps=200) for folder in ("sound", "faulty")
    )
    assert (codes(sound), codes(faulty)) == (set(), {("reward-invalid", "error")})
    assert not {"room", "rooms", "parts"} & sys.modules.keys() and state() == before
