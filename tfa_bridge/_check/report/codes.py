"""Codes as users write them, in `ignore` and `fail_on`."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence


def nearest(word: str, words: Iterable[str]) -> str:
    """A sentence that suggests one of `words`, or nothing if none is near."""
    matches = difflib.get_close_matches(word.lower(), list(words), 1, cutoff=0.5)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def known_codes(
    option: str, entries: str | Iterable[str], codes: Sequence[str], *, paths: bool = False
) -> frozenset[str]:
    """The entries, checked. With `paths`, each may be CODE:PATH."""
    chosen = frozenset([entries] if isinstance(entries, str) else entries)
    for entry in sorted(map(str, chosen)):
        if (code := entry.partition(":")[0] if paths else entry) not in codes:
            advice = f"{nearest(code, codes)} Use: {', '.join(codes)}."
            raise ValueError(f"{option}: no such code as {code!r}.{advice}")
    return chosen


def entries_for(code: str, path: str) -> tuple[str, str]:
    """The entries of `ignore` that accept a finding."""
    return code, f"{code}:{path}"
