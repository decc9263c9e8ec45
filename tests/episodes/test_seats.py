"""One seat of a game by turns, alone and in a batch."""

import copy
from contextlib import closing
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from gymnasium import spaces

import tfa_bridge
from tfa_bridge import SpaceError, evaluate, load_batch, wrap_env
from tfa_bridge._episodes import seat as seat_module
from tfa_bridge._episodes.opponents import Move, Opponent

from support.turns import Brawl, Nim, perfect, take_one
from support.values import assert_same


def episode(env, act):
    steps = [env.reset()]
    while not steps[-1].is_last():
        steps.append(env.step(act(steps[-1].observation)))
    return steps


def test_each_step_has_all_that_was_paid_up_to_the_next_turn():
    env, kinds = wrap_env(game := Brawl(), opponent="random", discount=0.5), set()
    env.seed(0)
    for _ in range(200):
        steps = episode(env, lambda _: [0.25])
        seat = env.get_info()["seat"]
        end, is_terminated = game.ends[seat]
        moves = [i for i, (agent, *_) in enumerate(game.log) if agent == seat]
        cuts = [0, *moves[1:], end]
        paid = [rewards.get(seat, 0) for *_, rewards in game.log]
        assert [x.reward for x in steps[1:]] == [sum(paid[a:b]) for a, b in pairwise(cuts)]
        assert [x.observation[0] for x in steps] == [*(moves or [end]), end]
        assert {x.observation[1] for x in steps} == {"abc".index(seat)}
        assert steps[-1].discount == (0 if is_terminated else 0.5)
        assert all((action == 0.25) == (agent == seat) for agent, action, _ in game.log)
        totals = {x: sum(rewards.get(x, 0) for *_, rewards in game.log) for x in "abc"}
        result = "loss" if totals[seat] < max(totals.values()) else "win"
        result = "draw" if len({*totals.values()}) == 1 else result
        assert len(game.ends) == 3 and env.get_info()["game_result"] == result
        kinds |= {seat, result, "no move" if not moves else 1 in np.diff(moves) and "twice"}
    assert kinds >= {*"abc", "win", "draw", "loss", "no move", "twice"}


def test_the_loser_hears_of_its_loss():
    env = wrap_env(Nim(), opponent=perfect, seat="south")
    assert not env.batched and env.heap == 10
    steps = episode(env, take_one)
    assert [(x.observation["observation"], x.reward) for x in steps] == [(8, 0), (4, 0), (0, -1)]
    assert steps[-1].discount == 0


@pytest.mark.parametrize("mask", ["observation", "info", "method"])
@pytest.mark.parametrize("heap", [1, 2, 7])
def test_a_mask_is_obeyed_wherever_it_is_even_if_the_game_ends_before_our_move(mask, heap):
    env = load_batch(partial(Nim, heap, mask), 3, opponent="random", seat="south")
    result = evaluate("random", tfa_bridge.adapt(env, "dqn"), 60, seed=0)
    assert (result.wins, result.draws, result.losses) == (
        sum(result.returns == 1),
        0,
        sum(result.returns == -1),
    )
    assert result.losses and bool(result.wins) == (heap > 1)
    assert f"60 episodes ({result.wins} won, 0 drawn" in repr(result)
    adapted = tfa_bridge.adapt(wrap_env(Nim(heap, mask), opponent="random", seat="south"), "dqn")
    assert all(adapted.reset().observation["action_mask"].any() for _ in range(10))


def test_a_random_opponent_takes_each_legal_move_as_often():
    env = wrap_env(Nim(5), opponent="random", seat="south")
    env.seed(0)
    left = [int(env.reset().observation["observation"]) for _ in range(900)]
    assert np.bincount(left)[2:] == pytest.approx([300] * 3, abs=45)


def test_a_time_limit_counts_our_moves_and_gives_a_draw():
    env = wrap_env(Nim(), opponent=take_one, seat="north", max_episode_steps=2)
    last = episode(env, take_one)[-1]
    assert (last.observation["observation"], last.discount) == (6, 1)
    assert evaluate(take_one, env, 2).draws == 2
    assert evaluate("random", tfa_bridge.load("CartPole-v1"), 1).wins is None


def test_a_seed_a_state_and_a_copy_repeat_the_seats_and_the_opponents_moves():
    def play(env):
        return [(env.step(1), env.get_info()) for _ in range(30)]

    env = wrap_env(Nim(), opponent="random")
    env.seed(4), env.reset()
    state, twin, first = env.get_state(), copy.deepcopy(env), play(env)
    assert {info["seat"] for _, info in first} == {"north", "south"}
    env.set_state(state)
    np.testing.assert_equal([play(env), play(twin)], [first, first])
    env.seed(4), env.reset()
    np.testing.assert_equal(play(env), first)


class Counting(Opponent):
    """Takes one stone on its first move of a game, and then two if it may."""

    name = "the counter"

    def __init__(self):
        self.sizes = []

    def join(self, sides, games):
        self.joined = [*sides], games

    def moves(self, turns):
        self.sizes.append(len(turns))
        stones = [turn.observation["observation"] for turn in turns]
        return [
            Move(min(2 if x.memory else 1, n), True) for x, n in zip(turns, stones, strict=True)
        ]


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_batch_asks_its_opponent_once_for_all_lanes_and_equals_single_envs(workers):
    singles = [wrap_env(Nim(), opponent=Counting()) for _ in range(4)]
    for seed, env in enumerate(singles):
        env.seed(seed)
    with closing(
        load_batch(Nim, 4, seed=0, opponent=(one := Counting()), workers=workers)
    ) as batch:
        for _ in range(25):
            steps, step = [env.step(1) for env in singles], batch.step([1] * 4)
            assert step.reward.tolist() == [x.reward for x in steps]
            stones = np.array([x.observation["observation"] for x in steps])
            assert_same(step.observation["observation"], stones)
    assert one.joined == (["north", "south"], 4) and len(one.sizes) <= 25 and max(one.sizes) == 4


@pytest.mark.parametrize(
    ("action", "why"),
    [(3, "int 3, which the mask forbids"), (0, "not in the action space"), (None, "chose None")],
)
def test_an_illegal_move_names_the_opponent(action, why):
    def careless(observation):
        return action

    env = wrap_env(Nim(2), opponent=careless, seat="south")
    with pytest.raises(ValueError, match=f"opponent: careless, as 'north'.*{why}"):
        env.reset()


class Lopsided(Nim):
    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "north" else 2, start=1)

    def legal(self):
        return super().legal()[: self.action_space(self.agent_selection).n]


@pytest.mark.parametrize(
    ("make", "options", "error", "message"),
    [
        (Nim, {}, TypeError, 'Nim is a turn-based.*opponent="random"'),
        (Nim, {"opponent": "radnom"}, TypeError, "opponent: expected .* found str 'radnom'"),
        (Nim, {"opponent": "random", "seat": "nort"}, ValueError, "Did you mean 'north'"),
        (partial(Lopsided, mask="info"), {"opponent": "random"}, ValueError, "Pass seat='north'"),
        (Nim, {"opponent": "random", "terminal_on_life_loss": True}, ValueError, "has no lives"),
    ],
)
def test_what_cannot_be_played_is_refused_when_the_env_is_built(make, options, error, message):
    for build in (lambda: wrap_env(make(), **options), lambda: load_batch(make, 2, **options)):
        with pytest.raises(error, match=message):
            build()


def test_an_opponent_is_refused_for_any_other_env():
    with pytest.raises(ValueError, match=r"expected a game by turns.*found CartPoleEnv"):
        tfa_bridge.load("CartPole-v1", opponent="random")


def test_agents_may_differ_in_their_spaces_if_the_seat_is_named():
    env = wrap_env(Lopsided(mask="info"), opponent="random", seat="south")
    assert env.action_spec().maximum == 2 and evaluate("random", env, 20, seed=0).wins


def test_a_game_that_breaks_the_rules_of_turns_gives_no_wrong_value(monkeypatch):
    class Forgetful(Nim):
        def _accumulate_rewards(self):
            pass

    class Stuck(Nim):
        def move(self, agent, action):
            pass

    with pytest.raises(SpaceError, match=r"the -?1 that `rewards` has paid.*found 0"):
        episode(wrap_env(Forgetful(), opponent=take_one), take_one)
    monkeypatch.setattr(seat_module, "_MOST_MOVES", 50)
    with pytest.raises(SpaceError, match=r"a turn for 'south', found 50 moves of the others"):
        wrap_env(Stuck(), opponent=take_one, seat="south").reset()


@pytest.mark.parametrize("limit", [0, 3])
def test_a_wrapper_that_keeps_unread_rewards_past_a_reset_pays_none_twice(limit):
    class Paying(Nim):
        def move(self, agent, action):
            self.rewards = dict.fromkeys(self.agents, 0.5)
            super().move(agent, action)

    doubled = partial(
        pytest.importorskip("supersuit").reward_lambda_v0, change_reward_fn=lambda x: 2 * x
    )
    plain, wrapped = (
        wrap_env(Paying(), opponent="random", max_episode_steps=limit, gym_env_wrappers=wrappers)
        for wrappers in ([], [doubled])
    )
    first, second = (evaluate("random", env, 50, seed=0).returns for env in (plain, wrapped))
    assert (2 * first == second).all() and (limit or not plain.agents)


def test_a_nan_for_the_opponent_is_no_draw():
    class Broken(Nim):
        def end(self, winner, loser):
            super().end(winner, loser)
            self.rewards[loser] = np.nan

    with pytest.raises(SpaceError, match="found nan for 'south'"):
        episode(wrap_env(Broken(1), opponent="random", seat="north"), take_one)


@pytest.mark.parametrize("name", ["tictactoe_v3", "connect_four_v3", "rps_v2"])
def test_pettingzoos_own_games_fit_their_specs_and_are_drawn(name):
    env = wrap_env(pytest.importorskip(f"pettingzoo.classic.{name}").env(), opponent="random")
    result = evaluate("random", env, 20, seed=0)
    assert result.wins == sum(result.returns > 0) and result.losses == sum(result.returns < 0)
    assert 0 < result.wins < 20 and env.render().ndim == 3
