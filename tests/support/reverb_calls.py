"""Uses of Reverb's API that run on either side of a connection, and return plain Python values."""

import dataclasses

import numpy as np

import tensorflow as tf

NUMBERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool float16 float32 float64"
DTYPES = [*map(np.dtype, [*NUMBERS.split(), "complex64", "complex128"])]
VARIABLES = {"step": tf.TensorSpec((), tf.int64), "weights": [tf.TensorSpec((2, 3), tf.float32)]}
_servers = {}


def start_server(reverb, port, folder=None):
    selectors, limiters = reverb.selectors, reverb.rate_limiters
    ratio = limiters.SampleToInsertRatio(2.0, 5, 10.0)
    tables = [
        reverb.Table.queue("queue", 1000),
        reverb.Table.queue("narrow", 1),
        reverb.Table(
            "ranked", selectors.Prioritized(0.5), selectors.Lifo(), 9, limiters.MinSize(1)
        ),
        reverb.Table("heaps", selectors.MinHeap(), selectors.MaxHeap(), 20, ratio, 3),
        reverb.Table(
            "variables",
            selectors.Uniform(),
            selectors.Fifo(),
            max_size=1,
            rate_limiter=limiters.MinSize(1),
            signature=VARIABLES,
        ),
    ]
    checkpointer = folder and reverb.checkpointers.DefaultCheckpointer(folder)
    _servers[port] = reverb.Server(tables, port, checkpointer)


def stop_server(reverb, port):
    if port in _servers:
        _servers.pop(port).stop()


def step(time):
    """Every dtype at every rank, with integers all over their range."""
    random = np.random.default_rng(time)
    arrays = [np.array([b"", b"\0a\0", b"x" * (200 + time), "é".encode()], object).reshape(2, 2)]
    for dtype in DTYPES:
        for shape in (), (3,), (2, 1, 2):
            bits = random.integers(0, 2**64, shape, np.uint64)
            arrays.append(
                np.array(bits if dtype.kind in "iu" else bits % np.uint64(3)).astype(dtype)
            )
    return [*arrays, np.array(b"step %d" % time, object), np.zeros((0, 2), np.int32)]


def plain(arrays):
    arrays = [np.asarray(a, object) if isinstance(a, bytes) else np.asarray(a) for a in arrays]
    return [
        (a.dtype.name, a.shape, a.tolist() if a.dtype == object else a.tobytes()) for a in arrays
    ]


def write_windows(reverb, address):
    with reverb.Client(address).trajectory_writer(3) as writer:
        for time in range(7):
            writer.append(step(time))
            if time >= 2:
                writer.create_item("queue", time, [column[-3:] for column in writer.history])


def write_ragged_items(reverb, address):
    with reverb.Client(address).trajectory_writer(4) as writer:
        for time in range(4):
            writer.append({"a": np.int32([time, -time]), "b": np.float32(time), "c": b"%d" % time})
        a, b, c = (writer.history[name] for name in "abc")
        for columns in [a[:], b[-1], c[1:3]], [a[::2], c[0]], [b[::-1], b[:1]]:
            writer.create_item("queue", 1.0, columns)


def write_deltas(reverb, address):
    with reverb.Client(address).writer(4, delta_encoded=True, chunk_length=3) as writer:
        for time in range(8):
            writer.append(step(time))
            if time >= 3:
                writer.create_item("queue", 4, time)


def write_large_items(reverb, address):
    """Each takes several messages, in both directions."""
    with reverb.Client(address).trajectory_writer(5) as writer:
        for time in range(5):
            writer.append([np.random.default_rng(time).integers(0, 256, 3 << 20, np.uint8)])
        for length in 5, 2:
            writer.create_item("queue", 1.0, [writer.history[0][-length:]])


def insert(reverb, address):
    reverb.Client(address).insert(step(0), {"queue": 2.5})


def drain(reverb, address):
    client = reverb.Client(address)
    size = client.server_info()["queue"].current_size
    samples = client.sample("queue", size, emit_timesteps=False)
    return [(tuple(sample.info)[1:], plain(sample.data)) for sample in samples]


def describe(reverb, address):
    def selector(options):
        settings = options.prioritized.priority_exponent, options.heap.min_heap
        return options.WhichOneof("distribution"), options.is_deterministic, settings

    def table(info):
        limiter = info.rate_limiter_info
        return {field.name: getattr(info, field.name) for field in dataclasses.fields(info)} | {
            "sampler_options": selector(info.sampler_options),
            "remover_options": selector(info.remover_options),
            "rate_limiter_info": [
                *(limiter.samples_per_insert, limiter.min_diff, limiter.max_diff),
                *(limiter.min_size_to_sample, limiter.insert_stats.completed),
                limiter.sample_stats.completed,
            ],
            "signature": info.signature == VARIABLES or info.signature,
            "table_worker_time": info.table_worker_time.sleeping_ms >= 0,
        }

    return {name: table(info) for name, info in reverb.Client(address).server_info().items()}


def push_variables(reverb, address, value):
    data = [tf.constant(value, tf.int64), tf.fill((2, 3), float(value))]
    reverb.TFClient(address).insert(data, tf.constant(["variables"]), tf.constant([1.0], "float64"))


def round_trip_bfloat16(reverb, address, half):
    """Only Reverb's ops take this dtype."""
    client = reverb.TFClient(address)
    if half == "read":
        return client.sample("queue", [tf.bfloat16]).data[0].numpy().astype(float).tolist()
    data = [tf.constant([1.5, -3.0], tf.bfloat16)]
    client.insert(data, tf.constant(["queue"]), tf.constant([1.0], tf.float64))


def pull_variables(reverb, address):
    data = reverb.TFClient(address).sample("variables", [tf.int64, tf.float32]).data
    return [tensor.numpy().tolist() for tensor in data]


def misuse(reverb, address):
    """The type of the error that each wrong call raises."""
    client = reverb.Client(address)

    def write(table, **options):
        with client.trajectory_writer(1, **options) as writer:
            writer.append([1.0])
            writer.create_item(table, 1.0, [writer.history[0][:]])

    def iterate(table):
        shape = tf.TensorShape(None)
        return list(
            reverb.TrajectoryDataset(address, table, tf.int64, shape, 1, rate_limiter_timeout_ms=20)
        )

    calls = {
        "sample": lambda: next(client.sample("absent")),
        "insert": lambda: client.insert([1], {"absent": 1.0}),
        "mutate": lambda: client.mutate_priorities("absent", {1: 1.0}),
        "reset": lambda: client.reset("absent"),
        "unchecked table": lambda: write("absent", validate_items=False),
        "signature": lambda: write("variables"),
        "op": lambda: reverb.TFClient(address).sample("absent", [tf.int64]),
        "dataset": lambda: iterate("absent"),
        "time-out": lambda: iterate("queue"),
    }
    return {name: _outcome(call) for name, call in calls.items()}


def _outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error).__name__
