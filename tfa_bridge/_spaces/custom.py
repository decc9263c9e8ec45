"""Spaces that users teach the bridge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .codec import Codec, Visitor
from .errors import SpaceError, show


class Conversion(NamedTuple):
    """What `register_space` was given for one class."""

    as_space: Callable[[Any], Any]
    encode: Callable[[Any, Any], Any] | None
    decode: Callable[[Any, Any], Any] | None


CONVERSIONS: dict[type, Conversion] = {}


def register_space(
    space_type: type,
    as_space: Callable[[Any], Any],
    *,
    encode: Callable[[Any, Any], Any] | None = None,
    decode: Callable[[Any, Any], Any] | None = None,
) -> None:
    """Teaches the bridge a custom space, and its subclasses, in terms of spaces that it knows.

    Args:
        space_type: The custom space's class. Registering it again replaces the entry.
        as_space: `as_space(space)` gives the standard space that stands in for it.
        encode: `encode(space, value)` turns an observation into a value of the stand-in.
        decode: `decode(space, value)` turns a value of the stand-in into an action.
            Without `encode` or `decode`, values pass as they are.

    Returns:
        None. The entry holds for every env that is wrapped afterwards, in workers too.

    Raises:
        TypeError: `space_type` is no class, or `as_space` is no function.

    Example:
        >>> import gymnasium, tfa_bridge
        >>> class Heading(gymnasium.Space):
        ...     pass
        >>> tfa_bridge.register_space(
        ...     Heading,
        ...     lambda space: gymnasium.spaces.Box(-1, 1, (2,)),
        ...     encode=lambda space, value: [value.real, value.imag],
        ... )
        >>> tfa_bridge.spec_from_gym_space(Heading()).shape
        (2,)
    """
    if not isinstance(space_type, type):
        raise TypeError(
            f"register_space: expected a class, found {show(space_type)}. Pass type(space)."
        )
    if not callable(as_space):
        raise TypeError(
            f"register_space: expected a function as as_space, found {show(as_space)}. "
            "Pass, for instance, lambda space: Box(0, 1, (3,))."
        )
    CONVERSIONS[space_type] = Conversion(as_space, encode, decode)


class CustomCodec(Codec):
    """The codec of a registered space, which goes through the standard one in its place."""

    def __init__(self, space: Any, registered_type: type, stand_in: Codec) -> None:
        self.path = stand_in.path
        self.structure = stand_in.structure
        self._space = space
        self._stand_in = stand_in
        # The functions are looked up and not kept, since lambdas would stop the env from pickling.
        self._registered_type = registered_type

    def encode(self, value: Any) -> Any:
        return self._stand_in.encode(self._to_stand_in(value))

    def decode(self, arrays: Any) -> Any:
        value, decode = self._stand_in.decode(arrays), self._conversion().decode
        return value if decode is None else decode(self._space, value)

    def _walk_one(self, value: Any, visitor: Visitor) -> None:
        try:
            converted = self._to_stand_in(value)
        except Exception as error:
            expected = f"a value of {type(self._space).__name__}"
            fix = f"The registered encode function raised {error!r} on it."
            raise SpaceError("structure", self.path, expected, show(value), fix) from error
        self._stand_in.walk(converted, visitor)

    def _to_stand_in(self, value: Any) -> Any:
        encode = self._conversion().encode
        return value if encode is None else encode(self._space, value)

    def _conversion(self) -> Conversion:
        if self._registered_type not in CONVERSIONS:
            name = self._registered_type.__name__
            fix = f"Call tfa_bridge.register_space({name}, ...) in this process too."
            raise SpaceError("space", self.path, "a registered space", name, fix)
        return CONVERSIONS[self._registered_type]
