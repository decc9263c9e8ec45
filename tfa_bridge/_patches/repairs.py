"""The table of repairs, which `patch`, the doctor and docs/install.md share. No TensorFlow."""

from __future__ import annotations

from collections.abc import Callable

from .._install import keras_switch, quiet, wrapt_switch
from .._install.versions import release
from . import late_keras, pools, reverb_alias, state, suites
from .changes import Repair, changes_in
from .imports import InstallHints, import_hook


def _since(distribution: str, *first: int) -> Callable[[], bool]:
    return lambda: release(distribution) >= first


def _of_gym(fault: str, changes: str, module: str, *numpy: int) -> Repair:
    is_needed = _since("numpy", *numpy)
    return Repair(
        fault, changes_in(f"gym_fixes.{changes}"), is_needed, "gym", after=f"gym.{module}"
    )


LEARNERS = Repair(
    "PPO and REINFORCE treat a time-out as a termination, and n-step windows run on past one. "
    "PPO's GAE bootstraps a rollout's last step from the wrong observation. Most agents learn "
    "from the step after a time-out, and from the idle lanes of a game.",
    changes_in("truncation.truncation_repairs"),
    option="truncation",
)

REPAIRS = (
    Repair(
        "If TensorFlow was imported before tfa_bridge, `tf.keras` is Keras 3.",
        late_keras.keras_2,
        late_keras.is_needed,
        after=None,
    ),
    Repair(
        "A network leaves its Keras 3 layers untrained, or fails without saying what to do.",
        late_keras.layer_guards,
        keras_switch.keras_3_is_default,
    ),
    Repair(
        "The samplers fail on per-element bounds, at a dtype's limits, on int8, int16 and uint16, "
        "and under a seed in `tf.function`. Since NumPy 2, no network builds on uint8 images.",
        changes_in("samplers.changes"),
    ),
    Repair(
        "Since NumPy 2.4, PPO and REINFORCE cannot be built for discrete actions.",
        changes_in("fixes.categorical_projection"),
        _since("numpy", 2, 4),
    ),
    Repair(
        "PPO's normaliser casts its result back to an integer leaf's dtype, which ruins the pixels "
        "and masks of an adapted env.",
        changes_in("fixes.normalizer"),
    ),
    Repair(
        "A policy's checkpoint, and what `PolicySaver` writes, lack the statistics of "
        "`adapt(normalize=True)`.",
        changes_in("statistics.changes"),
    ),
    # Before LEARNERS, whose repair of a critic's loss must be given the agent itself.
    Repair(
        "TD3 and DDPG explore with the same noise in every lane. TD3's smoothed target action "
        "leaves its bounds. The two critics of TD3 and SAC are identical if one is a copy of a "
        "`Sequential`.",
        changes_in("actor_critics.changes"),
        option="truncation",
    ),
    LEARNERS,
    Repair(
        "Metrics count an episode for each idle step of a game.",
        changes_in("idle_lanes.changes"),
    ),
    Repair("Drivers do so too, and stop early.", changes_in("episode_drivers.changes")),
    Repair(
        "The env wrappers cannot be copied, and keep an attribute that is set on them from the "
        "bridge's env.",
        changes_in("stock_wrappers.changes"),
    ),
    Repair(
        "An n-step transition has NaN in its unused fields, so "
        "`tf.debugging.enable_check_numerics()` stops DQN's first step.",
        changes_in("fixes.n_step_filler"),
    ),
    Repair(
        "Since NumPy 2.4, `ActionDiscretizeWrapper` and the bandits' ranking env cannot step.",
        changes_in("fixes.reshape"),
        _since("numpy", 2, 4),
    ),
    Repair(
        "Since NumPy 2, `TFRecordObserver` fails on every dtype but float32 and int64.",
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
    _of_gym("Since NumPy 2, Gym's Acrobot cannot step.", "acrobot", "envs.classic_control", 2),
    _of_gym(
        "Since NumPy 2, Gym's Pendulum cannot draw after a step.",
        "pendulum_frames",
        "envs.classic_control",
        2,
    ),
    _of_gym(
        "Gym's CliffWalking uses `np.bool`, which NumPy 1.24 removed.",
        "cliff_walking",
        "envs.toy_text",
        1,
        24,
    ),
    _of_gym(
        "Since NumPy 1.24, Gym's `PixelObservationWrapper` refuses frames of floats.",
        "pixel_observation",
        "wrappers.pixel_observation",
        1,
        24,
    ),
    Repair(
        "Since NumPy 1.25, Gym's envs and spaces cannot be copied or sent to another process.",
        changes_in("fixes.legacy_pickling"),
        lambda: release("gym") > (0,) and release("numpy") >= (1, 25),
    ),
    Repair(
        "Importing Reverb, PyBullet, ale-py or OpenCV where it is missing does not say what to do.",
        lambda: [import_hook(InstallHints(), first=False)],
        after=None,
    ),
    Repair(
        "AutoGraph and TensorFlow warn about TF-Agents' own code.",
        quiet.without_false_alarms,
        option="is_called",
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
        after=None,
    ),
    Repair(
        "`ReverbReplayBuffer` builds each batch item by item, and the observers build each window "
        "array by array.",
        changes_in("replay_embedded.changes"),
        option="embedded",
    ),
)


def require_repairs(place: str) -> None:
    """Raises a RuntimeError if TF-Agents' agents would learn wrongly in this process."""
    if problem := late_keras.lasting_problem():
        raise RuntimeError(f"{place}: {problem}")
    if not state.is_wanted(LEARNERS):
        raise RuntimeError(
            f"{place}: expected TF-Agents' agents with their repairs, found them taken out by "
            "unpatch() or patch(truncation=False). Without them, an agent takes a time-out for a "
            "death. Call tfa_bridge.patch(truncation=True) first."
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
        *(f"  - {row.fault}" for row in REPAIRS if state.is_wanted(row) and row.is_needed()),
    ]
