"""Arguments are compared by value."""

import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from tfa_bridge._training.fingerprints import fingerprint

from support.lessons import Stairs


class Plain:
    """Its repr has an address, and none of its contents."""

    def __init__(self, value):
        self.value, self.itself, self.lock = value, self, threading.Lock()

    def method(self):
        return self.value


@dataclass(slots=True)
class Slotted:
    value: object


def maze(wall):
    cells = np.zeros((200, 200))
    cells[100, 100] = wall
    return cells


def played(env):
    env.reset()
    return env


def compiled(n, file, line):
    return eval(compile("\n" * line + f"lambda x: [x * {n} for _ in x]", file, "eval"))


MAKERS = {
    "a large array": maze,
    "a view": lambda n: maze(n).T,
    "a long list": lambda n: [0] * 500 + [n] + [0] * 500,
    "an array of objects": lambda n: np.array([Plain(n)]),
    "an object": Plain,
    "slots": lambda n: Slotted({"deep": {n}}),
    "a bound method": lambda n: Plain(n).method,
    "a closure": lambda n: lambda: n,
    "a default": lambda n: lambda x=n: x,
    "a function's code": lambda n: compiled(n, "cell", 0),
    "an operator": lambda n: (lambda x: +x) if n == 1 else (lambda x: -x),
    "a partial": lambda n: partial(max, n),
    "a library's function": lambda n: np.sin if n == 1 else np.cos,
    "a class": lambda n: Plain if n == 1 else Slotted,
    "a path": lambda n: Path(str(n)),
    "a generator": np.random.default_rng,
    "a space": lambda n: gymnasium.spaces.Box(0, n, (2,)),
    "an env": lambda n: played(gymnasium.make("Pendulum-v1", g=n)),
    "a wrapper": lambda n: gymnasium.wrappers.ClipReward(Stairs(), 0, n),
    "a vector env": lambda n: gymnasium.vector.SyncVectorEnv([partial(Stairs, n)]),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_equal_values_have_one_short_fingerprint_and_others_another(make):
    first, same, other = make(1), make(1), make(2)
    assert fingerprint(first) == fingerprint(same) != fingerprint(other)
    assert len(fingerprint(first)) <= 120


def test_the_spelling_of_a_value_and_the_place_of_a_function_do_not_count():
    assert fingerprint({"a": (1.0, np.int8(2)), "b": None}) == fingerprint({"b": None, "a": [1, 2]})
    assert fingerprint(compiled(1, "one.py", 0)) == fingerprint(compiled(1, "other.py", 9))


@pytest.mark.slow
def test_another_process_gives_the_same_fingerprint():
    value = "[set('abcdefgh'), object(), lambda x: x in {'a', 'b', 'c', 'd'}]"
    code = f"from tfa_bridge._training.fingerprints import fingerprint as f; print(f({value}))"
    there = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert there.stdout.strip() == fingerprint(eval(value))
