"""Experience for an off-policy agent: windows of each lane's steps, drawn at random."""

import math
from itertools import pairwise
from pathlib import Path

import numpy as np

import tensorflow as tf
from tf_agents.agents import TFAgent

from ..._agents import RawObservations
from ..._replay.steps import Spec, window_of
from ..._replay.store import archive
from ..algorithms import DQN, OffPolicy
from ..calls import batched
from ..returns import ReturnScale
from ..steps import Arrays, Batch, BatchShape, Step
from .base import Collected, updates_in_a_call
from .windows import Rows, Windows, read_rows

_FIRST_BETA, _LEAST_PRIORITY = 0.4, 1e-6
_LONGEST_WAIT = 32  # the steps for which an update waits for others to share its call
_ROWS_A_STEP = 8  # at most, unless a game's agents are nearly always idle


class Replay(Collected):
    """Has an update due every `train_every` steps, from `learning_starts` to `total`."""

    def __init__(
        self,
        agent: TFAgent,
        lanes: int,
        settings: OffPolicy,
        random: np.random.Generator,
        total: int,
        returns: ReturnScale,
        raw: RawObservations | None = None,
    ) -> None:
        """With `raw`, it is given raw observations, and normalises them as they are sampled."""
        specs = agent.collect_data_spec, agent.collect_policy.policy_state_spec
        length, size = agent.train_sequence_length, settings.batch_size
        if isinstance(settings, DQN) and settings.memory:
            length, size = settings.memory_steps + 1, math.ceil(size / settings.memory_steps)
        self._settings, self._total, self._returns, self._raw = settings, total, returns, raw
        is_prioritized = isinstance(settings, DQN) and settings.prioritized
        due = math.ceil(max(lanes, _LONGEST_WAIT) / settings.train_every)
        updates = updates_in_a_call(due, batched(specs, size, length))
        self.shape = BatchShape(updates, size, length, is_prioritized)
        stored = [
            Spec(np.dtype(x.dtype.as_numpy_dtype), tuple(x.shape)) for x in tf.nest.flatten(specs)
        ]
        if raw:
            self._seen = slice(1, 1 + len(raw.leaves))  # the observation's place in a flat step
            stored[self._seen] = [Spec(leaf.dtype, leaf.shape) for leaf in raw.leaves]
        # With room for the ends of the newest windows, and for no more rows than the run can fill.
        rows = min(settings.buffer_size, _ROWS_A_STEP * total) + lanes * (length - 1)
        self._stored, self._windows = stored, Windows(stored, rows, length, is_prioritized)
        self._lanes, self._random, self._waiting = lanes, random, list[Arrays]()
        self._due, self._next_update = 0, 0.0
        self._like: Step | None = None  # the latest

    def require_updates(self, steps: int) -> None:
        first, name = self._settings.learning_starts, "learning_starts"
        first_window = 0 if self._is_ready() else steps + self._lanes * (self.shape.time - 1) + 1
        if first_window > first:
            span = "memory_steps" if getattr(self._settings, "memory", 0) else "n_step"
            first, name = first_window, f"{span} or lanes"
        if first > self._total:
            raise ValueError(
                f"steps: the first update would come at step {first:,}, so {self._total:,} steps "
                f"would teach the agent nothing. Train for longer, or lower {name}."
            )

    def add(self, step: Step, steps: int) -> int:
        self._like, self._steps = step, steps
        self._waiting.append([*step.flat(), *step.policy_state])
        if len(self._waiting) * self._lanes > _LONGEST_WAIT:
            self._store()
        if not self._next_update and steps >= self._settings.learning_starts and self._is_ready():
            self._next_update = steps
        while 0 < self._next_update <= steps:
            self._next_update += self._settings.train_every
            self._due += 1
        if self._due < self.shape.updates or not self._is_ready():
            return 0
        due, self._due = self._due, self._due % self.shape.updates
        return due - self._due

    def time_out(self, lanes: np.ndarray) -> None:
        if self._like is not None:
            self._store()
            self._windows.end(lanes, column=len(self._like.flat()) - 3)  # the next step's type

    def finish(self, last: Step) -> int:
        return self._due * self._is_ready()

    def _store(self) -> None:
        """Stores the steps that have waited, since many cost hardly more than one."""
        if self._waiting:
            self._windows.extend(self._waiting)
            self._waiting = []

    def _is_ready(self) -> bool:
        self._store()
        return self._windows.has_any()

    def sample(self, k: int) -> Batch:
        assert self._like is not None
        outer, states = (k, self.shape.size), len(self._like.policy_state)
        self._drawn, chances = self._windows.draw(k * self.shape.size, self._random)
        columns = self._windows.read(self._drawn.reshape(outer), at_start=states)
        end = len(columns) - states
        steps = self._like.with_flat(columns[:end])._replace(policy_state=columns[end:])
        steps = self._returns.scaled(steps)
        if self._raw:
            steps = steps._replace(observation=self._raw.normalize(steps.observation))
        if chances is None:
            return Batch(steps)
        beta = _FIRST_BETA + (1 - _FIRST_BETA) * min(self._steps / self._total, 1)
        weights = chances.reshape(outer) ** -beta
        return Batch(steps, (weights / weights.max()).astype(np.float32))

    def report(self, errors: np.ndarray) -> None:
        priorities = np.abs(errors.ravel(), dtype=np.float64) + _LEAST_PRIORITY
        self._windows.prioritize(self._drawn, priorities)

    def save(self, file: Path) -> None:
        self._store()
        self._windows.save(file)

    def restore(self, file: Path, format_version: int) -> None:
        if parts := self._of_format_1(file) if format_version == 1 else read_rows(file):
            self._windows.load(parts)

    def _of_format_1(self, file: Path) -> list[Rows]:
        """Reads a table of the embedded store, whose items share their steps' records."""
        with file.open("rb") as stream:
            [table] = archive.read(stream)
        if not (items := table.save()[1]).records:
            return []
        records = {id(record): record for item in items.records for record in item}
        places = {key: place for place, key in enumerate(records)}
        gaps, priorities = np.ones(len(places), np.int32), np.zeros(len(places))
        for item, priority in zip(items.records, items.priorities, strict=True):
            priorities[places[id(item[0])]] = priority
            for place, following in pairwise(places[id(record)] for record in item):
                gaps[place] = following - place
        one_step = window_of(items.forms[0].layouts[0], 1, squeeze=True)
        columns: Arrays = one_step.gather([(record,) for record in records.values()])
        if self._raw:  # so that the agent at first sees the values that were stored
            seen = self._raw.denormalize(columns[self._seen])
            pairs = zip(seen, self._stored[self._seen], strict=True)
            columns[self._seen] = [array.astype(spec.dtype) for array, spec in pairs]
        return [Rows(gaps, priorities, columns)]
