"""What self-play learns with default settings, against opponents that it has never met.

Usage: python benchmarks/turns.py [tictactoe] [connect_four] [ppo] [dqn] [SEED ...]
"""

import random
import sys
import time
from functools import cache

import numpy as np
from pettingzoo.classic import connect_four_v3, tictactoe_v3

import tfa_bridge

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@cache
def value(own, others):
    """The result of tic-tac-toe under perfect play, for the one who is to move."""
    if any(others.issuperset(line) for line in LINES):
        return -1
    return max((-value(others, own | {x}) for x in {*range(9)} - own - others), default=0)


def perfect(observation):
    """Takes any one of the best moves, each with the same chance."""
    own, others = (frozenset(np.flatnonzero(observation["observation"][..., i])) for i in (0, 1))
    values = {x: -value(others, own | {x}) for x in np.flatnonzero(observation["action_mask"])}
    return random.choice([x for x in values if values[x] == max(values.values())])


def has_four(stones):
    bits = sum(1 << int(8 * row + column) for row, column in zip(*stones.nonzero(), strict=True))
    return any(bits & bits >> n & bits >> 2 * n & bits >> 3 * n for n in (1, 7, 8, 9))


def one_ahead(observation):
    """Wins at once if it can, else blocks a win, else moves at random."""
    board, legal = observation["observation"], np.flatnonzero(observation["action_mask"])
    for side in (0, 1):
        for column in legal:
            stones = board[..., side].copy()
            stones[5 - board[:, column].sum(), column] = 1
            if has_four(stones):
                return column
    return random.choice(legal)


# The game, the steps for each agent, and the opponents.
GAMES = {
    "tictactoe": (tictactoe_v3.env, {"ppo": 250_000, "dqn": 150_000}, [perfect]),
    "connect_four": (
        connect_four_v3.env,
        {"ppo": 1_500_000, "dqn": 1_000_000},
        ["random", one_ahead],
    ),
}


def measure(name, agent, seed, steps=None, **options):
    game, budgets, opponents = GAMES[name]
    steps, start = steps or budgets[agent], time.perf_counter()
    run = tfa_bridge.train(game, agent, steps=steps, seed=seed, progress=False, **options)
    cells = [f"{name} {agent} seed {seed}: {steps:,} steps in {time.perf_counter() - start:.0f} s"]
    random.seed(seed)
    for opponent in opponents:
        results = [run.evaluate(500, opponent=opponent, seat=x) for x in game().possible_agents]
        ends = " and ".join(f"{x.wins}/{x.draws}/{x.losses}" for x in results)
        cells.append(f"{getattr(opponent, '__name__', opponent)} {ends}")
    print("; ".join(cells), flush=True)


if __name__ == "__main__":
    words = sys.argv[1:]
    print("Won/drawn/lost in 500 games from each seat.")
    for name in [x for x in GAMES if x in words] or GAMES:
        for agent in [x for x in ("ppo", "dqn") if x in words] or ("ppo", "dqn"):
            for seed in [int(x) for x in words if x.isdigit()] or range(3):
                measure(name, agent, seed)
