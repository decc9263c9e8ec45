"""The messages of Reverb 0.14's service, with the fields that a client reads or writes.

Only the numbers and types reach the wire. A message declared as "bytes" stays serialised.
"""

from collections.abc import Sequence

from .schema import Message, field, message


@message
class Empty(Message):
    """A request or a response with no fields."""


@message
class Dimension(Message):
    """One axis of a shape."""

    size: int = field(1, "int64")


@message
class Shape(Message):
    """TensorFlow's `TensorShapeProto`."""

    dimensions: Sequence[Dimension] = field(2, Dimension, repeated=True)


@message
class Tensor(Message):
    """TensorFlow's `TensorProto`. Its first axis counts a chunk's steps."""

    dtype: int = field(1, "int32")
    shape: bytes = field(2, "bytes")  # a Shape; few differ, so each is parsed once
    content: bytes = field(4, "bytes")
    strings: Sequence[bytes] = field(8, "bytes", repeated=True)


@message
class Tensors(Message):
    """The data of a chunk."""

    tensors: Sequence[Tensor] = field(1, Tensor, repeated=True)


@message
class StepRange(Message):
    """The first and last step of an episode that a chunk holds."""

    episode: int = field(1, "uint64")
    first: int = field(2, "int32")
    last: int = field(3, "int32")


@message
class Chunk(Message):
    """Consecutive steps, which the server stores once for all the items that refer to them."""

    key: int = field(1, "uint64")
    steps: StepRange = field(2, StepRange)
    is_delta_encoded: bool = field(4, "bool")
    data: Tensors = field(5, Tensors)
    tensor_count: int = field(6, "int32")
    uncompressed_size: int = field(7, "int64")


@message
class Slice(Message):
    """Consecutive rows of one tensor of a chunk."""

    chunk: int = field(1, "uint64")
    offset: int = field(2, "int32")
    length: int = field(3, "int32")
    tensor: int = field(4, "int32")


@message
class Column(Message):
    """One array of an item."""

    slices: Sequence[Slice] = field(1, Slice, repeated=True)
    squeeze: bool = field(2, "bool")


@message
class Trajectory(Message):
    """The arrays of an item."""

    columns: Sequence[Column] = field(1, Column, repeated=True)


@message
class Item(Message):
    """An entry of a table."""

    key: int = field(1, "uint64")
    table: str = field(2, "string")
    priority: float = field(5, "double")
    times_sampled: int = field(6, "int32")
    trajectory: Trajectory = field(8, Trajectory)


@message
class InsertRequest(Message):
    """Chunks, then items. After any item, the stream forgets the chunks that `keep` leaves out."""

    chunks: Sequence[Chunk] = field(1, Chunk, repeated=True)
    items: Sequence[Item] = field(2, Item, repeated=True)
    keep: Sequence[int] = field(3, "uint64", repeated=True)


@message
class InsertResponse(Message):
    """The keys of items that are in their tables."""

    keys: Sequence[int] = field(1, "uint64", repeated=True)


@message
class Timeout(Message):
    """A time limit. The server takes 0 as none."""

    milliseconds: int = field(1, "int64")


@message
class SampleRequest(Message):
    """Asks for more items on a stream."""

    table: str = field(1, "string")
    count: int = field(2, "int64")
    timeout: Timeout = field(3, Timeout)


@message
class SampleInfo(Message):
    """A sampled item, and the table's state when it was drawn."""

    item: Item = field(1, Item)
    probability: float = field(2, "double")
    table_size: int = field(3, "int64")


@message
class SamplePart(Message):
    """Some of a sample's chunks. A large sample has several parts, and the first has `info`."""

    info: SampleInfo = field(1, SampleInfo)
    chunks: Sequence[Chunk] = field(2, Chunk, repeated=True)
    is_last: bool = field(3, "bool")


@message
class SampleResponse(Message):
    """Parts of samples, in order."""

    parts: Sequence[SamplePart] = field(1, SamplePart, repeated=True)


@message
class Priority(Message):
    """A new priority for an item."""

    key: int = field(1, "uint64")
    priority: float = field(2, "double")


@message
class MutateRequest(Message):
    """Changes priorities, and then deletes items."""

    table: str = field(1, "string")
    updates: Sequence[Priority] = field(2, Priority, repeated=True)
    deletes: Sequence[int] = field(3, "uint64", repeated=True)


@message
class ResetRequest(Message):
    """Empties a table."""

    table: str = field(1, "string")


@message
class CheckpointResponse(Message):
    """Where the server saved its tables."""

    path: str = field(1, "string")


@message
class Prioritized(Message):
    """The settings of a prioritised selector."""

    exponent: float = field(1, "double")


@message
class Heap(Message):
    """The settings of a heap selector."""

    is_min: bool = field(1, "bool")


@message
class Selector(Message):
    """A table's sampler or remover. The field of its kind is set."""

    fifo: bool = field(1, "bool")
    uniform: bool = field(2, "bool")
    prioritized: Prioritized = field(3, Prioritized)
    heap: Heap = field(4, Heap)
    lifo: bool = field(6, "bool")
    is_deterministic: bool = field(7, "bool")


@message
class Calls(Message):
    """How many calls a rate limiter has let through."""

    completed: int = field(2, "int64")


@message
class Limiter(Message):
    """A rate limiter's settings and counters."""

    samples_per_insert: float = field(1, "double")
    min_diff: float = field(2, "double")
    max_diff: float = field(3, "double")
    min_size_to_sample: int = field(4, "int64")
    inserts: Calls = field(5, Calls)
    samples: Calls = field(6, Calls)


@message
class WorkerTime(Message):
    """How a table's thread spent its time."""

    running_ms: int = field(1, "int64")
    sampling_ms: int = field(2, "int64")
    inserting_ms: int = field(3, "int64")
    sleeping_ms: int = field(4, "int64")
    waiting_for_sampling_ms: int = field(5, "int64")
    waiting_for_inserts_ms: int = field(6, "int64")


@message
class Table(Message):
    """A table's settings and counters."""

    sampler: Selector = field(1, Selector)
    remover: Selector = field(2, Selector)
    max_size: int = field(3, "int64")
    max_times_sampled: int = field(4, "int32")
    limiter: Limiter = field(5, Limiter)
    signature: bytes = field(6, "bytes")  # TensorFlow's StructuredValue
    current_size: int = field(7, "int64")
    name: str = field(8, "string")
    num_episodes: int = field(9, "int64")
    num_deleted_episodes: int = field(10, "int64")
    num_unique_samples: int = field(11, "int64")
    worker_time: WorkerTime = field(12, WorkerTime)


@message
class ServerInfoResponse(Message):
    """Every table of a server."""

    tables: Sequence[Table] = field(2, Table, repeated=True)
