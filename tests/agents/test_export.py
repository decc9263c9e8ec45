import copy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tfa_bridge import (
    adapt,
    export_policy,
    load,
    load_batch,
    sample_spec_nest,
    to_gymnasium,
    to_tf_env,
    wrap_env,
)
from tfa_bridge._agents.export.server import Server

import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, wrappers
from tf_agents.policies import PyTFEagerPolicy, tf_policy
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep

from support import values
from support.agents import build_with_inputs
from support.envs import Scripted
from support.processes import run_code
from support.values import assert_same

Box = spaces.Box
IMAGES = [Box(0, 255, shape, np.uint8) for shape in ((8, 8), (4, 5, 3), (2, 6, 6), (2, 4, 4, 1))]


class Told(tf_policy.TFPolicy):
    """It acts by a function of the observation."""

    def __init__(self, env, choose):
        super().__init__(
            *tensor_spec.from_spec((env.time_step_spec(), env.action_spec())), clip=False
        )
        self.choose = choose

    def _action(self, time_step, policy_state, seed=None):
        return PolicyStep(self.choose(time_step.observation))


def pushes(env, side=0):
    return Told(env, lambda seen: tf.fill(tf.shape(seen)[:1], np.int64(side)))


def tensors(value):
    return tf.nest.map_structure(tf.constant, value)


def restarted(state, initial, lanes):
    """The recipe of docs/serving.md."""
    return {
        name: tf.where(np.reshape(lanes, [-1] + [1] * (part.ndim - 1)), initial[name], part)
        for name, part in state.items()
    }


@settings(max_examples=50)
@given(
    seen=st.recursive(
        values.arrays | values.texts | st.sampled_from(IMAGES), values.containers, max_leaves=3
    ),
    taken=st.recursive(values.arrays, values.containers, max_leaves=2),
    agent=st.sampled_from(["dqn", "ppo"]),
    options=st.fixed_dictionaries(
        {"flatten": st.booleans(), "stack": st.integers(1, 3), "normalize": st.booleans()}
    ),
    masked=st.booleans(),
)
def test_the_numpy_and_tensorflow_sides_agree(seen, taken, agent, options, masked):
    specs = tf.nest.flatten(wrap_env(Scripted(action_space=taken)).action_spec())
    has_floats = any(spec.dtype.kind == "f" for spec in specs)
    assume(all(spec.maximum.max() < 100 for spec in specs))
    sizes = [] if has_floats else [np.broadcast_to(s.num_values, s.shape) for s in specs]
    ends = np.cumsum([count for size in sizes for count in size.flat], dtype=int)
    if masked := masked and not has_floats:
        seen = spaces.Dict(rest=seen, action_mask=spaces.MultiBinary(int(ends[-1])))

    def observe(env):
        value = env.observation_space.sample()
        if masked:
            value["action_mask"][ends - 1] = 1
        return value

    def make():
        env = Scripted(copy.deepcopy(seen), taken, length=next(lengths), observation=observe)
        env.metadata = {"action_mask": "parts"}
        return env

    lengths = iter([2, 3])
    batch = load_batch(make, 2, seed=0)
    try:
        env = adapt(batch, agent, bins=2 if agent == "dqn" and has_floats else None, **options)
    except ValueError as error:
        assume("past the limit" not in str(error))
        raise
    rng, shown = np.random.default_rng(0), []

    def draw():  # floats reach past their bounds
        action = sample_spec_nest(env.action_spec(), rng, (2,))
        return tf.nest.map_structure(lambda a: a * 2 - 3 if a.dtype.kind == "f" else a, action)

    env.reset(), env.step(draw())
    env = env.for_evaluation(batch)
    server = Server(Told(env, lambda seen: shown.append(seen) or tensors(action)), env)
    time_step, state = env.reset(), server.initial_state(2)
    for _ in range(5):
        action = draw()
        state = restarted(state, server.initial_state(2), time_step.is_first())
        served, state = server.act(tensors(batch.current_time_step().observation), state)
        # The graph takes a float64's mean off in pieces, which can change the last bit.
        agree = partial(np.testing.assert_allclose, rtol=1e-6)
        tf.nest.map_structure(agree, shown[-1], time_step.observation)
        assert_same(served, env.to_env_action(action))
        time_step = env.step(action)


def camera_lane(action, masked):
    parts = {
        "Camera 1": IMAGES[3 if masked else 1],
        "gear": spaces.Discrete(3, start=1),
        "on": spaces.MultiBinary(2),
    }
    parts["speed"] = spaces.Tuple([Box(-5, 5, (2,), np.float64)])
    masks = spaces.Dict(a=spaces.MultiBinary(2), b=spaces.MultiBinary(3))

    def observe(env):
        mask = {"a": np.int8([env.t % 2, 1 - env.t % 2]), "b": np.roll(np.int8([1, 1, 0]), env.t)}
        return {**env.observation_space.sample(), **({"action_mask": mask} if masked else {})}

    env = Scripted(
        spaces.Dict({**parts, **({"action_mask": masks} if masked else {})}),
        action,
        observation=observe,
    )
    env.metadata = {"action_mask": "parts"}
    return env


PARTS = spaces.Dict(a=spaces.Discrete(2, start=5), b=spaces.Discrete(3))
FLOATS = spaces.Tuple(
    [Box(-0.1, 0.1, (2, 1), np.float64), Box(np.float32([1, 0]), np.float32([1, 2]))]
)
CASES = {
    "dqn, masked": ("dqn", PARTS, {"masked": True}),
    "ppo, masked, recurrent": ("ppo", PARTS, {"masked": True, "recurrent": True}),
    "ppo, mixed": ("ppo", spaces.Tuple([spaces.MultiBinary(2), FLOATS]), {}),
    "c51, bins": ("c51", FLOATS, {}),
    "td3": ("td3", FLOATS, {}),
}


def lite_runner(folder):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    return tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "action", "kind"), CASES.values(), ids=CASES)
def test_the_model_and_its_signature_act_as_the_policy_does(name, action, kind, tmp_path):
    tf.keras.utils.set_random_seed(0)
    batch = load_batch(partial(camera_lane, action, kind.get("masked")), 3, seed=0)
    bins = 2 if name == "c51" else None
    env = adapt(batch, name, bins=bins, flatten=False, stack=2, normalize=True)
    env.reset(), env.reset()
    policy = build_with_inputs(name, tf_env := to_tf_env(env.for_evaluation(batch)), **kind).policy
    export_policy(policy, tf_env, tmp_path)
    model = tf.saved_model.load(str(tmp_path))
    names = ["camera_1", *["action_mask_a", "action_mask_b"] * len(kind.keys() & {"masked"})]
    names += ["gear", "on", "speed_tuple_0"]
    time_step, memory, state = tf_env.reset(), policy.get_initial_state(3), model.initial_state(3)
    for _ in range(4):
        observation = batch.current_time_step().observation
        inputs = {
            f"observation_{n}": x for n, x in zip(names, tf.nest.flatten(observation), strict=True)
        }
        inputs |= {f"state_{key}": part.numpy() for key, part in state.items()}
        served, state = model.act(dict(observation), state)
        chosen, memory, _ = policy.action(time_step, memory)
        found = [tf.nest.flatten(served)]
        outputs = model.signatures["serving_default"](**tensors(inputs))
        found.append([outputs[key] for key in sorted(outputs) if key.startswith("action")])
        np.testing.assert_allclose(outputs["state_stack_3"], state["stack_3"], atol=1e-5)
        expected = env.to_env_action(chosen)
        tf.nest.assert_same_structure(served, expected, check_types=False)
        for parts in found:
            for part, wanted in zip(map(np.asarray, parts), tf.nest.flatten(expected), strict=True):
                np.testing.assert_allclose(part, wanted, atol=1e-5)
                assert (part.dtype, part.shape) == (wanted.dtype, wanted.shape)
        for i, part in enumerate(tf.nest.flatten(memory)):
            np.testing.assert_allclose(state[f"policy_{i}"], part, atol=1e-5)
        time_step = tf_env.step(chosen)


@pytest.mark.slow
def test_a_sampling_policy_plays_with_tensorflow_alone(tmp_path):
    env = to_tf_env(adapt(load("Pendulum-v1"), "sac", stack=2, normalize=True))
    env.reset()
    export_policy(build_with_inputs("sac", env).policy, env, tmp_path / "sac")
    export_policy(build_with_inputs("sac", env, recurrent=True).policy, env, tmp_path / "lstm")
    assert lite_runner(tmp_path / "sac").get_output_details()["action"]["dtype"] == np.float32
    code = """
        import sys
        for name in "tfa_bridge tf_agents tensorflow_probability tf_keras gym gymnasium".split():
            sys.modules[name] = None
        import tensorflow as tf
        for folder in "sac", "lstm":
            model = tf.saved_model.load(folder)
            action, state = model.act(tf.ones([5, 3]), model.initial_state(5))
            print(int(model.format_version), action.shape, bool(tf.reduce_all(abs(action) <= 2)))
    """
    assert run_code(code, cwd=tmp_path).splitlines() == ["1 (5, 1) True"] * 2


def served_action(folder):
    model = tf.saved_model.load(str(folder))
    action, state = model.act(np.zeros((1, 4), np.float32), model.initial_state(1))
    assert state == {}
    return int(action[0])


def test_a_failed_export_leaves_the_earlier_one_whole(tmp_path, monkeypatch):
    env, folder = load("CartPole-v1"), tmp_path / "deep" / "policy"
    export_policy(pushes(env, 0), env, folder)
    (folder / "notes.txt").write_text("mine")
    entries = sorted(folder.iterdir())

    def half_written(model, path, **options):
        (Path(path) / "variables").mkdir(parents=True)
        raise OSError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(tf.saved_model, "save", half_written)
        for place in (folder, tmp_path / "other"):
            with pytest.raises(OSError, match="disk is full"):
                export_policy(pushes(env, 1), env, place)
    assert sorted(folder.iterdir()) == entries and served_action(folder) == 0
    assert not (tmp_path / "other").exists()
    export_policy(PyTFEagerPolicy(pushes(env, 1)), env, folder)
    assert sorted(folder.iterdir()) == entries and served_action(folder) == 1


def test_the_model_refuses_what_the_env_would(tmp_path):
    env = adapt(wrap_env(Scripted(spaces.Discrete(3), Box(-1, 1, (1,)))), "sac")
    lanes = BatchedPyEnvironment([env, copy.deepcopy(env)], multithreading=False)
    export_policy(Told(env, lambda seen: seen[:, :1] / seen[:, :1]), lanes, tmp_path)
    model = tf.saved_model.load(str(tmp_path))
    assert model.act(np.int64([0]), {})[0].numpy().tolist() == [[1]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="observation: expected values inside"):
        model.act(np.int64([0, 3]), {})
    with pytest.raises(tf.errors.InvalidArgumentError, match="action: expected a number"):
        model.act(np.int64([1]), {})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_adapted", [False, True])
def test_a_nan_in_an_observation_gives_no_action(dtype, is_adapted, tmp_path):
    env = wrap_env(Scripted(Box(-1, 1, (2,), dtype)), spec_dtype_map={Box: dtype})
    env = adapt(env, "dqn", stack=2) if is_adapted else env
    export_policy(pushes(env, 1), env, tmp_path)
    model = tf.saved_model.load(str(tmp_path))
    state = model.initial_state(1)
    assert model.act(dtype([[0, 5]]), state)[0].numpy().tolist() == [1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="observation: expected a number"):
        model.act(dtype([[0, np.nan]]), state)


@pytest.mark.parametrize(("dtype", "value"), [(np.float64, 1e39), (np.int64, 2**24 + 1)])
def test_a_value_that_float32_cannot_hold_is_refused(dtype, value):
    env = adapt(wrap_env(Scripted(Box(0, 9, (1,), dtype))), "dqn")
    with pytest.raises(ValueError, match="observation: expected a number that fits float32"):
        env.to_agent_observation(dtype([value]))
    server = Server(pushes(env), env)
    assert server.act(tensors(dtype([[2**24]])), {})[0] == 0
    with pytest.raises(tf.errors.InvalidArgumentError, match="fits float32"):
        server.act(tensors(dtype([[value]])), {})


def test_what_cannot_be_exported_is_named(tmp_path):
    def refused(policy, env, message, error=ValueError):
        with pytest.raises(error, match=message):
            export_policy(policy, env, tmp_path)

    plain = load("CartPole-v1")
    env = adapt(plain, "dqn", normalize=True)
    env.reset()
    history, paid = wrappers.HistoryWrapper(env), pushes(env)
    paid._action_fn = paid._action = lambda time_step, **_: PolicyStep(
        tf.cast(time_step.reward > 0, tf.int64)
    )
    numbered = adapt(wrap_env(Scripted(spaces.Dict({1: spaces.Discrete(2)}))), "dqn")
    in_python = Told(env, lambda seen: tf.numpy_function(np.argmax, [seen], tf.int64))
    refused(RandomPyPolicy(None, env.action_spec()), env, "expected a TFPolicy", TypeError)
    refused(pushes(env), plain.gym, "expected a PyEnvironment", TypeError)
    refused(pushes(history), env, "the policy expects observation")
    refused(pushes(history), history, "a wrapper around the adapted env")
    refused(paid, env, "reads the reward")
    refused(pushes(env), type("Own", (wrappers.RunStats,), {})(env), "Own is a wrapper around")
    lanes = BatchedPyEnvironment(
        [wrappers.RunStats(env), adapt(plain, "dqn", normalize=True)], False
    )
    refused(pushes(env), lanes, "other statistics")
    refused(pushes(numbered), numbered, "expected strings as the keys")
    refused(in_python, env, "calls Python")
    (tmp_path / "assets").mkdir()
    refused(pushes(env), env, "a folder with its own 'assets'")


@pytest.mark.parametrize(
    "hide",
    [
        lambda make: load_batch(make, 2),
        lambda make: wrap_env(to_gymnasium(make()), max_episode_steps=5),
        lambda make: wrap_env(SyncVectorEnv([lambda: to_gymnasium(make())])),
        lambda make: BatchedPyEnvironment([wrap_env(to_gymnasium(make()))]),
        pytest.param(lambda make: load_batch(make, 1, parallel=True), marks=pytest.mark.slow),
    ],
)
def test_transforms_inside_a_lane_are_never_dropped(hide, tmp_path):
    env = hide(lambda: adapt(wrap_env(Scripted(action_space=spaces.Discrete(2, start=5))), "dqn"))
    env.close()
    with pytest.raises(ValueError, match="found an adapted env inside them"):
        export_policy(pushes(env), to_tf_env(env), tmp_path)


@pytest.mark.slow
def test_a_large_float64_keeps_its_small_changes_in_tflite_too(tmp_path):
    start = np.array([1.7e9, -(2.0**31) - 2.5, 0.1, 1e30])
    space, action = Box(-np.inf, np.inf, (4,), np.float64), Box(-10, 10, (4,))
    plain = wrap_env(Scripted(space, action, length=99, observation=lambda env: start + env.t))
    env = adapt(plain, "sac", normalize=True)
    for _ in range(6):
        env.step(np.zeros(4, np.float32))
    export_policy(Told(env, lambda seen: seen), env, tmp_path)
    observations = start + np.array([[-1.3], [2.5], [4.1], [np.inf], [-np.inf]])
    expected = env.to_agent_observation(observations)
    np.testing.assert_allclose(expected[2], [0.93686] * 3 + [0], atol=1e-4)
    served, _ = tf.saved_model.load(str(tmp_path)).act(observations, {})
    for found in (served, lite_runner(tmp_path)(observation=observations)["action"]):
        np.testing.assert_allclose(found, expected, atol=1e-5)
