"""Every code, and the rule that finds it. A new check is a module here and a row in `RULES`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from ..._compat.loading import require_tf_agents
from ..running.context import Context
from ..running.exploration import Exploration
from ..running.faults import Fault
from ..running.rollouts import StepRule
from .endings import check_endings
from .frames import check_rendering
from .learning import check_actions, check_channels, check_constants, check_scale, check_signal
from .masks import check_first_masks
from .memory import check_memory
from .observations import AliasRule, ObservationRule, check_casts
from .repeatability import REPLAY_CODES, check_replays

IMPORT_SECONDS = 180.0
_OBS_FORM = ("obs-shape", "obs-dtype", "obs-structure")
_OBS_VALUES = ("obs-bounds", "obs-not-finite", "obs-lossy-cast")


class Stage(IntEnum):
    """When a rule's `check` runs. Within a stage, the order is the table's."""

    EXPLORE = 0  # it completes the exploration
    REVIEW = 1  # it reads what the exploration saw
    PROBE = 2  # it calls the env again; this and the next are left out if their codes are ignored
    LAST = 3  # after the reproducers have been shortened
    ADVICE = 4  # when the faults are known


class Rule(NamedTuple):
    """With neither `each_step` nor `check`, the codes come up in `running` as the env is called."""

    codes: tuple[str, ...]
    check: Callable[[Context, Exploration], None] | None = None
    stage: Stage = Stage.EXPLORE
    each_step: type[StepRule] | None = None


def _check_with_tf(context: Context, explored: Exploration) -> None:
    """Imports `tf_check`, and so TensorFlow, only when it is needed."""
    settings, options = context.settings, context.options
    if not settings.tf or options.guessed_paths:
        reason = "it needs max_size" if settings.tf else "TensorFlow was turned off"
        context.skip(("tf-failure",), reason)
        return

    env_options = replace(context.target.options, max_size=settings.max_size)

    def check() -> Fault | None:
        require_tf_agents()
        from .tf_check import check_with_tf

        return check_with_tf(context.subject, env_options, settings.seed)

    if fault := context.guard_slow("the TensorFlow check", check, IMPORT_SECONDS):
        context.add(fault)


# In the order in which reports list the codes.
RULES = (
    Rule(("space-invalid", "api-invalid")),
    Rule((*_OBS_FORM, *_OBS_VALUES), check_casts, each_step=ObservationRule),
    Rule(("obs-aliased",), each_step=AliasRule),
    Rule(("action-mutated", "reward-invalid", "flag-invalid", "info-invalid")),
    Rule(REPLAY_CODES, check_replays, Stage.PROBE),
    Rule(("never-ends", "time-limit"), check_endings, Stage.REVIEW),
    Rule(("crash", "hang")),
    Rule(("memory-growth",), check_memory, Stage.PROBE),
    Rule(("mask-invalid",), check_first_masks),
    Rule(("render-invalid",), check_rendering, Stage.PROBE),
    Rule(("tf-failure",), _check_with_tf, Stage.LAST),
    Rule(("obs-constant",), check_constants, Stage.ADVICE),
    Rule(("action-ignored",), check_actions, Stage.ADVICE),
    Rule(("no-signal",), check_signal, Stage.ADVICE),
    Rule(("scale",), check_scale, Stage.ADVICE),
    Rule(("obs-channels-first",), check_channels, Stage.ADVICE),
)
CODES = tuple(code for rule in RULES for code in rule.codes)
ADVICE = tuple(code for rule in RULES if rule.stage is Stage.ADVICE for code in rule.codes)
STEP_RULES = tuple(rule.each_step for rule in RULES if rule.each_step)
