"""The few lines of Python that replay a finding, and the pytest file that guards against it."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .faults import Fault
from .report import Reproducer

Episode = tuple[int, list[Any]]  # a seed, and actions
# How a comparison is shown: on new envs, twice on one, or alone and beside a second.
Comparison = Literal["new", "same", "beside"]

_SEED_GLOBALS = ("random.seed({seed})", "np.random.seed({seed})")
_MODULES = {
    "copy": "import copy",
    "random": "import random",
    "subprocess": "import subprocess",
    "sys": "import sys",
    "np": "import numpy as np",
    "tfa_bridge": "import tfa_bridge",
    "tf": "import tensorflow as tf",
}
_DIFFER = (
    "def differ(first, second):",
    "    try:",
    "        np.testing.assert_equal(first, second)",
    "    except AssertionError:",
    "        return True",
)
_WIDTH = 80
_TRIES_AN_ENV = 20  # since making an env, and checking it, takes time
_FINISHED = "the replay has finished"


@dataclass(frozen=True)
class ReplayTemplate:
    """The source lines that make, reset and step one env, from which reproducers are written."""

    imports: tuple[str, ...]
    make: str  # an expression that makes the env
    reset: tuple[str, ...] = ("result = env.reset(seed={seed})",)
    step: tuple[str, ...] = ("result = env.step(action)",)
    seen: str = "result[:-1]"  # a step's result without its info, which may hold a clock
    seen_at_reset: str | None = None  # where that is another expression
    reset_options: str | None = None
    seeds_globals: bool = False  # before each reset
    making_seed: int | None = None  # for the global generators, if the constructor draws from them
    is_instance: bool = False
    plain_scalars: bool = True  # 3, and not np.array(3, np.int32)
    other_seed_offset: int = 1  # of a second env that plays beside the first
    keywords: str = ""  # for `check_env`, each after a comma

    def replay(self, episode: Episode, earlier: Sequence[Episode] = (), tries: int = 1) -> str:
        """Code that prints the last result, unless the env raises first."""
        lines = [*self._making(), *self._episodes([*earlier, episode])]
        if tries > 1:
            lines = [f"for attempt in range({tries}):  # it is a matter of chance", *_indent(lines)]
        return self._program([*lines, "print(result)"])

    def replay_keeping(self, episode: Episode, earlier: Sequence[Episode]) -> str:
        """Code that prints a result as it was handed out, and as it is later."""
        lines = [*_DIFFER, *self._making(), "kept = []"]
        lines += self._episodes([*earlier, episode], "kept.append(({0}, copy.deepcopy({0})))")
        shown = ["print(then)  # as the env gave it", "print(now)", "break"]
        lines += ["for now, then in kept:", *_indent(["if differ(now, then):", *_indent(shown)])]
        return self._program(lines)

    def replay_watching_action(self, episode: Episode, earlier: Sequence[Episode]) -> str:
        """Code that prints the last action before and after the step."""
        seed, actions = episode
        lines = [*self._making(), *self._episodes([*earlier, (seed, actions[:-1])])]
        lines += [f"[action] = {_action_list(actions[-1:], False)}", "print(copy.deepcopy(action))"]
        return self._program([*lines, *self.step, "print(action)  # should be the same"])

    def through_checker(
        self, fault: Fault, episodes: Sequence[Episode], tries: int
    ) -> tuple[str, str]:
        """Code and a test in which the checker judges the episodes, as `replay` takes them."""
        wanted = f"(f.code, f.path) == {fault.code, fault.path}"
        played = "episodes" if tries == 1 else f"episodes * {_TRIES_AN_ENV}"
        check = f"report = tfa_bridge.check_env({self._target}, replay={played}{self.keywords})"
        start = [f"episodes = {_pairs(episodes, True)}", "", "", *self._factory]

        def repeated(*lines: str) -> list[str]:
            envs = -(-tries // _TRIES_AN_ENV)
            loop = f"for attempt in range({envs}):  # it is a matter of chance"
            return [loop, *_indent(lines)] if tries > 1 else list(lines)

        found = f"found = [f.message for f in report.findings if {wanted}]"
        stop = ("if found:", "    break") if tries > 1 else ()
        code = self._program([*start, *repeated(check, found, *stop), "print(found)"])
        # An env that no longer gets as far as the fault has not been mended.
        stopped = "('__init__', 'reset', 'step')" if len(episodes) == 1 else "('__init__',)"
        asserts = (
            found,
            "assert not found, found[0]",
            "assert report.specs, report  # the env could be opened",
            "stops = [f for f in report.findings if f.code in ('crash', 'hang')]",
            f"assert not any(f.path in {stopped} for f in stops), report",
        )
        return code, self._test(fault, start, repeated(check, *asserts))

    def whole_check(self, fault: Fault, codes: Sequence[str], steps: int) -> str:
        """A test that checks the env anew, and fails on any of `codes`."""
        body = (
            f"report = tfa_bridge.check_env({self._target}, tf=False{self.keywords}, {steps=})",
            f"codes = {tuple(codes)}",
            "found = [f.message for f in report.findings if f.code in codes]",
            "assert not found, found[0]",
            "assert report.coverage.steps, report  # the env could be played",
        )
        return self._test(fault, self._factory, body)

    def in_a_process(
        self, fault: Fault, episode: Episode, earlier: Sequence[Episode], seconds: float | None
    ) -> Reproducer:
        """A reproducer whose test starts a process, for a fault that would end or stall pytest."""
        code = self.replay(episode, earlier)
        lines = [*code.split("\n"), f"print({_FINISHED!r})"]
        start = ["REPLAY = [", *(f"    {line!r}," for line in lines), "]"]
        body = [
            "run = subprocess.run(",
            "    [sys.executable, '-'], input='\\n'.join(REPLAY), capture_output=True, text=True,",
            f"    errors='replace', timeout={seconds},",
            ")",
            f"assert {_FINISHED!r} in run.stdout, f'exit code {{run.returncode}}: {{run.stderr}}'",
        ]
        test = self._test(fault, ["import subprocess", "import sys", "", *start], body, bare=True)
        return Reproducer(*episode, code, list(earlier), test)

    def compare(
        self,
        fault: Fault,
        episode: Episode,
        how: Comparison,
        earlier: Sequence[Episode],
        tries: int,
    ) -> Reproducer:
        """A reproducer that prints two results that should be equal, trying until they differ."""
        seed, actions = episode
        seen = self.seen if actions else self.seen_at_reset or self.seen
        play, head = self._episodes([episode]), "def play(env):"
        again = [*self._episodes(earlier), "second = play(env)"]
        if how == "new":
            again = [*self._making(), "second = play(env)"]
        elif how == "beside":
            head, again = "def play(env, disturbed=False):", ["second = play(env, disturbed=True)"]
            reset = self._reset(seed + self.other_seed_offset)
            other = [f"other = {self.make}", *map(_on_other, reset)]
            play = [*self._reset(seed), "if disturbed:", *_indent(other)]
            play += [f"for action in {_action_list(actions, self.plain_scalars)}:"]
            play += _indent(["if disturbed:", *_indent([*map(_on_other, self.step)]), *self.step])
        start = [head, *_indent([*play, f"return copy.deepcopy({seen})"])]
        loop = [
            *self._making(),
            "first = play(env)",
            f"for attempt in range({tries}):",
            *_indent(again),
        ]
        stop = ["    if differ(first, second):", "        break"]
        shown = ["print(first)", "print(second)  # the two should be equal"]
        code = self._program([*start, *_DIFFER, *loop, *stop, *shown])
        test = self._test(fault, start, [*loop, "    np.testing.assert_equal(second, first)"])
        return Reproducer(seed, actions, code, list(earlier), test)

    def _making(self) -> list[str]:
        seeding = () if self.making_seed is None else _SEED_GLOBALS
        return [*(line.format(seed=self.making_seed) for line in seeding), f"env = {self.make}"]

    def _reset(self, seed: int | str) -> list[str]:
        return [
            line.format(seed=seed) for line in (*_SEED_GLOBALS * self.seeds_globals, *self.reset)
        ]

    def _episodes(self, episodes: Sequence[Episode], after_call: str = "") -> list[str]:
        def play(seed: int | str, actions: str | None) -> list[str]:
            reset, step = self._reset(seed), list(self.step)
            if after_call:
                reset.append(after_call.format(self.seen_at_reset or self.seen))
                step.append(after_call.format(self.seen))
            return [*reset, f"for action in {actions}:", *_indent(step)] if actions else reset

        if not episodes:
            return []
        *earlier, (seed, actions) = episodes
        lines = play(seed, _action_list(actions, self.plain_scalars) if actions else None)
        if not earlier:
            return lines
        pairs = _pairs(earlier, self.plain_scalars)
        return [f"for seed, actions in {pairs}:", *_indent(play("seed", "actions")), *lines]

    @property
    def _target(self) -> str:
        if self.reset_options is not None:
            return f"tfa_bridge.wrap_env(make_env(), reset_options={self.reset_options})"
        return "make_env()" if self.is_instance else "make_env"  # a factory's env would be closed

    @property
    def _factory(self) -> list[str]:
        is_users = self.make.startswith("make_env(")  # which this one must not hide
        return [f"def make_env({'make_env=make_env' * is_users}):", f"    return {self.make}"]

    def _program(self, lines: Sequence[str]) -> str:
        body = "\n".join([*self.imports, *lines])
        imports = [
            line for name, line in _MODULES.items() if re.search(rf"(?<![\w.]){name}\.", body)
        ]
        imports += ["from gymnasium.spaces import GraphInstance"] * ("GraphInstance(" in body)
        return "\n".join([*imports, body])

    def _test(
        self, fault: Fault, start: Sequence[str], body: Sequence[str], *, bare: bool = False
    ) -> str:
        about = f"{fault.code} at {fault.path}" if fault.path else fault.code
        lines = [*start, "", "", f"def test_{fault.code.replace('-', '_')}():", *_indent(body), ""]
        program = "\n".join(lines) if bare else self._program(["", "", *lines])
        return f"# Fails while the env has this fault: {ascii(about)[1:-1]}\n{program}"


def in_folder(test: str, folder: str) -> str:
    """Makes a test load and run in `folder`, which is a path from the test's own folder."""
    head, _, rest = test.partition("\n\n\n")
    comment, *loading = head.split("\n")
    lines = [
        comment,
        "import pathlib",
        "import pytest",
        "",
        "# The folder that the check ran in. The paths below start there.",
        f"FOLDER = pathlib.Path(__file__).resolve().parent / {folder.replace(os.sep, '/')!r}",
        "with pytest.MonkeyPatch.context() as loading:",
        *map(str.rstrip, _indent(["loading.chdir(FOLDER)", *loading])),
        "",
        "",
        "@pytest.fixture(autouse=True)",
        "def in_folder(monkeypatch):",
        "    monkeypatch.chdir(FOLDER)",
    ]
    return "\n".join([*lines, "", "", rest])


def _on_other(line: str) -> str:
    return line.replace("result = ", "").replace("env.", "other.")


def _pairs(episodes: Sequence[Episode], plain_scalars: bool) -> str:
    pairs = [f"({seed}, {_action_list(actions, plain_scalars)})" for seed, actions in episodes]
    if sum(map(len, pairs)) < 70:
        return f"[{', '.join(pairs)}]"
    return "\n".join(["[", *_indent([f"{pair}," for pair in pairs]), "]"])


def _indent(lines: Iterable[str]) -> list[str]:
    return [f"    {part}" for line in lines for part in line.split("\n")]


def _action_list(actions: Sequence[Any], plain_scalars: bool) -> str:
    """A list expression over as many lines as it needs, with a long run as `*[a] * n`."""

    def spell(action: Any) -> str:
        is_scalar = isinstance(action, np.ndarray) and not action.ndim
        return literal(action.item() if plain_scalars and is_scalar else action)

    items: list[str] = []
    for text, run in itertools.groupby(map(spell, actions)):
        count = len(list(run))
        if count == len(actions) >= 5:
            return f"[{text}] * {count}"
        items += [text] * count if count < 5 else [f"*[{text}] * {count}"]
    if len(one_line := f"[{', '.join(items)}]") <= _WIDTH - 10:
        return one_line
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > _WIDTH:
            lines.append("")
        lines[-1] += f"{item}, "
    return "\n".join(["[", *_indent(map(str.rstrip, lines)), "]"])


def literal(value: Any) -> str:
    """Writes a value as a Python expression."""
    if isinstance(value, np.ndarray):
        # A float32's shortest digits give the same float32 back.
        short = value.dtype.kind == "f" and value.dtype.itemsize < 8
        items = value.astype(str).astype(float).tolist() if short else value.tolist()
        dtype = "bool" if value.dtype == bool else f"np.{value.dtype}"
        if not value.size:
            return f"np.zeros({value.shape}, {dtype})"
        return f"np.array({literal(items)}, {dtype})"
    if isinstance(value, np.generic):
        return literal(value.item())
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (tuple, list)):
        items = ", ".join(map(literal, value))
        if hasattr(value, "_fields"):
            return f"{type(value).__name__}({items})"
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value)
