"""What `check_env` returns, and its formats. In each format, the user's text stays text."""

from __future__ import annotations

from dataclasses import dataclass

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
    """

    @property
    def ok(self) -> bool:
        """Whether there is no error."""
        return not failing(self, strict=False)

    def raise_for_errors(self, *, strict: bool = False) -> None:
        """Raises AssertionError, with this report as its text. With `strict`, warnings do too."""
        __tracebackhide__ = True
        if failing(self, strict):
            raise AssertionError(as_text(self, strict=strict))

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)
