"""Action masks: which values of a discrete action are allowed."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from itertools import accumulate, starmap
from typing import Any, Literal

import numpy as np

from . import nest
from .casting import as_numbers
from .errors import SpaceError, first_of, show
from .leaf import Leaf, child_path

MASK_KEY = "action_mask"
METHOD_PATH = "action_masks()"
_ENTRIES_FIX = "Give one entry for each action: 1 where it is allowed, 0 where it is not."

Form = Literal["parts", "joint"]
Allowed = list[np.ndarray]  # booleans for each part, or one array for all combinations
FoundMask = tuple[str, Any]  # its path, and its value


class Mask:
    """Reads the masks of one action. A part is one element of the action, in `tf.nest`'s order.

    A mask has an entry for each value of each part ("parts"), or for each combination ("joint").
    One that can be read in two ways is an error, unless the env declares its form.
    """

    def __init__(self, actions: Any, form: object = None, sizes: list[int] | None = None) -> None:
        """`form` is what the env declares. `sizes` stands in for the values of binned floats."""
        if form not in (None, "parts", "joint"):
            fix = "Say which of the two the env's masks are."
            place = f"metadata/{MASK_KEY}"
            raise SpaceError("space", place, "'parts' or 'joint'", show(form), fix)
        self.form = form
        self._actions = actions
        self._leaves: list[Leaf] = nest.leaves(actions)
        if sizes is not None:
            self.sizes = sizes

    @classmethod
    def of(cls, actions: Any, form: object = None) -> Mask | None:
        """Builds the reader, or gives None unless the whole action is discrete."""
        leaves = nest.leaves(actions)
        return cls(actions, form) if leaves and all(x.is_discrete for x in leaves) else None

    @cached_property
    def sizes(self) -> list[int]:
        return part_sizes(self._leaves)

    @cached_property
    def _declared(self) -> list[Leaf]:
        return nest.declared_leaves(self._actions)

    def flatten(self, mask: Any, path: str) -> np.ndarray:
        """Joins a dict or tuple of masks end to end, and gives any other mask as it is."""
        actions = self._actions
        if type(mask) is np.ndarray or not is_nested(mask):
            return as_numbers(mask, path)
        if not isinstance(mask, Mapping) and self._is_rows(mask):
            rows = np.stack([as_numbers(row, path) for row in mask])
            # Only a tuple is Gymnasium's way to give a mask for each part.
            if self.sizes == [2, 2] and self.form is None and isinstance(mask, list):
                raise _two_forms(path, "two lists of two", self.sizes)
            if self.sizes != [2, 2] or self.form == "joint":
                self._require_one_order(path, has_axes=True)
                return rows if self.sizes == [2, 2] else rows.ravel()
        is_in_step = isinstance(actions, (tuple, list)) and len(actions) == len(mask)
        if isinstance(mask, Mapping) or is_in_step:
            return np.concatenate(self._by_key(actions, mask, path), axis=-1)
        pieces = _pieces(mask, path)
        flat, ends = np.concatenate(pieces, axis=-1), set(accumulate(p.shape[-1] for p in pieces))
        in_order, as_declared = (
            max(ends) == sum(self.sizes) and ends <= set(accumulate(part_sizes(leaves)))
            for leaves in (self._leaves, self._declared)
        )
        if in_order:
            if as_declared:
                self._require_one_order(path)
            return flat
        if as_declared:
            cuts = np.cumsum([sum(leaf.counts()) for leaf in self._declared])[:-1]
            by_leaf = dict(zip(self._declared, np.split(flat, cuts, axis=-1), strict=True))
            return np.concatenate([by_leaf[leaf] for leaf in self._leaves], axis=-1)
        widths = [piece.shape[-1] for piece in pieces]
        if widths == self.sizes[-1:] * math.prod(self.sizes[:-1]):  # the rows of a joint mask
            self._require_one_order(path, has_axes=True)
            return flat
        fix = "Give one mask for each part of the action, in the action's own dict or tuple."
        raise SpaceError("shape", path, f"masks of sizes {self.sizes}", f"sizes {widths}", fix)

    def _is_rows(self, mask: Any) -> bool:
        """Whether two masks for two parts have the sizes of a joint mask's two rows."""
        is_pair = len(self.sizes) == len(mask) == self.sizes[0] == 2
        return is_pair and all(
            nest.is_sequence(row) and not is_nested(row) and np.shape(row) == (self.sizes[1],)
            for row in mask
        )

    def _by_key(self, actions: Any, mask: Any, path: str) -> list[np.ndarray]:
        if isinstance(actions, Mapping):
            nest.require_keys(actions, mask, path)
            keys = sorted(actions)
        elif isinstance(mask, Mapping):
            fix = "Give a dict of masks only where the action is a Dict."
            raise SpaceError("structure", path, "an array or a tuple", show(mask), fix)
        else:
            keys = list(range(len(actions)))
        arrays = []
        for key in keys:
            part, place = Mask(actions[key], self.form), child_path(path, key)
            shape = (sum(part.sizes),)
            array = np.ones(shape, np.int8) if mask[key] is None else part.flatten(mask[key], place)
            if array.shape[-1:] != shape:
                raise _shape_error(place, shape, array.shape)
            arrays.append(array)
        return arrays

    def is_joint(self, shape: tuple[int, ...], path: str, *, was_nested: bool = False) -> bool:
        """Tells whether a mask of this shape is joint. It raises if no reading fits, or two do."""
        by_part, combinations = (sum(self.sizes),), (math.prod(self.sizes),)
        could_be_joint = shape in (tuple(self.sizes), combinations)
        if shape != by_part and not could_be_joint:
            raise self._size_error(path, shape)
        if len(self.sizes) == 1 or (was_nested and shape == by_part):
            return False
        # The two rows of an array for two binary parts may be the parts' masks, stacked.
        fits_both = could_be_joint and (shape == by_part or self.sizes == [2, 2])
        if fits_both and self.form is None:
            raise _two_forms(path, f"shape {shape}", self.sizes)
        if not was_nested:
            self._require_one_order(path, has_axes=len(shape) > 1)
        return self.form == "joint" if fits_both else could_be_joint

    def _size_error(self, path: str, shape: tuple[int, ...]) -> SpaceError:
        error = _shape_error(path, (sum(self.sizes),), shape)
        if len(self.sizes) == 1:
            return error
        expected = (
            f"{error.expected} for the parts {self.sizes} end to end, or {(*self.sizes,)} or "
            f"{(math.prod(self.sizes),)} for their combinations (the joint form)"
        )
        fix = "Give it an axis for each part, in that order, which has a Dict's keys sorted."
        fix = fix if math.prod(shape) == math.prod(self.sizes) else error.fix
        return SpaceError("shape", path, expected, error.found, fix)

    def _require_one_order(self, path: str, *, has_axes: bool = False) -> None:
        is_told_by_sizes = has_axes and part_sizes(self._declared) != self.sizes
        if self.form is None and self._declared != self._leaves and not is_told_by_sizes:
            found = "one that may follow the action's keys as declared, or sorted"
            fix = (
                "Give a dict with a mask for each key. Or follow the sorted keys, and confirm that "
                f"with metadata[{MASK_KEY!r}] = 'parts' or 'joint' on the env."
            )
            raise SpaceError("structure", path, "a mask with one reading", found, fix)

    def allowed(self, mask: Any, path: str, outer: tuple[int, ...] = ()) -> Allowed:
        """Reads a mask of any form, under the outer axes of a batch."""
        array = self.flatten(mask, path)
        if array.shape[: len(outer)] != outer:
            fix = "Give one mask for each lane."
            raise SpaceError("shape", path, f"{outer[0]} masks", f"shape {array.shape}", fix)
        is_joint = self.is_joint(array.shape[len(outer) :], path, was_nested=is_nested(mask))
        allowed = array.reshape(*outer, -1) != 0
        return [allowed] if is_joint else self.split(allowed)

    def split(self, allowed: np.ndarray) -> Allowed:
        """Cuts a mask of all the parts, end to end, into one array for each part."""
        if len(self.sizes) == 1:
            return [allowed]
        return np.split(allowed, np.cumsum(self.sizes)[:-1], axis=-1)

    def obey(self, action: Any, allowed: Allowed, rng: np.random.Generator) -> Any:
        """Replaces each masked value of an action with a random allowed one."""
        levels, changed = self._levels(action, allowed), False
        for i, mask in enumerate(allowed):
            if not (is_fine := _at(mask, levels[i]) | ~mask.any(-1)).all():
                levels[i], changed = np.where(is_fine, levels[i], _any_of(mask, rng)), True
        return self._action(levels) if changed else action

    def allows(self, action: Any, allowed: Allowed) -> np.ndarray:
        """Tells for each of the outer places whether its action is allowed."""
        pairs = zip(allowed, self._levels(action, allowed), strict=True)
        return reduce(np.logical_and, starmap(_at, pairs))

    def draw(self, allowed: Allowed, rng: np.random.Generator) -> Any:
        """Gives one of the allowed actions, each with the same chance."""
        return self._action([_any_of(mask, rng) for mask in allowed])

    @cached_property
    def _lows(self) -> list[np.ndarray]:
        # In int64, a difference wraps round to the right level for every integer dtype.
        return [leaf.low.astype(np.int64) for leaf in self._leaves]

    def _levels(self, action: Any, allowed: Allowed) -> list[np.ndarray]:
        """Gives an action's place in each array of `allowed`."""
        outer, parts = allowed[0].shape[:-1], nest.flatten(self._actions, action, "action")
        pairs = zip(parts, self._lows, strict=True)
        columns = [np.subtract(p.astype(np.int64), low).reshape(*outer, -1) for p, low in pairs]
        levels = [column[..., i] for column in columns for i in range(column.shape[-1])]
        is_joint = len(allowed) != len(levels)
        return [np.asarray(np.ravel_multi_index(levels, self.sizes))] if is_joint else levels

    def _action(self, levels: list[np.ndarray]) -> Any:
        """Undoes `_levels`."""
        is_joint, outer, start = len(levels) != len(self.sizes), np.shape(levels[0]), 0
        elements = np.array(np.unravel_index(levels[0], self.sizes) if is_joint else levels)
        elements, arrays = elements.transpose(*range(1, elements.ndim), 0), []
        for leaf, low in zip(self._leaves, self._lows, strict=True):
            piece = elements[..., start : (start := start + leaf.size)].reshape(outer + leaf.shape)
            arrays.append(np.asarray(np.add(piece, low)).astype(leaf.dtype))
        return nest.pack(self._actions, arrays)


def _at(mask: np.ndarray, level: np.ndarray) -> np.ndarray:
    return mask[level] if mask.ndim == 1 else np.take_along_axis(mask, level[..., None], -1)[..., 0]


def _any_of(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray((rng.random(mask.shape) + mask).argmax(axis=-1))


def part_sizes(leaves: list[Leaf]) -> list[int]:
    """Counts the values that each element of these discrete leaves has."""
    return [count for leaf in leaves for count in leaf.counts()]


def is_nested(mask: object) -> bool:
    """Tells whether this is a dict or a tuple of masks, in which None allows a whole part."""
    if isinstance(mask, (tuple, list)):
        return bool(mask) and all(m is None or nest.is_sequence(m) or is_nested(m) for m in mask)
    return isinstance(mask, Mapping)


def find_mask(
    observation: object, info: object, ask: Callable[[], object] | None = None
) -> FoundMask | None:
    """Finds a mask: in the observation, else in the info, else from `ask`, an `action_masks`."""
    for path, holder in (("observation", observation), ("info", info)):
        if isinstance(holder, Mapping) and MASK_KEY in holder:
            return f"{path}/{MASK_KEY}", holder[MASK_KEY]
    return None if ask is None or (mask := ask()) is None else (METHOD_PATH, mask)


def require_flags(mask: np.ndarray, path: str) -> None:
    """Raises for a value other than 0 and 1, as in a list of actions or a mask for logits."""
    if mask.dtype != bool and np.count_nonzero(odd := (mask != 0) & (mask != 1)):
        raise SpaceError("bounds", path, "0 or 1", first_of(mask, odd), _ENTRIES_FIX)


def join_masks(mask: object, path: str) -> np.ndarray:
    """Joins masks end to end as they come, for an action that is not all discrete."""
    return np.concatenate(_pieces(mask, path), -1) if is_nested(mask) else as_numbers(mask, path)


def _two_forms(path: str, found: str, sizes: list[int]) -> SpaceError:
    found += f", which may be for the parts {sizes} or for their combinations"
    fix = f"Say which with metadata[{MASK_KEY!r}] = 'parts' or 'joint' on the env."
    return SpaceError("structure", path, "a mask with one reading", found, fix)


def _pieces(mask: Any, path: str) -> list[np.ndarray]:
    if isinstance(mask, (tuple, list)) and is_nested(mask):
        return [piece for part in mask for piece in _pieces(part, path)]
    return [np.atleast_1d(as_numbers(mask, path))]


def _shape_error(path: str, expected: tuple[int, ...], found: tuple[int, ...]) -> SpaceError:
    return SpaceError("shape", path, f"shape {expected}", f"shape {found}", _ENTRIES_FIX)
