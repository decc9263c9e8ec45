"""The arrays of one time step of a batch, in memory that the workers share."""

from __future__ import annotations

import mmap
import os
import socket
import tempfile
from typing import Any

import numpy as np

from .._episodes.codecs import Codecs
from .._spaces import nest
from .._spaces.leaf import Leaf
from . import Batch

_ALIGNMENT = 64


class StepArrays:
    """One time step of a batch: in shared memory, or private if there is no `descriptor`."""

    def __init__(self, codecs: Codecs, size: int, descriptor: int | None) -> None:
        self._structure = _structure(codecs)
        self._is_flat = all(part is None or type(part) is Leaf for part in self._structure)
        leaves, offset = _leaves(codecs), 0
        self.is_shared = descriptor is not None
        if descriptor is None:
            self._arrays = [leaf.filler((size,)) for leaf in leaves]
            return
        memory, self._arrays = mmap.mmap(descriptor, 0), []
        for leaf in leaves:
            self._arrays.append(np.ndarray((size, *leaf.shape), leaf.dtype, memory, offset))
            offset += _bytes(leaf, size)

    def write(self, first_lane: int, batch: Batch) -> None:
        """Writes the rows of some lanes, from `first_lane` on."""
        outcomes, rewards, observations, discounts = batch
        rows = slice(first_lane, first_lane + len(outcomes))
        parts: Any = outcomes, rewards, observations, 1 if discounts is None else discounts
        for array, part in zip(
            self._arrays, parts if self._is_flat else nest.leaves(parts), strict=False
        ):
            array[rows] = part

    def read(self) -> Batch:
        """Gives a copy of the whole batch, since the next step writes over the arrays."""
        copies: list[Any] = [array.copy() for array in self._arrays]
        if self._structure[-1] is None:
            copies.append(None)
        batch: Any = tuple(copies) if self._is_flat else nest.pack(self._structure, copies)
        return batch  # type: ignore[no-any-return]


def allocate(codecs: Codecs, size: int) -> int | None:
    """Makes a block of shared memory, and gives its descriptor, or None if there can be none.

    The block has no name, so it cannot outlive the processes that map it, and on Linux it takes
    no room in the shared-memory folder, which is small in a container.
    """
    leaves = _leaves(codecs)
    if not hasattr(socket, "send_fds") or not all(leaf.is_numeric for leaf in leaves):
        return None
    descriptor = None
    try:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("tfa_bridge")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        # Written now, so that a lack of room is an error here and no crash in a later step.
        with open(descriptor, "wb", closefd=False) as file:
            for leaf in leaves:
                file.write(bytes(_bytes(leaf, size)))
    except OSError:
        if descriptor is not None:
            os.close(descriptor)
        return None
    return descriptor


def _structure(codecs: Codecs) -> tuple[Any, ...]:
    discounts = Leaf.unbounded("discount", (), np.float32) if codecs.gives_discount else None
    outcomes = Leaf.unbounded("outcome", (), np.intp)
    return outcomes, codecs.rewards.structure, codecs.observation_structure, discounts


def _leaves(codecs: Codecs) -> list[Leaf]:
    return [leaf for leaf in nest.leaves(_structure(codecs)) if leaf is not None]


def _bytes(leaf: Leaf, size: int) -> int:
    return -(-size * leaf.size * leaf.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
