"""What follows from an option's declaration."""

import dataclasses
import inspect
import math
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import gin
import numpy as np
import pytest

from tfa_bridge._options import Options, option, takes


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cooking(Options):
    eggs: int = option(2, "How many eggs.", least=1)
    salt: float = option(0.5, "The share of salt.", least=0, most=1)
    seconds: float | None = option(None, "When to give up.", above=0, most=math.inf)
    heat: float = option(1.0, "The heat.")
    lid: bool = option(False, "Whether to cover it.")
    way: Literal["boil", "fry"] = option("boil", "How to cook.")
    pans: int | Literal["auto"] = option(1, "How many pans.", least=1)
    sizes: tuple[int, ...] = option((), "The pans' sizes.", least=1, fix="Measure them.")
    shelves: Mapping[str, int | tuple[int, int]] | None = option(None, "Where things are.")
    book: Path | None = option(None, "The recipe's file.")
    done: Callable[[], None] | None = option(None, "Is called at the end.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Omelette(Cooking):
    eggs: int = 3


@takes(Cooking)
def cook(guest, salt=0.1, **options):
    """Cooks.

    Args:
        guest: Who eats.
        salt: Its own words.

    Returns:
        The options.
    """
    return Cooking.of(options, salt=salt)


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("eggs", 2e1, 20),
        ("eggs", np.uint8(4), 4),
        ("salt", 1, 1.0),
        ("salt", np.float32(0.25), 0.25),
        ("seconds", math.inf, math.inf),
        ("lid", np.True_, True),
        ("way", "FRY", "fry"),
        ("pans", "auto", "auto"),
        ("sizes", 5, (5,)),
        ("sizes", np.array([5, 6]), (5, 6)),
        ("shelves", {"a": [1, 2]}, {"a": (1, 2)}),
        ("book", "~/a", Path.home() / "a"),
    ],
)
def test_a_value_is_kept_in_its_plain_type(name, given, kept):
    value = getattr(pickle.loads(pickle.dumps(Cooking(**{name: given}))), name)
    assert (value, type(value)) == (kept, type(kept))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("eggs", 0, "expected a whole number, 1 or more, found 0."),
        ("eggs", 1.5, "expected a whole number, 1 or more, found 1.5."),
        ("eggs", True, "expected a whole number, 1 or more, found True."),
        ("eggs", None, "expected a whole number, 1 or more, found None."),
        ("salt", math.nan, "expected a number from 0 to 1, found nan."),
        ("heat", math.inf, "expected a number, found inf."),
        ("seconds", 0, "expected a number above 0, found 0."),
        ("lid", "no", "expected True or False, found 'no'."),
        ("way", "fri", "expected one of boil, fry, found 'fri'. Did you mean 'fry'?"),
        ("pans", "2", "expected a whole number, 1 or more, or 'auto', found '2'."),
        (
            "sizes",
            [1, 0],
            "expected a list (each a whole number, 1 or more), found [1, 0]. Measure them.",
        ),
        ("book", "", "expected a path, found ''."),
    ],
)
def test_a_wrong_value_is_named(name, given, message):
    with pytest.raises(ValueError, match="expected") as caught:
        Cooking(**{name: given})
    assert str(caught.value) == f"{name}: {message}"


def test_what_is_no_function_is_a_type_error():
    with pytest.raises(TypeError, match="done: expected a function, found 3"):
        Cooking(done=3)


def test_a_subclass_changes_a_default_and_keeps_the_range():
    assert Omelette().eggs == 3
    with pytest.raises(ValueError, match="1 or more"):
        Omelette(eggs=0)


def test_a_dict_of_options_is_checked_under_its_place():
    assert Cooking.read({"eggs": 4.0}, "meal") == {"eggs": 4}
    with pytest.raises(ValueError, match=r"meal: unknown key 'egs'. Did you mean 'eggs'"):
        Cooking.read({"egs": 4}, "meal")
    with pytest.raises(ValueError, match="meal: eggs: expected"):
        Cooking.read({"eggs": -1}, "meal")


def test_a_function_shows_and_takes_each_option():
    parameters = inspect.signature(cook).parameters
    assert [*parameters][:4] == ["guest", "salt", "eggs", "seconds"]
    assert parameters["eggs"].default == 2
    assert "    salt: Its own words.\n    eggs: How many eggs.\n    seconds:" in cook.__doc__
    assert cook("Ann", 0.2, eggs=5) == Cooking(salt=0.2, eggs=5)
    with pytest.raises(TypeError, match=r"cook has no option 'egs'. Did you mean 'eggs'"):
        cook("Ann", egs=5)


def test_gin_binds_an_option_and_refuses_an_unknown_one():
    with gin.unlock_config():
        configured = gin.external_configurable(cook, module="test_options")
        gin.bind_parameter("test_options.cook.eggs", 7)
        with pytest.raises(ValueError, match="egs"):
            gin.bind_parameter("test_options.cook.egs", 7)
    assert configured("Ann").eggs == 7
    gin.clear_config()
