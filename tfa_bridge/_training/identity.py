"""What a call must share with the run in a folder, in order to resume it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from .._agents import AdaptOptions, outline
from .._envs.base import BridgeEnvironment, Forwarding
from .._episodes.options import OF_THE_MACHINE, BatchOptions, EnvOptions
from .._install.versions import installed_version
from .._options import options_of
from .._sources.layers import envs_inside
from .._spaces.leaf import Leaf
from .algorithms import FIXED, Algorithm
from .envs import Facts
from .fingerprints import fingerprint, is_readable
from .folder import NEW_FOLDER, Record, RunFolder, reading

_MADE, _ARGUMENTS, _MAKER = "env made with", "env arguments", "env, with its arguments"
# These change no step, but for the time limit, which is compared as it takes effect.
_LEFT_OUT = {*OF_THE_MACHINE, "render_kwargs", "max_episode_steps"}
_FLOAT = re.compile(r"\d+(\.\d+)?e[+-]\d+|\d+\.\d+")
_LIBRARIES = ("tfa-bridge", "tf-agents", "tensorflow", "gymnasium", "gym", "numpy")


class Identity:
    """Plain facts, and the fingerprints of each thing that the env is made with.

    A thing may have several, since a run can change its own arguments, such as a list of notes.
    """

    def __init__(self, folder: RunFolder, env: object, options: BatchOptions) -> None:
        """Looks at the arguments, before any env has been made of them."""
        given = {name: value for name, value in vars(options).items() if name not in _LEFT_OUT}
        self._folder, self._keywords = folder, given.pop("gym_kwargs") or {}
        if isinstance(env, partial):
            self._keywords = {**env.keywords, **self._keywords}
            env = partial(env.func, *env.args) if env.args else env.func
        maker = None if isinstance(env, (str, type)) else env  # a fact names those
        keywords = {f"{_ARGUMENTS}: {name}": value for name, value in self._keywords.items()}
        self._given = {_ARGUMENTS: sorted(self._keywords), **keywords, **given, _MAKER: maker}
        self._wrappers = [x for x in envs_inside(env) if isinstance(x, Forwarding)]
        self._texts: dict[str, list[str]] = {}
        self._add_given()

    def _add_given(self) -> None:
        self._add({**self._given, "attributes and options set on the env": _set_on(self._wrappers)})

    def _add(self, values: Mapping[str, object]) -> None:
        for name, value in values.items():
            self._texts[name] = [*dict.fromkeys([*self._texts.get(name, ()), fingerprint(value)])]

    def complete(
        self,
        facts: Facts,
        agent: str,
        seed: int,
        adapting: AdaptOptions,
        settings: Algorithm,
        data: str | None,
    ) -> None:
        """Takes in what only the env could show, and what was chosen for it."""
        self._add({"time limit (max_episode_steps)": facts.time_limit, **facts.made_with})
        self._add({"mask": adapting.mask, "data": data})
        spaces = outlines(facts.observation + facts.action)
        self._facts = {
            **{"env": facts.name, "spaces": spaces, "agent": agent, "seed": seed},
            **{name: _plain(value) for name, value in vars(adapting).items() if name != "mask"},
            **{name: value for name, value in settings.as_dict().items() if name in FIXED},
        }

    def require_same(self, record: Record | None) -> None:
        """Raises ValueError for the record of another run, and else takes in its fingerprints."""
        if record is None:
            return
        facts, file, is_first_format = self._facts, self._folder.record, record.format_version == 1
        if is_first_format:  # it recorded no more of how the env was made
            facts = {**facts, _ARGUMENTS: {k: _plain(v) for k, v in self._keywords.items()}}
        for name, value in json.loads(json.dumps(facts)).items():
            with reading(file):
                stored = record.identity[name]
            if not (are_same_outlines(stored, value) if name == "spaces" else stored == value):
                raise self._other_run(name, repr(stored), repr(value), ", or")
        with reading(file):
            made = {} if is_first_format else record.identity[_MADE]
            earlier = {name: [made[name][0], *made[name]] for name in self._texts if name in made}
        changed = [
            (name, x[0], self._texts[name][0])
            for name, x in earlier.items()
            if self._texts[name][0] not in x
        ]
        # A changed function often shows as a changed argument too, which says more.
        for name, stored, text in sorted(changed, key=lambda x: not is_readable(*x[1:])):
            fix = f". If the change is harmless, delete that entry of {file}. Or"
            raise self._other_run(name, stored, text, fix)
        self._texts |= {
            name: [*dict.fromkeys([self._texts[name][0], *texts])]
            for name, texts in earlier.items()
        }

    def _other_run(self, name: str, stored: str, given: str, fix: str) -> ValueError:
        change = f"{name} = {stored}, and this one has {given}"
        if not is_readable(stored, given):
            change = f"another value of {name!r}: a function, an array or an object in it differs"
        return ValueError(
            f"folder: {self._folder.path} holds a run with {change}. Pass the same to resume "
            f"it{fix} {NEW_FOLDER}."
        )

    @contextmanager
    def recorded(self, fields: Mapping[str, object]) -> Iterator[None]:
        """Writes the record before the block, and after it with the arguments as they then are."""
        versions = {name: installed_version(name) for name in _LIBRARIES}

        def write() -> None:
            self._add_given()
            identity = {**self._facts, _MADE: self._texts}
            self._folder.write_record(Record.of(fields, identity=identity, versions=versions))

        write()
        try:
            yield
        finally:
            with suppress(OSError):  # it must not hide the block's own error
                write()


def outlines(leaves: Iterable[Leaf]) -> list[str]:
    """Describes a run's spaces as its record's identity does."""
    return [f"{leaf.path}: {outline(leaf)}" for leaf in leaves]


def are_same_outlines(stored: Iterable[object], found: Iterable[str]) -> bool:
    """Compares floats by value, since NumPy 1 prints 1000000.0 where NumPy 2 prints 1e+06."""
    first, second = (
        [_FLOAT.sub(lambda number: repr(float(number[0])), str(text)) for text in each]
        for each in (stored, found)
    )
    return first == second


def _set_on(wrappers: list[Forwarding]) -> dict[str, object]:
    """Gives what the user has set on an env of the bridge, or has wrapped it with."""
    values: dict[str, object] = {}
    for wrapper in wrappers:
        if isinstance(wrapper, BridgeEnvironment):
            options = wrapper._stepper.lanes.options
            for name, declared in options_of(EnvOptions).items():
                if name not in _LEFT_OUT and getattr(options, name) is not declared.default:
                    values[name] = getattr(options, name)
        values.update(wrapper._assigned)
    return values


def _plain(value: object) -> object:
    """Gives an option as records hold it, and an env's argument as those of format 1 do."""
    if value is None or isinstance(value, (bool, int, str)):
        return value
    items = sorted(map(repr, value)) if isinstance(value, (set, frozenset)) else value
    return re.sub(r" at 0x[0-9a-f]+", "", repr(list(items) if isinstance(items, tuple) else items))
