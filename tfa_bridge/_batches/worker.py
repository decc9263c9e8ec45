"""What runs inside a worker: the serial batch's own code, on a share of the envs."""

from __future__ import annotations

import pickle
import socket
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import cloudpickle
import gin

from .._episodes.codecs import Codecs
from .._gym_notice import without_gym_notice
from .._processes import Channel
from .._spaces.errors import WARNING_SINK, BridgeWarning, SpaceError, show
from . import Batch
from .inheritance import ScriptSetup, dumps, try_dumps
from .serial import SerialLanes
from .shared import StepArrays


class Failure(NamedTuple):
    """An exception in a worker, in a form that can be sent."""

    error: bytes | None  # pickled, where it can be
    traceback: str


class Reply(NamedTuple):
    """A worker's answer. An empty message stands for an empty one, as after most steps."""

    value: Any = None
    failure: Failure | None = None
    warnings: Sequence[BridgeWarning] = ()


class Layout(NamedTuple):
    """What a share of the envs turned out to be, once made."""

    codecs: Codecs
    lanes_per_env: int
    has_idle_lanes: bool


class Share:
    """Some envs of a batch, in a worker or in the caller's own process."""

    lanes: SerialLanes
    arrays: StepArrays

    def open(self, lanes: SerialLanes, first_env: int) -> Layout:
        """Takes the envs, and says what they are like."""
        self.lanes, self._first_lane = lanes, first_env * lanes.lanes_per_env
        return Layout(lanes.codecs, lanes.lanes_per_env, lanes.has_idle_lanes)

    def reset(self) -> Batch | None:
        return self._hand_over(self.lanes.reset())

    def step(self, actions: Any) -> Batch | None:
        return self._hand_over(self.lanes.step(actions))

    def _hand_over(self, batch: Batch) -> Batch | None:
        if not self.arrays.is_shared:
            return batch
        self.arrays.write(self._first_lane, batch)
        return None

    def run(self, command: str, arguments: Sequence[Any]) -> Any:
        """Calls the method of that name, which is the share's own or else that of its lanes."""
        return getattr(self if hasattr(self, command) else self.lanes, command)(*arguments)


class _Pickled(bytes):
    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (bytes(self),)


class _WorkerShare(Share):
    def __init__(self, channel: Channel | None) -> None:
        self._channel = channel

    def build(self, setup: ScriptSetup, packed: bytes, first: int, tests_factory: bool) -> Layout:
        """Makes the envs from number `first` on, as the caller's own process would."""
        self._setup = setup
        setup.install(first)
        pairs, generators = pickle.loads(packed)
        plans, counts = [plan for plan, _ in pairs], (count for _, count in pairs)
        with gin.config_scope(setup.scope):
            lanes = SerialLanes(plans, first, lambda x: setup.make(x, next(counts), tests_factory))
        if first:
            setup.fork_streams(generators, first)
        return self.open(lanes, first)

    def report(self) -> object:
        return self._setup.report()

    def attach(self, size: int, gives_discount: bool, is_shared: bool) -> None:
        """Maps the batch's shared memory, whose descriptor comes over the socket."""
        self.lanes.codecs.gives_discount = gives_discount
        channel = self._channel if is_shared else None
        descriptor = socket.recv_fds(channel.socket, 1, 1)[1][0] if channel else None
        self.arrays = StepArrays(self.lanes.codecs, size, descriptor)

    def lane_infos(self) -> _Pickled:
        """Gives the infos already pickled, so that a failure can name its lane and key."""
        infos = self.lanes.lane_infos()
        try:
            return _Pickled(dumps(infos))
        except Exception:
            for lane, info in enumerate(infos, self._first_lane):
                for key, value in info.items() if isinstance(info, dict) else ():
                    try:
                        cloudpickle.dumps(value)
                    except Exception as error:
                        fix = f"It cannot leave its worker ({error}): take it out of the info."
                        fault = SpaceError("dtype", f"info/{key}", "plain data", show(value), fix)
                        raise fault.in_lane(lane) from None
            raise

    def close(self) -> bool:
        """Closes the envs, and tells whether they drew from the global generators."""
        try:
            if hasattr(self, "lanes"):
                self.lanes.close()
            return hasattr(self, "lanes") and self._setup.has_drawn_globally()
        finally:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()


class Server:
    """Answers a worker's commands, whatever brings them. Shared memory needs a `channel`."""

    def __init__(self, channel: Channel | None) -> None:
        self._share, self._warnings = _WorkerShare(channel), list[BridgeWarning]()
        self.is_closed = False
        self._for_life = ExitStack()
        self._for_life.enter_context(without_gym_notice())

    def answer(self, message: bytes) -> bytes:
        """Runs one pickled command, and gives its pickled `Reply`."""
        warnings = self._warnings
        WARNING_SINK.set(warnings.append)
        try:
            command, arguments = pickle.loads(message)
            self.is_closed = command == "close"
            value = self._share.run(command, arguments)
            return dumps(Reply(value, None, warnings)) if value is not None or warnings else b""
        except BaseException as error:
            return dumps(Reply(None, Failure(try_dumps(error), traceback.format_exc()), warnings))
        finally:
            warnings.clear()


def serve(channel: Channel) -> None:
    """Runs a worker's process: answers each command until it is told to close."""
    server = Server(channel)
    with suppress(EOFError, OSError):
        while not server.is_closed:
            channel.send(server.answer(channel.receive()))
