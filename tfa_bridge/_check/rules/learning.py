"""Whether an env that works can also be learnt. All of these are notes, and give their evidence."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._sources.global_random import seed_globals
from ..._spaces import nest
from ..._spaces.errors import at_index, first_index
from ..._spaces.leaf import Leaf
from ..._spaces.masks import MASK_KEY
from ..report.words import count, number
from ..running.checksums import checksum
from ..running.context import Context
from ..running.exploration import Exploration
from ..running.faults import Fault
from ..running.plans import Element
from ..running.rollouts import Ranges, Trace
from .repeatability import REPLAY_CODES

# Errors that leave the play, and what was seen of it, as the task means them to be.
_HARMLESS = ("obs-bounds", "obs-dtype", "obs-aliased", "tf-failure")
_ENOUGH_RESETS = 30
_AMPLE_BUDGET = 5000
_ENOUGH_STEPS = 100
_ENOUGH_UNPAID = 10  # episodes
_ENOUGH_ALIKE = 30  # where rewards are paid, a rare success is likelier to be out there
_MOST_PROBED = 64  # elements of the action
_MOST_LISTED = 8
_LARGE, _SMALL = 1000.0, 1e-3
_TINY = 1e-12, 1e-5  # for one element among others; below that it is rounding noise
_MOST_CHANNELS = 4
_LEAST_SIDE = 5


def _note(code: str, path: str, message: str, hint: str) -> Fault:
    return Fault(code, "note", path, message, hint)


def _spoils_evidence(fault: Fault, code: str) -> bool:
    if fault.code in REPLAY_CODES:
        return code == "action-ignored" and fault.severity == "error"  # it compares replays
    if fault.code == "memory-growth":
        return True  # further play would feed the leak
    return fault.severity == "error" and fault.code not in _HARMLESS


def _has_grounds(context: Context, explored: Exploration, code: str) -> bool:
    """Whether the play so far says enough about the task. If not, `code` is skipped."""
    faults = [entry.fault for entry in context.collector.entries.values()]
    faults = [fault for fault in faults if fault.code not in context.collector.advice]
    is_brief = context.settings.steps < _AMPLE_BUDGET
    reason = None
    if explored.steps * np.prod(explored.driver.subject.outer) < _ENOUGH_STEPS and (
        explored.endings.count < _ENOUGH_ALIKE
    ):
        reason = "too few steps were played"
    elif code in context.settings.fail_on:
        pass  # a job that depends on it must not pass because it was left out
    elif any(_spoils_evidence(fault, code) for fault in faults):
        reason = "it needs an env that works: mend or ignore the faults first"
    elif is_brief and (faults or not explored.endings.count):
        case = "other findings" if faults else "no episode end"
        reason = f"with {case}, it needs a budget of {_AMPLE_BUDGET:,} steps"
    if reason:
        context.skip((code,), reason)
    return reason is None


def _evidence(explored: Exploration) -> str:
    steps = explored.steps * int(np.prod(explored.driver.subject.outer))
    return f"{count(steps, 'step')} and {count(explored.endings.count, 'episode')}"


def _observed(context: Context, ranges: Ranges) -> Iterator[tuple[Leaf, np.ndarray, np.ndarray]]:
    """The leaves that feed a network, each with the least and greatest value of every element."""
    for leaf in nest.leaves(context.subject.observation_leaves):
        is_input = leaf.kind != "character" and not leaf.path.endswith(MASK_KEY)
        if is_input and leaf.path in ranges and ranges[leaf.path][0].shape == leaf.shape:
            yield leaf, *ranges[leaf.path]


def _is_image(leaf: Leaf) -> bool:
    sides = sum(side >= _LEAST_SIDE for side in leaf.shape)
    return sides >= 2 and (len(leaf.shape) > 2 or leaf.dtype == np.uint8 or leaf.size >= 256)


def _listed(names: list[str]) -> str:
    rest = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + rest


def check_constants(context: Context, explored: Exploration) -> None:
    if not _has_grounds(context, explored, "obs-constant"):
        return
    if not any(_constants(context, explored.driver.seen)):
        return
    # Long episodes mean few resets, and a goal that each reset draws may have come out the same.
    driver = context.driver(context.env)
    driver.seen = dict(explored.driver.seen)
    for seed in range(explored.runs, _ENOUGH_RESETS):
        if context.has_time(1):
            driver.finish(Trace(context.settings.seed + seed), ())
    for path, change in _constants(context, driver.seen):
        hint = (
            "Look for a value that is never written, or is written to the wrong index; drop what "
            "is unused. If only skilled play changes it, all is well."
        )
        context.add(_note("obs-constant", path, f"{change} in {_evidence(explored)}", hint))


def _constants(context: Context, ranges: Ranges) -> Iterator[tuple[str, str]]:
    for leaf, low, high in _observed(context, ranges):
        is_free = leaf.low < leaf.high  # what the space pins to one value is meant to stay
        still = (low == high) & is_free
        is_all = bool(np.all(low == high))
        if not still.any() or (_is_image(leaf) and not is_all):
            continue
        if is_all and context.subject.is_bandit:  # it has no context
            continue
        what = "it"
        if leaf.size > 1 and is_all:
            what = f"all {leaf.size:,} elements"
        elif leaf.size > 1:
            what = f"elements {_listed([str(index) for index in np.argwhere(still).tolist()])}"
        values = np.unique(low[still]).tolist()
        value = f" from {number(values[0])}" if len(values) == 1 else ""
        yield leaf.path, f"{what} never changed{value}"


def check_signal(context: Context, explored: Exploration) -> None:
    if not _has_grounds(context, explored, "no-signal"):
        return
    scores, episodes = explored.scores, explored.endings.count
    rewards, returns, lengths = (
        t.spread() for t in (scores.rewards, scores.returns, scores.lengths)
    )
    if rewards is None or scores.returns_differ:
        return
    hint = (
        "Check that the reward is reached and depends on the actions. If it is only hard to reach, "
        "add shaping or an easier start, since an agent begins with random play too."
    )
    if rewards.low == rewards.high == 0:
        message = f"the reward was 0 on every step, in {_evidence(explored)}"
        is_enough = episodes >= _ENOUGH_UNPAID or explored.steps >= _AMPLE_BUDGET
    elif returns is None or lengths is None:
        message, is_enough = "", False
    elif lengths.low < lengths.high:
        return  # under a discount, sooner and later are worth different amounts
    else:
        same = f", {number(returns.low)}" if returns.low == returns.high else ""
        message = (
            f"every episode ended on step {lengths.low:g} with the same return{same}, in "
            f"{_evidence(explored)}"
        )
        is_enough = episodes >= _ENOUGH_ALIKE
    if lengths is not None and lengths.high == 1 and explored.driver.has_seen_mask:
        hint = "See whether the action mask is inverted: 1 must mean that the action is allowed."
    if is_enough:
        context.add(_note("no-signal", "reward", message, hint))
    else:
        context.skip(("no-signal",), f"{count(episodes, 'episode')} ended, which is too few")


def check_scale(context: Context, explored: Exploration) -> None:
    """Judges random play alone, since a held action takes any counter far."""
    if not _has_grounds(context, explored, "scale"):
        return
    for leaf, low, high in _observed(context, explored.seen_at_random):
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
        hint = "Rescale them to about -1 to 1: the stock networks do not normalise their input."
        context.add(_note("scale", leaf.path, message, hint))
    if rewards := explored.rewards_at_random:
        most = max(-rewards.low, rewards.high)
        if most > _LARGE or 0 < most < _SMALL:
            word = "reach" if most > _LARGE else "stay within"
            message = f"rewards {word} {most:.3g}, in {_evidence(explored)}"
            hint = f"Multiply them by about {1 / most:.0e}, in the env or with reward_scale_factor."
            context.add(_note("scale", "reward", message, hint))


def check_channels(context: Context, explored: Exploration) -> None:
    for leaf in nest.leaves(context.subject.observation_leaves):
        if len(leaf.shape) != 3 or leaf.kind == "character":
            continue
        channels, height, width = leaf.shape
        is_stack = channels < height == width >= 16
        if min(height, width) >= _LEAST_SIDE and (channels <= _MOST_CHANNELS or is_stack):
            message = (
                f"its shape {leaf.shape} looks like (channels, height, width), and the stock "
                f"networks would read it as {channels} by {height} pixels with {width} channels"
            )
            hint = f"Return np.moveaxis(image, 0, -1), and declare {height, width, channels}."
            context.add(_note("obs-channels-first", leaf.path, message, hint))


def check_actions(context: Context, explored: Exploration) -> None:
    """An element that matters shows it within a few steps, so a sound env costs little."""
    space = explored.driver.space
    if not (elements := space.elements()) or not _has_grounds(context, explored, "action-ignored"):
        return
    probe = _Probe(context, explored)
    leaves: list[Leaf] = nest.leaves(context.subject.actions.structure)
    hint = (
        "Look for an action that step never reads, or overwrites; take what is unused out of the "
        "space. If it matters only in states that random play does not reach, all is well."
    )

    def add(path: str, what: str, evidence: tuple[int, int]) -> None:
        message = (
            f"changing {what} never changed an observation, a reward or an ending, in "
            f"{count(evidence[0], 'replay')} that differed only there, on "
            f"{count(evidence[1], 'step')}"
        )
        context.add(_note("action-ignored", path, message, hint))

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

    def __init__(self, context: Context, explored: Exploration) -> None:
        self._context, self._driver = context, context.driver(context.env)
        self._traces = [trace for trace in explored.random_traces if trace.step]
        self._has_mask = explored.driver.has_seen_mask
        self._has_endings = bool(explored.endings.count)
        self._left = explored.steps // 5  # for all the elements together
        self.is_undecided = False

    def without_effect(self, elements: list[Element]) -> tuple[int, int] | None:
        """The replays and the changed steps that showed no effect; None if one did show it."""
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
        width = len(self._driver.columns)
        seed_globals(trace.seed)
        for _ in self._driver.play(again, actions, judge=False):
            expected = trace.checksums[again.step * width : (again.step + 1) * width]
            if len(expected) < width or not self._context.has_time(1):
                break
            if again.checksums[-width:] != expected:
                return None
            taken += [checksum(again.latest_action)] * bool(again.step)
        return None if again.is_broken else taken
