"""An env that the bridge refuses to run does not pass the check, even without TensorFlow."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from checking import check, codes
from support import faulty, vectors
from support.envs import Scripted
from support.games import Relay
from support.unlearnable import Paid


def undeclared():
    env = vectors.Clocks(AutoresetMode.NEXT_STEP)
    env.metadata = {}
    return env


class PaysTheAbsent(Relay):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, {"runner_1": 1.0, **rewards}, *rest


class ResetsItself(Paid):
    def info(self):
        return {"final_obs": self.observe()} if self.t == self.horizon else {}


class TwoReadings(Paid):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.MultiDiscrete([2, 2])

    def move(self, action):
        self.x += int(action[0] - action[1])

    def info(self):
        return {"action_mask": np.int8([1, 0, 1, 1])}


REFUSED = {
    "late_start=True": ("api-invalid", partial(vectors.HandMadeVecEnv, [faulty.Walk] * 2)),
    "metadata['autoreset_mode']": ("api-invalid", undeclared),
    "keep it in `agents`": ("api-invalid", PaysTheAbsent),
    "out of the info": (
        "api-invalid",
        lambda: gymnasium.wrappers.ReshapeObservation(ResetsItself(), (2, 1)),
    ),
    "'parts' or 'joint'": ("mask-invalid", TwoReadings),
    "float(reward)": ("reward-invalid", partial(Scripted, reward=2**24 + 1)),
    "round and clip": (
        "obs-lossy-cast",
        partial(Scripted, spaces.Box(0, 255, (1,), np.uint8), observation=np.array([300])),
    ),
    "widen": ("obs-bounds", partial(Scripted, spaces.Discrete(3), observation=3)),
}


@pytest.mark.parametrize("fix", REFUSED)
def test_a_refusal_is_one_error_with_its_fix(fix):
    code, make = REFUSED[fix]
    (finding,) = [f for f in check(make, steps=200).findings if f.severity == "error"]
    assert finding.code == code and fix in finding.hint


def test_a_late_start_can_be_accepted():
    make = REFUSED["late_start=True"][1]
    assert check(make, steps=200, ignore="api-invalid:wrap_env").ok


@pytest.mark.parametrize("kind", [vectors.WithEnvs, vectors.WithEnvMethod])
def test_a_vec_env_whose_lanes_can_be_reset_alone_passes(kind):
    assert check(partial(kind, [faulty.Walk] * 2), steps=400).ok


def test_a_mask_whose_form_is_declared_passes():
    declared = type("Declared", (TwoReadings,), {"metadata": {"action_mask": "parts"}})
    assert not codes(check(declared, steps=200))


def test_a_games_mask_method_is_obeyed():
    class ByMethod(Relay):
        def _observe(self, acted):
            observations, infos = super()._observe(acted)
            return observations, {agent: {} for agent in infos}

        def action_masks(self, agent):
            return np.int8([1, 0, 1])

    assert not codes(check(ByMethod, steps=200))
