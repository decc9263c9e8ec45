"""What `check_env` returns, and its formats. In each format, the user's text stays text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from .codes import known_codes
from .html import as_html
from .model import Finding, ReportData, failing
from .text import as_text

__all__ = ["Finding", "Report"]


@dataclass(frozen=True, repr=False)
class Report(ReportData):
    """The diagnosis of one env. Print it, or show it in a notebook.

    Attributes:
        findings: Errors first, then warnings, then notes.
        agents: For each stock agent "as is", "after adapt" or "no", and the changes or the reason.
        ranges: The spread of "reward", "return" and "episode length", where any were seen.
        unused_ignores: The entries of `ignore` that matched nothing.
    """

    @property
    def ok(self) -> bool:
        """Whether there is no error, and no finding whose code is in `fail_on`."""
        return not failing(self, strict=False)

    def raise_for_errors(self, *, strict: bool = False, fail_on: str | Iterable[str] = ()) -> None:
        """Raises AssertionError, with this report as its text, unless it is `ok`.

        With `strict`, warnings raise too, and so does any finding whose code is in `fail_on`.
        """
        __tracebackhide__ = True
        codes = (*self.coverage.checks, *self.coverage.advice, *self.coverage.skipped)
        report = replace(self, fail_on=(*self.fail_on, *known_codes("fail_on", fail_on, codes)))
        if failing(report, strict):
            raise AssertionError(as_text(report, strict=strict))

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)
