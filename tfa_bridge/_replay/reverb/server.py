"""Tables, and the embedded server that holds them."""

from __future__ import annotations

import abc
import collections
import logging
import operator
import threading
from collections.abc import Sequence

from .. import addresses, signatures, waiting
from ..finalizers import on_collection
from ..status import REAL_SERVER
from ..store import table as stored
from ..store.checkpoints import Checkpoints
from ..store.embedded import Store
from . import item_selectors, rate_limiters
from ._calls import as_text, python_errors, require_positive
from ._left_out import left_out
from .client import Client
from .item_selectors import Selector
from .platform.default import checkpointers
from .reverb_types import SpecNest, TableInfo

_log = logging.getLogger("tfa_bridge")


class TableExtensionBase(abc.ABC):
    """The base of Reverb's C++ table extensions, which are left out."""

    @abc.abstractmethod
    def build_internal_extensions(self, table_name: str) -> Sequence[object]:
        """Returns the C++ extensions for a table."""


class Table:
    """Items to sample from. An item refers to steps, which other items and tables may share.

    Args:
        name: The name by which clients find the table.
        sampler: Chooses the item to sample.
        remover: Chooses the item to remove when the table has grown past `max_size`.
        max_size: The most items that the table holds.
        rate_limiter: Says when inserts and samples must wait.
        max_times_sampled: An item is removed once it has been sampled so often. 0 is never.
        extensions: Must be empty.
        signature: A nest of `tf.TensorSpec` that the items must match.

    Raises:
        ValueError: The name is empty, `max_size` is not positive or is too small for the rate
            limiter ever to allow a sample, or the signature is not specs.

    Example:
        >>> from tfa_bridge._replay import reverb
        >>> table = reverb.Table(
        ...     "replay",
        ...     sampler=reverb.selectors.Uniform(),
        ...     remover=reverb.selectors.Fifo(),
        ...     max_size=1000,
        ...     rate_limiter=reverb.rate_limiters.MinSize(1),
        ... )
        >>> table.can_sample(1)
        False
    """

    def __init__(
        self,
        name: str,
        sampler: Selector,
        remover: Selector,
        max_size: int,
        rate_limiter: rate_limiters.RateLimiter,
        max_times_sampled: int = 0,
        extensions: Sequence[TableExtensionBase] = (),
        signature: SpecNest | None = None,
    ) -> None:
        if not name:
            raise ValueError("A table's name must not be empty.")
        require_positive(max_size=max_size)
        for role, selector in (("sampler", sampler), ("remover", remover)):
            if not isinstance(selector, Selector):
                raise TypeError(
                    f"A table's {role} must be a selector such as reverb.selectors.Fifo(), "
                    f"but it is {selector!r}."
                )
        for extension in extensions:
            raise left_out(f"The table extension {type(extension).__name__}")
        rate_limiter.internal_limiter.check(max_size)
        self._signature = signature
        self.internal_table = stored.Table(
            stored.Settings(
                as_text(name),
                sampler.options,
                remover.options,
                operator.index(max_size),
                rate_limiter.internal_limiter,
                operator.index(max_times_sampled),
                signatures.encode(signature) if signature else None,
            )
        )

    @classmethod
    def queue(
        cls,
        name: str,
        max_size: int,
        extensions: Sequence[TableExtensionBase] = (),
        signature: SpecNest | None = None,
    ) -> Table:
        """Returns a table that gives each item once, oldest first. Writers wait if it is full."""
        oldest, limiter = item_selectors.Fifo(), rate_limiters.Queue(max_size)
        return cls(name, oldest, oldest, max_size, limiter, 1, extensions, signature)

    @classmethod
    def stack(
        cls,
        name: str,
        max_size: int,
        extensions: Sequence[TableExtensionBase] = (),
        signature: SpecNest | None = None,
    ) -> Table:
        """Returns a table that gives each item once, newest first. Writers wait if it is full."""
        newest, limiter = item_selectors.Lifo(), rate_limiters.Stack(max_size)
        return cls(name, newest, newest, max_size, limiter, 1, extensions, signature)

    @property
    def name(self) -> str:
        """The name by which clients find the table."""
        return self.internal_table.settings.name

    @property
    def info(self) -> TableInfo:
        """The table's settings and counters."""
        return TableInfo.from_state(self.internal_table.state())

    def can_sample(self, num_samples: int) -> bool:
        """Says whether the rate limiter allows so many samples at this moment."""
        require_positive(num_samples=num_samples)
        return self.internal_table.can_sample(num_samples)

    def can_insert(self, num_inserts: int) -> bool:
        """Says whether the rate limiter allows so many inserts at this moment."""
        require_positive(num_inserts=num_inserts)
        return self.internal_table.can_insert(num_inserts)

    def replace(
        self,
        name: str | None = None,
        sampler: Selector | None = None,
        remover: Selector | None = None,
        max_size: int | None = None,
        rate_limiter: rate_limiters.RateLimiter | None = None,
        max_times_sampled: int | None = None,
        extensions: Sequence[TableExtensionBase] | None = None,
        signature: SpecNest | None = None,
    ) -> Table:
        """Returns a new, empty table, which has this one's settings wherever None is given."""
        old = self.internal_table.settings
        return Table(
            old.name if name is None else name,
            sampler or Selector(old.sampler),
            remover or Selector(old.remover),
            old.max_size if max_size is None else max_size,
            rate_limiter or rate_limiters.RateLimiter(*old.limiter),
            old.max_times_sampled if max_times_sampled is None else max_times_sampled,
            extensions or (),
            self._signature if signature is None else signature,
        )

    def __repr__(self) -> str:
        settings = self.internal_table.settings
        return (
            f"Table(name={settings.name!r}, sampler={settings.sampler.kind}, "
            f"remover={settings.remover.kind}, max_size={settings.max_size}, "
            f"max_times_sampled={settings.max_times_sampled}, rate_limiter={settings.limiter})"
        )


class Server:
    """Holds tables for the clients in this process. It opens no port.

    It stops when `stop` is called, and when nothing refers to it any more.

    Args:
        tables: The tables, with different names.
        port: The number in the address `localhost:PORT`. By default a free one is chosen.
        checkpointer: Where `Client.checkpoint` saves. If a checkpoint is there already, its items
            and settings take the place of the tables' own. By default it is a temporary folder.

    Raises:
        ValueError: There is no table, two have one name, or the checkpoint has another table.
        RuntimeError: The checkpoint is damaged, is real Reverb's, or is not where it was meant.

    Example:
        >>> from tfa_bridge._replay import reverb
        >>> server = reverb.Server([reverb.Table.queue("jobs", max_size=10)])
        >>> list(reverb.Client(f"localhost:{server.port}").server_info())
        ['jobs']
        >>> server.stop()
    """

    def __init__(
        self,
        tables: Sequence[Table] | None = None,
        port: int | None = None,
        checkpointer: checkpointers.CheckpointerBase | None = None,
    ) -> None:
        if not (tables := list(tables or ())):
            raise ValueError("At least one table must be given to a Server.")
        names = collections.Counter(table.name for table in tables)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"Each table needs a name of its own, but {repeated} came twice.")
        self._stopped = threading.Event()
        self._earlier_daemons = {thread for thread in threading.enumerate() if thread.daemon}
        checkpoints = checkpointer.internal_checkpointer() if checkpointer else Checkpoints()
        try:
            with python_errors():
                _restore(tables, checkpoints.load(names))
                store = Store([table.internal_table for table in tables], checkpoints)
                self._port = addresses.register(store, port and operator.index(port))
        except Exception:
            checkpoints.close()  # a notebook keeps the error, and with it the checkpoint's lock
            raise
        self._stop = on_collection(self, addresses.unregister, store, self._port, not port)
        if port:
            _log.warning(
                "This reverb.Server is embedded, so only its own process can reach port %d. %s",
                port,
                REAL_SERVER,
            )

    def __repr__(self) -> str:
        return f"Server(port={self._port}, embedded)"

    @property
    def port(self) -> int:
        """The number in the address by which this process's clients find the server."""
        return self._port

    def stop(self) -> None:
        """Stops the server. Calls that wait on its tables, and later calls, raise RuntimeError."""
        self._stop()
        self._stopped.set()

    def wait(self) -> None:
        """Waits until another thread stops the server.

        Raises:
            RuntimeError: No other thread is running, so nothing could use the server or stop it.
        """
        while not self._stopped.wait(waiting.SLICE):
            others = waiting.other_threads() - self._earlier_daemons
            if not any(thread.is_alive() for thread in others) and not self._stopped.is_set():
                raise RuntimeError(
                    "Server.wait() would wait for ever. This server is embedded: it opens no port, "
                    f"so no other process can reach it, and no other thread is running. "
                    f"{REAL_SERVER}"
                )

    def localhost_client(self) -> Client:
        """Returns a client of this server."""
        return Client(f"localhost:{self._port}")


def _restore(tables: Sequence[Table], loaded: Sequence[stored.Table]) -> None:
    by_name = {table.name: table for table in tables}
    if unknown := [each.settings.name for each in loaded if each.settings.name not in by_name]:
        raise ValueError(
            f"The checkpoint has the tables {unknown}, but the server has only {list(by_name)}. "
            "Add them, or give the checkpointer another folder."
        )
    for saved in loaded:
        table = by_name[saved.settings.name]
        pairs = zip(saved.settings, table.internal_table.settings, strict=True)
        fields = zip(stored.Settings._fields, pairs, strict=True)
        if changed := [field for field, (old, new) in fields if old != new]:
            _log.warning(
                "The table %r takes its %s from the checkpoint, and not from the program.",
                table.name,
                " and ".join(changed),
            )
        table.internal_table = saved
