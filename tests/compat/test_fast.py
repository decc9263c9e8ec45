"""`patch(fast=True)`: XLA and traced policies, with no step, check or summary lost."""

import logging

import numpy as np
import pytest

import tfa_bridge
from tfa_bridge import patch
from tfa_bridge._speedups import xla

import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.utils import common

from support.agents import build_agent

pytestmark = pytest.mark.filterwarnings("ignore:fast=True")
ONE = tf.constant(1.0)


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """The calls that XLA has run. A clock that only the plain graph moves makes XLA the faster."""
    taken, take = [], xla._Trial._compiled
    monkeypatch.setattr(xla._Trial, "_compiled", lambda *both: taken.append(1) or take(*both))
    monkeypatch.setattr(
        xla, "_timed", lambda call, x: (call(x), 1.0 - 0.5 * hasattr(call, "__self__"))
    )
    patch(fast=True)
    return taken


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.WARNING, "tfa_bridge")
    return lambda: [each.getMessage() for each in caplog.records if each.name == "tfa_bridge"]


def dqn():
    env = tfa_bridge.to_tf_env(tfa_bridge.load("CartPole-v1"))
    agent = build_agent("dqn", env)
    agent.train_step_counter.assign(0)  # it is the global step, which agents share
    return env, agent, tensor_spec.zero_spec_nest(agent.collect_data_spec, outer_dims=[4, 2])


def test_dqn_learns_as_on_the_plain_graph_and_still_refuses_nan(compiled, lines):
    (_, agent, batch), (_, twin, _) = dqn(), dqn()
    batch = batch._replace(reward=batch.reward + 1, observation=batch.observation + 0.5)
    for mine, theirs in zip(agent.variables, twin.variables, strict=True):
        theirs.assign(mine)
    train, plain = common.function(agent.train), common.function(twin.train, jit_compile=False)
    for _ in range(40):
        np.testing.assert_allclose(train(batch).loss, plain(batch).loss, rtol=1e-2, atol=1e-4)
    assert len(compiled) == 23 and lines() == [] and agent._optimizer.iterations == 40
    counted = agent.train_step_counter.numpy()
    with pytest.raises(tf.errors.InvalidArgumentError, match="Loss is inf or nan"):
        train(batch._replace(reward=batch.reward * np.nan))
    with pytest.raises(tf.errors.InvalidArgumentError, match="indices"):
        train(batch._replace(action=batch.action + 5))
    assert len(compiled) == 25
    assert agent.train_step_counter <= counted + 2  # the plain graph may count before it fails


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (lambda x: tf.numpy_function(np.sqrt, [x], tf.float32), "it has a PyFunc op"),
        (lambda x: tf.strings.to_number(tf.as_string(x)), "XLA cannot compile it"),
        (lambda x: tf.CriticalSection().execute(lambda: x), "not a variable"),
    ],
)
def test_what_cannot_be_compiled_stays_plain_with_one_line(extra, reason, lines):
    weight = tf.Variable(0.0)
    step = tf.function(lambda x: weight.assign_add(tf.reduce_sum(extra(x))), autograph=False)
    assert [step(x).numpy() for x in [ONE] * 6 + [ONE[None]] * 6] == [*range(1, 13)]
    assert len(lines()) == 1 and reason in lines()[0] and "\n" not in lines()[0]


def test_what_is_slower_stays_plain_with_one_line(compiled, lines, monkeypatch):
    monkeypatch.setattr(
        xla, "_timed", lambda call, x: (call(x), 1.0 + 2 * hasattr(call, "__self__"))
    )
    weight = tf.Variable(0.0)
    step = tf.function(lambda x: weight.assign_add(x))
    assert [step(ONE).numpy() for _ in range(30)] == [*range(1, 31)]
    assert len(compiled) == 3 and len(lines()) == 1 and "3.0 times as long" in lines()[0]


def test_asserts_hold_in_nested_functions(compiled):
    weight = tf.Variable(0.0)
    check = tf.function(lambda x: [tf.debugging.assert_less(x, 5.0), x][1])

    @tf.function
    def step(x):
        result = weight.assign_add(check(x))
        tf.Assert(x > 0, [x])
        return result

    assert [step(ONE).numpy() for _ in range(25)] == [*range(1, 26)] and len(compiled) > 9
    for wrong in (-ONE * 0, ONE * 5):
        with pytest.raises(tf.errors.InvalidArgumentError):
            step(wrong)
    assert weight == 25


def test_compiled_draws_are_fresh_and_follow_the_seed(compiled, lines):
    weight, logits = tf.Variable(1.0), tf.math.log([[0.2, 0.0, 0.8]])

    def draws(seed):
        @tf.function
        def draw():
            floats = tf.random.uniform([500]), tf.random.uniform([500]), tf.random.normal([500])
            whole = tf.random.uniform([500], 2, 5, tf.int64), tf.random.categorical(logits, 500)[0]
            return weight * tf.stack([*floats, *(tf.cast(each, tf.float32) for each in whole)])

        tf.random.set_seed(seed)
        return np.array([draw() for _ in range(44)])[-10:]

    first, again, other, *unseeded = map(draws, (1, 1, 2, None, None))
    assert len(compiled) == 5 * 27 and lines() == [] and (first == again).all()
    assert (
        len({row.tobytes() for row in np.concatenate([first, other, *unseeded]).reshape(-1, 500)})
        == 200
    )
    np.testing.assert_allclose(first.mean((0, 2)), [0.5, 0.5, 0, 3, 1.6], atol=0.05)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: tf.tensor_scatter_nd_add(x, [[i]], [1.0]),
        lambda x, i: tf.scatter_nd([[i]], x[:1], [3]),
        lambda x, i: x.scatter_add(tf.IndexedSlices([1.0], [i])),
        lambda x, i: x.scatter_nd_add([[i]], [1.0]),
        lambda x, i: tf.math.unsorted_segment_sum(x, [0, -1, i], 3),
        lambda x, i: tf.nn.sparse_softmax_cross_entropy_with_logits([i], x[None]),
        lambda x, i: x * tf.cast(6 // (9 - i), tf.float32),
        lambda x, i: tf.debugging.check_numerics(
            tf.reduce_max(x * tf.sqrt([5, 9, 9] - tf.cast(i, tf.float32))), "NaN"
        ),
    ],
)
def test_what_the_plain_graph_refuses_is_refused(use, compiled, lines):
    weights = tf.Variable([1.0, 2.0, 3.0])
    step = tf.function(lambda i: tf.reduce_sum(use(weights, i)), autograph=False)
    for _ in range(20):
        step(tf.constant(1))
    assert compiled and lines() == []
    with pytest.raises(tf.errors.InvalidArgumentError):
        step(tf.constant(9))
