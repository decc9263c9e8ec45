"""Runs the tests that ship in the tf-agents wheel, with the bridge's repairs in force.

    python tools/wheel_tests/run.py [--stock | --all-options] [--jobs N] [--results FILE] [PART ...]

A PART keeps the modules whose names contain it. `--stock` takes the repairs out, and
`--all-options` adds the suites, the embedded store and `--fast`. The exit status is 1 if a
test fails that known_failures.txt does not explain. The whole run takes about ten minutes on two
cores. Two of the modules need portpicker.
"""

import argparse
import fnmatch
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import traceback
import unittest
import unittest.mock
from pathlib import Path

import tfa_bridge

KNOWN = Path(__file__).with_name("known_failures.txt")
ALL_OPTIONS = {"suites": True, "fast": True, "replay": "embedded"}


def test_modules(parts):
    import tf_agents

    root = Path(tf_agents.__file__).parent
    paths = sorted(path.relative_to(root).with_suffix("") for path in root.rglob("*_test.py"))
    names = [".".join(path.parts) for path in paths]
    return [name for name in names if not parts or any(part in name for part in parts)]


def run_module(name, folder, seconds):
    """Runs in a process of its own, since the modules define the same flags and gin names."""
    from absl import flags

    from tf_agents.system import system_multiprocessing

    signal.alarm(seconds)
    sys.argv[:] = [name]
    sys.modules.setdefault("mock", unittest.mock)  # some import it by its old name
    os.chdir(folder)
    with open("log", "w") as log:
        os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
    result = unittest.TestResult()
    try:
        module = importlib.import_module(f"tf_agents.{name}")
        flags.FLAGS([name, f"--test_tmpdir={folder}"])
        system_multiprocessing.enable_interactive_mode()
        unittest.defaultTestLoader.loadTestsFromModule(module).run(result)
        failed = {
            t.id().removeprefix("tf_agents."): why for t, why in result.errors + result.failures
        }
    except Exception:
        failed = {name: traceback.format_exc()}
    ran = result.testsRun - len(result.skipped)
    Path(folder, "result").write_text(json.dumps({"module": name, "ran": ran, "failed": failed}))


def results(names, jobs, seconds):
    waiting, running = list(names), {}
    while waiting or running:
        while waiting and len(running) < jobs:
            name, folder = waiting.pop(0), tempfile.TemporaryDirectory()
            arguments = name, folder.name, seconds
            process = multiprocessing.get_context("fork").Process(target=run_module, args=arguments)
            process.start()
            running[process.sentinel] = name, folder, process
        for sentinel in multiprocessing.connection.wait(list(running)):
            name, folder, process = running.pop(sentinel)
            process.join()
            with folder:
                path = Path(folder.name, "result")
                died = {name: f"The process ended with status {process.exitcode}."}
                lost = {"module": name, "ran": 0, "failed": died}
                yield json.loads(path.read_text()) if path.exists() else lost


def known_reasons():
    """From a pattern to its reason. The file has each reason, then its patterns indented."""
    reasons, reason = {}, ""
    for line in KNOWN.read_text().splitlines():
        if line.startswith(" "):
            reasons[line.strip()] = reason
        elif line and not line.startswith("#"):
            reason = line
    return reasons


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=int, default=1200, help="the most for one module")
    parser.add_argument("--results", default=os.devnull, help="gets each traceback, as JSON lines")
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--all-options", action="store_true")
    arguments = parser.parse_args()
    reasons = known_reasons()
    if arguments.stock:
        tfa_bridge.unpatch()
    elif arguments.all_options:
        tfa_bridge.patch(**ALL_OPTIONS)
    ran = failed = unexplained = 0
    with open(arguments.results, "w", buffering=1) as file:
        for result in results(test_modules(arguments.parts), arguments.jobs, arguments.seconds):
            print(json.dumps(result), file=file)
            ran += result["ran"]
            for test, why in result["failed"].items():
                reason = next((r for p, r in reasons.items() if fnmatch.fnmatch(test, p)), None)
                failed, unexplained = failed + 1, unexplained + (reason is None)
                print(f"{test}: {reason or 'UNEXPLAINED: ' + why}", flush=True)
    print(f"{ran} tests ran. There were {failed} failures, of which {unexplained} are unexplained.")
    return 1 if unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
