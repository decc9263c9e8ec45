"""Timing rivals in the same run, and printing the result as a Markdown table."""

import itertools
import platform
import time
from importlib import metadata

import numpy as np

ROUNDS = 61
ROUND_SECONDS = 0.04


def seconds_per_call(*functions, rounds=ROUNDS):
    """They take turns, and each is measured against the first within its round.

    A machine whose speed drifts then changes all the times, but not their ratios.
    """
    counts = [_calls_in_a_round(function) for function in functions]
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, count, found in zip(functions, counts, times, strict=True):
            found.append(_time(function, count) / count)
    ratios = np.median(np.array(times) / times[0], axis=1)
    return (ratios * np.median(times[0])).tolist()


def _time(function, count):
    start = time.perf_counter()
    for _ in itertools.repeat(None, count):
        function()
    return time.perf_counter() - start


def _calls_in_a_round(function):
    function()  # traces any tf.function
    count = 1
    while (seconds := _time(function, count)) < ROUND_SECONDS / 8:
        count *= 2
    return max(round(count * ROUND_SECONDS / seconds), 1)


def stepper(step, actions):
    """A function that takes the next of `actions` at each call."""
    following = itertools.cycle(actions).__next__
    return lambda: step(following())


def coin_flips(*shape):
    return [np.asarray(row) for row in np.random.default_rng(0).integers(2, size=(997, *shape))]


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def start_table(*headings):
    versions = (f"{name} {metadata.version(name)}" for name in ("tensorflow", "numpy", "gymnasium"))
    print(f"\nPython {platform.python_version()}, {', '.join(versions)}\n")
    print_row(*headings)
    print_row(*["---"] * len(headings))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def compare(label, ours, *peers, per=1):
    """Against the fastest of `peers`."""
    mine, *theirs = seconds_per_call(ours, *peers)
    ratio = f"{min(theirs) / mine:.3g}x"
    print_row(label, duration(mine / per), duration(min(theirs) / per), ratio)
