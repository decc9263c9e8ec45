"""`patch(fast=True)`: XLA changes rounding and unseeded draws, and nothing else."""

import gc
import inspect
import itertools
import logging

import numpy as np
import pytest

import tfa_bridge
from tfa_bridge import patch
from tfa_bridge._speedups import preconditions, xla

import tensorflow as tf
from tf_agents.policies import EpsilonGreedyPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.utils import common

from support.agents import build_agent

pytestmark = pytest.mark.filterwarnings("ignore:fast=True")
ONE = tf.constant(1.0)


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """The calls that XLA has run, from each function's third on. A false clock favours it."""
    taken, take = [], xla._Trial._compiled
    monkeypatch.setattr(xla._Trial, "_compiled", lambda *both: taken.append(1) or take(*both))
    monkeypatch.setattr(xla, "_PLAIN_CALLS", 1)
    monkeypatch.setattr(xla, "_TIMED_CALLS", 2)
    monkeypatch.setattr(xla, "_CALLS_IN_A_TURN", 1)
    monkeypatch.setattr(
        xla, "_timed", lambda call, x: (call(x), 1.0 - 0.5 * hasattr(call, "__self__"))
    )
    patch(fast=True)
    tf.random.set_seed(None)  # an earlier test's seed would keep each draw from XLA
    yield taken
    tf.random.set_seed(None)


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.WARNING, "tfa_bridge")
    return lambda: [each.getMessage() for each in caplog.records if each.name == "tfa_bridge"]


def dqn():
    env = tfa_bridge.to_tf_env(tfa_bridge.load("CartPole-v1"))
    agent = build_agent("dqn", env)
    return env, agent, tensor_spec.zero_spec_nest(agent.collect_data_spec, outer_dims=[4, 2])


def test_dqn_learns_as_on_the_plain_graph_and_still_refuses_nan(compiled, lines):
    (env, agent, batch), (_, twin, _) = dqn(), dqn()
    batch = batch._replace(reward=batch.reward + 1, observation=batch.observation + 0.5)
    for mine, theirs in zip(agent.variables, twin.variables, strict=True):
        theirs.assign(mine)
    train, plain = common.function(agent.train), common.function(twin.train, jit_compile=False)
    for _ in range(20):
        np.testing.assert_allclose(train(batch).loss, plain(batch).loss, rtol=1e-2, atol=1e-4)
    assert len(compiled) == 16 and agent._optimizer.iterations == 20
    gc.collect()  # the compiled call must keep its own variables
    act, now = common.function(EpsilonGreedyPolicy(agent.policy, 1.0).action), env.reset()
    assert {int(act(now).action[0]) for _ in range(50)} == {0, 1} and len(compiled) == 16 + 46
    with pytest.raises(tf.errors.InvalidArgumentError, match="indices"):
        train(batch._replace(action=batch.action + 5))
    with pytest.raises(tf.errors.InvalidArgumentError, match="Loss is inf or nan"):
        train(batch._replace(reward=batch.reward * np.nan))
    assert lines() == []


def count_to(x):
    return tf.while_loop(lambda n: n < x, lambda n: [n + 1], [0.0])[0]


@pytest.mark.parametrize(
    ("one", "reason"),
    [
        (lambda x: tf.reshape(tf.numpy_function(np.sqrt, [x], tf.float32), []), "a PyFunc op"),
        (lambda x: tf.CriticalSection().execute(lambda: x), "a MutexLock op"),
        (lambda x: tf.reduce_sum(tf.ones([tf.cast(x, tf.int32)])), "its shapes vary"),
        (lambda x: tf.ones([3])[tf.cast(x, tf.int32)], "a StridedSlice op"),
        (lambda x: tf.cast(tf.cast(x, tf.float16), tf.float32), "a float16 tensor"),
        (lambda x: x * tf.cast(tf.where(x > 0, "a", "b") == "a", x.dtype), "cannot compile"),
        (lambda x: tf.cast(tf.reduce_mean(tf.cast([x], tf.int32)), x.dtype), "mean of integers"),
        (count_to, "loops depends on its data"),
        (lambda x: x + 0 * count_to(ONE * 1000), "more than 2000 ops"),
        (lambda x: x + 0 * tf.random.stateless_uniform([], [1, 2]), "a StatelessRandom"),
        (lambda x: x + tf.floor(tf.random.uniform([], seed=1)), "seeded random numbers"),
        (lambda x: tf.cond(tf.random.uniform([]) < 0.5, lambda: x, lambda: x * x), "random draw"),
        (lambda x: tf.cond(x > 0, lambda: x * x * x, lambda: x), "need a branch"),
    ],
)
def test_what_xla_might_get_wrong_stays_plain_with_one_line(one, reason, lines):
    weight = tf.Variable(0.0)
    step = tf.function(lambda x: weight.assign_add(one(x)), autograph=False)
    assert [step(ONE).numpy() for _ in range(15)] == [*range(1, 16)]
    assert len(lines()) == 1 and reason in lines()[0] and "\n" not in lines()[0]


def test_what_is_slower_stays_plain_with_one_line(compiled, lines, monkeypatch):
    monkeypatch.setattr(
        xla, "_timed", lambda call, x: (call(x), 1.0 + 2 * hasattr(call, "__self__"))
    )
    weight = tf.Variable(0.0)
    step = tf.function(lambda x: weight.assign_add(x))
    assert [step(ONE).numpy() for _ in range(10)] == [*range(1, 11)]
    assert len(compiled) == 2 and len(lines()) == 1 and "3.0 times as long" in lines()[0]


def test_each_step_counts_once_and_summaries_are_written(compiled, lines, tmp_path):
    weight, count = tf.Variable(0.0), tf.Variable(0, dtype=tf.int64)
    writer = tf.summary.create_file_writer(str(tmp_path))

    @tf.function(autograph=False)
    def step(x):
        weight.assign_add(x)
        with tf.summary.record_if(count % 9 == 0):
            tf.summary.write("weight", weight, count)
        count.assign_add(1)

    with writer.as_default():
        for _ in range(30):
            step(ONE)
    writer.close()
    events = tf.compat.v1.train.summary_iterator(str(next(tmp_path.iterdir())))
    written = [
        (event.step, tf.make_ndarray(v.tensor)) for event in events for v in event.summary.value
    ]
    assert written == [(0, 1), (9, 10), (18, 19), (27, 28)]
    assert weight == 30 and len(compiled) == 26 and lines() == []


def asserted(x, i):
    with tf.control_dependencies([tf.debugging.assert_less(i, 5)]):
        return tf.identity(x)


def nan_from(x, i):
    return x * tf.sqrt(tf.cast(5 - i, tf.float32))


def checked(x):
    return tf.debugging.check_numerics(tf.reduce_sum(x), "NaN")


@pytest.mark.parametrize(
    "use",
    [
        tf.function(asserted),
        lambda x, i: tf.gather(x * 1, i),
        lambda x, i: tf.gather_nd(x * 1, [[1 - i]]),
        lambda x, i: tf.scatter_nd([[i]], x[:1], [3]),
        lambda x, i: tf.math.unsorted_segment_sum(x, [0, 1, i], 3),
        lambda x, i: x * tf.cast(6 // (9 - i), tf.float32),
        lambda x, i: x + tf.cast(tf.random.uniform([], i, 5, tf.int32), tf.float32),
        lambda x, i: tf.cond(i > 0, lambda: tf.gather(x * 1, i), lambda: sum(tf.unstack(x * x))),
        lambda x, i: tf.foldl(lambda total, j: total + tf.gather(x * 1, j), tf.stack([0, i]), 0.0),
        lambda x, i: checked(tf.clip_by_value(nan_from(x, i), -5.0, 5.0)),
        lambda x, i: checked(nan_from(x, i) * tf.cast(i < 0, tf.float32)),
        lambda x, i: checked(nan_from(x, i) * tf.one_hot(i, 3)),
        lambda x, i: checked(nan_from(x, i) * tf.where(i < 0, 1.0, 0.0)),
        lambda x, i: checked(tf.square(tf.sqrt(x - tf.cast(i, tf.float32)))),
        lambda x, i: checked((root := tf.sqrt(x - tf.cast(i, tf.float32))) * root),
        lambda x, i: x * tf.cast(2 ** (5 - i), tf.float32),
        lambda x, i: checked(tf.math.log(tf.exp(x * tf.cast(i * i, tf.float32)))),
    ],
)
def test_what_the_plain_graph_refuses_is_refused(use, compiled, lines):
    weights = tf.Variable([1.0, 2.0, 3.0])
    step = tf.function(lambda i: tf.reduce_sum(use(weights, i)), autograph=False)
    for _ in range(7):
        step(tf.constant(1))
    assert len(compiled) == 3
    with pytest.raises(tf.errors.InvalidArgumentError):
        step(tf.constant(9))
    assert len(compiled) == 4 and lines() == []


def test_a_nan_times_a_constant_zero_is_what_the_plain_graph_makes_it(compiled):
    weights = tf.Variable([1.0, 2.0])
    fast, plain = (tf.function(lambda x: weights * x * 0, jit_compile=on) for on in (None, False))
    for x in [ONE] * 6 + [ONE * np.nan]:
        np.testing.assert_array_equal(fast(x), plain(x))
    assert len(compiled) == 3


UNARY = """Abs Ceil Exp Floor IsFinite IsInf IsNan LeakyRelu Log Log1p LogSoftmax Neg Relu
    Rsqrt Sigmoid Sign Softmax Softplus Sqrt Square Tanh""".split()  # noqa: SIM905
BINARY = """AddV2 DivNoNan Equal Greater LeakyReluGrad LessEqual Maximum Minimum Mul NotEqual Pow
    RealDiv ReluGrad SigmoidGrad SquaredDifference TanhGrad""".split()  # noqa: SIM905
REDUCING = ["ArgMax", "ArgMin", "Max", "Mean", "Min", "Sum"]
REORDERED = ["Mean", "SigmoidGrad", "Sum", "TanhGrad"]  # the order decides whether they overflow


def test_each_op_gives_its_kernels_value_wherever_its_preconditions_hold():
    def raw(name, *inputs):
        op = getattr(tf.raw_ops, name)
        return op(**dict(zip(inspect.signature(op).parameters, inputs, strict=False)))

    def apply_all(x, y):
        results = [raw(name, x) for name in UNARY] + [raw(name, x, y) for name in BINARY]
        results += [raw(name, tf.concat([x, y], 0), 0) for name in REDUCING]
        results += [tf.cast(x, dtype) for dtype in (tf.int32, tf.uint8, tf.bool)]
        conditions = [preconditions.preconditions(each.op) for each in results]
        return results, [tf.reduce_all([True, *map(tf.reduce_all, each)]) for each in conditions]

    plain, fast = (tf.function(apply_all, autograph=False, jit_compile=x) for x in (False, True))
    values = [np.nan, np.inf, -np.inf, 0.0, -0.5, 2.0, 300.0, -300.0, 3e38]
    for pair in itertools.product(values, values):
        x, y = (tf.fill([17], value) for value in pair)  # long enough for vector instructions
        (expected, _), (found, are_ordinary) = plain(x, y), fast(x, y)
        names = [*UNARY, *BINARY, *REDUCING, "int32", "uint8", "bool"]
        for name, mine, theirs, holds in zip(names, found, expected, are_ordinary, strict=True):
            if holds.numpy() and not (name in REORDERED and 3e38 in pair):
                np.testing.assert_allclose(mine, theirs, 1e-4, 1e-6, err_msg=f"{name} of {pair}")


def drawing():
    weight = tf.Variable(0.0)

    @tf.function
    def draw():
        whole = tf.cast(tf.random.uniform([500], 2, 5, tf.int64), tf.float32)
        return weight + tf.stack([tf.random.uniform([500]), tf.random.uniform([500]), whole])

    return lambda: np.array([draw() for _ in range(10)])


def test_compiled_draws_are_independent(compiled, lines):
    draws = np.concatenate([drawing()(), drawing()()])
    assert len(compiled) == 12 and lines() == []
    assert len({row.tobytes() for row in draws.reshape(-1, 500)}) == 60
    np.testing.assert_allclose(draws.mean((0, 2)), [0.5, 0.5, 3], atol=0.05)


def test_seeded_draws_are_stocks_and_start_again_with_the_seed():
    tf.random.set_seed(1)
    with patch(fast=False):
        stock = drawing()()
    draw = drawing()
    for _ in range(2):
        tf.random.set_seed(1)
        assert (draw() == stock).all()


def test_eager_policies_draw_apart_and_run_their_python():
    env, runs = tfa_bridge.to_tf_env(tfa_bridge.load("CartPole-v1")), []
    now, specs = env.reset(), (env.time_step_spec(), env.action_spec())
    tf.random.set_seed(0)
    policies = RandomTFPolicy(*specs), RandomTFPolicy(*specs)
    first, second = ([int(each.action(now).action[0]) for _ in range(50)] for each in policies)
    assert first[25:] != second[25:]
    decaying = EpsilonGreedyPolicy(dqn()[1].policy, lambda: runs.append(1) or 0.1)
    for _ in range(25):
        decaying.action(now)
    assert len(runs) >= 25
