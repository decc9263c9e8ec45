"""The manual's examples run, and its reference is complete."""

import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor

import pytest

import tfa_bridge
from tfa_bridge import _cli as cli

from support.blocks import blocks_of, run_page
from support.processes import TESTS

DOCS = TESTS.parent / "docs"
PAGES = [TESTS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
needs_bash = pytest.mark.skipif(os.name != "posix", reason="the commands are written for bash")


@pytest.fixture(scope="module")
def reader():
    """One process for all pages, since TensorFlow is slow to load. It has not imported Reverb."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda page, folder: pool.submit(run_page, page, folder).result()


@needs_bash
@pytest.mark.slow
@pytest.mark.parametrize("page", filter(blocks_of, PAGES), ids=lambda page: page.stem)
def test_the_code_of_a_page_runs(page, reader, tmp_path):
    for module in re.findall(r"<!-- needs: (\w+) -->", page.read_text()):
        pytest.importorskip(module)
    reader(page, tmp_path)


@needs_bash
@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("python", "assert False"),
        ("pycon", ">>> 1 + 1\n3"),
        ("sh", "false\ntrue"),
        ("console", "$ echo one\ntwo"),
        ("", "a block with no language"),
    ],
)
def test_a_wrong_block_fails(language, text, reader, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```{language}\n{text}\n```\n")
    with pytest.raises(AssertionError):
        reader(page, tmp_path)


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"^::: tfa_bridge\.(\w+)$", (DOCS / "api.md").read_text(), re.M)
    assert sorted(listed) == sorted(tfa_bridge.__all__)


@pytest.mark.parametrize("command", ["check", "train", "evaluate", "export", "run"])
def test_the_page_of_the_command_has_every_flag(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    flags = set(re.findall(r"--[a-z][a-z-]+", capsys.readouterr().out)) - {"--help"}
    section = (DOCS / "command.md").read_text().partition(f"## `tfa-bridge {command}`")[2]
    assert flags == set(re.findall(r"--[a-z][a-z-]+", section.partition("\n## ")[0]))
