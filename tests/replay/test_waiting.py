"""A blocked sampler holds up neither Ctrl-C nor the program's exit."""

import os

import pytest

from support.processes import run_code, run_python

pytestmark = pytest.mark.slow

START = """
import os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from tfa_bridge._replay import reverb

signal.signal(signal.SIGINT, signal.default_int_handler)
server = reverb.Server([reverb.Table.queue(name, 1) for name in ("empty", "full", "later", *"abc")])
client = server.localhost_client()
client.insert(0, {"full": 1.0})

def interrupted(call):
    def press():  # once the main thread has been in one function for a while
        main, earlier = threading.main_thread().ident, None
        while (now := sys._current_frames()[main].f_code) is not earlier:
            earlier = now
            time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()
    try:
        call()
        time.sleep(60)
    except KeyboardInterrupt:
        time.sleep(0.01)  # a second one would come here
        return True
"""


def test_without_tensorflow():
    code = """
assert interrupted(lambda: next(client.sample("empty")))
assert interrupted(lambda: client.insert(1, {"full": 1.0}))
try:
    server.wait()
except RuntimeError as error:
    assert "no other process can reach it" in str(error) and "dm-reverb" in str(error)
    print("refused")
if hasattr(os, "fork") and not os.fork():
    try:
        client.insert(1, {"later": 1.0})
    except RuntimeError as error:
        os._exit("belongs to the parent process" in str(error))
    os._exit(0)
assert not hasattr(os, "fork") or os.waitstatus_to_exitcode(os.wait()[1]) == 1
assert not {"tensorflow", "tf_agents", "grpc"} & set(sys.modules)

def write_late():  # threads that go on working after the main thread are left to it
    time.sleep(1.5)
    client.insert(7, {"later": 1.0})

threading.Thread(target=write_late).start()
threading.Thread(target=lambda: print(next(client.sample("later"))[0].data[0])).start()
threading.Thread(target=lambda: next(client.sample("empty"))).start()
threading.Thread(target=lambda: client.insert(1, {"full": 1.0})).start()
threading.Thread(target=lambda: next(client.sample("empty")), daemon=True).start()
ThreadPoolExecutor().submit(lambda: next(client.sample("empty")))
"""
    assert run_code(START + code).split() == ["refused", "7"]


@pytest.mark.skipif(os.name != "posix", reason="sends itself SIGINT")
def test_with_tensorflow():
    code = """
import tensorflow as tf
from tfa_bridge._replay import datasets

def dataset(name):
    return reverb.TimestepDataset(client.server_address, name, tf.int64, tf.TensorShape([]), 1)

ops = reverb.TFClient(client.server_address)
wraps = lambda f: f, tf.function, lambda f: tf.function(f).get_concrete_function()
for name, wrap in zip("abc", wraps):
    assert interrupted(wrap(lambda: ops.sample("empty", tf.int64)))
    iterator = iter(dataset(name).batch(1).prefetch(2))
    assert interrupted(wrap(lambda: next(iterator)))
    client.insert(5, {name: 1.0})
    assert next(iterator).data == 5  # a notebook goes on with the same iterator
    del iterator
fresh = iter(dataset("full").prefetch(2))
print(int(next(fresh).data))  # its thread is blocked from here on
earlier = set(datasets._readers)
many = iter(tf.data.Dataset.range(4).interleave(lambda _: dataset("empty"), 4, 1, 4))
threading.Thread(target=lambda: list(many), daemon=True).start()
while len(set(datasets._readers) - earlier) < 4:
    time.sleep(0.01)
print("exit", file=sys.stderr)
"""
    result = run_python("-c", START + code)
    assert (result.returncode, result.stdout.split()) == (0, ["0"]), result.stderr
    assert not [
        line for line in result.stderr.rpartition("exit\n")[2].splitlines() if "End of" not in line
    ]


def test_a_thread_that_waits_for_a_slow_daemon_thread_is_served_after_the_main_thread_ends():
    code = """
def write_late():
    time.sleep(2)
    client.insert(7, {"later": 1.0})

threading.Thread(target=write_late, daemon=True).start()
threading.Thread(target=lambda: print(next(client.sample("later"))[0].data[0])).start()
"""
    assert run_code(START + code) == "7"


def test_a_dataset_that_starts_over_at_each_end_does_not_hold_up_the_exit():
    """As `PPOLearner`'s does."""
    code = """
        import tfa_bridge
        tfa_bridge.patch(replay="embedded")
        import reverb, tensorflow as tf

        server = reverb.Server([reverb.Table.queue("t", 10)])
        address = f"localhost:{server.port}"
        reverb.Client(address).insert([7], {"t": 1.0})
        arguments = address, "t", tf.int64, tf.TensorShape([]), 1
        once = lambda _: reverb.TimestepDataset(*arguments, rate_limiter_timeout_ms=100)
        iterator = iter(tf.data.Dataset.counter().flat_map(once).prefetch(2))
        print(next(iterator).data.numpy())
    """
    assert run_code(code) == "7"
