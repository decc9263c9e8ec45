from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import (
    adapt,
    check_env,
    load_batch,
    to_tf_env,
    validate_py_environment,
    with_preprocessing,
    wrap_env,
)

import tensorflow as tf
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.environments.wrappers import HistoryWrapper
from tf_agents.networks.encoding_network import EncodingNetwork
from tf_agents.specs import tensor_spec
from tf_agents.utils.tensor_normalizer import StreamingTensorNormalizer

from support.agents import assert_trains, build_with_inputs
from support.envs import Scripted
from support.values import assert_same

Box, Discrete = spaces.Box, spaces.Discrete


def image(*shape):
    return Box(0, 255, shape, np.uint8)


def camera_and_numbers(**more):
    return spaces.Dict(
        camera=image(8, 8, 3), gear=Discrete(3, start=1), speed=Box(-1, 1, (2,)), **more
    )


def lane(action, mask=None):
    def observe(env):
        return {**env.observation_space.sample(), **({"action_mask": mask} if mask else {})}

    more = {"action_mask": spaces.MultiBinary(len(mask))} if mask else {}
    reward = lambda env: float(env.np_random.normal())  # noqa: E731
    return Scripted(
        camera_and_numbers(**more), action, length=3, reward=reward, observation=observe
    )


def encoder_of(env):
    network = EncodingNetwork(tensor_spec.from_spec(env.observation_spec()), **env.network_inputs())
    network.create_variables()
    return network


def kernels(network):
    return [tuple(v.shape) for v in network.variables if len(v.shape) == 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "recurrent"),
    [
        *((name, False) for name in ("dqn", "ppo", "sac", "td3", "ddpg")),
        *((name, True) for name in ("reinforce", "sac", "td3", "ddpg")),
    ],
)
def test_the_agent_trains_its_convolutions(name, recurrent):
    tf.random.set_seed(0)
    action = Discrete(3) if name in ("dqn", "reinforce") else Box(-1, 1, (2,))
    batch = load_batch(partial(lane, action), 2, seed=0)
    env = to_tf_env(adapt(batch, name, flatten=False, stack=2, normalize=True))
    agent = build_with_inputs(name, env, recurrent=recurrent)
    learnt = [v for v in agent.policy.trainable_variables if len(v.shape) == 4]
    before = [v.numpy() for v in learnt]
    assert_trains(agent, env)
    assert before[0].shape == (3, 3, 6, 16) and (before[0] != learnt[0].numpy()).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "recurrent"), [("dqn", True), ("c51", False), ("ppo", True), ("reinforce", False)]
)
def test_the_agent_obeys_a_mask_of_several_parts(name, recurrent):
    tf.random.set_seed(0)
    batch = load_batch(partial(lane, spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1]), 2, seed=0)
    env = to_tf_env(adapt(batch, name, flatten=False, stack=2))
    assert_trains(build_with_inputs(name, env, recurrent=recurrent, masked=True), env)
    assert {tuple(taken) for one in batch.gym for taken in one.actions} <= {(1, 0), (1, 2)}


def test_leaves_stay_apart_and_an_image_stays_bytes():
    value = {"camera": np.full((8, 8, 3), 200, np.uint8), "gear": 3, "speed": np.float32([1, 0])}
    env = adapt(wrap_env(Scripted(camera_and_numbers(), observation=value)), "dqn", flatten=False)
    assert_same(env.reset().observation, {**value, "gear": np.float32([0, 0, 1])})
    validate_py_environment(env)
    one, other = env.network_inputs(), env.network_inputs()
    assert not {*map(id, tf.nest.flatten(one))} & {*map(id, tf.nest.flatten(other))}


@pytest.mark.parametrize(
    ("space", "stack", "first_kernel"),
    [
        (image(4, 84, 84), 1, (8, 8, 4, 32)),
        (image(84, 84), 4, (8, 8, 4, 32)),
        (image(210, 160, 3), 1, (8, 8, 3, 32)),
        (image(3, 20, 30), 2, (3, 3, 6, 16)),
        (image(4, 12, 12, 3), 2, (3, 3, 24, 16)),
        (image(2, 3, 12, 12), 1, (3, 3, 6, 16)),
        (image(7, 7, 20), 1, (3, 3, 20, 16)),
        (Box(0, 1, (12, 8, 8)), 1, (3, 3, 12, 16)),
        (spaces.MultiBinary((10, 10, 2)), 1, (3, 3, 2, 16)),
        (image(4, 128), 1, None),
        (Box(-1, 1, (20, 20)), 1, None),
    ],
)
def test_the_convolution_fits_the_image(space, stack, first_kernel):
    network = encoder_of(adapt(wrap_env(Scripted(space)), "dqn", flatten=False, stack=stack))
    assert next(iter(kernels(network)), None) == first_kernel
    assert sum(np.prod(v.shape) for v in network.variables) < 2e6


def test_every_layout_of_one_picture_gives_the_same_features():
    frames = np.random.default_rng(0).integers(256, size=(2, 9, 12, 2), dtype=np.uint8)
    last = np.concatenate(frames, -1)
    layouts = [last, last.transpose(2, 0, 1), frames, frames.transpose(0, 3, 1, 2)]
    found, weights = [], None
    for picture, flatten in [(last, True), *((layout, False) for layout in layouts)]:
        raw = Scripted(image(*picture.shape), observation=picture)
        network = encoder_of(env := adapt(wrap_env(raw), "dqn", flatten=flatten))
        network.set_weights(weights := weights or network.get_weights())
        found.append(network(tf.constant(env.reset().observation[None]))[0])
        np.testing.assert_allclose(found[-1], found[0], atol=1e-5)


def test_the_default_encodings_have_network_inputs_too():
    space = spaces.Tuple((Discrete(3), Box(0, 1, ()), Box(0, 1, (0,))))
    for flatten in (True, False):
        network = encoder_of(adapt(wrap_env(Scripted(space)), "dqn", flatten=flatten))
        assert network.create_variables().shape == (4,)


def test_an_image_is_not_spoiled_in_silence():
    assert "camera: an image, flattened" in repr(
        adapt(wrap_env(Scripted(camera_and_numbers())), "dqn")
    )
    space = image(4, 84, 84)
    with pytest.raises(ValueError, match=r"channels first.* 84 channels.*flatten=False"):
        adapt(wrap_env(Scripted(space)), "dqn")
    for flatten in (False, True):
        assert (
            adapt(wrap_env(Scripted(space)), "dqn", flatten=flatten).observation_spec().shape[0]
            == 4
        )
    assert check_env(partial(Scripted, space), tf=False, steps=5).agents["dqn"][0] == "after adapt"


@pytest.mark.parametrize("include_actions", [False, True])
def test_categories_under_a_history_wrapper_are_one_hot(include_actions):
    def history():
        inner = wrap_env(Scripted(Discrete(2, start=1), observation=2))
        return HistoryWrapper(inner, 2, include_actions)

    env = adapt(history(), "dqn", flatten=False)
    env.reset()
    expected = np.float32([0, 0, 1, 0, 0, 1])
    if include_actions:
        expected = {"observation": expected, "action": np.float32([1, 0, 0, 0, 1, 0])}
    assert_same(env.step(np.int64(1)).observation, expected)
    validate_py_environment(env)
    assert adapt(history(), "dqn").reset().observation.tolist()[-6:] == [1, 0, 0, 0, 0, 1]


def test_a_history_wrapper_around_the_adapted_env():
    env = HistoryWrapper(adapt(wrap_env(Scripted(camera_and_numbers())), "dqn", flatten=False), 4)
    assert kernels(encoder_of(env)) == [(3, 3, 12, 16)]


def test_ppos_own_normaliser_leaves_the_bytes_alone():
    env = to_tf_env(adapt(wrap_env(Scripted(camera_and_numbers())), "ppo", flatten=False))
    normalizer, seen = StreamingTensorNormalizer(env.observation_spec()), env.reset().observation
    normalizer.update(seen)
    result = normalizer.normalize(seen)
    assert_same(result["camera"], seen["camera"])
    np.testing.assert_allclose(result["speed"], 0, atol=1e-3)


def test_a_copy_of_a_critic_has_weights_of_its_own():
    env = to_tf_env(adapt(wrap_env(lane(Box(-1, 1, (2,)))), "sac", flatten=False))
    specs = env.observation_spec(), env.action_spec()
    critic = with_preprocessing(CriticNetwork)(specs, **env.network_inputs())
    target = critic.copy(name="target")
    critic.create_variables(), target.create_variables()
    assert kernels(critic) == kernels(target) == [(3, 3, 3, 16)]
    assert not {*map(id, critic.variables)} & {*map(id, target.variables)}
    with pytest.raises(ValueError, match="expected specs nested as the layers are"):
        with_preprocessing(CriticNetwork)(specs[::-1], **env.network_inputs())
    with pytest.raises(TypeError, match="expected a network class"):
        with_preprocessing(critic)
