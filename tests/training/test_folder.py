"""A run's folder: what it holds, resuming from it, and what it refuses."""

import json
import os
import re
import shutil
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import tfa_bridge
from tfa_bridge import _cli as cli
from tfa_bridge._agents import RawObservations
from tfa_bridge._training.experience import Replay
from tfa_bridge._training.folder import RunFolder
from tfa_bridge._training.hooks import BestPolicy, Checkpoints, Logs, Progress
from tfa_bridge._training.run import derived_seed

import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork

from support.kills import copies_at_each_change
from support.lessons import Doors, Stairs
from support.processes import TESTS

pytestmark = pytest.mark.slow
NAME = "layers=[8]" + "*?" * (os.name == "posix")  # TensorFlow would take it for a pattern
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
    folder = tmp_path_factory.mktemp("run") / NAME
    settings = {**SETTINGS, "eval_every": 150, "prioritized": True}
    return train(Doors, "dqn", steps=300, folder=folder, seed=0, settings=settings)


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / NAME)


def logged(folder):
    """The figures in a folder's event files, in the form of `history_points`."""
    files = [str(file) for file in (folder / "logs").iterdir()]
    events = [tf.compat.v1.Event.FromString(x.numpy()) for x in tf.data.TFRecordDataset(files)]
    values = [(event.step, value) for event in events for value in event.summary.value]
    return sorted((step, x.tag, tf.make_ndarray(x.tensor)) for step, x in values)


def history_points(run):
    steps, columns = run.history["steps"], list(run.history.items())[1:]
    points = [
        (at, name, np.float32(x)) for name, xs in columns for at, x in zip(steps, xs, strict=True)
    ]
    return sorted(point for point in points if not np.isnan(point[2]))


def served_return(folder, tmp_path):
    judge = tfa_bridge.load_batch(Doors, 10, info_keys="action_mask")
    seed = derived_seed(0, "evaluation")
    policy = shutil.copytree(folder / "policy", tmp_path / "served")
    return tfa_bridge.evaluate(policy, judge, seed=seed).returns.mean()


def best(folder):
    return json.loads((folder / "best.json").read_text())


def test_it_has_logs_the_settings_and_the_best_policy(finished, tmp_path):
    record = json.loads((finished.folder / "run.json").read_text())
    assert record["format_version"] == 2 and record["settings"] == finished.settings
    assert record["versions"]["tensorflow"] == tf.__version__
    assert logged(finished.folder) == history_points(finished)
    score = best(finished.folder)["return"]
    assert (
        score
        == np.nanmax(finished.history["eval_return"])
        == served_return(finished.folder, tmp_path)
    )


def test_the_same_call_resumes_with_everything_and_deletes_only_its_own(finished, folder):
    before = files(folder)
    same = train(Doors, "dqn", steps=300, folder=folder)
    np.testing.assert_equal(state(same), state(finished))
    assert same.seed == 0 and files(folder) == before
    copies = ["300-backup", "0300", "100", "20260101"]
    for name in copies:
        shutil.copytree(folder / "checkpoints/300", folder / "checkpoints" / name)
    (folder / "checkpoints/500").mkdir()
    (folder / "checkpoints/500/notes.txt").write_text("mine")
    updates = int(same.agent.train_step_counter)
    more = train(Doors, "dqn", steps=302, folder=folder, settings={"eval_every": 0})
    assert more.history["steps"].tolist() == [100, 150, 200, 300, 302]
    assert more.agent.train_step_counter > updates  # before a new window is whole, so from replay
    assert {path.name for path in (folder / "checkpoints").iterdir()} == {*copies, "302", "500"}


def test_the_earlier_best_plays_again_from_its_weights_and_no_graph_is_loaded(
    finished, folder, monkeypatch
):
    def short():
        return gymnasium.wrappers.TimeLimit(Doors(), 1)

    monkeypatch.delattr(tf.saved_model, "load")
    run = train(Doors, "dqn", steps=302, folder=folder, eval_env=short)
    assert run.history["eval_return"][-1] <= best(folder)["return"] <= 1
    assert best(finished.folder)["return"] > 1


def test_a_lost_export_is_made_again_from_the_best_weights_and_their_statistics(
    finished, folder, tmp_path
):
    def actions(policy):
        model = tf.saved_model.load(
            str(shutil.copytree(policy, tmp_path / "p", dirs_exist_ok=True))
        )
        doors = np.random.default_rng(0).random((500, 3), np.float32)
        seen = {"observation": doors, "action_mask": np.ones((500, 3), np.int32)}
        return model.act(seen, {})[0].numpy().tolist()

    latest = dqn(steps=320, folder=folder, settings={"eval_every": 0, "learning_rate": 1})
    shutil.rmtree(folder / "policy")
    np.testing.assert_equal(state(dqn(steps=320, folder=folder)), state(latest))
    assert actions(folder / "policy") == actions(finished.folder / "policy")


def test_a_kill_at_any_moment_leaves_a_folder_that_resumes(tmp_path, monkeypatch):
    (folder := tmp_path / "run").mkdir()
    settings = {**SETTINGS, "learning_starts": 5, "eval_every": 10, "eval_episodes": 1}
    tie = partial(train, Stairs, "dqn", steps=20, seed=0, settings=settings)
    with copies_at_each_change(folder) as copies:
        run = tie(folder=folder)
    swapping = next(
        x for x in copies if (x / "best.json").exists() and not (x / "policy/variables").exists()
    )
    assert len(copies) > 50 and tie(folder=shutil.copytree(swapping, tmp_path / "b")).steps == 20
    # For the rest, one agent reads each folder as a new call would, which takes no tracing.
    monkeypatch.setattr(
        run, "export", partial(shutil.copytree, folder / "policy", dirs_exist_ok=True)
    )
    random, raw = np.random.default_rng(), RawObservations(run.env)
    replay = Replay(run.agent, 1, run._settings, random, 20, None, raw)
    checkpoints = Checkpoints((), {"replay.zip": replay}, None)
    reached, seen = [], set()
    for killed in map(RunFolder, copies):
        record = killed.read_record()
        with killed.opened():
            paths = [x.relative_to(killed.path) for x in files(killed.path)]
            names = frozenset(x for x in paths if not any(part[0] == "." for part in x.parts))
            scores = tuple(x.read_text() for x in sorted(killed.path.glob("**/best.json")))
            if (names, scores) in seen:  # most moments leave the same once it has been opened
                continue
            seen.add((names, scores))
            kept, logs, checkpoint = (
                BestPolicy(killed, record and record.reach),
                Logs(killed.logs, record.calls if record else ()),
                killed.latest_checkpoint(),
            )
            if checkpoint is None:
                assert not reached and not logs.has_history(False)
                continue
            reached.append(int(checkpoint.name))
            run.steps = reached[-1]
            checkpoints.restore(run, checkpoint)
            kept.resume(run, checkpoint, play=None)
            with closing(logs):
                logs.open(run._history.rows)
        assert logged(killed.path) == history_points(run)
        if killed.best_weights.exists():
            assert best(killed.path) == best(killed.best_weights)
            assert (killed.policy / "saved_model.pb").exists()
    assert reached == sorted(reached) and set(reached) == {0, 20}


def test_after_a_fault_the_logs_become_the_history_and_all_others_stay(finished, tmp_path):
    def fail(run):
        if run.steps == 30:
            raise ZeroDivisionError

    settings = {
        **SETTINGS,
        "learning_starts": 5,
        "eval_every": 0,
        "log_every": 10,
        "checkpoint_every": 20,
    }
    with pytest.raises(ZeroDivisionError):
        dqn(steps=40, folder=tmp_path, settings=settings, callback=fail)
    with tf.summary.create_file_writer(
        str(tmp_path / "logs"), filename_suffix=".mine"
    ).as_default():
        tf.summary.scalar("profit", 7, 99)
    shutil.copytree(finished.folder / "logs", tmp_path / "logs", dirs_exist_ok=True)
    run = dqn(steps=40, folder=tmp_path, settings=settings)
    assert logged(tmp_path) == [*history_points(run), (99, "profit", 7), *history_points(finished)]


def own_agent(n_step=1, layers=(4, 4)):
    def build(time_step_spec, action_spec):
        network = QNetwork(time_step_spec.observation, action_spec, fc_layer_params=layers)
        optimizer = tf.keras.optimizers.Adam()
        return DqnAgent(time_step_spec, action_spec, network, optimizer, n_step_update=n_step)

    return build


def test_another_agent_is_not_taken_for_damage(tmp_path):
    settings = {"learning_starts": 5, "batch_size": 4, "xla": False, "eval_every": 0}
    go = partial(train, Stairs, "dqn", steps=10, folder=tmp_path, settings=settings)
    go(build_agent=own_agent())
    for build, message in [
        (None, "trained with build_agent, and this call has the default networks"),
        (own_agent(n_step=2), "10 is whole, .* n_step_update"),
        (own_agent(layers=(5, 4)), "weights.index is whole"),
        (own_agent(layers=(4,)), "weights.index is whole"),
    ]:
        with pytest.raises(ValueError, match=message):
            go(build_agent=build)
    assert go(build_agent=own_agent()).steps == 10


def scaled(factor):
    return lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: factor * reward)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "CartPole-v1"}, "env = 'Doors', and this one has 'CartPole-v1'"),
        ({"gym_kwargs": {"mask": "method"}}, r"env arguments = \[\], and this one has \['mask'\]"),
        ({"env": lambda: Doors("method")}, "Doors.mask = 'info', and this one has 'method'"),
        (
            {"gym_env_wrappers": [scaled(2)]},
            r"wrappers = \[\], and this one has \['TransformReward'\]",
        ),
        ({"max_episode_steps": 3}, r"time limit \(max_episode_steps\) = None, and this one has 3"),
        ({"discount": 0.5}, "discount = 1"),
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


HEIGHT = 3


def noting_stairs(notes):
    return gymnasium.wrappers.TransformReward(Stairs(HEIGHT), lambda x: notes.append(x) or x)


def test_equal_arguments_resume_even_if_the_run_changed_them(tmp_path, monkeypatch):
    def go(notes, factor=2, **more):
        wrappers, settings = [scaled(factor)], {**SETTINGS, "learning_starts": 5, "eval_every": 0}
        env = partial(noting_stairs, notes=notes)
        return train(
            env,
            "dqn",
            steps=10,
            folder=tmp_path,
            gym_env_wrappers=wrappers,
            settings=settings,
            **more,
        )

    go(notes := [])
    assert notes and go(notes, max_episode_steps=0, step_timeout=5).steps == go([]).steps == 10
    with pytest.raises(ValueError, match="another value of 'gym_env_wrappers': a function"):
        go([], factor=3)
    monkeypatch.setitem(globals(), "HEIGHT", 4)
    with pytest.raises(
        ValueError, match=r"Stairs.height = 3, and this one has 4.*delete that entry"
    ):
        go([])


def test_what_was_set_on_a_batch_must_be_the_same(tmp_path):
    def go(gravity, **options):
        batch = tfa_bridge.load_batch("CartPole-v1", 1, **options)
        batch.gravity = gravity
        settings = {**SETTINGS, "learning_starts": 5, "eval_every": 0}
        return train(batch, "dqn", steps=10, folder=tmp_path, settings=settings)

    assert go(5).steps == go(5.0).steps
    with pytest.raises(ValueError, match=r"{'gravity': 5}, and this one has {'gravity': -5}"):
        go(-5)
    with pytest.raises(ValueError, match="reset_options"):
        go(5, reset_options={"low": 0})


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def changed(*keys, to=...):
    def change(path):
        whole = holder = json.loads(path.read_text())
        for key in keys[:-1]:
            holder = holder[key]
        holder.pop(keys[-1]) if to is ... else holder.__setitem__(keys[-1], to)
        path.write_text(json.dumps(whole))

    return change


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("run.json", cut),
        ("run.json", Path.unlink),
        ("run.json", changed("identity")),
        ("run.json", changed("identity", "spaces")),
        ("run.json", changed("identity", "env made with")),
        ("run.json", changed("identity", "seed", to=None)),
        ("run.json", changed("settings", "gamma")),
        ("run.json", changed("settings", "gamma", to=7)),
        ("run.json", changed("format_version", to=3)),
        ("best.json", changed("return", to="high")),
        ("best.json", changed("steps", to=1000)),
        ("best_weights/weights.index", cut),
        ("policy/saved_model.pb", cut),
        ("policy/variables/variables.data-00000-of-00001", cut),
        ("checkpoints", shutil.rmtree),
        ("checkpoints/300/progress.json", changed("episodes", to=-1)),
        ("checkpoints/300/weights.data-00000-of-00001", cut),
        ("checkpoints/300/replay.zip", cut),
    ],
)
def test_damage_is_named_before_any_training(folder, name, damage):
    damage(folder / name)
    before = files(folder)
    with pytest.raises(ValueError, match=re.escape(Path(name).name)):
        train(Doors, "dqn", steps=400, folder=folder)
    assert files(folder) == before


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (changed("episodes", to=0), "counts of episodes"),
        (changed("episodes", to=10**9), "counts of episodes"),
        (changed("history", 0, 3, to=-5), "a length below 1"),
        (changed("history", to=[]), "not those that the run wrote"),
        (changed("history", 0, 2, to=99), "not those that the run wrote"),
        (changed("episodes"), "it lacks 'episodes'"),
    ],
)
def test_a_history_that_no_run_wrote_is_refused(folder, damage, reason):
    damage(folder / "checkpoints/300/progress.json")
    with pytest.raises(ValueError, match=f"progress.json is damaged .*{reason}"):
        Progress.load(folder / "checkpoints/300")


def test_a_checkpoint_that_cannot_be_written_is_an_os_error_and_the_last_is_kept(folder):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(run):
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, before[1]))

    try:
        with pytest.raises(OSError, match=r"Could not write the checkpoint .*302"):
            dqn(steps=302, folder=folder, callback=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["300"]


def test_a_folder_of_format_1_resumes_whole(tmp_path, monkeypatch):
    """The first release wrote it, on TensorFlow 2.15."""
    shutil.unpack_archive(Path(__file__).parent / "stored/run_format_1.zip", tmp_path)
    monkeypatch.delattr(tf.saved_model, "load")
    resume = partial(train, Doors, "dqn", folder=tmp_path, gym_kwargs={"mask": "method"})
    with pytest.raises(ValueError, match="env arguments"):
        resume(steps=44, gym_kwargs={"mask": "info"})
    run = resume(steps=40)
    assert (run.seed, run.settings["gamma"], run.agent.train_step_counter) == (3, 0.5, 11)
    assert run.policy.variables()[0].numpy()[0] == pytest.approx([-0.8315232, -1.195501])
    assert run.env._stream.totals[0][1] == pytest.approx([0.42, 0.32, 0.26])
    run = resume(steps=44)
    assert run.history["steps"].tolist() == [20, 40, 44] and logged(tmp_path) == history_points(run)
    assert best(tmp_path)["return"] == max(1.5, run.history["eval_return"][-1])
    assert json.loads((tmp_path / "run.json").read_text())["format_version"] == 2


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
        ({"jackpot_at": 130}, "step 129: .*lane 0, reward: expected a finite number, found inf"),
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
