"""What `check_env` returns. In each of its formats, the user's text stays text."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from .html import as_html
from .text import as_text
from .words import Severity, failing, require_codes


@dataclass(frozen=True)
class Reproducer:
    """A way to see a fault again: reset with `seed`, and take `actions`.

    Attributes:
        code: Python that does just that. It is also the `str` of the reproducer.
        earlier_episodes: The (seed, actions) that must be played first, if any.
        test: A pytest file that fails while the fault exists, and passes once it is mended.
        reproduced: Whether `code` showed the fault when the checker ran it; None if it was not run.
    """

    # The actions may be arrays, which do not compare. The code spells them out.
    seed: int = field(compare=False)
    actions: list[Any] = field(compare=False)
    code: str
    earlier_episodes: list[tuple[int, list[Any]]] = field(default_factory=list, compare=False)
    test: str = field(default="", compare=False)
    reproduced: bool | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.code


@dataclass(frozen=True)
class Finding:
    """One fault of an env, with its first occurrence and the way to mend it.

    Attributes:
        code: The kind of fault, such as "obs-bounds".
        severity: "error" if training would crash or be wrong; "warning" if it is probably a bug,
            or one that the bridge covers for; "note" for advice.
        path: The part of a value, such as "observation/position", or the call.
        message: What was expected, and what was found.
        hint: What to change, in the env's own API.
        episode: Counted from 0. None, like `step`, for a fault that belongs to no one step.
        step: 0 is the reset.
        count: How often it was seen.
        reproducer: Code and a test that show the fault again, or None.
        file: Where the env raised, hung or drew an unseeded number, relative to the current folder
            if it is inside it. None, like `line`, for a fault that belongs to no one line.

    Example:
        >>> import gymnasium, tfa_bridge
        >>> def make():
        ...     env = gymnasium.make("CartPole-v1")
        ...     return gymnasium.wrappers.TransformReward(env, lambda reward: float("inf"))
        >>> finding = tfa_bridge.check_env(make, steps=100, tf=False).findings[0]
        >>> finding.severity, finding.code, finding.step
        ('error', 'reward-invalid', 1)
        >>> finding.message
        'expected a finite float32, found inf'
    """

    code: str
    severity: Severity
    path: str
    message: str
    hint: str
    episode: int | None = None
    step: int | None = None
    count: int = 1
    reproducer: Reproducer | None = None
    file: str | None = None
    line: int | None = None
    _frame: bytes | None = field(default=None, repr=False, compare=False)  # a PNG, for notebooks


@dataclass(frozen=True)
class Coverage:
    """How much was played, and which checks ran.

    `checks` looked for faults, and `advice` asked whether the env can be learnt. `skipped` gives
    the reason for each of either kind that could not run.
    """

    steps: int = 0
    episodes: int = 0
    checks: tuple[str, ...] = ()
    skipped: dict[str, str] = field(default_factory=dict)
    advice: tuple[str, ...] = ()


@dataclass(frozen=True)
class Spread:
    """The values of one quantity. `shares` is their histogram, in equal bins from low to high."""

    low: float
    high: float
    mean: float
    count: int
    shares: tuple[float, ...]


@dataclass(frozen=True)
class LeafSummary:
    """A spec, and for an observation the range that was seen: a pair for each element, or one."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    bounds: list[tuple[Any, Any]]
    seen: list[tuple[Any, Any]] | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """What the checker found in one env. Print it, or show it in a notebook.

    Attributes:
        target: The name of what was checked.
        seed: The seed of the check.
        findings: Errors first, then warnings, then notes.
        coverage: The steps and episodes that were played, and the checks that ran or were skipped.
        specs: Each array of the observation, the action and the reward, with the range seen.
        agents: For each stock agent "as is", "after adapt" or "no", and the changes or the reason.
        ranges: The spread of "reward", "return" and "episode length", where any were seen.
        fail_on: The codes whose findings make the report fail, whatever their severity.
        unused_ignores: The entries of `ignore` that matched nothing.

    Example:
        >>> import tfa_bridge
        >>> report = tfa_bridge.check_env("Pendulum-v1", steps=1000, tf=False)
        >>> report.ok, report.findings
        (True, [])
        >>> report.ranges["episode length"].mean
        200.0
    """

    target: str
    seed: int
    findings: list[Finding]
    coverage: Coverage = field(default_factory=Coverage)
    specs: list[LeafSummary] = field(default_factory=list)
    agents: dict[str, tuple[str, str]] = field(default_factory=dict)
    ranges: dict[str, Spread] = field(default_factory=dict)
    fail_on: tuple[str, ...] = ()
    unused_ignores: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether there is no error, and no finding whose code is in `fail_on`."""
        return not failing(self, strict=False)

    def raise_for_errors(self, *, strict: bool = False, fail_on: str | Iterable[str] = ()) -> None:
        """Fails a test if the env has a fault.

        Args:
            strict: Whether warnings fail too.
            fail_on: Further codes whose findings fail, even if they are notes.

        Raises:
            AssertionError: If the env fails. Its text is this report.
            ValueError: If `fail_on` names no known code.

        Example:
            >>> import tfa_bridge
            >>> tfa_bridge.check_env("CartPole-v1", steps=200, tf=False).raise_for_errors()
        """
        __tracebackhide__ = True
        codes = (*self.coverage.checks, *self.coverage.advice, *self.coverage.skipped)
        further = [fail_on] if isinstance(fail_on, str) else list(fail_on)
        require_codes("fail_on", further, codes)
        report = replace(self, fail_on=(*self.fail_on, *further))
        if failing(report, strict):
            raise AssertionError(as_text(report, strict=strict))

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)
