"""Where an export goes, and what a reader or a Ctrl-C finds while it is written."""

import itertools
import os
from pathlib import Path

import pytest
from test_export import pushes, served_action

from tfa_bridge import adapt, evaluate, export_policy, load, to_tf_env

import tensorflow as tf
from tf_agents.policies import PolicySaver

from support.agents import build_agent

gfile = tf.io.gfile


def files(folder):
    return sorted(f"{top}/{name}" for top, _, names in gfile.walk(folder) for name in names)


@pytest.fixture(params=["", "file://", "ram://"])
def base(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = f"{request.param}{tmp_path.name if request.param == 'ram://' else tmp_path}/models"
    gfile.makedirs(folder)
    return folder


def test_an_export_goes_to_its_url_and_replaces_the_one_there(base):
    env = load("CartPole-v1")
    export_policy(pushes(env, 0), env, f"{base}/1/")
    with gfile.GFile(f"{base}/1/notes.txt", "w") as notes:
        notes.write("mine")
    before = files(base)
    assert served_action(f"{base}/1") == 0
    export_policy(pushes(env, 1), env, f"{base}/1")
    assert served_action(f"{base}/1") == 1 and files(base) == before and len(before) == 5
    assert gfile.listdir(base) == ["1"]
    assert os.listdir() == ([] if base.startswith("ram") else ["models"])


def test_what_is_no_place_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = load("CartPole-v1")
    with pytest.raises(ValueError, match="Pass a URL as a string"):
        export_policy(pushes(env), env, Path("ram://bucket/policy"))
    with pytest.raises(OSError, match="scheme 'nowhere' not implemented"):
        export_policy(pushes(env), env, "nowhere://bucket/policy")
    assert os.listdir() == []


def watch_moves(monkeypatch, after_each):
    for owner in (Path, gfile):

        def rename(source, target, stock=owner.rename):
            stock(source, target)
            after_each()

        monkeypatch.setattr(owner, "rename", rename)


def test_a_version_is_whole_as_soon_as_a_server_would_load_it(base, monkeypatch):
    # An object store cannot rename a folder, so there the graph is the sign that all is in place.
    sign, seen = "1/saved_model.pb" if base.startswith("ram") else "1", []
    watch_moves(monkeypatch, lambda: seen.append(gfile.exists(f"{base}/{sign}")))
    env = load("CartPole-v1")
    export_policy(pushes(env), env, f"{base}/1")
    assert seen[-1] and not any(seen[:-1])


@pytest.mark.parametrize("base", ["ram://"], indirect=True)  # a local folder has the shared writer
def test_ctrl_c_after_any_move_leaves_what_was_there(base, monkeypatch):
    env = load("CartPole-v1")
    export_policy(pushes(env, 0), env, f"{base}/1")
    before = files(base)

    def copy_of_the_first(model, folder, signatures):  # quicker than tracing it each time
        for path in before:
            copy = folder + path.removeprefix(f"{base}/1")
            gfile.makedirs(os.path.dirname(copy))
            with gfile.GFile(copy, "w") as file:
                file.write("new")

    monkeypatch.setattr(tf.saved_model, "save", copy_of_the_first)
    for version, count in (("1", 7), ("2", 4)):
        for last in range(count):
            moves = itertools.count()

            def interrupt(moves=moves, last=last):
                if next(moves) == last:
                    raise KeyboardInterrupt

            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                watch_moves(patch, interrupt)
                export_policy(pushes(env, 1), env, f"{base}/{version}")
            assert files(base) == before and gfile.listdir(base) == ["1"]
    assert served_action(f"{base}/1") == 0


@pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")
def test_a_policy_savers_model_is_not_replaced(base):
    env, folder = load("CartPole-v1"), f"{base}/1"
    PolicySaver(pushes(env, 0)).save(folder)
    before = files(base)
    with pytest.raises(ValueError, match=r"a folder with its own 'saved_model\.pb'"):
        export_policy(pushes(env, 1), env, folder)
    assert files(base) == before
    export_policy(pushes(env, 1), env, f"{base}/2")
    gfile.copy(f"{folder}/policy_specs.pbtxt", f"{base}/2/policy_specs.pbtxt")
    for side, place in enumerate([folder, f"{base}/2"]):  # despite the stray file
        evaluate(place, env, 1)
        assert (env.current_time_step().observation[0] > 0) == side


@pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")
def test_a_folders_name_is_no_pattern(tmp_path):
    env = adapt(load("CartPole-v1"), "dqn")
    policy = build_agent("dqn", to_tf_env(env)).policy
    export_policy(policy, env, tmp_path / "lr[1]*?")
    scores = [evaluate(x, env, 2, seed=0).returns.tolist() for x in (policy, tmp_path / "lr[1]*?")]
    assert scores[0] == scores[1]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    env = load("CartPole-v1")
    export_policy(pushes(env), env, "~/1")
    assert os.listdir() == ["home"] and evaluate(Path("~/1"), env, 1).lengths[0] < 20
