"""`train` on a game by turns, and a run as an opponent."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest

from tfa_bridge import load_batch, load_run, train, wrap_env
from tfa_bridge._training.board import BoardEncoder
from tfa_bridge._training.policies import CompiledPolicy
from tfa_bridge._training.pool import Pool

import tensorflow as tf

from support.turns import Nim, perfect, take_one

pytestmark = pytest.mark.slow
SMALL = {"layers": [32], "learning_rate": 0.01, "batch_size": 64, "eval_every": 0, "xla": False}
quick = partial(train, seed=0, progress=False, lanes=8)


@pytest.mark.parametrize(
    ("agent", "mask", "settings"),
    [
        ("ppo", "info", {"rollout": 32, "epochs": 4}),
        ("dqn", "observation", {"learning_starts": 200, "target_every": 20, "train_every": 4}),
    ],
)
def test_self_play_finds_the_winning_strategy(agent, mask, settings):
    settings = SMALL | settings | {"eval_every": 2000, "xla": True}
    run = quick(partial(Nim, mask=mask), agent, steps=4000, settings=settings)
    best = (lambda stones: stones % 4 or 1) if mask == "info" else perfect
    assert run.evaluate(5, opponent=best, seat="north").wins == 5
    assert run.evaluate(5, opponent=run, seat="south").losses == 5
    ends = [run.history[f"eval_{name}"][-1] for name in ("wins", "draws", "losses")]
    assert sum(ends) == 100 and (ends[0] - ends[2]) / 100 == run.history["eval_return"][-1] > 0.7


def test_the_pool_is_kept_in_the_checkpoint_and_workers_change_nothing(tmp_path, monkeypatch):
    pools, save = [], Pool.save
    monkeypatch.setattr(
        Pool, "save", lambda pool, file: (pools.append([*pool._kept]), save(pool, file))
    )
    go = partial(quick, Nim, "ppo", settings=SMALL | {"rollout": 4, "epochs": 1})
    run = go(steps=100, folder=tmp_path)
    np.testing.assert_equal(go(steps=100, workers=2).history, run.history)
    first = pools[-1]
    assert len(first) > 5 and not np.array_equal(first[0][0], first[-1][0])
    go(steps=run.steps + 1, folder=tmp_path)
    np.testing.assert_equal(pools[-1][: len(first)], first)
    loaded = load_run(tmp_path, Nim)
    assert loaded.evaluate(4, opponent=perfect, seat="south").losses == 4
    with pytest.raises(ValueError, match="opponent = None, and this one has 'random'"):
        go(steps=200, folder=tmp_path, opponent="random")
    next(tmp_path.glob("checkpoints/*/pool.zip")).write_bytes(b"PK")
    with pytest.raises(ValueError, match=r"pool\.zip is damaged"):
        go(steps=200, folder=tmp_path)


@pytest.fixture(scope="module")
def remembering():
    settings = SMALL | {"memory": 8, "memory_steps": 4, "rollout": 4, "epochs": 1}
    return quick(partial(Nim, 20), "ppo", steps=100, stack=3, settings=settings)


def test_a_run_remembers_each_game_by_itself_as_its_player_does(remembering):
    class Watched(Nim):
        def start(self):
            super().start()
            games.append([])
            self.log = games[-1]

        def move(self, agent, action):
            self.log += [(self.observe(agent), action)] * (agent == "north")
            super().move(agent, action)

    games, random = [], np.random.default_rng(0)
    for variable in remembering.policy.variables():  # so that every input sways the action
        variable.assign(random.normal(0, 1, variable.shape))
    with closing(load_batch(partial(Watched, 20), 3, opponent=remembering, seat="south")) as batch:
        step = batch.reset()
        for _ in range(40):
            step = batch.step(
                np.clip(random.integers(1, 4, 3), 1, step.observation["observation"].clip(1))
            )
    player, moves = remembering.player(), set()
    for game in games:
        player.reset()
        assert [player(seen) for seen, _ in game] == [action for _, action in game]
        moves |= {(seen["observation"], action) for seen, action in game}
    assert len(moves) > len(dict(moves))  # the same heap has had different answers


def test_an_earlier_policy_acts_on_its_own_weights_and_leaves_the_agents_alone(remembering):
    policy, random = remembering.policy, np.random.default_rng(0)
    own = [x.numpy() for x in policy.variables()]
    zeros = {id(x): tf.Variable(0 * x) for x in policy.variables()}
    seen = [
        np.ones((1, *x.shape), x.dtype) for x in tf.nest.flatten(remembering.env.observation_spec())
    ]
    for xla in False, True:
        earlier = CompiledPolicy(policy, 1, random, xla, zeros)
        outcome = np.int32([0]), np.float32([0]), np.float32([1])
        assert not any(x.any() for x in earlier.decide(outcome, seen, earlier.initial_state).state)
        np.testing.assert_equal([x.numpy() for x in policy.variables()], own)


def test_a_run_of_another_game_is_refused_as_an_opponent(remembering):
    for build in (partial(wrap_env, Nim()), partial(load_batch, Nim, 2)):
        with pytest.raises(ValueError, match=r"opponent: the run of ppo on Nim .* 'north' has"):
            build(opponent=remembering)


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_board_is_read_by_windows_and_such_a_run_loads_and_exports(agent, tmp_path):
    game = pytest.importorskip("pettingzoo.classic.connect_four_v3").env
    own = {"rollout": 4, "epochs": 1} if agent == "ppo" else {"learning_starts": 20}
    run = quick(game, agent, steps=64, folder=tmp_path / "run", settings=SMALL | own)
    assert run.settings["board_window"] == 4 and "on connect_four_v3" in repr(run)
    assert [32, 64] in [x.shape for x in run.policy.variables()]
    loaded = load_run(tmp_path / "run", game)
    assert loaded.evaluate(4).lengths.tolist() == run.evaluate(4).lengths.tolist()
    loaded.export(tmp_path / "policy")  # which compares it with the policy


def test_the_windows_of_a_board_are_a_convolution():
    boards, layer = np.random.default_rng(0).random((3, 5, 6, 2), np.float32), BoardEncoder(4)
    found, (kernel, bias) = layer(tf.constant(boards)), layer.get_weights()
    filters = kernel.reshape(2, 4, 4, -1).transpose(1, 2, 0, 3)
    expected = tf.nn.relu(tf.nn.conv2d(boards, filters, 1, "VALID") + bias)
    np.testing.assert_allclose(found, np.reshape(expected, (3, -1)), atol=1e-5)
    with pytest.raises(
        ValueError, match="board_window of 2 needs an observation that is one array"
    ):
        quick(Nim, "ppo", steps=64, settings={"board_window": 2})


def test_an_eval_env_keeps_its_own_opponent_until_another_is_asked_for():
    def yardstick():
        return wrap_env(Nim(), opponent=perfect, seat="south")

    settings = SMALL | {"rollout": 4, "epochs": 1, "eval_every": 50, "eval_episodes": 4}
    run = quick(Nim, "ppo", steps=50, settings=settings, seat="north", eval_env=yardstick)
    assert run.history["eval_losses"][-1] == 4 and run.evaluate(30, opponent="random").wins
    with pytest.raises(ValueError, match="mask: in self-play"):
        quick(Nim, "ppo", steps=50, mask=False)


def test_a_given_opponent_is_trained_and_evaluated_against():
    settings = SMALL | {"rollout": 4, "epochs": 1, "eval_every": 100, "eval_episodes": 4}
    run = quick(
        partial(Nim, 1), "ppo", steps=100, settings=settings, opponent=take_one, seat="south"
    )
    assert run.history["return"][-1] == -1 and run.history["eval_losses"][-1] == 4
