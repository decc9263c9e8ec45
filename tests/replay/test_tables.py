"""Selectors, limiters, memory, threads and interrupts."""

import collections
import gc
import itertools
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from replaying import api, items, numbers, serve, size, table  # noqa: F401

from tfa_bridge._replay import reverb
from tfa_bridge._replay.steps import Item, Step, window_of
from tfa_bridge._replay.store.sum_tree import SumTree
from tfa_bridge._replay.store.table import Table
from tfa_bridge._replay.values import layout_for

selectors = reverb.selectors


def item(number, priority=1.0):
    arrays = [np.array(number)]
    layout = layout_for(arrays)
    step = Step(layout, layout.pack(arrays), number // 3, 0)
    return Item("t", priority, [step], window_of(layout, 1))


def seeded(*arguments, **options):
    return Table(table(reverb, *arguments, **options).internal_table.settings, seed=0)


@pytest.mark.parametrize("count", [5, 2049, 70_000])
def test_the_sum_tree_draws_in_proportion_at_each_depth(count):
    tree, random = SumTree(), np.random.default_rng(0)
    for index in range(count):
        tree.set(index, 1e12)
    tree.draw(1, random)
    tree.update(np.arange(count), np.zeros(count))
    assert tree.draw(1, random) is None  # nothing is left of the large sums
    weights = {0: 1e-9, 1: 2e-9, count // 2: 3e-9, count - 1: 4e-9}
    for index, weight in weights.items():
        tree.set(index, weight)
    drawn, probabilities = tree.draw(20_000, random)
    assert probabilities == pytest.approx([weights[index] * 1e8 for index in drawn])
    shares = {index: n / 20_000 for index, n in collections.Counter(drawn.tolist()).items()}
    assert shares == pytest.approx({index: each * 1e8 for index, each in weights.items()}, abs=0.01)


@pytest.mark.parametrize(
    "sampler, weight",
    [(selectors.Uniform(), lambda p: 1 + 0 * p), (selectors.Prioritized(0.5), np.sqrt)],
)
def test_random_samplers_keep_their_distribution_through_evictions_and_deletes(sampler, weight):
    stored = seeded(sampler, size=70)
    for number in range(200):
        stored.insert(item(number, float(number % 4)))
    [first] = stored.sample(5)
    stored.mutate(first.keys[:0], np.zeros(0), first.keys.tolist())
    left = np.setdiff1d(np.arange(130, 200), first.columns[0])
    expected = weight(left % 4) / weight(left % 4).sum()
    [run] = stored.sample(50_000)
    drawn = run.columns[0].ravel()
    assert set(drawn) == set(left[expected > 0])
    assert run.probabilities == pytest.approx(expected[left.searchsorted(drawn)])
    assert np.bincount(drawn, minlength=200)[left] / 50_000 == pytest.approx(expected, abs=0.003)
    for number in set(drawn):  # an item that comes twice in a batch counts up within it
        times = run.times_sampled[drawn == number]
        assert times.tolist() == list(range(1, len(times) + 1))


@pytest.mark.parametrize("sampler", [selectors.Uniform(), selectors.Prioritized(1.0)])
def test_a_batch_never_samples_an_item_more_often_than_allowed(sampler):
    stored = seeded(sampler, max_times_sampled=2)
    for number in range(10):
        stored.insert(item(number, number + 1.0))
    [run] = stored.sample(64)
    assert sorted(run.columns[0].ravel()) == sorted([*range(10)] * 2)
    assert (run.table_sizes[0], run.table_sizes[-1], run.probabilities[-1]) == (10, 1, 1)
    assert stored.sample(1) == []


def test_the_key_of_an_evicted_item_does_not_reach_the_item_in_its_place():
    client = serve(table(size=1))
    keys = []
    for number in range(4):
        client.insert(number, {"t": 1.0})
        keys.append(items(client)[0].info.key)
    client.mutate_priorities("t", dict.fromkeys(keys[:3], 9.0), [*keys[:3], 0, 2**64 - 1])
    assert items(client)[0].info[::3] == (keys[3], 1.0)


@pytest.mark.parametrize("bad", [-1.0, float("nan"), float("inf"), 1e200])
def test_a_refused_priority_changes_nothing(bad):
    client = serve(table(sampler=selectors.Prioritized(2.0), max_times_sampled=0))
    client.insert(0, {"t": 1.0})
    [first] = items(client)
    client.insert(1, {"t": 1.0})
    with pytest.raises(ValueError, match="priority"):
        client.insert(2, {"t": bad})
    with pytest.raises(ValueError, match=r"priority in the table 't' must be"):
        client.mutate_priorities("t", {first.info.key: bad}, deletes=[first.info.key])
    assert {each.info[1:4] for each in items(client, 20)} == {(0.5, 2, 1.0)}


def test_a_heap_does_not_grow_with_updates():
    stored = seeded(selectors.MinHeap())
    stored.insert(item(0))
    keys = stored.sample(1)[0].keys
    for priority in range(1000):
        stored.mutate(keys, np.array([float(priority)]))
    assert len(stored._sampler._heap) < 100


def test_a_full_queue_holds_items_back_and_lets_them_in_as_it_is_read(api):  # noqa: F811
    queue = api.Table.queue("t", 2)
    client = serve(queue, api=api)
    writer = client.trajectory_writer(1)
    for number in range(4):
        writer.append(number)
        writer.create_item("t", 1.0, writer.history[-1])
    writer.flush(block_until_num_items=2)
    with pytest.raises(api.DeadlineExceededError):
        writer.flush(block_until_num_items=1, timeout_ms=20)
    with pytest.raises(api.DeadlineExceededError):
        writer.end_episode(timeout_ms=0)
    assert (size(client), queue.can_insert(1), queue.can_sample(2)) == (2, False, True)
    assert not queue.can_sample(3)
    assert numbers(client, 4) == [0, 1, 2, 3]
    writer.flush()


@pytest.mark.parametrize(
    "kind, arguments",
    [
        ("MinSize", [101]),
        ("Queue", [0]),
        ("Stack", [-1]),
        ("SampleToInsertRatio", [1, 200, 5]),
        ("SampleToInsertRatio", [1, 1, np.nan]),
        ("SampleToInsertRatio", [np.inf, 1, np.inf]),
        ("RateLimiter", [0, 1, 0, 5]),
        ("RateLimiter", [1, 0, 0, 5]),
        ("RateLimiter", [1, 1, 5, 0]),
        ("RateLimiter", [1, 1, 0.5, 1.5]),
        ("RateLimiter", [4, 1, 0, 3]),
        ("RateLimiter", [1, 1, np.nan, 5]),
        ("RateLimiter", [1, 1, np.inf, np.inf]),
    ],
)
def test_a_limiter_that_would_wait_for_ever_is_refused(kind, arguments):
    with pytest.raises(ValueError, match=r"min_size_to_sample|samples_per_insert|no room"):
        table(size=100, limiter=getattr(reverb.rate_limiters, kind)(*arguments))


@pytest.mark.parametrize("limits", [(1, 1, 0, 1), (0.1, 1, 0, 1), (1, 100, -np.inf, np.inf)])
def test_the_narrowest_limiters_let_samples_through(limits):
    stored = seeded(limiter=reverb.rate_limiters.RateLimiter(*limits))
    for number in range(100):
        stored.insert(item(number))
    assert stored.sample(1)


def test_a_ratio_makes_each_side_wait_for_the_other():
    limiter = reverb.rate_limiters.SampleToInsertRatio(2, 5, error_buffer=3)
    client = serve(table(limiter=limiter))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: [client.insert(number, {"t": 1.0}) for number in range(50)])
        for _ in client.sample("t", 93):
            info = client.server_info()["t"].rate_limiter_info
            assert 7 <= 2 * info.insert_stats.completed - info.sample_stats.completed <= 13
    assert size(client) == 50


def test_threads_that_write_sample_and_update_lose_nothing_and_mix_nothing():
    client = serve(reverb.Table.queue("queue", 5), table(sampler=selectors.Prioritized(1), size=20))

    def write(first):
        with client.trajectory_writer(2) as writer:
            for number in range(first, first + 201):
                writer.append([number, np.full(600, number)])
                for name in ("queue", "t") if number > first else ():
                    writer.create_item(name, 1.0, [column[-2:] for column in writer.history])

    def read(name):
        starts = []
        for info, (steps, wide) in client.sample(name, 300, emit_timesteps=False):
            assert steps[1] == steps[0] + 1 and (steps == wide.T).all()
            client.mutate_priorities(name, {info.key: 2.0})
            starts.append(steps[0])
        return starts

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(7) as pool:
            reads = [pool.submit(read, name) for name in ("queue", "queue", "t", "t")]
            list(pool.map(write, (0, 1000, 2000)))
            first, second, *_ = [each.result() for each in reads]
    finally:
        sys.setswitchinterval(interval)
    assert sorted(first + second) == [base + n for base in (0, 1000, 2000) for n in range(200)]


def test_stopping_the_server_ends_the_waits():
    client = serve(table(), reverb.Table.queue("full", 1))
    client.insert(0, {"full": 1.0})
    with ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(items, client), pool.submit(client.insert, 1, {"full": 1.0})]
        served = pool.submit(client.server.wait)
        client.server.stop()
        for wait in waits:
            with pytest.raises(RuntimeError, match="has stopped"):
                wait.result()
        served.result()


def test_wait_returns_when_a_thread_stops_the_server():
    server = reverb.Server([table()])
    threading.Timer(0.1, server.stop).start()
    server.wait()
    with pytest.raises(RuntimeError, match="has stopped"):
        server.localhost_client().server_info()


@pytest.mark.parametrize("sampler", [selectors.Uniform, lambda: selectors.Prioritized(1.0)])
@pytest.mark.parametrize("max_times_sampled", [0, 1])
def test_ctrl_c_on_any_line_leaves_a_table_that_works(sampler, max_times_sampled):
    """A notebook goes on after Ctrl-C, with the same table."""

    def interrupt(frame, event, argument):
        if "store" not in frame.f_globals.get("__name__", ""):
            return None
        # Python looks for signals on entering and leaving a call.
        if event in ("call", "c_return") and next(countdown) == 0:
            raise KeyboardInterrupt

    for point in itertools.count():
        stored = seeded(sampler(), size=3, max_times_sampled=max_times_sampled)
        for number in range(3):
            stored.insert(item(number, number + 1.0))
        countdown = itertools.count(point, -1)
        sys.setprofile(interrupt)
        try:
            stored.insert(item(3, 4.0))
            [run] = stored.sample(1)
            stored.mutate(run.keys, run.priorities, run.keys.tolist())
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        for number in (4, 5, 6):
            stored.insert(item(number, number + 1.0))
        assert (stored.state().current_size, stored.state().num_episodes) == (3, 2)
        [run] = stored.sample(60)
        assert set(run.columns[0].ravel()) == {4, 5, 6}
        assert (run.priorities == run.columns[0].ravel() + 1).all()
    assert point > 40


def test_windows_in_two_tables_share_their_steps_and_evicted_steps_are_freed():
    client = serve(table(size=300), table(name="long", size=300))
    frame = np.zeros((84, 84), np.uint8)
    writer = client.trajectory_writer(8)
    gc.collect()
    tracemalloc.start()
    try:
        for number in range(1000):
            writer.append(frame)
            if number >= 7:
                writer.create_item("t", 1.0, writer.history[-2:])
                writer.create_item("long", 1.0, writer.history[-8:])
        assert 1 < tracemalloc.get_traced_memory()[0] / (307 * frame.nbytes) < 1.2
        client.reset("t")
        client.reset("long")
        assert tracemalloc.get_traced_memory()[0] < 50 * frame.nbytes
    finally:
        tracemalloc.stop()
