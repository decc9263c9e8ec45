"""How a run made its env, as far as data can say it, and making that env again."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, replace
from typing import Any

from .._episodes.options import OF_THE_MACHINE, BatchOptions
from .._options import option, options_of
from .._sources.layers import is_tf_agents_env
from .._sources.registry import find_recipe
from .._spaces.stored import NotData, literal
from .envs import EnvSource, Facts
from .fingerprints import fingerprint
from .folder import Stored

_WRAPPERS, _ARGUMENTS = "gym_env_wrappers", "gym_kwargs"
_NAMES_CODE = re.compile(r"\w:[^\W\d]")  # as "module:Name" does, which an env might import
_PASS = "Pass the env to load_run, or to the command as --env."


@dataclass(frozen=True, kw_only=True)
class Recipe(Stored):
    """What a run's folder knows of one env."""

    name: str = option(MISSING, "The id, or the name of the class or the function.")
    is_id: bool = option(False, "Whether it came from a registry.")
    options: Mapping[str, str] = option(MISSING, "Those that were given, as Python literals.")
    lost: tuple[str, ...] = option(MISSING, "The options that are no data, such as functions.")
    shows: Mapping[str, str] = option(MISSING, "Fingerprints of how the env came out.")

    @classmethod
    def of_call(cls, env: object, making: Mapping[str, Any]) -> Recipe:
        """Notes the arguments, before any env has been made of them."""
        known, options, lost = options_of(BatchOptions), {}, []
        for name, value in vars(BatchOptions.of(making)).items():
            if name in known.keys() - OF_THE_MACHINE and name in making and value is not None:
                try:
                    options[name] = literal(value)
                except NotData:
                    lost.append(name)
        is_id = isinstance(env, str)
        return cls(name=_name_of(env), is_id=is_id, options=options, lost=tuple(lost), shows={})

    def having_made(self, facts: Facts) -> Recipe:
        """Adds what the env has shown."""
        shown = {"time limit": facts.time_limit, **facts.made_with}
        if self.is_id:
            shown["registered arguments"] = getattr(find_recipe(self.name).spec, "kwargs", {})
        return replace(self, shows={name: fingerprint(x) for name, x in shown.items()})

    def values(self) -> dict[str, Any]:
        """Gives the options that are data, once they have been checked."""
        values = {name: ast.literal_eval(text) for name, text in self.options.items()}
        return BatchOptions.read(values, "options")

    def missing(self) -> set[str]:
        """Names the options that the user must give again."""
        names_code = _NAMES_CODE.search(self.options.get(_ARGUMENTS, ""))
        return {*self.lost, *[_ARGUMENTS] * bool(names_code)}


def _name_of(env: object) -> str:
    if hasattr(env, "reset") and not isinstance(env, type):
        return ""  # an env that is made already takes no arguments
    return env if isinstance(env, str) else getattr(env, "__name__", type(env).__name__)


def rebuilt(recipe: Recipe, given: Mapping[str, Any], uses_mask: bool) -> EnvSource:
    """Makes a registered env just as the run did, but for the options `given`, or refuses."""
    if not recipe.is_id or ":" in recipe.name:
        what = f"{recipe.name!r}, which is no registered id" if recipe.name else "an env object"
        raise ValueError(
            f"env: the run was evaluated on {what}, and a folder holds no code. {_PASS}"
        )
    source = passed([recipe], recipe.name, given, uses_mask)
    now = {} if given.keys() - OF_THE_MACHINE else recipe.having_made(source.facts).shows
    for name, text in now.items():
        if recipe.shows.get(name, text) != text:
            raise ValueError(
                f"env: the run's {recipe.name} had {name} = {recipe.shows[name]}, and the one that "
                f"is registered now has {text}. To evaluate on that, name it. {_PASS}"
            )
    return source


def passed(
    recipes: Sequence[Recipe], env: object, given: Mapping[str, Any], uses_mask: bool
) -> EnvSource:
    """Makes the user's env with the run's options. Only one of the same name gets its arguments."""
    namesake = next((x for x in recipes if x.name and x.name == _name_of(env)), None)
    recipe = namesake or recipes[0]
    options, missing = recipe.values(), recipe.missing() - given.keys()
    if is_tf_agents_env(env) and getattr(env, "batched", False):  # no option could reach it
        options, missing = {}, missing & {_WRAPPERS}
    if not namesake:
        options, missing = options | {_ARGUMENTS: None}, missing - {_ARGUMENTS}
    may_be_wrapped = not namesake and not isinstance(env, (str, type))
    if not missing - ({_WRAPPERS} if may_be_wrapped else set()):
        source = EnvSource(env, options | dict(given), uses_mask)
        wrappers = fingerprint(source.facts.made_with["wrappers"])
        if not missing or wrappers == recipe.shows.get("wrappers"):
            return source
    raise ValueError(
        f"env: the run's env was made with {' and '.join(sorted(missing))}, which its folder "
        "cannot give back. Pass that to load_run again, or pass an env that is made so, as the "
        "command's --env and --env-arg can."
    )
