"""A run's folder: what it holds, resuming from it, and what it refuses."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

import tfa_bridge
from tfa_bridge import _cli as cli
from tfa_bridge._training.run import derived_seed

import tensorflow as tf

from support.lessons import Doors
from support.processes import TESTS

pytestmark = pytest.mark.slow
SETTINGS = {"layers": [8], "learning_starts": 50, "batch_size": 8, "xla": False}
train = partial(tfa_bridge.train, progress=False, normalize=True)
dqn = partial(train, Doors, "dqn", seed=0, settings={**SETTINGS, "eval_every": 0})


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def state(run):
    variables = [*run.agent.variables, *run.agent._optimizer.variables()]
    return [variable.numpy() for variable in variables], run.env._stream.totals, run.history


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "a"
    settings = {**SETTINGS, "eval_every": 150, "prioritized": True}
    return train(Doors, "dqn", steps=300, folder=folder, seed=0, settings=settings)


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "a")


def test_it_has_logs_the_settings_and_the_best_policy(finished):
    record = json.loads((finished.folder / "run.json").read_text())
    assert record["format_version"] == 1 and record["settings"] == finished.settings
    assert record["versions"]["tensorflow"] == tf.__version__
    [log] = (finished.folder / "logs").iterdir()
    events = tf.compat.v1.train.summary_iterator(str(log))
    assert [e.step for e in events for v in e.summary.value if v.tag == "eval_return"] == [150, 300]
    best = json.loads((finished.folder / "best.json").read_text())
    assert best["return"] == np.nanmax(finished.history["eval_return"])
    judge = tfa_bridge.load_batch(Doors, 10, info_keys="action_mask")
    served = tfa_bridge.evaluate(
        finished.folder / "policy", judge, seed=derived_seed(0, "evaluation")
    )
    assert served.returns.mean() == best["return"]


def test_the_same_call_resumes_with_everything(finished, folder):
    before = files(folder)
    same = train(Doors, "dqn", steps=300, folder=folder)
    np.testing.assert_equal(state(same), state(finished))
    assert same.seed == 0 and files(folder) == before
    updates = int(same.agent.train_step_counter)
    more = train(Doors, "dqn", steps=302, folder=folder, settings={"eval_every": 0})
    assert more.history["steps"].tolist() == [100, 150, 200, 300, 302]
    assert more.agent.train_step_counter > updates  # before a new window is whole, so from replay
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["302"]


def test_the_earlier_best_is_judged_again_on_the_env_as_it_is_now(folder):
    run = train(Doors, "dqn", steps=302, folder=folder, max_episode_steps=1)
    assert (
        run.history["eval_return"][-1]
        <= json.loads((folder / "best.json").read_text())["return"]
        <= 1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "CartPole-v1"}, "env = 'Doors', and this one has 'CartPole-v1'"),
        ({"gym_kwargs": {"mask": "method"}}, "env arguments = {}"),
        ({"agent": "ppo"}, "agent = 'dqn'"),
        ({"seed": 1}, "seed = 0"),
        ({"normalize": False}, "normalize = True"),
        ({"settings": {"layers": [9]}}, r"layers = \[8\], and this one has \[9\]"),
    ],
)
def test_another_run_is_refused_and_left_as_it_is(folder, arguments, message):
    before = files(folder)
    with pytest.raises(ValueError, match=message):
        train(**{"env": Doors, "agent": "dqn", "steps": 400, "folder": folder, **arguments})
    assert files(folder) == before


def test_a_later_format_a_damaged_checkpoint_and_other_files_are_refused(folder, tmp_path):
    replay = folder / "checkpoints" / "300" / "replay.zip"
    replay.write_bytes(replay.read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"checkpoint .*300 is damaged"):
        dqn(steps=400, folder=folder)
    (folder / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        dqn(steps=400, folder=folder)
    with pytest.raises(ValueError, match="holds other things than a run"):
        dqn(steps=400, folder=tmp_path)


def test_ctrl_c_saves_first_and_a_folder_in_use_is_refused(tmp_path):
    def interrupt(run):
        with pytest.raises(RuntimeError, match="another run is using"):
            dqn(steps=1000, folder=tmp_path)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        dqn(steps=1000, folder=tmp_path, callback=interrupt)
    np.testing.assert_equal(state(dqn(steps=100, folder=tmp_path)), state(caught.value.run))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"fail_at": 130}, "step 129: the env's step raised ZeroDivisionError: the door came off"),
        ({"nan_at": 130}, r"step 129: lane 0, observation.*found nan at index \[1\]"),
        ({"jackpot_at": 130}, "step 129: lane 0, reward: expected a finite number, found inf"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*reward")
def test_a_fault_names_its_place_and_keeps_the_last_good_checkpoint(fault, message, tmp_path):
    settings = {**SETTINGS, "eval_every": 0, "checkpoint_every": 100}
    with pytest.raises(RuntimeError, match=f"{message}.*checkpoint of step 100 is kept"):
        dqn(steps=500, folder=tmp_path, gym_kwargs=fault, settings=settings, normalize=False)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["100"]


@pytest.mark.parametrize("xla", [False, True])
def test_a_loss_that_is_not_finite_stops_the_run(xla):
    with pytest.raises(RuntimeError, match=r"at step \d+: the loss is (nan|inf)\. Lower the"):
        dqn(steps=500, settings={**SETTINGS, "eval_every": 0, "learning_rate": 1e30, "xla": xla})


PROJECT = """
[tool.tfa-bridge.train]
target = "lessons.py:Doors"
agent = "dqn"
steps = 50
folder = "runs/a"
env-arg = { mask = "method" }
set = { layers = [4], gamma = 0.5, xla = false }
"""


def test_the_command_joins_its_flags_to_the_projects(tmp_path, monkeypatch, capsys):
    shutil.copy(TESTS / "support" / "lessons.py", tmp_path)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "deeper").mkdir()
    monkeypatch.chdir(tmp_path / "deeper")
    monkeypatch.syspath_prepend("")
    assert cli.main(["train", "--steps", "1e2", "--set", "gamma=0.7", "--seed", "3"]) == 0
    assert "dqn on Doors, 100 steps" in capsys.readouterr().out
    record = json.loads((tmp_path / "runs/a/run.json").read_text())
    assert (record["settings"]["gamma"], record["settings"]["layers"]) == (0.7, [4])
    assert (tmp_path / "runs/a/policy/saved_model.pb").exists()
    assert cli.main(["train", "--set", "gama=1"]) == 2
    assert "Did you mean 'gamma'?" in capsys.readouterr().err
    (tmp_path / "pyproject.toml").write_text(PROJECT + "gamma = 1")
    assert cli.main(["train"]) == 2
    assert "A setting goes under set" in capsys.readouterr().err
