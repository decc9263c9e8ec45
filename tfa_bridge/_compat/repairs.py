"""The table of repairs, which `patch`, the doctor and docs/install.md share. No TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from . import mends, missing, suites, wrapt_switch
from .mends import Replacement
from .versions import release


@dataclass(frozen=True, eq=False)
class Repair:
    """One fault, and the changes that mend it.

    A change is (module in `package`, attribute name that may be dotted, replacement), or a context
    manager that holds while the repair is applied.
    """

    fault: str
    changes: Callable[[], Iterable[Replacement | AbstractContextManager[None]]]
    is_needed: Callable[[], bool] = lambda: True
    package: str = "tf_agents"
    option: str | None = None  # the keyword of `patch` that asks for it, if it is not always on


def _since(distribution: str, *first: int) -> Callable[[], bool]:
    return lambda: release(distribution) >= first


def _old_gym_on(distribution: str, *first: int) -> Callable[[], bool]:
    return lambda: release("gym") > (0,) and release(distribution) >= first


CATEGORICAL_PROJECTION = Repair(
    "On NumPy 2.4, PPO and REINFORCE cannot be built for discrete actions.",
    mends.categorical_projection,
    _since("numpy", 2, 4),
)
# Not in the table: it would change what existing programs learn, so only `adapt` asks for it.
NORMALIZER = Repair(
    "PPO's normaliser casts its result back to an integer leaf's dtype.", mends.normalizer
)

REPAIRS = (
    Repair(
        "The samplers fail on per-element bounds, at a dtype's limits, on int8, int16 and uint16, "
        "and under a seed in `tf.function`. On NumPy 2, no network builds on uint8 images.",
        mends.samplers,
    ),
    CATEGORICAL_PROJECTION,
    Repair(
        "On NumPy 2.4, `ActionDiscretizeWrapper` and the bandits' ranking env cannot step.",
        mends.reshape,
        _since("numpy", 2, 4),
    ),
    Repair(
        "On NumPy 2, `TFRecordObserver` fails on every dtype but float32 and int64.",
        mends.example_encoding,
        _since("numpy", 2),
    ),
    Repair(
        "Summaries refuse an int32 `train_step_counter`. A current TensorFlow refuses it even with "
        "no summary writer, so no agent trains.",
        mends.summary_steps,
        package="tensorflow",
    ),
    Repair(
        "On TensorFlow 2.15 with a newer typing-extensions, `PolicySaver` and recurrent agents "
        "fail if TensorFlow was imported before tfa_bridge.",
        mends.protocol_checks,
        wrapt_switch.is_too_late,
    ),
    Repair(
        "On NumPy 2, Gym's Acrobot cannot step.",
        mends.acrobot,
        _old_gym_on("numpy", 2),
        package="gym",
    ),
    Repair(
        "On NumPy 2, Gym's Pendulum cannot draw after a step.",
        mends.pendulum_frames,
        _old_gym_on("numpy", 2),
        package="gym",
    ),
    Repair(
        "On NumPy 1.24, Gym's `PixelObservationWrapper` refuses frames of floats, and until NumPy "
        "2 Gym's CliffWalking cannot be made.",
        mends.builtin_aliases,
        _old_gym_on("numpy", 1, 24),
        package="gym",
    ),
    Repair(
        "On NumPy 1.25, Gym's envs and spaces cannot be copied or sent to another process.",
        lambda: [mends.legacy_pickling()],
        _old_gym_on("numpy", 1, 25),
    ),
    Repair(
        "Importing Reverb, PyBullet, ale-py or OpenCV where it is missing does not say what to do.",
        lambda: [missing.cures_in_import_errors()],
    ),
    Repair("The suites load only the envs of gym 0.23.", suites.replace_suites, option="suites"),
    Repair(
        "PPO and REINFORCE treat a time-out as a death, and n-step windows run on past one.",
        mends.truncation,
        option="truncation",
    ),
)
