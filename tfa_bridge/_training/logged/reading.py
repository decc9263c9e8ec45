"""From episodes as they were logged to checked arrays, with a row for each observation."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._agents import Nest
from ..._episodes.time_limit import outcome_of
from ..._sources.results import FIRST, MID, TRUNCATED, lane_info
from ..._spaces import nest
from ..._spaces.arrays import ArrayCodec
from ..._spaces.casting import as_numbers
from ..._spaces.codec import Codec
from ..._spaces.containers import codec_of_leaves, split_column
from ..._spaces.errors import SpaceError, first_index, first_of, show
from ..._spaces.leaf import Leaf
from ..._spaces.masks import MASK_KEY, Mask, find_mask
from ..spaces import Spaces
from ..steps import Arrays
from .formats import INFOS, by_name, by_place, episodes_in

_BLOCK_BYTES = 2**20
_OUTCOME = Leaf.unbounded("outcome", (), np.int8)
_IN_SPACE = "Mend the log, or give the env a space that holds it."
_FINITE = "Mend that value, or leave the episode out."


class Columns(NamedTuple):
    """Episodes end to end. A row has an observation, and the action and reward that followed it."""

    outcome: np.ndarray  # of the step that gave the observation
    observation: Arrays
    action: Arrays  # a filler after an episode's last observation, where the reward is 0
    reward: Arrays
    starts: np.ndarray  # each episode's first row

    def blocks(self) -> Iterator[slice]:
        """Cuts the rows into runs that are quick to work on."""
        size = max(_BLOCK_BYTES * len(self.outcome) // sum(x.nbytes for x in self.flat()), 1)
        return (
            slice(i, min(i + size, len(self.outcome))) for i in range(0, len(self.outcome), size)
        )

    def flat(self) -> Arrays:
        """Lists the arrays that have a row for each observation."""
        return [self.outcome, *self.observation, *self.action, *self.reward]


class _Fault(Exception):
    """Its arguments are the step or None, the column, and the rest of the message."""


class Reader:
    """Passes episodes through an env's codecs and its time limit."""

    def __init__(self, spaces: Spaces, reward: Nest, limit: int, obeys_mask: bool) -> None:
        if spaces.raw is None or not all(leaf.is_numeric for leaf in spaces.leaves()):
            raise ValueError(
                "env: expected spaces of numbers whose codecs are at hand. Pass the env itself, "
                "and not a loaded run's."
            )
        self._spaces, self._raw, self._limit = spaces, spaces.raw, limit
        self._attachers = spaces.attachers()
        self._rewards = codec_of_leaves(reward, "reward")
        self._mask = Mask.of(spaces.action, spaces.mask_form) if obeys_mask else None
        self._leaves: list[list[Leaf]] = [
            nest.leaves(x) for x in (spaces.observation, spaces.action, reward)
        ]

    def read(self, data: object) -> Columns:
        """Raises a ValueError that names the episode, the step and the column."""
        leaves = [_OUTCOME, *(leaf for part in self._leaves for leaf in part)]
        # They grow in place, where joining a list of arrays would hold everything twice.
        buffers, starts = [bytearray() for _ in leaves], array("q")
        numbers, offsets = array("q"), array("q")  # where each start lies in the data
        fillers = [x.nearest_to_zero.tobytes() for x in self._leaves[1] + self._leaves[2]]
        for number, episode in enumerate(episodes_in(data)):
            try:
                outcome, seen, taken = self._encode(episode)
            except _Fault as fault:
                raise _error(number, *fault.args) from None
            # Past the env's time limit, the rest goes on as an episode of its own.
            for start in range(0, len(outcome) - 1, self._limit):
                end = min(start + self._limit, len(outcome) - 1)
                starts.append(len(buffers[0]))
                numbers.append(number)
                offsets.append(start)
                last = max(int(outcome[end]), TRUNCATED)
                parts = [bytes([FIRST, *[MID] * (end - start - 1), last])]
                parts += [x[start : end + 1].tobytes() for x in seen]
                parts += [x[start:end].tobytes() + y for x, y in zip(taken, fillers, strict=True)]
                for buffer, part in zip(buffers, parts, strict=True):
                    buffer += part
        if not starts:
            raise ValueError("data: expected episodes, found none. An iterator can be read once.")
        arrays = (
            np.frombuffer(buffer, leaf.dtype).reshape(len(buffers[0]), *leaf.shape)
            for buffer, leaf in zip(buffers, leaves, strict=True)
        )
        outcome = next(arrays)
        seen, taken, paid = ([next(arrays) for _ in part] for part in self._leaves)
        columns = Columns(outcome, seen, taken, paid, np.frombuffer(starts, np.int64))
        for rows in columns.blocks():
            try:
                self._check(columns, rows)
            except _Fault as fault:
                row, *rest = fault.args
                i = columns.starts.searchsorted(row := rows.start + row, "right") - 1
                raise _error(numbers[i], offsets[i] + row - starts[i], *rest) from None
        return columns

    def _encode(self, episode: Mapping[str, Any]) -> tuple[np.ndarray, Arrays, Arrays]:
        """Gives the outcomes, the observation's arrays, and those of the action and the reward."""
        steps = _length("rewards", next(split_column(self._rewards, episode["rewards"]))[1])
        if not steps:
            raise _Fault(None, "rewards", "expected a step, found none. Leave the episode out.")
        flags = [_flags(name, episode[name], steps) for name in ("terminations", "truncations")]
        outcome = np.full(steps + 1, MID)
        outcome[0] = FIRST
        outcome[-1] = outcome_of(flags[0], not flags[0], steps, self._limit)
        seen = _encoded("observations", self._raw.observation, episode, steps + 1)
        if self._attachers:
            seen = self._with_infos(seen, by_place(by_name(episode[INFOS])), outcome.tolist())
        taken = _encoded("actions", self._raw.action, episode, steps)
        return outcome, seen, taken + _encoded("rewards", self._rewards, episode, steps)

    def _with_infos(self, arrays: Arrays, infos: Any, outcomes: list[int]) -> Arrays:
        size, keys = len(outcomes), [key for codecs in self._raw.added for key in codecs]
        for key in keys if not nest.is_sequence(infos) else ():
            if not isinstance(infos, Mapping) or key not in infos:
                fix = " Or pass mask=False." * (key == MASK_KEY)
                text = f"expected {key!r}, which the agent sees, found none. Log it too.{fix}"
                raise _Fault(None, INFOS, text)
            for column in infos[key].values() if isinstance(infos[key], Mapping) else [infos[key]]:
                _require_length(f"{INFOS}/{key}", column, size)
        if isinstance(infos, Mapping):
            infos = {key: by_place(infos[key]) for key in keys}
        else:
            _require_length(INFOS, infos, size)
        seen = nest.pack(self._raw.observation.structure, arrays)
        each = [lane_info(infos, step, size) for step in range(size)]
        try:
            for attacher in self._attachers:
                seen = attacher.attach_batch(seen, each, outcomes)
        except SpaceError as error:
            raise _Fault(error.lane, INFOS, f"{error.mismatch}. {error.fix}") from None
        return nest.leaves(seen)

    def _check(self, columns: Columns, rows: slice) -> None:
        """Checks values, which costs far less for many episodes at once than for each."""
        parts = columns.observation, columns.action, columns.reward
        for leaves, arrays in zip(self._leaves, parts, strict=True):
            for leaf, values in zip(leaves, (x[rows] for x in arrays), strict=True):
                bad, expected, fix = ~np.isfinite(values), "a finite number", _FINITE
                if not bad.any() and (outside := leaf.outside(values)) is not None:
                    bad, at = outside, first_index(outside)[1:]
                    expected, fix = f"a value in [{leaf.low[at]!s}, {leaf.high[at]!s}]", _IN_SPACE
                if bad.any():
                    row = first_index(bad)[0]
                    text = f"expected {expected}, found {first_of(values[row], bad[row])}. {fix}"
                    raise _Fault(row, _column_of(leaf.path), text)
        seen = nest.pack(self._spaces.observation, [x[rows] for x in columns.observation])
        if self._mask and (found := find_mask(seen, None)):
            taken = nest.pack(self._spaces.action, [x[rows] for x in columns.action])
            allowed = self._mask.allowed(found[1], found[0], (rows.stop - rows.start,))
            is_fine = self._mask.allows(taken, allowed) | (columns.outcome[rows] >= TRUNCATED)
            if not is_fine.all():
                row = int(is_fine.argmin())
                action = nest.map_leaves(lambda x: x[row].tolist(), taken)
                raise _Fault(
                    row,
                    "actions",
                    f"expected an action that the mask allows, found {action}. Log each mask with "
                    "the observation from before its action, or pass mask=False.",
                )


def _encoded(name: str, codec: Codec, episode: Mapping[str, Any], size: int) -> Arrays:
    arrays: Arrays = []
    try:
        given = by_name(episode[name]) if isinstance(codec.structure, Mapping) else episode[name]
        parts = [(part, by_place(column)) for part, column in split_column(codec, given)]
    except SpaceError as error:
        raise _Fault(None, _column_of(error.path), f"{error.mismatch}. {error.fix}") from None
    for part, column in parts:
        _require_length(_column_of(part.path), column, size, name == "observations")
        try:
            if isinstance(part, ArrayCodec):
                arrays.append(part.encode_batch(column, size))
            else:
                arrays += nest.leaves(nest.stack(part.structure, [*map(part.encode, column)]))
        except SpaceError as error:
            raise _first_fault(part, column, error) from None
    return arrays


def _first_fault(codec: Codec, column: Any, error: SpaceError) -> _Fault:
    """Finds the step that a column's error comes from."""
    step = None
    for place, value in enumerate(column):
        try:
            codec.encode(value)
        except SpaceError as own:
            step, error = place, own
            break
    fix = error.fix if error.path.startswith("reward") and error.fault != "shape" else _IN_SPACE
    return _Fault(step, _column_of(error.path), f"{error.mismatch}. {fix}")


def _flags(name: str, column: Any, steps: int) -> bool:
    """Gives the last flag, and refuses an earlier one that is set."""
    _require_length(name, column, steps)
    flags = np.asarray(column)
    if flags.dtype != bool or flags.ndim != 1:
        for step, flag in enumerate(column):
            if np.ndim(flag) or flag not in (0, 1):
                raise _Fault(step, name, f"expected True or False, found {show(flag)}.")
        flags = as_numbers(column, name)
    if np.count_nonzero(flags[:-1]):
        text = f"expected the episode to end here, found {steps} steps. Split it into episodes."
        raise _Fault(int(flags.argmax()), name, text)
    return bool(flags[-1])


def _length(name: str, column: Any) -> int:
    if (
        isinstance(column, (str, Mapping))
        or getattr(column, "ndim", 1) == 0
        or not hasattr(column, "__len__")
    ):
        raise _Fault(None, name, f"expected a value for each step, found {show(column)}.")
    return len(column)


def _require_length(name: str, column: Any, size: int, has_last: bool = False) -> None:
    if (found := _length(name, column)) != size:
        is_longer = has_last or name.startswith(INFOS)
        how = "one more than the rewards" if is_longer else "as many as the rewards"
        fix = "Log the reset's and each step's." if is_longer else "Log one for each step."
        raise _Fault(min(found, size), name, f"expected {size} values, {how}, found {found}. {fix}")


def _column_of(path: str) -> str:
    """Turns a leaf's path, such as observation/position, into that of its column."""
    head, slash, rest = path.partition("/")
    return f"{head}s{slash}{rest}"


def _error(episode: int, step: int | None, column: str, text: str) -> ValueError:
    place = "" if step is None else f"step {step}, "
    return ValueError(f"data: episode {episode}, {place}{column}: {text}")
