"""Sources, stateful wrappers, limits, masks, info keys, errors and state, all at once."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from tfa_bridge import load_batch, wrap_env

from support.oracle import Expected, Game, Tally, Trouble, allowed

LANES = st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=3)
EVENTS = st.sampled_from(
    [*["step"] * 12, "reset", "refused", "error", "interrupt", "failed reset", "save", "restore"]
)


def build(source, makers, tally, options):
    if source in ("single", "batch"):
        options["gym_env_wrappers"] = [Tally] * tally
        remaining = iter(makers)
        if source == "single":
            return wrap_env(makers[0](), **options)
        return load_batch(lambda: next(remaining)(), len(makers), **options)
    lanes = [lambda make=make: Tally(make()) if tally else make() for make in makers]
    vector = SyncVectorEnv(lanes, copy=False, autoreset_mode=source)
    return wrap_env(
        gymnasium.wrappers.vector.DictInfoToList(vector) if tally else vector, **options
    )


@pytest.mark.parametrize("source", ["single", "batch", *AutoresetMode])
@settings(max_examples=120)
@given(
    lanes=LANES,
    limit=st.integers(0, 5),
    mask_place=st.sampled_from(["observation", "info", "info_keys"]),
    tally=st.booleans(),
    level=st.integers(0, 1),
    events=st.lists(EVENTS, min_size=15, max_size=40),
    rng=st.randoms(use_true_random=False),
)
def test_every_time_step_is_the_oracles(
    source, lanes, limit, mask_place, tally, level, events, rng
):
    is_single, armed = source == "single", []
    lanes = lanes[:1] if is_single else lanes

    def alarm():
        if armed:
            raise armed.pop()

    alarms = [None] * (len(lanes) - 1) + [alarm]  # the other lanes have moved by then
    makers = [
        lambda lane=lane, alarm=alarm: Game(*lane, mask_place, alarm)
        for lane, alarm in zip(lanes, alarms, strict=True)
    ]
    options = {"max_episode_steps": limit, "discount": 0.5}
    options["reset_options"] = {"level": level} if level else None
    if mask_place == "info_keys":
        options["info_keys"] = {"action_mask": None, "t": spaces.Discrete(9)}
    env = build(source, makers, tally, options)
    hears_limit = source in ("single", "batch")
    tally_limit = {"limit": limit, "tally": tally, "hears_limit": hears_limit}
    oracles = [Expected(*lane, discount=0.5, level=level, **tally_limit) for lane in lanes]
    kept, saved = [], None

    def actions():
        chosen = [
            rng.choice([np.nan, 99, 0]) if o.is_over else rng.choice(np.flatnonzero(allowed(o.t)))
            for o in oracles
        ]
        return chosen, chosen[0] if is_single else chosen

    def reset():
        kept.append((env.reset(), [oracle.reset() for oracle in oracles]))

    reset()
    for event in events:
        chosen, given_actions = actions()
        if event == "reset":
            reset()
        elif event == "refused" and not oracles[-1].is_over:
            with pytest.raises(ValueError, match="whole number"):
                env.step(0.5 if is_single else [*chosen[:-1], 0.5])
        elif event in ("error", "interrupt", "failed reset"):
            armed.append(KeyboardInterrupt if event == "interrupt" else Trouble)
            with pytest.raises(armed[0]):
                env.reset() if event == "failed reset" else env.step(given_actions)
            with pytest.raises(RuntimeError, match=r"reset\(\)"):
                env.step(given_actions)
            reset()
        elif event == "save" and is_single:
            saved = copy.deepcopy((env.get_state(), oracles))
        elif event == "restore" and saved:
            env.set_state(saved[0])
            oracles = pickle.loads(pickle.dumps(saved[1]))
        else:
            expected = [oracle.step(a) for oracle, a in zip(oracles, chosen, strict=True)]
            kept.append((env.step(given_actions), expected))

    for time_step, expected in kept:  # only now, so that a reused buffer would show
        observation = time_step.observation
        core = observation.get("observation", observation)["core"]
        masks = observation.get("action_mask")
        for lane, (*signals, expected_core, expected_mask) in enumerate(expected):
            row = ... if is_single else lane
            assert [part[row] for part in time_step[:3]] == signals
            assert core[row].tolist() == expected_core
            assert masks is None or masks[row].tolist() == expected_mask
            assert "t" not in observation or observation["t"][row] == expected_core[0]
