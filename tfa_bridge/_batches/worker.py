"""What runs inside a worker: the serial batch's own code, on a share of the envs."""

from __future__ import annotations

import pickle
import socket
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle

from .._episodes.codecs import Codecs
from .._gym_notice import without_gym_notice
from .._processes import Channel
from .._sources.snapshots import legacy_pickling
from .._spaces.errors import WARNING_SINK, BridgeWarning, SpaceError, show
from . import Batch
from .plan import EnvPlan, require_distinct
from .serial import SerialLanes
from .shared import StepArrays


class Failure(NamedTuple):
    """An exception in a worker, in a form that can be sent."""

    lane: int | None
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

    def build(self, plans: Sequence[EnvPlan], first_env: int, test_factory: bool) -> Layout:
        """Makes the envs. With `test_factory`, it checks that the factory gives a new one."""
        self.lanes = lanes = SerialLanes(plans, first_env)
        self._first_lane = first_env * lanes.lanes_per_env
        if test_factory:  # each worker has its own copy, so no two of them could show it
            require_distinct(spare := plans[0].factory(), lanes.gym[0])
            getattr(spare, "close", lambda: None)()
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
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def attach(self, size: int, gives_discount: bool, is_shared: bool) -> None:
        """Maps the batch's shared memory, whose descriptor comes over the socket."""
        self.lanes.codecs.gives_discount = gives_discount
        descriptor = socket.recv_fds(self._channel.socket, 1, 1)[1][0] if is_shared else None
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

    def close(self) -> None:
        try:
            if hasattr(self, "lanes"):
                self.lanes.close()
        finally:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()


def serve(channel: Channel) -> None:
    """Runs a worker: answers each command until it is told to close."""
    share, command = _WorkerShare(channel), ""
    warnings: list[BridgeWarning] = []
    WARNING_SINK.set(warnings.append)
    with suppress(EOFError, OSError), without_gym_notice():
        while command != "close":
            message = channel.receive()
            try:
                command, arguments = pickle.loads(message)
                value = share.run(command, arguments)
                reply = (
                    dumps(Reply(value, None, warnings)) if value is not None or warnings else b""
                )
            except BaseException as error:
                reply = dumps(Reply(None, _failure(error, share), warnings))
            warnings.clear()
            channel.send(reply)


def dumps(message: object) -> bytes:
    """Pickles a message, which may hold classes of the user's script and envs of old Gym."""
    with legacy_pickling():
        return bytes(cloudpickle.dumps(message))


def _failure(error: BaseException, share: Share) -> Failure:
    pickled = None
    with suppress(Exception):
        pickled = cloudpickle.dumps(error)
    lane = share.lanes.failed_lane if hasattr(share, "lanes") else None
    return Failure(lane, pickled, traceback.format_exc())
