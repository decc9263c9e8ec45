"""A mask is matched to the action's parts by key and size, or refused."""

import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import adapt, wrap_env

from support.envs import Scripted

UNSORTED = spaces.Dict([("move", spaces.Discrete(3)), ("fire", spaces.Discrete(2))])
EQUAL = spaces.Dict([("move", spaces.Discrete(3)), ("fire", spaces.Discrete(3))])
TWO_BY_TWO = spaces.MultiDiscrete([2, 2])


def raw(actions, mask, form=None, **results):
    env = Scripted(None, actions, info={"action_mask": mask}, **results)
    env.metadata = {"action_mask": form} if form else {}
    return env


def allowed(env):
    env = adapt(env, "dqn")
    indices = np.flatnonzero(env.reset().observation["action_mask"])
    actions = [env.to_env_action(i) for i in indices]
    return [
        [int(a["move"]), int(a["fire"])] if isinstance(a, dict) else a.tolist() for a in actions
    ]


def in_info(*arguments):
    return wrap_env(raw(*arguments), info_keys="action_mask")


@pytest.mark.parametrize(
    ("actions", "mask", "form", "expected"),
    [
        (UNSORTED, ([1, 0, 0], [0, 1]), None, [[0, 1]]),
        (UNSORTED, ([0, 1], [1, 0, 0]), None, [[0, 1]]),
        (EQUAL, {"move": [1, 0, 0], "fire": [0, 1, 0]}, None, [[0, 1]]),
        (UNSORTED, {"move": [0, 0, 1], "fire": None}, None, [[2, 0], [2, 1]]),
        (EQUAL, ([0, 1, 0], [1, 0, 0]), "parts", [[0, 1]]),
        (TWO_BY_TWO, ([0, 1], [1, 0]), None, [[1, 0]]),
        (TWO_BY_TWO, np.int8([[0, 1], [1, 0]]), "joint", [[0, 1], [1, 0]]),
        (TWO_BY_TWO, np.int8([[0, 1], [1, 0]]), "parts", [[1, 0]]),
        (TWO_BY_TWO, [0, 1, 1, 0], "parts", [[1, 0]]),
        (TWO_BY_TWO, [0, 1, 1, 0], "joint", [[0, 1], [1, 0]]),
        (TWO_BY_TWO, [[0, 1], [1, 0]], "parts", [[1, 0]]),
        (TWO_BY_TWO, [[0, 1], [1, 0]], "joint", [[0, 1], [1, 0]]),
        (UNSORTED, np.int8([[0, 0, 0], [0, 0, 1]]), None, [[2, 1]]),
        (UNSORTED, [0, 1, 0, 0, 0, 0], "joint", [[1, 0]]),
        (spaces.MultiDiscrete([2, 3]), [[0, 0, 1], [1, 0, 0]], None, [[0, 2], [1, 0]]),
    ],
)
def test_each_form_allows_just_its_actions(actions, mask, form, expected):
    assert allowed(in_info(actions, mask, form)) == expected
    assert allowed(wrap_env(raw(actions, mask, form))) == expected


@pytest.mark.parametrize(
    ("actions", "mask"),
    [
        (TWO_BY_TWO, [0, 1, 1, 0]),
        (TWO_BY_TWO, [[0, 1], [1, 0]]),
        (TWO_BY_TWO, np.eye(2)),
        (spaces.MultiDiscrete([1, 2, 3]), [1] * 6),
        (EQUAL, ([1, 0, 0], [0, 1, 0])),
        (EQUAL, np.eye(3)),
        (UNSORTED, [1, 0, 0, 0, 1]),
        (UNSORTED, [1, 0, 0, 0, 0, 1]),
    ],
)
def test_a_form_with_two_readings_is_refused(actions, mask):
    for wrap in (in_info, lambda *arguments: wrap_env(raw(*arguments))):
        with pytest.raises(ValueError, match=r"one reading.*metadata\['action_mask'\]"):
            allowed(wrap(actions, mask))


@pytest.mark.parametrize(
    ("actions", "mask"),
    [
        (spaces.MultiDiscrete([2, 3]), ([1, 0, 0], [0, 1])),
        (UNSORTED, {"move": [1, 0], "fire": [0, 1, 1]}),
        (UNSORTED, {"move": [1, 0, 0]}),
        (TWO_BY_TWO, {"a": [1, 0], "b": [1, 0]}),
    ],
)
def test_masks_that_fit_no_part_are_refused(actions, mask):
    with pytest.raises(ValueError, match="action_mask"):
        in_info(actions, mask)


def test_nested_masks_in_the_observation_are_features_only_when_they_are_declined():
    def make(form):
        masks = spaces.Dict(move=spaces.MultiBinary(3), fire=spaces.MultiBinary(2))
        env = raw(UNSORTED, None, form)
        env.observation_space = spaces.Dict(x=spaces.Box(0, 1, (1,)), action_mask=masks)
        masks = {"move": np.int8([1, 0, 0]), "fire": np.int8([0, 1])}
        env.results["observation"] = {"x": np.float32([1]), "action_mask": masks}
        return wrap_env(env)

    assert adapt(make(None), "dqn", mask=False).reset().observation.tolist() == [0, 1, 1, 0, 0, 1]
    assert allowed(make(None)) == allowed(make("parts")) == [[0, 1]]
