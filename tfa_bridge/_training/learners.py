"""Keeping experience and handing it to `agent.train`: in rollouts, or through a replay table.

A row is one step of every lane, as the flat arrays of a Trajectory.
"""

import math
from collections import deque
from pathlib import Path
from typing import Protocol

import numpy as np

import tensorflow as tf
from tf_agents.agents import TFAgent

from .._replay.info import PrioritizedOptions, SelectorOptions
from .._replay.steps import Item, Spec, Step, layout_of, window_of
from .._replay.store import archive
from .._replay.store.limiter import Limiter
from .._replay.store.table import Settings as TableSettings
from .._replay.store.table import Table
from .._sources.results import LAST
from .calls import Arrays, Call, batched
from .collector import Collector
from .settings import Settings

_STEP_TYPE, _NEXT_STEP_TYPE = 0, -3  # places in a row
_PRIORITY_EXPONENT, _FIRST_BETA, _LEAST_PRIORITY = 0.6, 0.4, 1e-6
_REPLAY_FILE = "replay.zip"


class Learner(Protocol):
    """Takes rows, and trains when that is due."""

    calls: list[Call]

    def add(self, row: Arrays, steps: int, total: int) -> list[float]:
        """Takes the row that brought the run to `steps`. Gives the losses of any updates."""

    def finish(self, row: Arrays) -> list[float]:
        """Trains on what is left. `row` has the last observation, and an action not taken."""
        return []

    def save(self, folder: Path) -> None:
        """Writes the experience that a resumed run needs."""
        return

    def restore(self, folder: Path) -> None:
        """Reads what `save` wrote."""
        return


class RolloutLearner(Learner):
    """PPO's: a rollout of every lane, its advantages, and then some passes in minibatches."""

    def __init__(
        self, agent: TFAgent, lanes: int, settings: Settings, random: np.random.Generator
    ) -> None:
        self._length, self._epochs, self._random = settings["rollout"], settings["epochs"], random
        self._size = min(settings["batch_size"], lanes * self._length)
        self._rows: list[Arrays] = []
        collected, trained = agent.collect_data_spec, agent.training_data_spec
        whole, xla = batched(collected, lanes, self._length + 1), settings["xla"]

        def train(*tensors: tf.Tensor) -> list[tf.Tensor]:
            return [agent.train(tf.nest.pack_sequence_as(trained, tensors)).loss]

        def prepare(*tensors: tf.Tensor) -> list[tf.Tensor]:
            steps = agent.preprocess_sequence(tf.nest.pack_sequence_as(collected, tensors))
            flat: list[tf.Tensor] = tf.nest.flatten(steps)
            return flat

        # A user's agent may work out its advantages in `train`, and then takes rollouts whole.
        self._takes_minibatches = "advantage" in trained.policy_info
        specs = batched(trained, self._size, 1) if self._takes_minibatches else whole
        self.calls = [Call(train, specs, random, xla)]
        self.calls += [Call(prepare, whole, random, xla)] if self._takes_minibatches else []

    def add(self, row: Arrays, steps: int, total: int) -> list[float]:
        losses = self.finish(row) if len(self._rows) == self._length else []
        self._rows.append(row)
        return losses

    def finish(self, row: Arrays) -> list[float]:
        rows, self._rows, count = self._rows, [], len(self._rows)
        padded = rows + [row] * (self._length + 1 - count)
        columns = [np.stack(column, axis=1) for column in zip(*padded, strict=True)]
        # Stock bootstraps a rollout's end one step too early. As a time-out it is done rightly.
        columns[_NEXT_STEP_TYPE][:, count - 1] = LAST
        is_cut_short = count < self._length
        if not self._takes_minibatches:
            return [] if is_cut_short else [float(self.calls[0](columns)[0])]
        is_real = columns[_STEP_TYPE][:, :count] != LAST
        if not is_real.any() or (is_cut_short and is_real.sum() < self._size):
            return []
        steps = [column[:, :count][is_real][:, None] for column in self.calls[1](columns)]
        losses, batches = [], math.ceil(len(steps[0]) / self._size)
        for _ in range(self._epochs):
            # The last minibatch is filled up from the first, since its size is fixed.
            for picks in np.resize(self._random.permutation(len(steps[0])), (batches, self._size)):
                losses.append(float(self.calls[0]([column[picks] for column in steps])[0]))
        return losses


class ReplayLearner(Learner):
    """Windows of each lane's steps in a table of the embedded store, sampled at a steady rate."""

    def __init__(
        self,
        agent: TFAgent,
        lanes: int,
        settings: Settings,
        random: np.random.Generator,
        collector: Collector,
    ) -> None:
        specs, length = agent.collect_data_spec, agent.train_sequence_length
        self._settings, self._size = settings, settings["batch_size"]
        self._is_prioritized = settings.get("prioritized", False)
        flat = tf.nest.flatten(specs)
        self._layout = layout_of(
            tuple(Spec(np.dtype(spec.dtype.as_numpy_dtype), tuple(spec.shape)) for spec in flat)
        )
        self._form = window_of(self._layout, length)
        self._windows = [deque[Step](maxlen=length) for _ in range(lanes)]
        self._types = deque[list[int]](maxlen=length)
        self._table = Table(self._table_settings(), int(random.integers(2**62)))
        self._items, self._top_priority = 0, 1.0
        self._due: float | None = None  # the step of the next update

        # Where a row has at most one update, that also chooses the next action, to save a call.
        self._collector, self._also_acts = collector, lanes <= settings["train_every"]
        weights = [tf.TensorSpec([self._size])] if self._is_prioritized else []
        batch = batched(specs, self._size, length) + weights

        def train(*tensors: tf.Tensor) -> list[tf.Tensor]:
            steps = tf.nest.pack_sequence_as(specs, tensors[: len(flat)])
            info = agent.train(steps, *tensors[len(flat) : len(batch)])
            errors = [info.extra.td_error] if self._is_prioritized else []
            chosen = collector.policy.act(*tensors[len(batch) :]) if self._also_acts else []
            return [info.loss, *errors, *chosen]

        inputs = batch + collector.policy.inputs * self._also_acts
        self.calls = [Call(train, inputs, random, settings["xla"])]

    def _table_settings(self) -> TableSettings:
        sampler = SelectorOptions("uniform")
        if self._is_prioritized:
            options = PrioritizedOptions(_PRIORITY_EXPONENT)
            sampler = SelectorOptions("prioritized", prioritized=options)
        remover = SelectorOptions("fifo", is_deterministic=True)
        never_waits = Limiter(1.0, 1, -1e300, 1e300)
        return TableSettings("replay", sampler, remover, self._settings["buffer_size"], never_waits)

    def add(self, row: Arrays, steps: int, total: int) -> list[float]:
        layout, types = self._layout, self._types
        types.append(row[_STEP_TYPE].tolist())
        for lane, window in enumerate(self._windows):
            window.append(Step(layout, layout.pack([array[lane] for array in row]), 0, 0))
            # No agent should learn from the step between two episodes, or from an idle one.
            if len(window) == window.maxlen and types[0][lane] != LAST:
                self._table.insert(Item("replay", self._top_priority, tuple(window), self._form))
                self._items += 1
        losses = []
        if self._items and steps >= self._settings["learning_starts"]:
            self._due = steps if self._due is None else self._due
            while self._due <= steps:
                self._due += self._settings["train_every"]
                losses.append(self._update(steps / total))
        return losses

    def _update(self, progress: float) -> float:
        [samples] = self._table.sample(self._size)
        inputs = list(samples.columns)
        if self._is_prioritized:
            beta = _FIRST_BETA + (1 - _FIRST_BETA) * min(progress, 1)
            weights = samples.probabilities**-beta
            inputs.append((weights / weights.max()).astype(np.float32))
        loss, *outputs = self.calls[0](inputs + self._collector.seen * self._also_acts)
        self._collector.chosen = outputs[self._is_prioritized :]
        if self._is_prioritized and np.isfinite(loss):
            priorities = np.abs(outputs[0], dtype=np.float64) + _LEAST_PRIORITY
            self._table.mutate(samples.keys, priorities)
            self._top_priority = max(self._top_priority, priorities.max())
        return float(loss)

    def save(self, folder: Path) -> None:
        with open(folder / _REPLAY_FILE, "wb") as file:
            archive.write(file, [self._table])

    def restore(self, folder: Path) -> None:
        with open(folder / _REPLAY_FILE, "rb") as file:
            [saved] = archive.read(file)
        totals, items = saved.save()
        self._table.load(totals, items)  # into our own table, whose generator is seeded
        self._items = len(items.priorities)
        self._top_priority = float(np.max(items.priorities, initial=1.0))
