"""Experience in a table of the embedded store: windows of each lane's steps."""

import math
from collections import deque
from pathlib import Path

import numpy as np

import tensorflow as tf
from tf_agents.agents import TFAgent

from ..._agents import RawObservations
from ..._replay.info import PrioritizedOptions, SelectorOptions
from ..._replay.steps import Item, Spec, layout_of, window_of
from ..._replay.steps import Step as Record
from ..._replay.store import archive
from ..._replay.store.limiter import Limiter
from ..._replay.store.slots import Saved
from ..._replay.store.table import Settings as TableSettings
from ..._replay.store.table import Table
from ..algorithms import DQN, OffPolicy
from ..calls import batched
from ..returns import ReturnScale
from ..steps import Batch, BatchShape, Step
from .base import Experience, updates_in_a_call

_PRIORITY_EXPONENT, _FIRST_BETA, _LEAST_PRIORITY = 0.6, 0.4, 1e-6
_LONGEST_WAIT = 32  # the steps for which an update waits for others to share its call


class Replay(Experience):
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
        self._layout = layout_of(tuple(stored))
        self._form = window_of(self._layout, length)
        self._windows = [deque[Record](maxlen=length) for _ in range(lanes)]
        self._valid = deque[list[bool]](maxlen=length)
        self._table = Table(self._table_settings(), int(random.integers(2**62)))
        self._items, self._top_priority, self._due = 0, 1.0, 0
        self._next_update: float | None = None

    def _table_settings(self) -> TableSettings:
        sampler = SelectorOptions("uniform")
        if self.shape.has_weights:
            options = PrioritizedOptions(_PRIORITY_EXPONENT)
            sampler = SelectorOptions("prioritized", prioritized=options)
        remover = SelectorOptions("fifo", is_deterministic=True)
        never_waits = Limiter(1.0, 1, -1e300, 1e300)
        return TableSettings("replay", sampler, remover, self._settings.buffer_size, never_waits)

    def require_updates(self, steps: int) -> None:
        first, name = self._settings.learning_starts, "learning_starts"
        first_window = 0 if self._items else steps + len(self._windows) * (self.shape.time - 1) + 1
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
        layout, arrays = self._layout, [*step.flat(), *step.policy_state]
        self._valid.append(step.valid.tolist())
        for lane, window in enumerate(self._windows):
            window.append(Record(layout, layout.pack([array[lane] for array in arrays]), 0, 0))
            if len(window) == window.maxlen and self._valid[0][lane]:
                self._table.insert(Item("replay", self._top_priority, tuple(window), self._form))
                self._items += 1
        if self._items and steps >= self._settings.learning_starts:
            self._next_update = self._next_update or steps
            while self._next_update <= steps:
                self._next_update += self._settings.train_every
                self._due += 1
        due, self._due = self._due, self._due % self.shape.updates
        return due - self._due

    def finish(self, last: Step) -> int:
        return self._due

    def sample(self, k: int) -> Batch:
        outer = k, self.shape.size
        [self._drawn] = self._table.sample(k * self.shape.size)
        columns = [x.reshape(outer + x.shape[1:]) for x in self._drawn.columns]
        state = [columns.pop()[:, :, 0] for _ in self._like.policy_state][::-1]
        steps = self._returns.scaled(self._like.with_flat(columns))._replace(policy_state=state)
        if self._raw:
            steps = steps._replace(observation=self._raw.normalize(steps.observation))
        if not self.shape.has_weights:
            return Batch(steps)
        beta = _FIRST_BETA + (1 - _FIRST_BETA) * min(self._steps / self._total, 1)
        weights = self._drawn.probabilities.reshape(outer) ** -beta
        return Batch(steps, (weights / weights.max()).astype(np.float32))

    def report(self, errors: np.ndarray) -> None:
        priorities = np.abs(errors.ravel(), dtype=np.float64) + _LEAST_PRIORITY
        self._table.mutate(self._drawn.keys, priorities)
        self._top_priority = max(self._top_priority, priorities.max())

    def save(self, file: Path) -> None:
        with file.open("wb") as stream:
            archive.write(stream, [self._table])

    def restore(self, file: Path, format_version: int) -> None:
        with file.open("rb") as stream:
            [saved] = archive.read(stream)
        totals, items = saved.save()
        if self._raw and format_version == 1 and items.records:
            items = self._made_raw(items, self._raw)
        if any(form is not self._form and form.specs != self._form.specs for form in items.forms):
            raise ValueError("its steps are of another env or agent")
        self._table.load(totals, items)  # into our own table, whose generator is seeded
        self._items = len(items.priorities)
        self._top_priority = float(np.max(items.priorities, initial=1.0))

    def _made_raw(self, items: Saved, raw: RawObservations) -> Saved:
        """Undoes the normalising of format 1, so that the agent at first sees the same values."""
        records = [*dict.fromkeys(record for item in items.records for record in item)]
        one_step = window_of(items.forms[0].layouts[0], 1, squeeze=True)
        columns = one_step.gather([(record,) for record in records])
        columns[self._seen] = raw.denormalize(columns[self._seen])
        columns = [
            x.astype(spec.dtype) for x, spec in zip(columns, self._layout.specs, strict=True)
        ]
        new = {old: self._layout.pack([x[i] for x in columns]) for i, old in enumerate(records)}
        windows = [tuple(new[record] for record in item) for item in items.records]
        return items._replace(records=windows, forms=[self._form] * len(windows))
