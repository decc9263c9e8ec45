"""An env that refuses masked actions is sound, however it gives its mask and is wrapped."""

from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tfa_bridge import load_batch, to_tf_env, wrap_env

from tf_agents.environments import BatchedPyEnvironment

from checking import check_with_tf, codes
from support.games import Relay
from support.masked import Corridor


def vector(kind, mode):
    return lambda make: kind([make] * 2, autoreset_mode=mode)


FORMS = {
    "bare": lambda make: make(),
    "next step": vector(SyncVectorEnv, "NextStep"),
    "same step": vector(SyncVectorEnv, "SameStep"),
    "disabled": vector(SyncVectorEnv, "Disabled"),
    "async": vector(AsyncVectorEnv, "NextStep"),
    "wrapped": lambda make: wrap_env(make()),
    "wrapped vector": lambda make: wrap_env(SyncVectorEnv([make] * 2)),
    "batch": lambda make: load_batch(make, 2),
    "stock batch": lambda make: BatchedPyEnvironment([wrap_env(make()), wrap_env(make())], False),
    "tf": lambda make: to_tf_env(make()),
    "tf batch": lambda make: to_tf_env(load_batch(make, 2)),
}


@pytest.mark.parametrize("place", ["observation", "info", "method"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_checker_takes_no_masked_action(form, place):
    report = check_with_tf(lambda: form(partial(Corridor, place)), steps=80)
    assert not codes(report), report
    assert "mask-invalid" in report.coverage.checks


def test_a_games_changing_masks_hold_under_tensorflow_too():
    class Turns(Relay):
        def _observe(self, acted):
            observations, infos = super()._observe(acted)
            mask = np.int8([self.t % 2, 0, 1 - self.t % 2])
            return observations, {agent: {"action_mask": mask} for agent in infos}

        def step(self, actions):
            assert set(actions.values()) == {0 if self.t % 2 else 2}
            return super().step(actions)

    report = check_with_tf(Turns, steps=80)
    assert not codes(report), report
