"""A command's flags, which follow from the declarations of its options."""

import argparse
import ast
import math
import typing
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from .._options import Option, Options, options_of

Values: TypeAlias = dict[str, Any]  # the options that a user gave, by name

_WORDS = {"true": True, "false": False, "null": None}
_MAY_MEAN_FALSE = ("no", "n", "f", "off", "none", "nil")


def flagged(*classes: type[Options]) -> dict[str, Option]:
    """Gives the classes' options that have a flag, by its long name without the dashes."""
    return {
        each.flag.partition("--")[2].split()[0]: each
        for each in options_of(*classes).values()
        if each.flag
    }


def add_flags(parser: argparse.ArgumentParser, options: Mapping[str, Option]) -> None:
    """Declares a flag for each option. One that is not given is None, so it hides no setting."""
    for each in options.values():
        words, text = each.flag.split(), each.help.replace("`", "").replace("%", "%%")
        if isinstance(each.default, (int, float, str)):
            text += f" Default: {each.default}."
        if words[-1].startswith("-"):
            action = argparse.BooleanOptionalAction
            parser.add_argument(*words, action=action, dest=each.name, help=text)
        else:
            *names, metavar = words
            text += " May be repeated." * ("=" in metavar or _is_set(each))
            parser.add_argument(*names, action="append", dest=each.name, metavar=metavar, help=text)


def read_flags(arguments: argparse.Namespace, options: Mapping[str, Option]) -> Values:
    """Gives the checked value of each flag that was given. Raises ValueError."""
    return {
        each.name: _read(each, given, f"--{key}")
        for key, each in options.items()
        if (given := getattr(arguments, each.name)) is not None
    }


def merge(*layers: Values, by_entry: tuple[str, ...]) -> Values:
    """Joins layers of values, of which a later one wins. The dicts `by_entry` are joined too."""
    values: Values = {}
    for layer in layers:
        values |= layer | {n: values.get(n, {}) | layer[n] for n in by_entry if n in layer}
    return values


def _is_set(option: Option) -> bool:
    return typing.get_origin(option.type) is frozenset


def _read(option: Option, given: bool | list[str], flag: str) -> Any:
    if isinstance(given, bool) or _is_set(option):
        return option.read(given, flag)
    if "=" in option.flag:
        return option.read(dict(_name_and_value(text, flag) for text in given), flag)
    with suppress(ValueError):  # as it stands, since a folder may be named 2024
        return option.read(given[-1], flag)
    return option.read(math.inf if given[-1] == "inf" else _literal(given[-1]), flag)


def _name_and_value(text: str, flag: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise ValueError(f"{flag}: expected NAME=VALUE, such as size=8, found {text!r}.")
    if value != "None" and value.strip().lower() in _MAY_MEAN_FALSE:
        raise ValueError(
            f"{flag} {text}: as a string, {value!r} would count as true. Write {name}=false or "
            f'{name}=null, or for the string "{name}={value!r}".'
        )
    return name, _literal(value)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError):
        return _WORDS.get(text.strip().lower(), text)
