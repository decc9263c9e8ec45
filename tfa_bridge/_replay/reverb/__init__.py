"""Reverb's Python API, over tables in this process or on a real Reverb server.

Under `tfa-bridge run` and `patch(suites=True)`, `import reverb` gives this package. Its modules,
names and signatures are Reverb's. TensorFlow is loaded only by what needs it.

Example:
    >>> from tfa_bridge._replay import reverb
    >>> server = reverb.Server([reverb.Table.queue("jobs", max_size=10)])
    >>> client = server.localhost_client()
    >>> client.insert(7, {"jobs": 1.0})
    >>> int(next(client.sample("jobs"))[0].data[0])
    7
"""

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from . import item_selectors as selectors
from . import pybind, rate_limiters
from . import structured_writer as structured
from ._left_out import left_out as _left_out
from .client import Client, Writer
from .errors import DeadlineExceededError, ReverbError
from .pattern_dataset import PatternDataset
from .platform.default import checkpointers
from .replay_sample import ReplaySample, SampleInfo
from .server import Server, Table
from .trajectory_writer import TrajectoryColumn, TrajectoryWriter

if _typing.TYPE_CHECKING:
    from .tf_client import TFClient
    from .timestep_dataset import TimestepDataset
    from .trajectory_dataset import TrajectoryDataset

__all__ = [
    "Client",
    "DeadlineExceededError",
    "PatternDataset",
    "ReplaySample",
    "ReverbError",
    "SampleInfo",
    "Server",
    "TFClient",
    "Table",
    "TimestepDataset",
    "TrajectoryColumn",
    "TrajectoryDataset",
    "TrajectoryWriter",
    "Writer",
    "checkpointers",
    "pybind",
    "rate_limiters",
    "selectors",
    "structured",
]

_NEED_TENSORFLOW = {
    "TFClient": "tf_client",
    "TimestepDataset": "timestep_dataset",
    "TrajectoryDataset": "trajectory_dataset",
}

if not _typing.TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name in _NEED_TENSORFLOW.values():
            return _importlib.import_module(f"{__name__}.{name}")
        if name in _NEED_TENSORFLOW:
            value = globals()[name] = getattr(__getattr__(_NEED_TENSORFLOW[name]), name)
            return value
        if name in ("cc", "server_executable"):
            raise _left_out(f"reverb.{name}")
        raise AttributeError(f"module 'reverb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
