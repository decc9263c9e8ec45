import os

import pytest

from support.processes import TESTS, clean_environment

pytestmark = pytest.mark.slow

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

NOTEBOOKS = sorted((TESTS.parent / "notebooks").glob("*.ipynb"))


def execute(notebook, folder):
    client = nbclient.NotebookClient(
        notebook, timeout=280, resources={"metadata": {"path": folder}}
    )
    client.execute(env=clean_environment(SMALL_BUDGET="1"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_clean_outputs_and_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert (
        "site-packages" not in path.read_text() and f"{os.sep}tmp{os.sep}" not in path.read_text()
    )
    execute(notebook, tmp_path)


def test_a_parallel_batch_of_a_class_from_a_cell(tmp_path):
    source = """
import sys, gymnasium, tfa_bridge

class InCell(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return int("tensorflow" in sys.modules), {}

    def step(self, action):
        return action, 0.0, False, False, {}

with tfa_bridge.load_batch(InCell, 2, parallel=True) as batch:
    print(batch.reset().observation, batch.step([0, 1]).observation)
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    execute(notebook, tmp_path)
    printed = [o.text for o in notebook.cells[0].outputs if o.get("name") == "stdout"]
    assert "".join(printed) == "[0 0] [0 1]\n"
