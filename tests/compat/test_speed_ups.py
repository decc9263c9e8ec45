"""Each exact speed-up is in use, and gives stock's results and errors."""

import collections
import copy
import gc
import pickle
import re
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import tfa_bridge
from tfa_bridge import patch
from tfa_bridge._patches import state
from tfa_bridge._speedups import batches, calls, internals
from tfa_bridge._speedups.table import SPEED_UPS

import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, batched_py_environment
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.utils import nest_utils

from support.processes import run_code

Pair = collections.namedtuple("Pair", "left right")
ONE, TWO = tf.constant([1.0]), tf.constant([2.0])


def outcome(call):
    """A result with its types, dtypes and order, or else an error."""
    try:
        result = call()
    except Exception as error:
        return type(error), re.sub(r"0x\w+|File .*", "", str(error))
    return repr(result), [type(leaf) for leaf in tf.nest.flatten(result)]


def assert_as_stock(program):
    with patch(fast=False):
        stock = program()
    with patch(suites=True):
        found = program()
    for mine, theirs in zip(found, stock, strict=True):
        assert mine == theirs


@pytest.fixture
def shortcuts(monkeypatch):
    """The calls that have gone straight to a graph."""
    taken, take = [], calls._Shortcut.__call__
    monkeypatch.setattr(calls._Shortcut, "__call__", lambda *both: taken.append(1) or take(*both))
    return taken


def test_the_manual_lists_every_speed_up():
    manual = (Path(__file__).parents[2] / "docs/speed.md").read_text()
    assert [row.fault for row in SPEED_UPS if row.fault not in manual] == []


def test_the_levels():
    def levels():
        return {row.option for row in SPEED_UPS if row in state._applied}

    with patch():
        assert levels() == set()
    patch(suites=True)
    assert all((row in state._applied) == (row.option == "exact") for row in SPEED_UPS)
    with patch(fast=False), patch(suites=True):
        assert levels() == set()
    assert levels() == {"exact"}


def test_an_array_lands_on_the_device_that_stock_chooses():
    assert internals.to_tensor(np.ones(2)).device == tf.convert_to_tensor(np.ones(2)).device


@pytest.mark.slow
def test_an_array_lands_on_the_chosen_one_of_two_devices():
    found = run_code("""
        import numpy as np, tfa_bridge
        from tfa_bridge._speedups.internals import to_tensor
        import tensorflow as tf

        parts = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
        for scope in (None, "CPU:1"):
            with tf.device(scope):
                ours, stock = to_tensor(np.ones(2)), tf.convert_to_tensor(np.ones(2))
            print(ours.device == stock.device, ours.device[-5:])
    """)
    assert found.splitlines() == ["True CPU:0", "True CPU:1"]


def test_calls_give_stocks_results_and_traces(shortcuts):
    held = tf.Module()
    held.nest = {"b": ONE, "a": (TWO, [ONE])}  # a Module wraps its containers
    arguments = [
        ((ONE, ONE), {}),
        ((ONE, TWO), {}),
        ((), {"y": ONE, "x": TWO}),
        (({"b": ONE, "a": TWO},), {}),
        (({"a": ONE, "b": TWO},), {}),
        ((collections.OrderedDict(b=ONE, a=TWO), Pair(None, [TWO])), {}),
        ((held.nest,), {}),
        ((np.float32([3]), np.int64(4)), {}),
        ((tf.zeros([2]), 1), {}),
        ((tf.zeros([3]), 1), {}),
        ((tf.zeros([2]), 2.5), {}),
        ((tf.constant("text"), np.array(["text"])), {}),
        ((tf.ragged.constant([[1], []]),), {}),
        ((tf.Variable(1.0),), {}),
        ((ONE,), {"z": 1}),
    ]

    def program():
        traces = []

        @tf.function(reduce_retracing=True, autograph=False)
        def echo(x, y=7):
            traces.append(repr(x))
            return {"z": x, "a": Pair(y, None), "twice": [ONE, ONE], "none": ()}

        found = [outcome(lambda: echo(*a, **k)) for a, k in arguments * 2 for _ in range(3)]  # noqa: B023
        return found, traces

    assert_as_stock(program)
    assert len(shortcuts) > 40


def test_an_input_signature_still_casts_and_refuses():
    def program():
        half = tf.function(lambda x: x / 2, [tf.TensorSpec([None], tf.float32)])
        values = [ONE, [0.0], [-0.0], np.float64([3]), tf.constant([1]), tf.zeros([1, 1])]
        return [outcome(lambda: half(x))[0] for x in values for _ in range(3)]  # noqa: B023

    assert_as_stock(program)


def test_a_call_heeds_its_context(shortcuts):
    weight, runs = tf.Variable(3.0), []

    @tf.function
    def scale(x):
        runs.append(1)
        return tf.debugging.check_numerics(x * weight, "scaled")

    with patch(suites=True):
        assert [scale(TWO) for _ in range(3)] == [6] * 3 and len(shortcuts) == 2
        with tf.GradientTape() as tape:
            result = scale(TWO)
        assert tape.gradient(result, weight) == 2
        assert tf.function(lambda: scale(TWO))() == 6
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)Detected at node.*scaled"):
            scale(ONE * np.nan)
        tf.config.run_functions_eagerly(True)
        try:
            assert scale(TWO) == 6 and len(runs) == 2
        finally:
            tf.config.run_functions_eagerly(False)


def test_what_is_remembered_is_bounded_and_freed(monkeypatch):
    monkeypatch.setattr(calls, "_MOST_SIGNATURES", 8)
    with patch(suites=True):
        total = tf.function(tf.reduce_sum, reduce_retracing=True)
        for size in range(20):
            assert [total(tf.ones(size)) for _ in range(1 + size % 2)][-1] == size
        assert len(total._tfa_bridge_cache.found) <= calls._MOST_SIGNATURES
        assert pickle.loads(pickle.dumps(total._tfa_bridge_cache)) == ()
        take, numbers = tf.function(lambda it: next(it)), iter(tf.data.Dataset.range(9))
        assert [take(numbers), next(numbers), take(numbers), next(numbers), take(numbers)] == [
            *range(5)
        ]
        gone, numbers = weakref.ref(numbers), iter(tf.data.Dataset.range(5, 9))
        gc.collect()
        assert gone() is None and [take(numbers) for _ in range(3)] == [5, 6, 7]


@pytest.mark.parametrize(
    "element",
    [
        lambda n: n,
        lambda n: Pair({"b": n, "a": (n + 1, ())}, collections.OrderedDict(z=-n, y="text")),
        lambda n: (n, tf.RaggedTensor.from_tensor([[n]]), None),
    ],
)
def test_iterators_give_stocks_elements(element):
    assert_as_stock(lambda: list(map(repr, tf.data.Dataset.range(4).map(element))))


def test_the_array_helpers_give_stocks_results():
    row = np.arange(2, dtype=np.float32)
    nests = [row, row[None], np.float32(1), 3, None, "a", np.ma.masked_array([1], [True]), ()]
    nests += [{"b": row[None], "a": Pair([row[None]], ())}, {1: row, "a": row}, np.array([None])]
    groups = [[nest, copy.deepcopy(nest)] for nest in nests]
    groups += [[row, row[:1]], [row, np.arange(2)], [np.float32(1), 1.0], [(row,), [row]], []]
    groups += [[{"a": row, "b": -row}, {"b": row, "a": -row}], [{"a": row}, {"b": row}]]

    def program():
        singles = (nest_utils.batch_nested_array, nest_utils.unbatch_nested_array, tf.is_tensor)
        singles += (batched_py_environment.unstack_actions,)
        found = [outcome(lambda: helper(nest)) for helper in singles for nest in nests]  # noqa: B023
        return found + [outcome(lambda: nest_utils.stack_nested_arrays(g)) for g in groups]  # noqa: B023

    assert_as_stock(program)


def test_a_wrong_time_step_gives_stocks_error(shortcuts):
    env = tfa_bridge.load("CartPole-v1")
    good, random = env.reset(), RandomTFPolicy(env.time_step_spec(), env.action_spec())
    wrong = [good._replace(observation={"a": good.observation}), good._replace(reward=None), ()]

    def program():
        policy = PyTFEagerPolicy(random, True)
        for _ in range(5):
            policy.action(good)
        return [outcome(lambda: policy.action(step)) for step in wrong]  # noqa: B023

    assert_as_stock(program)
    assert len(shortcuts) == 4


def test_a_batch_keeps_its_threads_for_slow_envs(monkeypatch):
    monkeypatch.setattr(batches, "_STALL_SECONDS", 5)
    threads, lanes = [], [tfa_bridge.load("CartPole-v1") for _ in range(2)]
    for lane in lanes:
        lane.get_info = lambda: threads.append(threading.current_thread()) or 0

    def runs_here(quick_seconds):
        monkeypatch.setattr(batches, "_QUICK_SECONDS", quick_seconds)
        for _ in range(10):
            batch.get_info()
        return threads[-1] is threading.current_thread()

    with patch(suites=True):
        batch = BatchedPyEnvironment(lanes)
        assert [runs_here(seconds) for seconds in (0, 1e9, 0, 1e9)] == [False, True] * 2
        lanes[0].get_info, threads[:] = lambda: 1 / 0, []
        with pytest.raises(ZeroDivisionError):
            batch.get_info()
        assert len(threads) == 1


@pytest.fixture
def quick_batch(monkeypatch):
    """A batch of three, which has come to call `get_info` in turn."""
    monkeypatch.setattr(batches, "_QUICK_SECONDS", 1e9)
    patch(suites=True)
    batch = BatchedPyEnvironment([tfa_bridge.load("CartPole-v1") for _ in range(3)])
    for lane in batch.envs:
        lane.get_info = lambda: 0
    for _ in range(10):
        batch.get_info()
    return batch


def test_envs_that_begin_to_wait_for_each_other_get_their_threads_back(quick_batch):
    meeting = threading.Barrier(3, timeout=20)
    for number, lane in enumerate(quick_batch.envs):
        lane.get_info = lambda number=number: (meeting.wait(), number)[1]
    assert [quick_batch.get_info().tolist() for _ in range(20)] == [[0, 1, 2]] * 20


def test_the_callers_numpy_errors_do_not_reach_a_batchs_envs(quick_batch):
    for lane in quick_batch.envs:
        lane.get_info = lambda: np.geterr()["invalid"]
    with np.errstate(all="raise"):
        assert quick_batch.get_info().tolist() == ["warn"] * 3
