"""Options as frozen dataclasses. Their checks, signatures, flags and keys follow from the fields.

This module imports neither NumPy nor TensorFlow.
"""

from __future__ import annotations

import dataclasses
import difflib
import functools
import inspect
import os
import reprlib
import sys
import textwrap
import typing
from collections import abc
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass
from numbers import Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, cast

_Options = TypeVar("_Options", bound="Options")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_LARGEST = sys.float_info.max
_LISTS = {list: list, tuple: tuple, frozenset: frozenset, abc.Sequence: tuple}
_WORDS: dict[object, str] = {
    bool: "True or False",
    str: "a string",
    Path: "a path",
    NoneType: "None",
    abc.Callable: "a function",
}


@dataclass(frozen=True)
class Option:
    """One option's declaration: the arguments of `option`, and the field's name and type."""

    help: str
    least: float = -_LARGEST
    most: float = _LARGEST
    above: float | None = None
    flag: str = ""
    fix: str = ""
    name: str = ""
    type: Any = Any
    default: Any = None

    def read(self, value: object, place: str = "") -> Any:
        """Gives a value in its plain type. Raises ValueError, or TypeError for no function."""
        with suppress(_Misfit):
            return self._convert(self.type, value)
        kinds = alternatives(self.type)
        choices = [word for kind in kinds if _origin(kind) is Literal for word in kind.__args__]
        advice = nearest(str(value), choices) + (self.fix and f" {self.fix}")
        error = TypeError if _origin(kinds[0]) is abc.Callable else ValueError
        expected, found = self._words(self.type), reprlib.repr(value)
        raise error(f"{place or self.name}: expected {expected}, found {found}.{advice}")

    def _convert(self, kind: Any, value: Any) -> Any:
        origin, parts = _origin(kind), typing.get_args(kind)
        if origin in (Any, object):
            return value
        if origin is UnionType:
            for part in parts:
                with suppress(_Misfit):
                    return self._convert(part, value)
        elif origin is Literal:
            if isinstance(value, str) and value.lower() in parts:
                return value.lower()
        elif origin is bool:
            if type(value).__name__ in ("bool", "bool_"):  # NumPy's too
                return bool(value)
        elif origin in (int, float):
            if self._is_in_range(value) and not (origin is int and value % 1):
                return origin(value)
        elif origin is Path:
            if isinstance(value, (str, os.PathLike)) and value:
                return Path(os.path.expanduser(value))
        elif origin is tuple and parts[-1] is not ...:
            if isinstance(value, (list, tuple)) and len(value) == len(parts):
                return tuple(map(self._convert, parts, value))
        elif origin in _LISTS:
            is_one = isinstance(value, (str, Mapping)) or not isinstance(value, Iterable)
            return _LISTS[origin](
                self._convert(parts[0], x) for x in ([value] if is_one else value)
            )
        elif origin in (dict, abc.Mapping):
            if isinstance(value, Mapping):
                return {key: self._convert(parts[1], item) for key, item in value.items()}
        elif isinstance(value, origin):
            return value
        raise _Misfit

    def _is_in_range(self, value: Any) -> bool:
        if not isinstance(value, Real) or isinstance(value, bool):
            return False
        number: Any = value if isinstance(value, int) else float(value)
        return bool(
            self.least <= number <= self.most and (self.above is None or number > self.above)
        )

    def _words(self, kind: Any) -> str:
        origin, parts = _origin(kind), typing.get_args(kind)
        if origin is UnionType:
            return ", or ".join(self._words(part) for part in parts if part is not NoneType)
        if origin is Literal:
            return f"one of {', '.join(parts)}" if parts[1:] else repr(parts[0])
        if origin in (int, float):
            return ("a whole number" if origin is int else "a number") + self._range_words()
        if origin is tuple and parts[-1] is not ...:
            return f"a tuple of {len(parts)}"
        if origin in (*_LISTS, dict, abc.Mapping):
            whole, item = ("a list", parts[0]) if origin in _LISTS else ("a dict", parts[1])
            return whole if item in (Any, object) else f"{whole} (each {self._words(item)})"
        return _WORDS.get(origin) or f"a {origin.__name__}"

    def _range_words(self) -> str:
        most = f"{self.most:,}" if self.most < _LARGEST else ""
        if self.above is not None:
            return f" above {self.above:,}" + (most and f" and at most {most}")
        if self.least > -_LARGEST:
            return f" from {self.least:,} to {most}" if most else f", {self.least:,} or more"
        return most and f", {most} or less"


class _Misfit(Exception):
    """A value is not of the type that was tried."""


def option(
    default: Any,
    help: str,
    *,
    least: float = -_LARGEST,
    most: float = _LARGEST,
    above: float | None = None,
    flag: str = "",
    fix: str = "",
) -> Any:
    """Declares a field of an `Options` class.

    Args:
        default: An immutable value, or `dataclasses.MISSING` for a required option.
        help: Its text in the function's docstring and in the command's help.
        least, most, above: The range of each number in it. Only `most=math.inf` admits infinity.
        flag: Its spelling on the command line, if it has one, such as "-j --jobs N". The long
            name is its key in pyproject.toml too.
        fix: A sentence to end an error with.
    """
    declared = Option(help, least, most, above, flag, fix)
    return dataclasses.field(default=default, metadata={Option: declared})


@dataclass(frozen=True)
class Options:
    """The base of a frozen dataclass whose `option` fields are checked and made plain."""

    def __post_init__(self) -> None:
        for name, declared in options_of(type(self)).items():
            if (value := getattr(self, name)) is not declared.default:
                object.__setattr__(self, name, declared.read(value))

    @classmethod
    def of(cls: type[_Options], keywords: Mapping[str, Any], /, **more: Any) -> _Options:
        """Makes the options from those keywords that are its own, and from `more`."""
        return cls(**{name: keywords[name] for name in options_of(cls).keys() & keywords} | more)

    @classmethod
    def read(cls, given: Mapping[str, object], place: str) -> dict[str, Any]:
        """Checks some of the options, which a user gave as the dict `place`."""
        known = options_of(cls)
        for name in given:
            if name not in known:
                raise ValueError(f"{place}: unknown key {name!r}.{suggest(str(name), known)}")
        return {name: known[name].read(value, f"{place}: {name}") for name, value in given.items()}


def options_of(*classes: type[Options]) -> Mapping[str, Option]:
    """Gives the classes' options by name. A subclass may give a field only another default."""
    return _options_of(cast(Any, classes))  # mypy takes a dataclass's class for unhashable


@functools.cache
def _options_of(classes: tuple[type[Options], ...]) -> Mapping[str, Option]:
    found: dict[str, Option] = {}
    for cls in classes:
        types = typing.get_type_hints(cls)
        inherited = [base for base in cls.__mro__[::-1] if issubclass(base, Options)]
        declared = {
            field.name: field.metadata[Option]
            for base in inherited
            for field in dataclasses.fields(base)
            if Option in field.metadata
        }
        for field in dataclasses.fields(cls):
            if (name := field.name) in declared:
                facts = {"name": name, "type": types[name], "default": field.default}
                found.setdefault(name, dataclasses.replace(declared[name], **facts))
    return found


def takes(*classes: type[Options]) -> Callable[[_Function], _Function]:
    """Makes a function's `**options` stand for the options of `classes`, and for no others.

    Each shows in the signature and under the docstring's Args, unless the function has it there.
    """

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        parameters = {n: p for n, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        taken = options_of(*classes).values()
        for each in taken:
            parameters.setdefault(each.name, _parameter(each))
        # On the function itself, where gin looks. `wraps` copies both.
        vars(function)["__signature__"] = signature.replace(parameters=[*parameters.values()])
        function.__doc__ = function.__doc__ and _with_arguments(function.__doc__, taken)

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            for name in sorted(keywords.keys() - parameters):
                advice = suggest(name, parameters)
                raise TypeError(f"{function.__name__} has no option {name!r}.{advice}")
            return function(*arguments, **keywords)

        return cast(_Function, call)

    return decorate


def _parameter(declared: Option) -> inspect.Parameter:
    default = inspect.Parameter.empty if declared.default is MISSING else declared.default
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(declared.name, kind, default=default, annotation=declared.type)


def _with_arguments(docstring: str, options: Iterable[Option]) -> str:
    before, heading, rest = inspect.cleandoc(docstring).partition("Args:\n")
    own, gap, after = rest.partition("\n\n")
    wrap = textwrap.TextWrapper(96, initial_indent=" " * 4, subsequent_indent=" " * 8)
    added = [wrap.fill(f"{o.name}: {o.help}") for o in options if f"    {o.name}: " not in own]
    return before + heading + "\n".join([own, *added]) + gap + after


def _origin(kind: Any) -> Any:
    origin = typing.get_origin(kind) or kind
    return UnionType if origin is typing.Union else origin


def alternatives(kind: Any) -> tuple[Any, ...]:
    """Gives the members of a union, or else the type alone."""
    return typing.get_args(kind) if _origin(kind) is UnionType else (kind,)


def nearest(word: str, words: Iterable[str]) -> str:
    """Gives a sentence that suggests one of `words`, or nothing if none is near."""
    matches = difflib.get_close_matches(word.lower(), list(words), 1, cutoff=0.5)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def suggest(word: str, words: Collection[str]) -> str:
    """Gives the end of an error about an unknown name: the nearest, and all that are known."""
    return f"{nearest(word, words)} Use: {', '.join(words)}."
