"""A run after its process: loading it, playing it, starting from it, and the commands."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import tfa_bridge
from tfa_bridge import _cli as cli
from tfa_bridge import load_run
from tfa_bridge._files import write_folder
from tfa_bridge._training.hooks import Progress
from tfa_bridge._training.saved import SavedRun

import tensorflow as tf
from tf_agents.networks.q_network import QNetwork

from support.kills import copies_at_each_change
from support.lessons import Aim, Doors, Stairs
from support.processes import TESTS

pytestmark = pytest.mark.slow
QUICK = {"layers": [8], "batch_size": 8, "xla": False, "eval_every": 0}
REPLAY = {**QUICK, "learning_starts": 10}
train = partial(tfa_bridge.train, progress=False, seed=0)
STORED = Path(__file__).parent / "stored"


def files(folder):
    return {x: x.is_file() and x.read_bytes() for x in folder.rglob("*")}


def weights(run):
    return [variable.numpy() for variable in run.policy.variables()], run.env._stream.totals


def edit(file, change):
    data = json.loads(file.read_text())
    change(data)
    file.write_text(json.dumps(data))


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    """It has learnt the doors, with a stack and a mask. `kept` has each row's weights."""
    settings = {**REPLAY, "eval_every": 300, "learning_rate": 0.02, "log_info": "is_success"}
    settings |= {"gamma": 0.5, "n_step": 1, "layers": [16], "batch_size": 32}
    folder, kept = tmp_path_factory.mktemp("runs") / "a[1]", {}

    def keep(run):
        kept[run.steps] = weights(run)

    run = train(Doors, "dqn", steps=600, folder=folder, stack=2, settings=settings, callback=keep)
    # Training goes on with no evaluation, so the best weights are not the latest.
    run = train(Doors, "dqn", steps=620, folder=folder, stack=2, settings={"eval_every": 0})
    run.kept = kept
    return run


@pytest.fixture(scope="module")
def pole(tmp_path_factory):
    options = {"gym_kwargs": {"sutton_barto_reward": True}, "max_episode_steps": 12}
    settings = {**REPLAY, "learning_rate": lambda progress: 1e-3}
    folder = tmp_path_factory.mktemp("pole")
    return train("CartPole-v1", "dqn", steps=30, folder=folder, settings=settings, **options)


@pytest.fixture
def copy(tmp_path):
    return lambda run: shutil.copytree(run.folder, tmp_path / "copy")


def test_a_run_comes_back_whole_with_no_env_and_no_file_changed(doors, copy, monkeypatch):
    (folder := copy(doors)).joinpath(".lock").unlink(missing_ok=True)
    before = files(folder)
    monkeypatch.delattr(tf.saved_model, "load")
    run, best = load_run(folder), load_run(folder, best=True)
    np.testing.assert_equal((weights(run), run.history), (weights(doors), doors.history))
    assert (run.steps, run.seed, run.settings, repr(run)) == (620, 0, doors.settings, repr(doors))
    step = json.loads((folder / "best.json").read_text())["steps"]
    np.testing.assert_equal(weights(best), doors.kept[step])
    assert files(folder) == before
    with pytest.raises(ValueError, match=r"'Doors', which is no registered id.*Pass the env"):
        run.evaluate()


def test_the_player_obeys_the_mask_and_agrees_with_the_export(doors, tmp_path):
    run, env = load_run(doors.folder), Doors()
    run.export(tmp_path)
    model, player = tf.saved_model.load(str(tmp_path)), run.player()
    random = np.random.default_rng(0)
    for seed in range(10):
        (_, info), state = env.reset(seed=seed), model.initial_state(1)
        player.reset()
        for _ in range(4):
            observation, mask = random.random(3, np.float32), np.int32(info["action_mask"])
            action = player(observation, info) if seed % 2 else player(observation, mask=mask)
            served, state = model.act(
                {"observation": observation[None], "action_mask": mask[None]}, state
            )
            assert type(action) is int and action == served[0]
            info = env.step(action)[-1]
    sampler = run.player(sample=True, seed=1)
    assert {sampler(np.float32([1, 0, 0]), mask=[1, 1, 0]) for _ in range(600)} == {0, 1}
    for call, message in [
        (lambda: player(observation), "needs the action mask"),
        (lambda: player(env.reset()), "Unpack it"),
        (lambda: player(observation, {"other": 1}), "needs the action mask"),
        (lambda: player(observation, mask=[0, 0, 0]), "an allowed action"),
        (lambda: player([0, np.nan, 0], info), "a finite number"),
        (lambda: player([observation], info), r"shape \(3,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


class Desk(gymnasium.Env):
    """Nested spaces with text, and a number in the info."""

    action_space = spaces.Dict(
        word=spaces.Text(2, charset="ab"),
        move=spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(0.1, 0.7, (2,), np.float64)]),
    )

    def __init__(self, charset="xyz"):
        parts = [spaces.Discrete(4), spaces.Box(-1, 1, (2,))]
        note = spaces.Text(3, charset=charset)
        self.observation_space = spaces.Dict(note=note, parts=spaces.Tuple(parts))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {"clock": 0.0}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        reward = float(action["move"][1].sum()) + action["move"][0] + len(action["word"])
        return self.observation_space.sample(), reward, self.t == 5, False, {"clock": self.t / 2}


@pytest.mark.parametrize("memory", [0, 4])
def test_a_player_with_no_env_earns_what_an_evaluation_does(memory, tmp_path):
    settings = {**QUICK, "rollout": 8, "epochs": 1, "memory": memory, "memory_steps": 4}
    options = {"lanes": 1, "info_keys": "clock", "settings": settings}
    run = train(Desk, "ppo", steps=16, folder=tmp_path, **options)
    loaded, env = load_run(tmp_path), Desk()

    def play(player):
        (observation, info), total = env.reset(seed=3), 0
        player.reset()
        for _ in range(5):
            observation, reward, _, _, info = env.step(player(observation, info))
            total += reward
        return total

    player, expected = loaded.player(), run.evaluate(1, seed=3).returns[0]
    assert play(player) == play(player) == pytest.approx(expected, rel=1e-6)
    with pytest.raises(ValueError, match="reads clock from the info"):
        player(env.reset()[0])
    if not memory:
        first, same, other = (play(loaded.player(sample=True, seed=x)) for x in (1, 1, 2))
        assert first == same != other
        with pytest.raises(ValueError, match="note to have the characters 'xyz', found 'abc'"):
            load_run(tmp_path, Desk("abc"))


def test_a_registered_id_is_rebuilt_with_the_runs_options_or_refused(pole, copy, monkeypatch):
    run = load_run(pole.folder)
    result = run.evaluate(4)
    np.testing.assert_equal(result.returns, pole.evaluate(4).returns)
    assert result.returns.max() <= 0 and result.lengths.max() <= 12
    assert run.settings["learning_rate"] == "a function"
    with pytest.raises(ValueError, match="trained with no mask"):
        run.player()(np.zeros(4), mask=[1, 0])
    with pytest.raises(ValueError, match="other spaces: expected observation to be float32"):
        load_run(pole.folder, "Acrobot-v1")
    with pytest.raises(ValueError, match=r"best: there is no .*best_weights"):
        load_run(pole.folder, best=True)
    monkeypatch.setattr(gymnasium.spec("CartPole-v1"), "kwargs", {"render_mode": None})
    with pytest.raises(ValueError, match="the one that is registered now has"):
        load_run(pole.folder).evaluate()


@pytest.mark.parametrize(
    "entry",
    [
        {"name": "planted:CartPole-v1"},
        {"name": "planted.py:Env"},
        {"options": {"gym_kwargs": "{'env_id': 'planted:Env'}"}},
        {"options": {"gym_kwargs": "__import__('planted')"}},
        {"options": {"gym_env_wrappers": "['planted:wrap']"}},
    ],
)
def test_nothing_that_a_folder_names_is_imported(entry, pole, copy, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    edit((folder := copy(pole)) / "run.json", lambda record: record["envs"][0].update(entry))
    with pytest.raises(ValueError, match=r"holds no code|cannot give back|run.json is damaged"):
        load_run(folder).evaluate()
    assert "planted" not in sys.modules


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def test_what_is_code_must_be_passed_again(tmp_path):
    def network(*specs):
        return QNetwork(*specs, fc_layer_params=(3,))

    options = {"gym_kwargs": {"height": 2}, "gym_env_wrappers": [doubled], "settings": REPLAY}
    run = train(Stairs, "dqn", steps=20, folder=tmp_path, network=network, **options)
    with pytest.raises(ValueError, match=r"trained with network, .* pass that again"):
        load_run(tmp_path)
    load = partial(load_run, tmp_path, network=network)
    for bare in Stairs, Stairs(2), lambda: Stairs(2):
        with pytest.raises(ValueError, match="made with gym_env_wrappers, which its folder"):
            load(bare)
    for loaded in load(Stairs, gym_env_wrappers=[doubled]), load(lambda: doubled(Stairs(2))):
        assert loaded.evaluate(1).returns.tolist() == [6]
        np.testing.assert_equal(weights(loaded), weights(run))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", Path.unlink, "there is no .*run.json"),
        ("run.json", partial(edit, change=lambda x: x.update(format_version=3)), "Upgrade"),
        ("run.json", partial(edit, change=lambda x: x["spaces"].pop("raw")), "lacks 'raw'"),
        ("run.json", partial(edit, change=lambda x: x["identity"].update(stack=0)), "damaged"),
        ("checkpoints", shutil.rmtree, "holds no checkpoint"),
        ("checkpoints/620/progress.json", lambda x: x.write_text("[1]"), "damaged"),
        ("best_weights/weights.index", Path.unlink, "missing"),
        ("best_weights/weights.index", lambda x: x.write_text("mine"), "damaged"),
    ],
)
def test_a_faulty_folder_is_named_and_left_as_it_is(doors, copy, name, damage, message):
    damage((folder := copy(doors)) / name)
    before = files(folder)
    with pytest.raises(ValueError, match=message) as caught:
        load_run(folder, best=True)
    assert str(folder / name) in str(caught.value) and files(folder) == before


def test_a_checkpoint_that_is_replaced_meanwhile_is_read_anew(pole, copy, monkeypatch):
    folder, load = copy(pole), Progress.load

    def then_move_on(checkpoint):
        progress = load(checkpoint)
        if checkpoint.name == "30":
            edit(checkpoint / "progress.json", lambda data: data.update(steps=31))
            checkpoint.rename(checkpoint.with_name("31"))
        return progress

    monkeypatch.setattr(Progress, "load", then_move_on)
    assert load_run(folder).steps == 31


def test_the_best_weights_are_whole_at_any_moment_of_their_replacement(doors, copy):
    folder = copy(doors)
    names = [x.name for x in (folder / "best_weights").iterdir()]
    with (
        copies_at_each_change(folder) as moments,
        write_folder(folder / "best_weights", "them", names) as draft,
    ):
        for name in set(names) - {"best.json"}:
            shutil.copy(folder / "checkpoints/620" / name, draft)
        (draft / "best.json").write_text('{"steps": 620, "return": 4}')
    found = {
        (saved.policy_steps, *saved._weights.contents)
        for saved in (SavedRun(moment, best=True) for moment in moments)
    }
    assert len(moments) > 6 and len(found) == 2


def test_a_folder_of_format_1_loads_with_its_env(tmp_path):
    shutil.unpack_archive(STORED / "run_format_1.zip", tmp_path)
    with pytest.raises(ValueError, match=r"format 1 does. Pass the env, Doors"):
        load_run(tmp_path)
    with pytest.raises(ValueError, match="made with gym_kwargs"):
        load_run(tmp_path, Doors)
    run = load_run(tmp_path, Doors, gym_kwargs={"mask": "method"}, best=True)
    assert run.policy.variables()[0].numpy()[0] == pytest.approx([-0.8315232, -1.195501])
    assert run.history["steps"].tolist() == [20, 40]
    model, player = tf.saved_model.load(str(tmp_path / "policy")), run.player()
    seen = np.random.default_rng(0).random((200, 3), np.float32)
    served = model.act({"observation": seen, "action_mask": np.ones((200, 3), np.int32)}, {})[0]
    assert [player(x, mask=[1, 1, 1]) for x in seen] == served.numpy().tolist()
    edit(tmp_path / "best.json", lambda score: score.update(steps=20))
    with pytest.raises(ValueError, match=r"best: .* known only to its export"):
        load_run(tmp_path, Doors, gym_kwargs={"mask": "method"}, best=True)


def test_the_best_weights_of_format_1_are_read_from_its_export(tmp_path):
    """The first release wrote it, with PPO and no statistics. Its best policy is not its last."""
    shutil.unpack_archive(STORED / "run_format_1_ppo.zip", tmp_path)
    seen = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]
    model = tf.saved_model.load(str(tmp_path / "policy"))
    served = model.act(seen, {})[0]
    best, last = ([*map(load_run(tmp_path, Aim, best=x).player(), seen)] for x in (True, False))
    assert np.allclose(best, served, atol=1e-4) and not np.allclose(last, served, atol=1e-2)


def test_a_new_run_starts_from_anothers_weights_and_resumes_without_it(doors, copy, tmp_path):
    before, firsts = files(source := copy(doors)), []
    settings = {"eval_every": 0, "log_every": 40, "learning_starts": 60, "learning_rate": 1e-4}

    def note(run):
        firsts.append((weights(run)[0], int(run.agent.train_step_counter)))

    env = partial(Doors, mask="method")
    tune = partial(train, env, start_from=source, folder=tmp_path / "b", settings=settings)
    run = tune(steps=80, callback=note)
    np.testing.assert_equal(firsts[0], (weights(doors)[0], 0))
    assert run.history["steps"].tolist() == [40, 80] and run.history["return"].min() > 3.5
    assert run.history["epsilon"] == pytest.approx(0.02) and run.settings["gamma"] == 0.5
    assert run.env._stream.totals[0][0] > doors.env._stream.totals[0][0]
    assert run.agent._return_scale._count == doors.agent._return_scale._count + 80
    assert files(source) == before
    shutil.rmtree(source)
    assert tune(steps=90).history["epsilon"] == pytest.approx([0.02] * 3)
    with pytest.raises(ValueError, match=r"started from .*copy, and not from"):
        tune(steps=100, start_from=doors.folder)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": partial(Doors, mask=None)}, "expected the leaves observation/action_mask, obs"),
        ({"agent": "ppo"}, "agent = 'dqn', and this call has 'ppo'"),
        ({"stack": 3}, "stack = 2"),
        ({"normalize": False}, "normalize = True"),
        ({"settings": {"layers": [9]}}, r"layers = \(16,\)"),
        ({"network": QNetwork}, "trained with the default networks"),
        ({"start_from": "nowhere"}, "start_from: expected a run's folder"),
    ],
)
def test_a_start_that_does_not_fit_is_named(doors, tmp_path, arguments, message):
    usual = {"env": Doors, "steps": 100, "start_from": doors.folder / "best_weights"}
    with pytest.raises(ValueError, match=message):
        train(**usual | arguments, folder=tmp_path / "b")
    assert not (tmp_path / "b").exists()


class Shop(Stairs):
    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"profit": 10 * self.stair, "length": np.float32([7]), "name": "shop"}


def test_bounds_that_another_numpy_printed_are_the_same_and_others_are_not(tmp_path):
    go = partial(train, "CartPole-v1", "dqn", steps=20, folder=tmp_path, settings=REPLAY)
    go()

    def rewrite(old, new):
        text = (tmp_path / "run.json").read_text()
        assert old in text
        (tmp_path / "run.json").write_text(text.replace(old, new))

    rewrite("3.4028235e+38]", "34.028235e+37]")
    assert go(steps=30).steps == 30
    rewrite("3.4028235e+38]", "3.4e+38]")
    with pytest.raises(ValueError, match="holds a run with spaces"):
        go(steps=40)


def test_a_policy_that_no_export_holds_still_trains_and_keeps_its_best(tmp_path):
    def numbered():
        env = gymnasium.make("CartPole-v1")
        space = spaces.Dict({7: env.observation_space})
        return gymnasium.wrappers.TransformObservation(env, lambda seen: {7: seen}, space)

    with pytest.warns(tfa_bridge.BridgeWarning, match="does not get the best policy.* keys"):
        train(numbered, "dqn", steps=40, folder=tmp_path, settings={**REPLAY, "eval_every": 20})
    assert not (tmp_path / "policy").exists() and not (tmp_path / "best.json").exists()
    assert load_run(tmp_path, numbered, best=True).steps == 40
    with pytest.raises(ValueError, match="ask for the best"):
        load_run(tmp_path / "best_weights")


def test_log_info_takes_each_episodes_last_value(doors):
    history = doors.history
    assert history["is_success"][0] < 0.9 < history["is_success"][-2]
    assert history["eval_is_success"][history["steps"] == 600].tolist() == [1]
    assert doors.evaluate(2).info["is_success"].tolist() == [True, True]
    shop = partial(train, Shop, "dqn", steps=30)
    history = shop(settings={**REPLAY, "log_info": ["profit", "length"]}).history
    assert [history[x].tolist() for x in ("profit", "length", "info_length")] == [[30], [3], [7]]
    never = {**REPLAY, "learning_starts": 100}
    with pytest.raises(ValueError, match=r"20 episodes had only 'profit', .* mean 'profit'\?"):
        shop(steps=200, settings={**never, "log_info": "proffit"})
    with pytest.raises(ValueError, match=r"info\['name'\] to be a number"):
        shop(steps=200, settings={**never, "log_info": "name"})


def test_the_command_evaluates_and_gates(pole, tmp_path, capsys):
    words = ["evaluate", str(pole.folder), "--episodes", "5", "--seed", "1"]
    plain = ["--env-arg", "sutton_barto_reward=false", "--max-episode-steps", "500"]
    assert cli.main([*words, *plain, "--format", "json", "--min-return", "1000"]) == 1
    report = json.loads(capsys.readouterr().out)
    mean, error = np.mean(report["returns"]), np.std(report["returns"], ddof=1) / 5**0.5
    assert error and report["interval"] == pytest.approx(
        mean + np.array([-1, 1]) * 2.776445 * error
    )
    assert (report["mean_return"], report["steps"], report["passed"]) == (mean, 30, False)
    assert cli.main([*words, "--min-return", "-1", "--video", str(tmp_path / "a.gif")]) == 0
    assert "95% confidence interval" in capsys.readouterr().out
    with Image.open(tmp_path / "a.gif") as video:
        assert video.n_frames > 1
    for wrong in ["--video", "a.mp4"], ["--episodes", "0"], ["--best"], ["--env", "Nothing-v0"]:
        assert cli.main([*words, *wrong]) == 2
        assert "Traceback" not in capsys.readouterr().err


def test_the_commands_take_an_env_and_the_best_weights(doors, tmp_path, capsys):
    words, env = [str(doors.folder), "--best"], f"{TESTS / 'support/lessons.py'}:Doors"
    assert cli.main(["evaluate", *words]) == 2 and "--env" in capsys.readouterr().err
    assert cli.main(["evaluate", *words, "--env", env, "--episodes", "1"]) == 0
    assert "mean return: 4\nmean length: 4\nmean is_success: 1" in capsys.readouterr().out
    assert cli.main(["export", *words, str(tmp_path / "out")]) == 0
    assert (
        tfa_bridge.evaluate(tmp_path / "out", tfa_bridge.wrap_env(Doors()), 2).returns.mean() == 4
    )
