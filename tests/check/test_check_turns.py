"""The checker on games by turns."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import check_env

from support.turns import Brawl, Nim

check = partial(check_env, steps=1500, tf=False)


class NoMoveLeft(Nim):
    def legal(self, agent=None):
        return super().legal() * np.int8(self.stones != 2)


class Unreported(Nim):
    def _accumulate_rewards(self):
        pass


class AddedTwice(Nim):
    def _accumulate_rewards(self):
        super()._accumulate_rewards(), super()._accumulate_rewards()


class NeverCleared(Brawl):
    def step(self, action):
        kept = self._cumulative_rewards[agent := self.agent_selection]
        super().step(action)
        if agent in self.agents:
            self._cumulative_rewards[agent] += kept


class GoneAtOnce(Nim):
    def step(self, action):
        super().step(action)
        self.agents = self.agents * bool(self.stones)


class KeepsTheTurn(Nim):
    def move(self, agent, action):
        super().move(agent, action)
        self.agent_selection = agent


class Waits(Nim):
    def move(self, agent, action):
        pass


class OnlyTheWinnerEnds(Nim):
    def end(self, winner, loser):
        self.terminations[winner] = True


class LoserPlaysOn(OnlyTheWinnerEnds):
    def legal(self, agent=None):
        return super().legal() if self.stones else np.ones(3, np.int8)

    def move(self, agent, action):
        if self.stones:
            super().move(agent, action)


class Vague(Nim):
    def end(self, winner, loser):
        super().end(winner, loser)
        self.terminations = dict.fromkeys(self.agents, "yes")


class Silent(Nim):
    def tell(self):
        self.infos = dict.fromkeys(self.agents)


@pytest.mark.parametrize(
    ("game", "code", "hint"),
    [(Vague, "flag-invalid", "`self.terminations`"), (Silent, "info-invalid", "`self.infos = ")],
)
def test_the_usual_faults_get_advice_for_a_game_by_turns(game, code, hint):
    assert hint in next(x.hint for x in check(game, steps=100).findings if x.code == code)


class NeverLeaves(Nim):
    def _was_dead_step(self, action):
        pass


@pytest.mark.parametrize(
    ("game", "code", "message", "hint"),
    [
        (NoMoveLeft, "mask-invalid", "expected an allowed action", "self.agent_selection"),
        (partial(NoMoveLeft, mask="method"), "mask-invalid", "allowed action", "Pass the turn"),
        (Unreported, "reward-invalid", "has paid it since its last move, found 0", "_accumulate"),
        (AddedTwice, "reward-invalid", "the -1 that", "_accumulate_rewards()` once"),
        (NeverCleared, "reward-invalid", "since its last move", "_cumulative_rewards"),
        (GoneAtOnce, "turn-invalid", "1 is lost", "_was_dead_step"),
        (KeepsTheTurn, "turn-invalid", "a turn for 'south'", "_agent_selector.next()"),
        (Waits, "turn-invalid", "a turn for 'south'", "self.agent_selection"),
        (OnlyTheWinnerEnds, "turn-invalid", "to end, as all the others have", "every agent"),
        (LoserPlaysOn, "turn-invalid", "it playing on for", "every agent"),
        (NeverLeaves, "turn-invalid", "to leave after its step(None)", "_was_dead_step"),
    ],
)
def test_each_fault_of_turns_is_found_with_advice_in_pettingzoos_terms(game, code, message, hint):
    report = check(game)
    found = [x for x in report.findings if x.code == code and message in x.message]
    assert found and not report.ok, report
    assert hint in found[0].hint and (found[0].reproducer is None or found[0].reproducer.reproduced)


class Unequal(Nim):
    bound = 10

    def observation_space(self, agent):
        return spaces.Discrete(11) if agent == "north" else spaces.Box(0, self.bound, (1,))

    def observe(self, agent):
        return self.stones if agent == "north" else np.float32([self.stones])


@pytest.mark.parametrize("mask", ["observation", "info", "method"])
def test_a_right_game_has_no_finding(mask):
    report = check(partial(Nim, mask=mask), tf=mask == "info")
    assert not report.findings and report.coverage.episodes > 20, report


def test_an_agent_with_other_spaces_is_held_to_its_own():
    assert not check(partial(Unequal, mask="info")).findings
    narrow = type("Narrow", (Unequal,), {"bound": 8})
    [finding] = check(partial(narrow, mask="info")).findings
    assert finding.code == "obs-bounds" and "'south'" in finding.message


def test_moves_in_a_row_and_agents_that_drop_out_are_no_fault():
    assert {x.code for x in check(Brawl).findings if x.severity != "note"} <= {"obs-aliased"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tictactoe_v3", "connect_four_v3", "rps_v2"])
def test_pettingzoos_own_games_pass(name):
    report = check(pytest.importorskip(f"pettingzoo.classic.{name}").env, steps=300, tf=True)
    assert report.ok, report
