"""Policies that PolicySaver saved, statistics in checkpoints, and masks in an export."""

import numpy as np
import pytest
import tensorflow_probability as tfp
from gymnasium import spaces
from test_export import PARTS, lite_runner, pushes

from tfa_bridge import (
    adapt,
    evaluate,
    export_policy,
    load,
    mask_splitter,
    to_tf_env,
    wrap_env,
)
from tfa_bridge._agents.networks import obeying_mask

import tensorflow as tf
from tf_agents.agents import PPOClipAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.networks import Sequential
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.mask_splitter_network import MaskSplitterNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.policies import PolicySaver
from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy
from tf_agents.utils.tensor_normalizer import StreamingTensorNormalizer

from support.agents import build_with_inputs, collect
from support.envs import Scripted
from support.values import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")


def masked_parts():
    seen = spaces.Dict(place=spaces.Box(0, 1, (2,)), action_mask=spaces.MultiBinary(5))
    shown = {"place": np.float32([0.5, 0.25]), "action_mask": np.int32([0, 1, 1, 0, 0])}
    return wrap_env(Scripted(seen, PARTS, observation=shown))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_saved_policy_exports_as_the_live_one_does(name, tmp_path):
    env = to_tf_env(adapt(masked_parts(), name, flatten=False, stack=2, normalize=True))
    env.reset()
    live = build_with_inputs(name, env, recurrent=name == "ppo", masked=True).policy
    PolicySaver(live).save(saved := str(tmp_path / "saved"))
    wrapped = SavedModelPyTFEagerPolicy(saved, load_specs_from_pbtxt=True)
    seen = {"place": np.float32([[0.5, 0.3]] * 3), "action_mask": np.int32([[1, 1, 0, 1, 1]] * 3)}
    results = []
    for policy in (live, wrapped, tf.saved_model.load(saved)):
        export_policy(policy, env, tmp_path / "export")
        model = tf.saved_model.load(str(tmp_path / "export"))
        results.append(model.act(seen, model.act(seen, model.initial_state(3))[1]))
    assert_same(results[1], results[0])
    assert_same(results[2], results[0])


def test_a_saved_policy_is_held_against_the_env(tmp_path):
    env = adapt(load("CartPole-v1"), "dqn", normalize=True)
    env.reset()
    PolicySaver(pushes(env), batch_size=1).save(str(tmp_path))
    saved = SavedModelPyTFEagerPolicy(str(tmp_path), load_specs_from_pbtxt=True)
    assert evaluate(saved, env, 1).lengths[0] < 20
    with pytest.raises(ValueError, match=r"expects observation to be float32 of shape \(4,\)"):
        evaluate(saved, load("Acrobot-v1"), 1)
    with pytest.raises(ValueError, match="Save it with batch_size=None"):
        export_policy(saved, env, tmp_path / "export")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_mask_is_obeyed_and_an_empty_one_refused_in_tflite_too(name, tmp_path):
    env = to_tf_env(adapt(masked_parts(), name, flatten=False))
    export_policy(build_with_inputs(name, env, masked=True).policy, env, tmp_path)
    model, lite = tf.saved_model.load(str(tmp_path)), lite_runner(tmp_path)

    def serve(run, *masks):
        convert = np.asarray if run is lite else tf.constant
        return run(
            observation_place=convert(np.zeros((len(masks), 2), np.float32)),
            observation_action_mask=convert(np.int32(masks)),
        )

    for run, error, text in (
        (model.signatures["serving_default"], tf.errors.InvalidArgumentError, "allows none"),
        (lite, RuntimeError, "gather index out of bounds"),
    ):
        for empty in ([0, 0, 0, 0, 0], [1, 1, 0, 0, 0]):
            with pytest.raises(error, match=text):
                serve(run, [1, 1, 1, 1, 1], empty)
        actions = serve(run, [0, 1, 0, 0, 1], [1, 0, 0, 1, 0])
        assert [list(np.array(actions[key])) for key in ("action_a", "action_b")] == [
            [6, 5],
            [2, 1],
        ]


def test_a_checkpoint_written_in_a_tf_function_has_the_statistics_of_that_moment(tmp_path):
    def make():
        return adapt(load("CartPole-v1"), "dqn", normalize=True)

    env, probe, path = make(), np.float32([0.01] * 4), str(tmp_path / "checkpoint")
    checkpoint = tf.train.Checkpoint(env=env)
    driver = DynamicStepDriver(to_tf_env(env), pushes(env), num_steps=50)

    @tf.function
    def collect_and_save():
        driver.run()
        checkpoint.write(path)

    for _ in range(3):
        collect_and_save()
        tf.train.Checkpoint(env=(restored := make())).read(path).assert_consumed()
        assert_same(restored.to_agent_observation(probe), env.to_agent_observation(probe))
    tf.saved_model.save(checkpoint, str(tmp_path / "model"))
    assert b"PyFunc" not in (tmp_path / "model" / "saved_model.pb").read_bytes()


def test_adapting_for_ppo_changes_the_normaliser_of_no_other_env():
    def normalized(env):
        env = to_tf_env(env)
        normalizer = StreamingTensorNormalizer(env.observation_spec())
        normalizer.update(tf.fill((2, 8, 8, 3), np.uint8(7)))
        return normalizer.normalize(tf.fill((1, 8, 8, 3), np.uint8(200))).numpy().max()

    env = wrap_env(Scripted(spaces.Box(0, 255, (8, 8, 3), np.uint8)))
    assert normalized(env) == 5  # stock clips, and casts back
    adapted = adapt(env, "ppo", flatten=False)
    assert normalized(adapted) == normalized(adapted.for_evaluation(env)) == 200
    assert normalized(env) == normalized(adapt(env, "reinforce", flatten=False)) == 5


@pytest.mark.parametrize("kind", ["stock", "stock, split outside", "logits", "probs"])
def test_any_actor_can_be_made_to_obey_a_mask(kind):
    env = to_tf_env(adapt(masked_parts(), "ppo"))
    seen = mask_splitter(env.observation_spec())[0]

    def distributions(outputs):
        parts = tf.split(outputs, [2, 3], -1)
        return tuple(
            tfp.distributions.Categorical(**{kind: tf.nn.softmax(x)}, dtype=tf.int64) for x in parts
        )

    actor = ActorDistributionNetwork(seen, env.action_spec(), fc_layer_params=())
    if "stock" not in kind:
        actor = Sequential([tf.keras.layers.Dense(5), tf.keras.layers.Lambda(distributions)])
    actor = obeying_mask(actor)
    if kind == "stock, split outside":
        actor = MaskSplitterNetwork(mask_splitter, actor, passthrough_mask=True)
    agent = PPOClipAgent(
        env.time_step_spec(),
        env.action_spec(),
        tf.keras.optimizers.Adam(),
        actor,
        MaskSplitterNetwork(mask_splitter, ValueNetwork(seen, fc_layer_params=())),
        num_epochs=1,
    )
    steps = collect(env, agent.collect_policy, 8).gather_all()
    assert [set(part.numpy().ravel()) for part in steps.action] == [{1}, {0}]
    assert np.isfinite(agent.train(steps).loss) and len(agent.actor_net.trainable_weights) >= 2
    steps = collect(env, agent.collect_policy, 8).gather_all()  # PPO now normalises observations
    assert [set(part.numpy().ravel()) for part in steps.action] == [{1}, {0}]
