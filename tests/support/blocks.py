"""Reading a page's code blocks, and running them as a reader would.

A page's blocks run in order, in one folder. What happens to a block depends on its language:

- `python` runs in the page's one namespace. `pycon` does too, and must print what it shows.
- `sh` runs in bash, and must succeed. Each command of `console` must print what it shows.
- A block whose first line is a comment with a file's name is written to that file.
- A block under the line `<!-- not run: REASON -->` is left out.

In what a block shows, `...` stands for any text.
"""

import contextlib
import doctest
import faulthandler
import os
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import tfa_bridge
from tfa_bridge._patching import repair_on_import

from support.processes import clean_environment

NOT_RUN = {
    "text": "It shows output.",
    "powershell": "It needs Windows.",
    "bat": "It needs Windows.",
}
# Shell lines that install, or that enter what was installed. .ci/run runs the README's own.
INSTALLS = re.compile(r"^.*(pip (un)?install|-m venv|bin/activate).*$", re.M)

_FENCE = re.compile(r"^(<!-- not run: .+ -->\n+)? *```(\w*).*\n((?s:.*?))^ *```$", re.M)
_FILE_NAME = re.compile(r"# ([\w./]+\.\w+)\n")
_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
_TOOLS = {"python": "", "python3": "", "tfa-bridge": "-m tfa_bridge", "pytest": "-m pytest"}


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str


def blocks_of(page):
    source = page.read_text()
    return [
        Block(page, source.count("\n", 0, match.start(3)), match[2], match[3])
        for match in _FENCE.finditer(source)
        if not match[1] and match[2] not in NOT_RUN
    ]


def run_page(page, folder):
    names = {"__name__": "__main__"}
    _make_tools(folder / ".venv" / "bin")
    with contextlib.ExitStack() as undo:
        faulthandler.dump_traceback_later(280, exit=True)
        undo.callback(faulthandler.cancel_dump_traceback_later)
        undo.callback(repair_on_import)
        os.chdir(folder)
        sys.path.insert(0, str(folder))
        undo.callback(sys.path.remove, str(folder))
        undo.enter_context(warnings.catch_warnings())
        warnings.simplefilter("error", tfa_bridge.BridgeWarning)
        for block in blocks_of(page):
            if name := _FILE_NAME.match(block.text):
                (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
                (folder / name[1]).write_text(block.text)
            else:
                assert block.language in _RUNNERS, f"{_place(block)}: name its language or its file"
                _RUNNERS[block.language](block, names)


def _place(block):
    return f"{block.page.name}:{block.line}"


def _make_tools(folder):
    """The commands of a virtualenv, which run this Python and this checkout."""
    folder.mkdir(parents=True)
    for name, arguments in _TOOLS.items():
        (folder / name).write_text(
            f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"'
        )
        (folder / name).chmod(0o755)


def _bash(script):
    path = os.pathsep.join([os.path.abspath(".venv/bin"), os.environ["PATH"]])
    # A page may write a file twice within a second, which a cached copy would hide.
    environment = clean_environment(PATH=path, PYTHONDONTWRITEBYTECODE="1")
    command = ["bash", "-e", "-c", INSTALLS.sub("", script)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def _python(block, names):
    exec(compile("\n" * block.line + block.text, str(block.page), "exec"), names)


def _pycon(block, names):
    test = doctest.DocTestParser().get_doctest(block.text, names, "", str(block.page), block.line)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=_FLAGS)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
    names.update(test.globs)


def _sh(block, _):
    result = _bash(block.text)
    assert result.returncode == 0, f"{_place(block)}:\n{result.stdout}{result.stderr}"


def _console(block, _):
    for part in re.split(r"^\$ ", block.text, flags=re.M)[1:]:
        command, _, shown = part.partition("\n")
        result = _bash(command)
        is_shown = doctest.OutputChecker().check_output(shown, result.stdout, _FLAGS)
        assert is_shown, f"{_place(block)}: {command}\n{result.stdout}{result.stderr}"


_RUNNERS = {"python": _python, "pycon": _pycon, "sh": _sh, "console": _console}
