"""A table's settings and counters, with the field names of Reverb's `schema.proto`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class PrioritizedOptions:
    """The settings of a prioritised selector."""

    priority_exponent: float = 0.0


@dataclass(frozen=True)
class HeapOptions:
    """The settings of a heap selector."""

    min_heap: bool = False


@dataclass(frozen=True)
class SelectorOptions:
    """Which selector a table has. It reads like Reverb's `KeyDistributionOptions` message."""

    kind: str  # fifo, lifo, uniform, prioritized or heap
    is_deterministic: bool = False
    prioritized: PrioritizedOptions = PrioritizedOptions()
    heap: HeapOptions = HeapOptions()

    @property
    def fifo(self) -> bool:
        """Whether the oldest item is chosen."""
        return self.kind == "fifo"

    @property
    def lifo(self) -> bool:
        """Whether the newest item is chosen."""
        return self.kind == "lifo"

    @property
    def uniform(self) -> bool:
        """Whether every item is as likely to be chosen."""
        return self.kind == "uniform"

    def HasField(self, name: str) -> bool:
        """Says whether the selector is of the kind `name`."""
        return name in (self.kind, "distribution")

    def WhichOneof(self, group: str) -> str:
        """Returns the selector's kind, as the message's only group of fields would."""
        return self.kind


@dataclass(frozen=True)
class CallStats:
    """How many inserts or samples a rate limiter has let through."""

    completed: int = 0


@dataclass(frozen=True)
class LimiterInfo:
    """A rate limiter's settings and counters."""

    samples_per_insert: float
    min_diff: float
    max_diff: float
    min_size_to_sample: int
    insert_stats: CallStats = CallStats()
    sample_stats: CallStats = CallStats()


@dataclass(frozen=True)
class WorkerTime:
    """How a real server's table thread spent its time. The embedded store has no such thread."""

    running_ms: int = 0
    sampling_ms: int = 0
    inserting_ms: int = 0
    sleeping_ms: int = 0
    waiting_for_sampling_ms: int = 0
    waiting_for_inserts_ms: int = 0


@dataclass
class TableState:
    """All that a server tells of one table."""

    name: str
    sampler_options: SelectorOptions
    remover_options: SelectorOptions
    max_size: int
    max_times_sampled: int
    rate_limiter_info: LimiterInfo
    signature: bytes | None  # TensorFlow's StructuredValue message, serialised
    current_size: int
    num_episodes: int
    num_deleted_episodes: int
    num_unique_samples: int
    table_worker_time: WorkerTime = field(default_factory=WorkerTime)
