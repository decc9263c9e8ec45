"""What the checker's tests share."""

from functools import partial
from pathlib import Path

from tfa_bridge import check_env

# With no limit on the time, a busy machine gets the same report as an idle one.
check_with_tf = partial(check_env, max_seconds=None)
check = partial(check_with_tf, tf=False)
quick = partial(check, steps=600)


def codes(report, notes=False):
    return {(f.code, f.severity) for f in report.findings if notes or f.severity != "note"}


def replay(finding):
    printed = []
    exec(str(finding.reproducer), {"print": printed.append})
    return printed


def line_of(finding):
    return Path(finding.file).read_text().splitlines()[finding.line - 1].strip()
