"""A pytest plugin that leaves out the tests which an earlier run passed, and records its own.

The variable PASSED names the file of test ids.
"""

import os
from pathlib import Path

RECORD = Path(os.environ["PASSED"])


def pytest_collection_modifyitems(config, items):
    passed = set(RECORD.read_text().splitlines()) if RECORD.exists() else set()
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
    items[:] = [item for item in items if item.nodeid not in passed]


def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed:
        with RECORD.open("a") as file:
            print(report.nodeid, file=file)
