"""No value changes in silence on its way in or out."""

import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import adapt, load_batch, to_tf_env, wrap_env

from support.envs import Scripted

BIG = 2**63 + 1
WIDE = spaces.Box(0, 2**64 - 1, (2,), np.uint64)


@pytest.mark.parametrize(
    "value", [[BIG, 1], (BIG, 1.0), [np.uint64(BIG), np.int64(1)], np.array([BIG, 1], object)]
)
def test_large_integers_stay_exact_in_both_directions(value):
    raw = Scripted(WIDE, WIDE, observation=value)
    env = wrap_env(raw)
    assert env.reset().observation.tolist() == [BIG, 1]
    env.step(value)
    assert raw.actions[0].tolist() == [BIG, 1]


@pytest.mark.parametrize("size", [1, 100])
def test_a_large_integer_that_a_float_space_rounds_is_reported(size):
    space = spaces.Box(0, np.inf, (size,), np.float64)
    assert wrap_env(Scripted(space, observation=[2**60] * size)).reset()[3][0] == 2**60
    with pytest.warns(UserWarning, match=f"changed {2**60 + 1}"):
        wrap_env(Scripted(space, observation=[2**60 + 1] * size)).reset()


@pytest.mark.parametrize("values", [[BIG, 1], [2**60 + 1, 0.5], [2**70, -1]])
def test_large_integers_stay_exact_in_a_batchs_info(values):
    remaining = iter(values)
    batch = load_batch(lambda: Scripted(info={"id": next(remaining)}), 2)
    batch.reset()
    assert batch.get_info()["id"].tolist() == values


@pytest.mark.parametrize("dtype", [">f4", ">i4"])
def test_the_other_byte_order_reaches_tensorflow_with_its_values(dtype):
    value = np.array([1, 2], dtype)
    raw = Scripted(spaces.Box(0, 9, (2,), dtype), observation=value, info={"extra": value})
    observation = to_tf_env(wrap_env(raw, info_keys="extra")).reset().observation
    assert [part.numpy().tolist() for part in observation.values()] == [[[1, 2]]] * 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("observation", np.ma.array([1.0, 2.0], mask=[0, 1])),
        ("observation", [1.0, np.ma.masked]),
        ("reward", np.ma.masked),
    ],
)
def test_a_masked_element_has_no_value(name, value):
    env = wrap_env(Scripted(**{name: value}))
    with pytest.raises(ValueError, match=f"{name}: .*a masked element"):
        env.reset(), env.step(0)


def test_an_integer_past_every_dtype_names_its_place():
    env = wrap_env(Scripted(reward=10**400))
    with pytest.raises(ValueError, match=r"reward: .*too large for any dtype"):
        env.reset(), env.step(0)


def test_a_masked_array_with_nothing_masked_is_its_data():
    observation = wrap_env(Scripted(observation=np.ma.array([1.0, 2.0]))).reset().observation
    assert type(observation) is np.ndarray and observation.tolist() == [1, 2]


def test_a_conversion_that_raises_names_the_leaf_and_the_cause():
    class OnDevice:
        def __array__(self, *arguments, **keywords):
            raise RuntimeError("call detach first")

    with pytest.raises(ValueError, match=r"observation: .*OnDevice.*call detach first"):
        wrap_env(Scripted(observation=OnDevice())).reset()


@pytest.mark.parametrize(("agent", "bins"), [("dqn", 3), ("sac", None)])
def test_nan_is_no_demonstration(agent, bins):
    env = adapt(wrap_env(Scripted(action_space=spaces.Box(0, 1, (2,)))), agent, bins=bins)
    with pytest.raises(ValueError, match=r"action: expected a number, found NaN at index \[1\]"):
        env.to_agent_action([0.5, np.nan])


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (spaces.Sequence(spaces.Discrete(2)), 10**12),
        (spaces.Sequence(spaces.Box(0, 1, (1000, 1000))), 10**4),
        (spaces.Sequence(spaces.Sequence(spaces.Discrete(2))), 10**5),
        (spaces.Graph(spaces.Discrete(2), spaces.Discrete(2)), (5, 10**12)),
    ],
)
def test_a_max_size_past_the_limit_is_refused(space, size):
    with pytest.raises(ValueError, match="expected a max_size of at most"):
        wrap_env(Scripted(space), max_size=size)


@pytest.mark.parametrize(
    ("space", "agent", "bins"),
    [
        (spaces.MultiBinary(10**6), "dqn", None),
        (spaces.MultiBinary(10**6), "ppo", None),
        (spaces.Box(0, 1, (10**6,)), "dqn", 2),
    ],
)
def test_an_action_of_a_million_elements_is_refused(space, agent, bins):
    with pytest.raises(ValueError, match="1,000,000 elements, past the limit"):
        adapt(wrap_env(Scripted(action_space=space)), agent, bins=bins)
