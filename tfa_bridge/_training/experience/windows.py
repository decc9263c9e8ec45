"""The latest steps in a ring of arrays, from which windows of a lane's steps are drawn."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._replay.steps import Spec
from ..._replay.store.sum_tree import SumTree
from ..._sources.results import LAST
from ..steps import Arrays

_PRIORITY_EXPONENT = 0.6


class Rows(NamedTuple):
    """Steps, oldest first. The first column is the step type."""

    gaps: np.ndarray  # how many rows further on the lane's next step lies
    priorities: np.ndarray  # of the window that starts at each row; 0 where none does
    columns: Arrays


class Windows:
    """Holds each step once. A window starts at any step of an episode that has enough after it."""

    def __init__(self, specs: Sequence[Spec], size: int, length: int, is_prioritized: bool) -> None:
        columns = [np.zeros((size, *shape), dtype) for dtype, shape in specs]
        self._rows = Rows(np.zeros(size, np.int32), np.zeros(size), columns)
        self._size, self._length, self._top_priority = size, length, 1.0
        self._count = self._judged = 0  # the rows ever written, and those known as starts or not
        self._tree = SumTree() if is_prioritized else None
        if self._tree:
            self._tree.set(size - 1, 0)

    def extend(self, steps: Sequence[Arrays]) -> None:
        """Adds steps, each of which has a row for every lane."""
        lanes = len(steps[0][0])
        columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
        count = len(columns[0])
        self._write(Rows(np.full(count, lanes), np.zeros(count), columns))
        first = max(self._judged, self._count - self._size)
        self._judged = max(self._count - lanes * (self._length - 1), first)
        places = np.arange(first, self._judged) % self._size
        self.prioritize(places[self._rows.columns[0][places] != LAST], self._top_priority)

    def end(self, lanes: np.ndarray, column: int) -> None:
        """Writes LAST into a column of the marked lanes' newest steps, where those are no ends."""
        places = (self._count - len(lanes) + np.flatnonzero(lanes)) % self._size
        self._rows.columns[column][places[self._rows.columns[0][places] != LAST]] = LAST

    def _write(self, rows: Rows) -> None:
        count = len(rows.gaps)
        places = np.arange(self._count, self._count + count)[-self._size :] % self._size
        self._count += count
        ours = self._rows.gaps, *self._rows.columns
        for column, values in zip(ours, (rows.gaps, *rows.columns), strict=True):
            column[places] = values[-self._size :]
        self.prioritize(places, rows.priorities[-self._size :])

    def prioritize(self, starts: np.ndarray, priorities: np.ndarray | float) -> None:
        """Sets the priorities of some windows. A new one gets the highest so far."""
        self._rows.priorities[starts] = priorities
        self._top_priority = self._rows.priorities[starts].max(initial=self._top_priority)
        if self._tree:
            self._tree.update(starts, self._rows.priorities[starts] ** _PRIORITY_EXPONENT)

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
        """Gives the starts of so many windows, and if they have priorities each one's chance."""
        if self._tree and (drawn := self._tree.draw(count, random)):
            return drawn
        starts, tries = np.zeros(0, np.int64), count + count // 4
        while len(starts) < count:
            places = random.integers(min(self._count, self._size), size=tries)
            starts = np.concatenate([starts, places[self._rows.priorities[places] > 0]])
        return starts[:count], None

    def has_any(self) -> bool:
        """Tells whether there is a window to draw."""
        filled = self._rows.priorities[: self._count]
        return bool(filled[:64].any() or filled.any())

    def read(self, starts: np.ndarray, at_start: int = 0) -> Arrays:
        """Gives each column of these windows. Of the last `at_start`, it gives the first step."""
        places = [starts]
        for _ in range(self._length - 1):
            places.append((places[-1] + self._rows.gaps[places[-1]]) % self._size)
        whole, end = np.stack(places, -1), len(self._rows.columns) - at_start
        return [x.take(whole if i < end else starts, 0) for i, x in enumerate(self._rows.columns)]

    def save(self, file: Path) -> None:
        """Writes the ring's two parts as NumPy's arrays in a zip, so that nothing is copied."""
        cut, filled = self._count % self._size, min(self._count, self._size)
        arrays = enumerate([self._rows.gaps, self._rows.priorities, *self._rows.columns])
        parts: dict[str, np.ndarray] = {}
        for i, array in arrays:
            parts |= {f"older_{i}": array[cut:filled], f"newer_{i}": array[:cut]}
        with file.open("wb") as stream:
            np.savez(stream, **parts)  # type: ignore[arg-type]

    def load(self, parts: Sequence[Rows]) -> None:
        """Takes the steps of an earlier call, or raises ValueError if they do not fit."""
        for rows in parts:
            kinds = [[(x.dtype, x.shape[1:]) for x in y.columns] for y in (rows, self._rows)]
            if kinds[0] != kinds[1]:
                raise ValueError("its steps are of another env or agent")
        gaps, priorities = (np.concatenate([rows[i] for rows in parts]) for i in (0, 1))
        [places] = priorities.nonzero()
        for _ in range(self._length - 1):
            places = places + gaps.take(places, mode="clip")
        if (places >= len(gaps)).any():
            raise ValueError("its windows are shorter than this agent's")
        if (gaps < 1).any() or not ((priorities >= 0) & (priorities < np.inf)).all():
            raise ValueError("its gaps or priorities are impossible")
        for rows in parts:
            self._write(rows)
        self._judged = self._count


def read_rows(file: Path) -> list[Rows]:
    """Reads what `Windows.save` wrote. The zip's checksums find any damage."""
    with file.open("rb") as stream, np.load(stream, allow_pickle=False) as saved:
        parts = [
            [saved[f"{age}_{i}"] for i in range(len(saved) // 2)] for age in ("older", "newer")
        ]
    return [Rows(gaps, priorities, columns) for gaps, priorities, *columns in parts]
