"""The table of repairs, which `patch`, the doctor and docs/install.md share. No TensorFlow."""

from __future__ import annotations

from collections.abc import Callable

from .._install import wrapt_switch
from .._install.versions import release
from . import late_keras, pools, reverb_alias, suites
from .changes import Repair, changes_in
from .imports import InstallHints, import_hook


def _since(distribution: str, *first: int) -> Callable[[], bool]:
    return lambda: release(distribution) >= first


def _old_gym_on(distribution: str, *first: int) -> Callable[[], bool]:
    return lambda: release("gym") > (0,) and release(distribution) >= first


CATEGORICAL_PROJECTION = Repair(
    "On NumPy 2.4, PPO and REINFORCE cannot be built for discrete actions.",
    changes_in("fixes.categorical_projection"),
    _since("numpy", 2, 4),
)
NORMALIZER = Repair(
    "PPO's normaliser casts its result back to an integer leaf's dtype, which ruins the pixels and "
    "masks of an adapted env.",
    changes_in("fixes.normalizer"),
)
IDLE_LANES = Repair(
    "Stock metrics count an episode for each idle step of a PettingZoo game. A game's env applies "
    "this repair when a program starts to drive it.",
    changes_in("idle_lanes.changes"),
    option=None,
)

REPAIRS = (
    Repair(
        "If TensorFlow was imported before tfa_bridge, `tf.keras` is Keras 3.",
        lambda: [late_keras.keras_2()],
        late_keras.is_needed,
    ),
    Repair(
        "A network refuses a Keras 3 layer, or leaves it untrained, and does not say what to do.",
        late_keras.layer_guards,
        late_keras.can_mix,
    ),
    Repair(
        "The samplers fail on per-element bounds, at a dtype's limits, on int8, int16 and uint16, "
        "and under a seed in `tf.function`. On NumPy 2, no network builds on uint8 images.",
        changes_in("fixes.samplers"),
    ),
    CATEGORICAL_PROJECTION,
    NORMALIZER,
    IDLE_LANES,
    Repair(
        "An n-step transition has NaN in its unused fields, so "
        "`tf.debugging.enable_check_numerics()` stops DQN's first step.",
        changes_in("fixes.n_step_filler"),
    ),
    Repair(
        "On NumPy 2.4, `ActionDiscretizeWrapper` and the bandits' ranking env cannot step.",
        changes_in("fixes.reshape"),
        _since("numpy", 2, 4),
    ),
    Repair(
        "On NumPy 2, `TFRecordObserver` fails on every dtype but float32 and int64.",
        changes_in("fixes.example_encoding"),
        _since("numpy", 2),
    ),
    Repair(
        "Summaries refuse an int32 `train_step_counter`. A current TensorFlow refuses it even with "
        "no summary writer, so no agent trains.",
        changes_in("fixes.summary_steps"),
        package="tensorflow",
    ),
    Repair(
        "On TensorFlow 2.15 with a newer typing-extensions, `PolicySaver` and recurrent agents "
        "fail if TensorFlow was imported before tfa_bridge.",
        changes_in("fixes.protocol_checks"),
        wrapt_switch.is_too_late,
    ),
    Repair(
        "On NumPy 2, Gym's Acrobot cannot step.",
        changes_in("fixes.acrobot"),
        _old_gym_on("numpy", 2),
        package="gym",
    ),
    Repair(
        "On NumPy 2, Gym's Pendulum cannot draw after a step.",
        changes_in("fixes.pendulum_frames"),
        _old_gym_on("numpy", 2),
        package="gym",
    ),
    Repair(
        "On NumPy 1.24, Gym's `PixelObservationWrapper` refuses frames of floats, and until NumPy "
        "2 Gym's CliffWalking cannot be made.",
        changes_in("fixes.builtin_aliases"),
        _old_gym_on("numpy", 1, 24),
        package="gym",
    ),
    Repair(
        "On NumPy 1.25, Gym's envs and spaces cannot be copied or sent to another process.",
        changes_in("fixes.legacy_pickling"),
        _old_gym_on("numpy", 1, 25),
    ),
    Repair(
        "Importing Reverb, PyBullet, ale-py or OpenCV where it is missing does not say what to do.",
        lambda: [import_hook(InstallHints(), first=False)],
        is_early=True,
    ),
    Repair(
        "AutoGraph and TensorFlow warn about TF-Agents' own code.",
        changes_in("false_alarms.changes"),
    ),
    Repair(
        'A stock batch that is left open prints "Exception ignored" as Python exits.',
        pools.closed_pools,
    ),
    Repair(
        "The Reverb observers do not take a batch of lanes.", changes_in("replay_lanes.changes")
    ),
    Repair(
        "`PyUniformReplayBuffer` refuses an agent's specs, a Python driver's steps and a batch of "
        "lanes, and the Learner refuses its dataset.",
        changes_in("replay_py_buffer.changes"),
    ),
    Repair("The suites load only the envs of gym 0.23.", suites.replace_suites, option="suites"),
    Repair(
        "`ParallelPyEnvironment` refuses to start unless the program goes through `handle_main`.",
        lambda: [("system.default.multiprocessing_core", "initialized", lambda: True)],
        option="suites",
    ),
    Repair(
        "Reverb has builds only for Linux with Python 3.11 or older.",
        lambda: [reverb_alias.embedded_reverb()],
        option="embedded",
        is_early=True,
    ),
    Repair(
        "`ReverbReplayBuffer` builds each batch item by item, and the observers build each window "
        "array by array.",
        changes_in("replay_embedded.changes"),
        option="embedded",
    ),
    Repair(
        "PPO and REINFORCE treat a time-out as a termination, n-step windows run on past one, and "
        "most agents learn from the idle lanes of a game.",
        changes_in("truncation.truncation_repairs"),
        option="truncation",
    ),
)


def notes() -> list[str]:
    """Returns the doctor's lines on what `import reverb` gives, and on the repairs needed here."""
    store = (
        "Reverb itself. With --replay embedded or --fast, it gives the embedded store."
        if reverb_alias.is_real_installed()
        else "the embedded store, since Reverb is not installed."
    )
    return [
        f"note: under `tfa-bridge run`, `import reverb` gives {store}",
        "note: tfa_bridge repairs these faults of this install:",
        *(f"  - {row.fault}" for row in REPAIRS if row.option == "repairs" and row.is_needed()),
    ]
