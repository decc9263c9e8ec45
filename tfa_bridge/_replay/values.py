"""Users' values as the arrays that a step can hold."""

import secrets
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from .steps import Array, Layout, Spec, layout_of

# Those that TensorFlow has too.
_NUMBERS = frozenset(map(np.dtype, [*"?bhiqBHIQefdFD", ml_dtypes.bfloat16]))


def as_array(value: object) -> Array:
    """Returns a value as an array of numbers in this machine's byte order, or of `bytes`.

    Raises:
        TypeError: It holds something else.
    """
    # NumPy's own string dtypes drop trailing zeros.
    array = np.array(value, object) if isinstance(value, bytes | str) else np.asarray(value)
    if array.dtype in _NUMBERS:
        return array
    if array.dtype.kind in "OSUT":
        return np.array([_text(each) for each in array.ravel().tolist()], object).reshape(
            array.shape
        )
    if array.dtype.kind in "iufc" and array.dtype.newbyteorder() in _NUMBERS:
        return array.astype(array.dtype.newbyteorder())
    raise TypeError(f"A table holds numbers, booleans and strings, but not {array.dtype}.")


def layout_for(arrays: Sequence[Array]) -> Layout:
    """Returns the layout of a step that holds these arrays."""
    return layout_of(tuple([Spec(array.dtype, array.shape) for array in arrays]))


def new_episode() -> int:
    """Returns a number for an episode, which no other writer will have."""
    return secrets.randbits(64)


def _text(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    raise TypeError(f"A table holds numbers, booleans and strings, but not {type(value).__name__}.")
