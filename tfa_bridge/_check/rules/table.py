"""Every code, and the rule that finds it. A new check is a module here and a row in `RULES`."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from ..._install.loading import require_tf_agents
from ..._sources import Api
from ..running.driver import StepRule
from ..running.exploration import Exploration
from ..settings import IMPORT_SECONDS
from .endings import check_endings
from .frames import check_rendering
from .learning import check_actions, check_channels, check_constants, check_scale, check_signal
from .observations import AliasRule, ObservationRule
from .repeatability import REPLAY_CODES, check_replays
from .wrapping import check_wrapping

_OBS_FORM = ("obs-shape", "obs-dtype", "obs-structure")
_OBS_VALUES = ("obs-bounds", "obs-not-finite", "obs-lossy-cast")


class Stage(IntEnum):
    """When a rule's `check` runs. Within a stage, the order is the table's."""

    EXPLORE = 0  # it has no check of its own: its codes come up as the env is played
    REVIEW = 1  # it reads what the exploration saw
    PROBE = 2  # it calls the env again; this and the next are left out if their codes are ignored
    LAST = 3  # after the reproducers have been shortened
    ADVICE = 4  # when the faults are known


class Rule(NamedTuple):
    """Some codes, and the check that finds them after exploring, or the rule for each step."""

    codes: tuple[str, ...]
    check: Callable[[Exploration], None] | None = None
    stage: Stage = Stage.EXPLORE
    each_step: type[StepRule] | None = None
    api: Api | None = None  # the only one that it is for


def _check_with_tf(explored: Exploration) -> None:
    """Imports `tf_check`, and so TensorFlow, only when it is needed."""
    context = explored.context

    def check() -> None:
        require_tf_agents()
        from .tf_check import check_with_tf

        check_with_tf(context)

    if not context.settings.tf or context.options.guessed_paths:
        reason = "it needs max_size" if context.settings.tf else "TensorFlow was turned off"
        context.skip(["tf-failure"], reason)
    else:
        context.guard_slow("the TensorFlow check", check, IMPORT_SECONDS)


# In the order in which reports list the codes.
RULES = (
    Rule(("space-invalid", "api-invalid")),
    Rule((*_OBS_FORM, *_OBS_VALUES), each_step=ObservationRule),
    Rule(("obs-aliased",), each_step=AliasRule),
    Rule(("action-mutated", "reward-invalid", "flag-invalid", "info-invalid")),
    Rule(REPLAY_CODES, check_replays, Stage.PROBE),
    Rule(("never-ends", "time-limit"), check_endings, Stage.REVIEW),
    Rule(("crash", "hang")),
    Rule(("memory-growth",), Exploration.check_memory, Stage.PROBE),
    Rule(("mask-invalid",)),
    Rule(("turn-invalid",), api="pettingzoo_aec"),
    Rule(("render-invalid",), check_rendering, Stage.PROBE),
    Rule(("tf-failure",), _check_with_tf, Stage.LAST),
    Rule(("obs-constant",), check_constants, Stage.ADVICE),
    Rule(("action-ignored",), check_actions, Stage.ADVICE),
    Rule(("no-signal",), check_signal, Stage.ADVICE),
    Rule(("scale",), check_scale, Stage.ADVICE),
    Rule(("obs-channels-first",), check_channels, Stage.ADVICE),
    Rule((), check_wrapping, Stage.ADVICE),  # last, since wrapping may change the env
)
CODES = tuple(code for rule in RULES for code in rule.codes)
ADVICE = tuple(code for rule in RULES if rule.stage is Stage.ADVICE for code in rule.codes)
STEP_RULES = tuple(rule.each_step for rule in RULES if rule.each_step)
