"""Whether an env that works can also be learnt. All of these are notes, and give their evidence."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._sources.global_random import seed_globals
from ..._spaces import nest
from ..._spaces.errors import at_index, first_index
from ..._spaces.images import starts_with_channels
from ..._spaces.leaf import Leaf
from ..._spaces.masks import MASK_KEY
from ..faults import Fault
from ..measures import Range, checksum
from ..report.words import count, number
from ..running.actions import Element
from ..running.driver import Trace
from ..running.exploration import Exploration
from .repeatability import REPLAY_CODES

CODES = ("obs-constant", "action-ignored", "no-signal", "scale", "obs-channels-first")
# Errors that leave the play, and what was seen of it, as the task means them to be.
_HARMLESS = ("obs-bounds", "obs-dtype", "obs-aliased", "tf-failure")
_HARMLESS_CASES = ("api-invalid/no-first", "reward-invalid/dtype")
_ENOUGH_RESETS = 30
_AMPLE_BUDGET = 5000
_TRIAL_BUDGET = 2000  # up to this, a check is a quick look for faults
_ENOUGH_STEPS = 100
_ENOUGH_WITHOUT_REWARD = 10  # episodes
_ENOUGH_EQUAL_RETURNS = 30  # where rewards are paid, a rare success is likelier to be out there
_MOST_PROBED = 64  # elements of the action
_MOST_LISTED = 8
_LARGE, _SMALL = 1000.0, 1e-3
_TINY = 1e-12, 1e-5  # for one element among others; below that it is rounding noise
_LEAST_SIDE = 5


def _note(explored: Exploration, kind: str, path: str, message: str, **values: object) -> None:
    """Adds a note, or in a check that is too short to be sure, a skip with the same message."""
    context, fault = explored.context, Fault(kind, path, message, "note", values)
    has_faults = any(entry.fault.code not in CODES for entry in context.entries.values())
    is_early = (has_faults and context.settings.steps <= _TRIAL_BUDGET) or (
        not explored.statistics.episodes and context.settings.steps < _AMPLE_BUDGET
    )
    if is_early and fault.code not in (*context.settings.fail_on, "obs-channels-first"):
        context.skip([fault.code], f"at {path}, {message}; confirm it with {_AMPLE_BUDGET:,} steps")
    else:
        context.add(fault)


def _makes_advice_unsure(fault: Fault, code: str) -> bool:
    if fault.code in REPLAY_CODES:
        return code == "action-ignored" and fault.severity == "error"  # it compares replays
    if fault.code == "memory-growth":
        return True  # further play would feed the leak
    is_harmless = fault.code in _HARMLESS or fault.kind in _HARMLESS_CASES
    return fault.severity == "error" and not is_harmless


def _has_evidence(explored: Exploration, code: str) -> bool:
    """Whether the play so far says enough about the task. If not, `code` is skipped."""
    context, seen = explored.context, explored.statistics
    obstacles = [
        e.fault.code for e in context.entries.values() if _makes_advice_unsure(e.fault, code)
    ]
    reason = None
    # A job that depends on a code must not pass because that was left out.
    if obstacles and code not in context.settings.fail_on:
        reason = f"it needs an env that works: mend or ignore {obstacles[0]} first"
    elif seen.steps < _ENOUGH_STEPS and seen.episodes < _ENOUGH_EQUAL_RETURNS:
        reason = f"it needs {_ENOUGH_STEPS} steps, and {seen.steps} were played"
    if reason:
        context.skip([code], reason)
    return reason is None


def _evidence(explored: Exploration) -> str:
    seen = explored.statistics
    return f"{count(seen.steps, 'step')} and {count(seen.episodes, 'episode')}"


def _observed(
    explored: Exploration, ranges: dict[str, Range]
) -> Iterator[tuple[Leaf, np.ndarray, np.ndarray]]:
    """The leaves that feed a network, each with the least and greatest value of every element."""
    for leaf in nest.leaves(explored.context.subject.observation_leaves):
        is_input = leaf.kind != "character" and not leaf.path.endswith(MASK_KEY)
        if is_input and leaf.path in ranges and ranges[leaf.path][0].shape == leaf.shape:
            yield leaf, *ranges[leaf.path]


def _is_image(leaf: Leaf) -> bool:
    sides = sum(side >= _LEAST_SIDE for side in leaf.shape)
    return sides >= 2 and (len(leaf.shape) > 2 or leaf.dtype == np.uint8 or leaf.size >= 256)


def _listed(names: list[str]) -> str:
    rest = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + rest


def check_constants(explored: Exploration) -> None:
    """Notes an observation that no step changes, and the elements of one that never changed."""
    context, still = explored.context, explored.driver.still_steps or 0
    if not _has_evidence(explored, "obs-constant"):
        return
    ranges = _observed(explored, explored.driver.seen)
    if still >= _ENOUGH_STEPS and any((low < high).any() for _, low, high in ranges):
        message = f"it never changed inside an episode, in {_evidence(explored)}"
        _note(explored, "obs-constant/episode", "observation", message)
    if not any(_constants(explored, explored.driver.seen)):
        return
    # Long episodes mean few resets, and a goal that each reset draws may have come out the same.
    driver = context.driver(context.env)
    driver.seen = dict(explored.driver.seen)
    for seed in range(explored.runs, _ENOUGH_RESETS):
        if context.has_time(1):
            driver.finish(Trace(context.settings.seed + seed), ())
    for path, change in _constants(explored, driver.seen):
        _note(explored, "obs-constant", path, f"{change} in {_evidence(explored)}")


def _constants(explored: Exploration, ranges: dict[str, Range]) -> Iterator[tuple[str, str]]:
    for leaf, low, high in _observed(explored, ranges):
        is_free = leaf.low < leaf.high  # what the space pins to one value is meant to stay
        still = (low == high) & is_free
        is_all = bool(np.all(low == high))
        if not still.any() or (_is_image(leaf) and not is_all):
            continue
        if is_all and explored.context.subject.is_bandit:  # it has no context
            continue
        what = "it"
        if leaf.size > 1 and is_all:
            what = f"all {leaf.size:,} elements"
        elif leaf.size > 1:
            what = f"elements {_listed([str(index) for index in np.argwhere(still).tolist()])}"
        values = np.unique(low[still]).tolist()
        value = f" from {number(values[0])}" if len(values) == 1 else ""
        yield leaf.path, f"{what} never changed{value}"


def check_signal(explored: Exploration) -> None:
    """Notes a reward that gives an agent nothing to prefer."""
    seen = explored.statistics
    rewards, returns, lengths = (t.spread() for t in (seen.rewards, seen.returns, seen.lengths))
    if not _has_evidence(explored, "no-signal") or rewards is None or seen.returns_differ:
        return
    message, is_enough = "", False
    if rewards.low == rewards.high == 0:
        message = "the reward was 0 on every step"
        is_enough = seen.episodes >= _ENOUGH_WITHOUT_REWARD or explored.calls >= _AMPLE_BUDGET
    elif returns is not None and lengths is not None:
        if lengths.low < lengths.high:
            return  # under a discount, sooner and later are worth different amounts
        same = f", {number(returns.low)}" if returns.low == returns.high else ""
        message = f"every episode ended on step {lengths.low:g} with the same return{same}"
        is_enough = seen.episodes >= _ENOUGH_EQUAL_RETURNS
    may_be_inverted = lengths is not None and lengths.high == 1 and explored.driver.has_seen_mask
    if is_enough:
        kind = "no-signal/mask" if may_be_inverted else "no-signal"
        _note(explored, kind, "reward", f"{message}, in {_evidence(explored)}")
    else:
        reason = f"{count(seen.episodes, 'episode')} ended, which is too few"
        explored.context.skip(["no-signal"], reason)


def check_scale(explored: Exploration) -> None:
    """Notes very large or small values. Only random play counts, and not repeated actions."""
    if not _has_evidence(explored, "scale"):
        return
    for leaf, low, high in _observed(explored, explored.seen_at_random):
        if leaf.kind != "number":
            continue
        size = np.fmax(np.abs(low.astype(np.float64)), np.abs(high.astype(np.float64)))
        varies = low != high
        is_tiny = (size > _TINY[0]) & (size < _TINY[1]) & (not _is_image(leaf))
        if size.max() > _LARGE:
            index, word = first_index(size == size.max()), "reach"
        elif (small := varies & (is_tiny | (size.max() < _SMALL))).any():
            index, word = first_index(small), "stay within"
        else:
            continue
        message = f"values {word} {size[index]:.3g}{at_index(index)}, in {_evidence(explored)}"
        _note(explored, "scale", leaf.path, message)
    if rewards := explored.rewards_at_random:
        most = max(-rewards.low, rewards.high)
        if most > _LARGE or 0 < most < _SMALL:
            word = "reach" if most > _LARGE else "stay within"
            message = f"rewards {word} {most:.3g}, in {_evidence(explored)}"
            _note(explored, "scale/reward", "reward", message, factor=f"{1 / most:.0e}")


def check_channels(explored: Exploration) -> None:
    """Notes an image whose channels come first."""
    for leaf in nest.leaves(explored.context.subject.observation_leaves):
        is_image = len(leaf.shape) == 3 and leaf.kind != "character"
        if is_image and starts_with_channels(*leaf.shape) and min(leaf.shape[1:]) >= _LEAST_SIDE:
            channels, height, width = leaf.shape
            message = (
                f"its shape {leaf.shape} looks like (channels, height, width), and the stock "
                f"networks would read it as {channels} by {height} pixels with {width} channels"
            )
            _note(
                explored, "obs-channels-first", leaf.path, message, shape=(height, width, channels)
            )


def check_actions(explored: Exploration) -> None:
    """Notes the elements of the action that change nothing.

    One that matters shows it within a few steps, so a sound env costs little.
    """
    context, elements = explored.context, explored.driver.space.elements()
    if not elements or not _has_evidence(explored, "action-ignored"):
        return
    probe = _Probe(explored)
    if not probe.repeats():
        context.skip(["action-ignored"], "it compares replays, and the episodes do not repeat")
        return
    leaves: list[Leaf] = nest.leaves(context.subject.actions.structure)

    def add(path: str, what: str, evidence: tuple[int, int]) -> None:
        message = (
            f"changing {what} never changed an observation, a reward or an ending, in "
            f"{count(evidence[0], 'replay')} that differed only there, on "
            f"{count(evidence[1], 'step')}"
        )
        _note(explored, "action-ignored", path, message)

    if evidence := probe.without_effect(elements):
        add(leaves[0].path if len(leaves) == 1 else "action", "the action", evidence)
    elif len(elements) > 1:
        stride = -(-len(elements) // _MOST_PROBED)
        dead = {e: found for e in elements[::stride] if (found := probe.without_effect([e]))}
        for which, group in itertools.groupby(dead, key=lambda element: element[0]):
            own, leaf = list(group), leaves[which]
            names = _listed([str(list(index)) for _, index in own])
            what = f"element{'s' * (len(own) > 1)} {names}" if leaf.shape else "it"
            add(leaf.path, what, min(dead[element] for element in own))
    if probe.is_undecided:
        context.skip(("action-ignored",), "too few steps could be replayed with other actions")


class _Probe:
    """Replays the random episodes with other values in some elements of the action."""

    def __init__(self, explored: Exploration) -> None:
        self._context = context = explored.context
        self._driver = context.driver(context.env)
        self._traces = [trace for trace in explored.random_traces if trace.step]
        self._has_mask = explored.driver.has_seen_mask
        self._has_endings = bool(explored.statistics.episodes)
        self._left = explored.calls // 5  # for all the elements together
        self.is_undecided = False

    def repeats(self) -> bool:
        """Whether the same actions give the same results. If not, a change proves nothing."""
        return all(
            self._play(t, self._driver.random_actions(t.seed, min(t.step, _ENOUGH_STEPS)))
            is not None
            for t in self._traces[:3]
        )

    def without_effect(self, elements: list[Element]) -> tuple[int, int] | None:
        """Counts the replays and changed steps in which these elements had no effect.

        It gives None if they did have one, or if too few steps could be changed.
        """
        budget = max(self._left // 2, 3 * _ENOUGH_STEPS)
        # Few episodes are each replayed in all three ways, and many in one way each.
        traces = self._traces if len(self._traces) >= 3 else self._traces * 3
        replays = changed = spent = 0
        for way, trace in enumerate(traces):
            if (spent >= budget and way >= 3) or not self._context.has_time(1):
                break
            steps = min(trace.step, budget if way == 0 else budget // 4)
            if way < 3 and self._has_endings:  # a reward may be paid only at the end
                steps = trace.step
            actions = itertools.islice(self._driver.space.varied(trace.seed, elements, way), steps)
            if (taken := self._play(trace, actions)) is None:
                return None
            usual = self._driver.random_actions(trace.seed, len(taken))
            if self._has_mask:  # which may have turned two actions into the same one
                before = self._play(trace, usual) or taken
            else:
                before = [checksum(self._driver.subject.decode(arrays)) for arrays in usual]
            changed += sum(a != b for a, b in zip(before, taken, strict=False))
            replays, spent = replays + 1, spent + len(taken) * (1 + self._has_mask)
        self._left -= spent
        self.is_undecided |= changed < _ENOUGH_STEPS
        return (replays, changed) if changed >= _ENOUGH_STEPS else None

    def _play(self, trace: Trace, actions: Iterator[Any]) -> list[int] | None:
        """A checksum of each action that the env got, or None if the results are not `trace`'s."""
        again, taken = Trace(trace.seed, trace.episode), []
        seed_globals(trace.seed)
        for difference in self._driver.compare(trace, again, actions):
            if difference:
                return None
            if not self._context.has_time(1):
                break
            taken += [checksum(again.latest_action)] * bool(again.step)
        return None if again.is_broken else taken
