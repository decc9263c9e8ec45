"""ONNX and TFLite files in their own runtimes, and the comparison that every export passes."""

import os
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
from gymnasium import spaces
from test_export import CASES, FLOATS, Told, camera_lane, pushes, served_action

from tfa_bridge import adapt, export_policy, load, load_batch, to_tf_env, train, wrap_env

import tensorflow as tf
from tf_agents.keras_layers import DynamicUnroll
from tf_agents.networks import Sequential
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.q_policy import QPolicy

from support.agents import build_with_inputs
from support.envs import Scripted
from support.runtimes import served

Box = spaces.Box


def needing(suffix, module):
    skip = pytest.mark.skipif(not find_spec(module), reason=f"needs the extra {suffix}")
    return pytest.param(suffix, marks=[skip, pytest.mark.slow])


each_format = pytest.mark.parametrize(
    "suffix", [needing("onnx", "tf2onnx"), needing("tflite", "ai_edge_litert")]
)


def recorded(policy, env, names):
    """Steps the adapted env, whose lanes end at different times, for a file to do the same."""
    tf_env, episode, expected = to_tf_env(env), [], []
    time_step, memory = tf_env.reset(), policy.get_initial_state(env.batch_size)
    for _ in range(5):
        raw = tf.nest.flatten(env.wrapped_env().current_time_step().observation)
        starts = time_step.is_first().numpy()
        episode.append(dict(zip(names, map(np.array, raw), strict=True), starts=starts))
        action, memory, _ = policy.action(time_step, memory)
        parts = [*tf.nest.flatten(env.to_env_action(action)), *tf.nest.flatten(memory)]
        expected.append((parts, ~time_step.is_last().numpy()))  # no action follows LAST
        time_step = tf_env.step(action)
    assert any(0 < inputs["starts"].sum() < env.batch_size for inputs in episode)
    return episode, expected


def assert_plays(path, episode, expected):
    for outputs, (parts, lanes) in zip(served(path, episode)[0], expected, strict=True):
        names = sorted(name for name in outputs if name.startswith(("action", "state_policy")))
        for name, part in zip(names, map(np.asarray, parts), strict=True):
            np.testing.assert_allclose(outputs[name][lanes], part[lanes], atol=1e-5)
            assert (outputs[name].dtype, outputs[name].shape) == (part.dtype, part.shape)


def uneven_batch(make):
    lengths = iter([2, 3, 5])

    def lane():
        env = make()
        env.length = next(lengths)
        return env

    return load_batch(lane, 3, seed=0)


AGENTS = CASES | {"sac": ("sac", FLOATS, {})}


@pytest.fixture(scope="module", params=AGENTS.values(), ids=AGENTS)
def case(request):
    name, action, kind = request.param
    tf.keras.utils.set_random_seed(0)
    batch = uneven_batch(partial(camera_lane, action, kind.get("masked")))
    bins = 2 if name == "c51" else None
    env = adapt(batch, name, bins=bins, flatten=False, stack=2, normalize=True)
    env.reset(), env.reset()
    env = env.for_evaluation(batch)
    policy = build_with_inputs(name, to_tf_env(env), **kind).policy
    policy = GreedyPolicy(policy) if name == "sac" else policy
    names = ["camera_1", *["action_mask_a", "action_mask_b"] * ("masked" in kind)]
    names += ["gear", "on", "speed_tuple_0"]
    return policy, env, recorded(policy, env, [f"observation_{name}" for name in names])


@each_format
def test_a_file_acts_as_the_policy_does_and_prints_nothing(case, suffix, tmp_path, capfd):
    policy, env, recording = case
    export_policy(policy, env, path := tmp_path / f"policy.{suffix}")
    assert tuple(capfd.readouterr()) == ("", "") and os.listdir(tmp_path) == [path.name]
    assert_plays(path, *recording)


@each_format
def test_a_gru_keeps_its_memory_and_the_suffix_may_be_in_capitals(suffix, tmp_path):
    env = adapt(
        uneven_batch(partial(Scripted, Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3]))), "dqn"
    )
    tf_env, layers = to_tf_env(env), tf.keras.layers
    network = Sequential(
        [DynamicUnroll(layers.GRUCell(4)), layers.Dense(6)], tf_env.observation_spec()
    )
    policy = GreedyPolicy(QPolicy(tf_env.time_step_spec(), tf_env.action_spec(), network))
    export_policy(policy, env, path := tmp_path / f"policy.{suffix.upper()}")
    assert_plays(path, *recorded(policy, env, ["observation"]))


def counters():
    def observe(env):
        return {"count": np.int64([2**45 + env.t, 5]), "cell": env.t % 3, "goal": np.float32([5])}

    seen = {"count": Box(0, 2**62, (2,), np.int64), "cell": spaces.Discrete(4, start=-1)}
    seen["goal"] = Box(0, 9, (1,))
    return Scripted(spaces.Dict(seen), spaces.MultiBinary(2), observation=observe)


@pytest.fixture(scope="module")
def run():
    settings = {"memory": 4, "memory_steps": 4, "batch_size": 8, "train_every": 4, "xla": False}
    return train(counters, "dqn", steps=24, seed=0, progress=False, settings=settings)


@each_format
def test_a_run_with_memory_a_large_counter_and_a_constant(run, suffix, tmp_path):
    run.export(path := tmp_path / f"policy.{suffix}")
    env = run.env.for_evaluation(uneven_batch(counters))
    names = [f"observation_{name}" for name in ("cell", "count", "goal")]
    assert_plays(path, *recorded(run.policy, env, names))


def test_a_saved_model_keeps_the_last_bits_of_several_large_float64(tmp_path):
    def observe(env):
        return {"a": np.array([1e9 + 1e-5 * env.t]), "b": np.array([1.7e12 + env.t])}

    seen = spaces.Dict({key: Box(-np.inf, np.inf, (1,), np.float64) for key in "ab"})
    plain = Scripted(seen, Box(-10, 10, (2,)), length=99, observation=observe)
    env = adapt(wrap_env(plain), "sac", normalize=True)
    for _ in range(7):
        env.step(np.zeros(2, np.float32))
    export_policy(Told(env, lambda seen: seen), env, tmp_path)
    steps = np.arange(0, 7, 0.1)[:, None]
    values = {"a": 1e9 + 1e-5 * steps, "b": 1.7e12 + steps}
    found, _ = tf.saved_model.load(tmp_path).act(values, {})
    np.testing.assert_allclose(found, env.to_agent_observation(values), atol=1e-6)


@each_format
def test_a_file_stops_at_a_bad_value_and_gives_a_tie_to_the_first(suffix, tmp_path):
    good = {
        "action_mask": np.int32([0, 1, 1, 0, 1, 0]),  # one entry for each combination
        "count": np.int64([3]),
        "gear": np.int64(2),
        "level": np.uint8([90]),
        "speed": np.float32([0.5]),
        "time": np.float64([0.5]),
    }
    seen = {name: Box(0, 100, x.shape, x.dtype) for name, x in good.items()}
    seen |= {"action_mask": spaces.MultiBinary(6), "gear": spaces.Discrete(3, start=1)}
    plain = Scripted(spaces.Dict(seen), spaces.MultiDiscrete([2, 3]), observation=good)
    env = adapt(wrap_env(plain), "dqn")
    policy = build_with_inputs("dqn", to_tf_env(env), masked=True).policy
    for variable in policy.variables():
        variable.assign(tf.zeros_like(variable))
    export_policy(policy, env, path := tmp_path / f"policy.{suffix}")

    def call(**last):
        pairs = {name: np.array([x, last.get(name, x)], x.dtype) for name, x in good.items()}
        return [{f"observation_{name}": pair for name, pair in pairs.items()}]

    bad = [("action_mask", [0] * 6), ("action_mask", [-1, 0, 0, 0, 0, 1]), ("gear", 0), ("gear", 4)]
    bad += [("count", [2**24 + 1]), ("speed", [np.nan]), ("speed", [-np.inf])]
    bad += [("time", [np.nan]), ("time", [1e39])]
    calls = [call(**{name: value}) for name, value in bad]
    *errors, (outputs,) = served(path, *calls, call(action_mask=[0, 0, 0, 0, 1, 1]))
    assert outputs["action"].tolist() == [[0, 1], [1, 1]]
    for (name, _), error in zip(bad, errors, strict=True):
        assert (f"observation_{name}_expected" if suffix == "onnx" else "out of bounds") in error


@each_format
def test_a_large_float64_keeps_its_last_bit(suffix, tmp_path):
    start = np.array([1.7e9 + 0.1, -(2.0**40), 0.1, 7])
    step = np.array([1e-4, 2e-4, 1, 0])  # the second is about one bit, across a power of two
    space, action = Box(-np.inf, np.inf, (4,), np.float64), Box(-10, 10, (4,))
    plain = Scripted(space, action, length=99, observation=lambda env: start + (env.t - 3) * step)
    env = adapt(wrap_env(plain), "sac", normalize=True)
    for _ in range(7):
        env.step(np.zeros(4, np.float32))
    export_policy(Told(env, lambda seen: seen), env, path := tmp_path / f"policy.{suffix}")
    values = np.vstack([start + np.arange(-5, 5, 0.3)[:, None] * step, [np.inf] * 4, [-np.inf] * 4])
    (outputs,), error = served(path, [{"observation": values}], [{"observation": values * np.nan}])
    np.testing.assert_allclose(outputs["action"], env.to_agent_observation(values), atol=1e-6)
    assert "out of" in error


@each_format
def test_what_a_format_cannot_hold_is_named_and_the_old_file_stays(suffix, tmp_path, capfd):
    env, path = load("Pendulum-v1"), tmp_path / f"policy.{suffix}"
    path.write_text("earlier")
    sampling = Told(env, lambda seen: seen[:, :1] + tf.random.normal(()))
    with pytest.raises(ValueError, match=r"with RandomStandardNormal.*GreedyPolicy"):
        export_policy(sampling, env, path)
    with pytest.raises(ValueError, match=r"cannot hold this policy: it has no .*op BesselI0e"):
        export_policy(Told(env, lambda seen: tf.math.bessel_i0e(seen[:, :1])), env, path)
    assert path.read_text() == "earlier" and os.listdir(tmp_path) == [path.name]
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.slow
def test_a_file_goes_to_a_url_and_tflite_needs_no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    env, url = load("CartPole-v1"), "ram://formats/policy.tflite"
    tf.io.gfile.makedirs("ram://formats")
    with tf.io.gfile.GFile(url, "w") as file:
        file.write("earlier")
    export_policy(pushes(env, 1), env, url)
    with tf.io.gfile.GFile(url, "rb") as file:
        assert file.read()[4:8] == b"TFL3"
    assert tf.io.gfile.listdir("ram://formats") == ["policy.tflite"]


def test_a_missing_extra_gives_its_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    env = load("CartPole-v1")
    with pytest.raises(ImportError, match=r'pip install "tfa_bridge\[onnx\]"'):
        export_policy(pushes(env), env, tmp_path / "policy.onnx")


def test_a_folder_with_the_name_of_a_file_is_kept(tmp_path):
    env, folder = load("CartPole-v1"), tmp_path / "policy.tflite"
    export_policy(pushes(env, 1), env, f"{folder}/")
    with pytest.raises(ValueError, match="expected a file or nothing at"):
        export_policy(pushes(env), env, folder)
    assert served_action(folder) == 1


@pytest.mark.parametrize("name", ["", pytest.param(".tflite", marks=pytest.mark.slow)])
def test_an_export_that_acts_otherwise_is_not_written(name, tmp_path):
    env = load("CartPole-v1")

    def choose(seen):  # Python decides, and a graph keeps only one of its answers
        return tf.cast(seen[:, 0] > (0 if tf.executing_eagerly() else 1), tf.int64)

    with pytest.raises(ValueError, match=r"does not act as .* For action .* expected \[1\], found"):
        export_policy(Told(env, choose), env, tmp_path / f"policy{name}")
    assert os.listdir(tmp_path) == []


def test_an_export_that_is_wrong_only_for_one_lane_is_not_written(tmp_path):
    env = load("Pendulum-v1")
    centred = Told(env, lambda seen: seen[:, :1] - tf.reduce_mean(seen[:, 0]))
    with pytest.raises(ValueError, match="depends on the batch"):
        export_policy(centred, env, tmp_path)


def test_a_diverged_policy_is_refused(tmp_path):
    env = to_tf_env(adapt(load("CartPole-v1"), "dqn"))
    policy = build_with_inputs("dqn", env).policy
    policy.variables()[-1].assign([0, np.nan])
    with pytest.raises(ValueError, match=r"in the variable .*bias.*, found NaN"):
        export_policy(policy, env, tmp_path)
