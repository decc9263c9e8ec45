"""Each hint, applied as it is written, mends an env of the API that it is for.

A case gives the slots of a faulty env, and those that its author then changes. `<<text>>` stands
for the code in the hint's backticks that holds that text, so a hint's code is really run.
"""

import re
from typing import NamedTuple

import gymnasium
import pytest

from tfa_bridge import spec_from_gym_space
from tfa_bridge._check import hints
from tfa_bridge._check.rules.table import ADVICE, CODES

from checking import check_with_tf, codes, quick
from support.advised import APIS, build

GYMNASIUM, GYM, PY, DM, GAME, VECTOR, VEC_ENV = APIS
SPECS, VECTORS, GYMS = (PY, DM), (VECTOR, VEC_ENV), (GYMNASIUM, GYM)


class Case(NamedTuple):
    kind: str
    api: str
    fault: dict
    mend: dict
    options: dict


CASES = []
LATE_START = "api-invalid:wrap_env"  # these vector envs cannot reset one lane alone


def case(kind, fault, mend=None, apis=APIS, but=(), **options):
    """With no `mend`, or for a slot that it sets to None, the author takes the fault out."""
    mend = dict.fromkeys(fault) if mend is None else mend
    if kind.partition("/")[0] in ADVICE:  # these need much play, and one API of each kind does
        apis = [api for api in apis if api in (GYMNASIUM, PY, GAME, VECTOR)]
    CASES.extend(Case(kind, api, fault, mend, options) for api in apis if api not in but)


def seeded(api, draw):
    """What the hints on seeding ask for, with the draw in the slot `draw`."""
    generator = "<<self._rng>>" if api in SPECS else "<<self.np_random>>"
    mend = {draw: f"self.coin = {generator}.random()"}
    if api in (GYMNASIUM, VECTOR):
        return {**mend, "seeding": "<<super()>>"}
    if api == GAME:
        return {**mend, "init": "<<default_rng()>>", "seeding": "<<if seed>>"}
    return {**mend, "method": "<<def seed>>", "init": "<<self.seed()>>"}


def takes_seed(api, body):
    """The slots that give an env the API's way to take a seed, and run `body` on it."""
    if api in (GYMNASIUM, VECTOR, GAME):
        return {"seeding": body}
    return {"method": f"def seed(self, seed=None):\n        {body}"}


COIN = {"reward": "self.x / 10 + self.coin"}
OWN_DICE = {
    "init": "self.dice = np.random.default_rng()",
    "start": "self.coin = self.dice.random()",
}
KEYED = {"space": "keyed({'pos': box((2,))})", "convert": "{'pos': value}"}
BOX_ACTION = {"actions": "box((2,), np.float32, -1, 1)"}

case("space-invalid", {"space": "(2,)"})
case("space-invalid/refused", {"space": "None"}, apis=(*GYMS, *VECTORS))
case("space-invalid/changed", {"start": "self.declare(box((2,), high=50), $actions)"})
case(
    "space-invalid/no-size",
    {
        "space": "gymnasium.spaces.Sequence(gymnasium.spaces.Discrete(3))",
        "observe": "(1,) * self.t",
    },
    {"max_size": {"observation": 5}},
    (*GYMS, GAME),
)

case("api-invalid", {"first": "return observations"}, {"first": "return observations, {}"}, [GAME])
case(
    "api-invalid",
    {"first": "return observation", "give": "return observation, reward", "end": "pass"},
    {"first": "<<restart>>", "give": "<<transition>>", "end": "<<termination>>"},
    [DM],
)
case("api-invalid/refused", {"list_agents": "pass"}, apis=[GAME])
case(
    "api-invalid/kept-agent",
    {"tweak": "if self.t == 2: terminations['b'] = True"},
    {"give": "<<self.agents>>; return observations, rewards, terminations, truncations, infos"},
    [GAME],
)
case("api-invalid/reset", {"first": "pass"}, {"first": "<<return>>"}, (*GYMS, PY))
case(
    "api-invalid/seed",
    {"signature": "def reset(self):"},
    {"signature": "<<def reset>>", "seeding": "<<super()>>"},
    [GYMNASIUM],
)
case("api-invalid/step", {"give": "return 1, 2, 3"}, {"give": "<<return>>"}, but=(DM, GAME))
case(
    "api-invalid/discount",
    {"give": "return ts.transition(observation, reward, 2.0)"},
    {"give": "return <<discount=>>"},
    [PY],
)
case(
    "api-invalid/discount",
    {"give": "return dm_env.transition(reward, observation, 1.5)"},
    {"give": "return <<discount=>>"},
    [DM],
)
case("api-invalid/early-first", {"end": "return self._reset()"}, {"end": "<<return>>"}, [PY])
case("api-invalid/no-first", {"base_init": "super().__init__()"}, {"base_init": "<<super>>"}, [PY])
SAME_STEP = {"metadata": "{'autoreset_mode': 'SameStep'}"}
RESETS = "return self.reset()[0] if self.is_over else observations, rewards, terminated, truncated"
RESETS_AT_ONCE = {"give": f"{RESETS}, infos", "reward": "1.0"}
case(
    "api-invalid/autoreset",
    RESETS_AT_ONCE,
    {"init": "self.<<metadata>> = 'SameStep'"}
    | {"tweak": "if self.t == 5: <<final_obs>> = observations"},
    [VECTOR],
)
case("api-invalid/final-obs", SAME_STEP, {"init": "self.<<metadata>> = 'NextStep'"}, [VECTOR])
for form in ({}, KEYED):
    case(
        "api-invalid/final-obs",
        SAME_STEP | RESETS_AT_ONCE | form,
        {"give": f"<<final_obs>>; {RESETS}, infos"},
        [VECTOR],
    )
case(
    "api-invalid/autoreset",
    {"move": "self.x += action - 1; self.t %= 6", "end": "dones[i] = i == 0; infos[1] = {}"}
    | {"tweak": "if self.t == 6: observations = self.reset(); self.t = 0"},
    apis=[VEC_ENV],
    steps=600,
)
case("api-invalid/final-observation", {"final": "pass"}, {"final": "<<infos>>"}, [VEC_ENV])

case("obs-shape", {"space": "box((3,))"})
case("obs-dtype", {"observe": "lift(np.array(['a', 'b']))"})
case("obs-dtype/cast", {"convert": "value.astype(float)"}, {"convert": "<<np.asarray>>"})
case(
    "obs-dtype/iterator", {"convert": "np.array(iter(value))"}, {"convert": "<<list>>"}, but=VECTORS
)
case("obs-structure", {**KEYED, "convert": "{'pos': value, 'more': value}"}, KEYED)
case("obs-structure/dict", {"convert": KEYED["convert"]}, {"space": KEYED["space"]})
case("obs-bounds", {"space": "box((2,), high=4)"})
case("obs-not-finite", {"convert": "value * np.float32('nan')"})
case("obs-lossy-cast", {"space": "box((2,), np.int32)", "convert": "value / 2"}, {"space": None})
case(
    "obs-lossy-cast/no-change",
    {"convert": "50 + value.astype(float) * 1e-8"},
    {"space": "box((2,), np.float64)"},
)
STATE = {"init": "self.state = lift(np.zeros(2, np.float32))"}
case(
    "obs-aliased",
    {**STATE, "convert": "np.copyto(self.state, value) or self.state"},
    {"convert": "np.copyto(self.state, value) or <<copy>>"},
)
case(
    "action-mutated",
    {**BOX_ACTION, "move": "action *= 0.5; self.x += float(action.sum())"},
    {"copy": "action = <<copy>>"},
)

case("reward-invalid", {"reward": "np.ones(3)"})
case("reward-invalid/not-finite", {"reward": "float('inf')"})
case(
    "reward-invalid/extra-axis",
    {"reward": "np.array([self.x])"},
    {"tweak": "<<reward>>"},
    but=[PY],
)
case(
    "reward-invalid/dtype",
    {"give": "return ts.transition(observation, 0)._replace(reward=reward)"},
    {"give": "return <<ts.>>"},
    [PY],
)
case("reward-invalid/extra-axis", {"method": "def reward_spec(self): return box((1,))"}, apis=[PY])
case("flag-invalid", {"flag": "0"}, {"flag": "bool(0)"}, (*GYMS, GAME))
case("flag-invalid", {"flag": "7"}, apis=VECTORS)
case("info-invalid", {"info": "None"}, {"tweak": "<<info>>"}, but=(*SPECS, VEC_ENV))
case("info-invalid", {"info": "None", "horizon": "2"}, {"tweak": "<<info>>"}, [VEC_ENV])

for api in APIS:
    draws = {**COIN, "start": "self.coin = np.random.random()"}
    idle = (
        {} if api == GYM else takes_seed(api, "pass")
    )  # in old Gym, even one that takes no seed is reported
    case("not-deterministic", draws | idle, seeded(api, "start"), [api])
    case(
        "not-deterministic/constructor",
        {**COIN, **takes_seed(api, "pass"), "init": "self.coin = np.random.random()"},
        {"init": None, **seeded(api, "start")},
        [api],
    )
    case(
        "state-shared/generator",
        draws
        | takes_seed(api, "if seed is not None: np.random.seed(seed)")
        | {"move": "self.coin = np.random.random()"},
        {"start": None, **seeded(api, "move")},
        [api],
    )
    clock = {**COIN, **takes_seed(api, "pass"), "start": "self.coin = time.time_ns() % 9973 / 1e4"}
    case("not-deterministic/unknown", clock, {"start": None}, [api])
    leak = {**COIN, **takes_seed(api, "pass"), "move": "self.coin += 0.125"}
    case("state-leak", leak, {"start": "self.coin = 0"}, [api])
for api in (*GYMS, *SPECS):
    dice = "self.dice = np.random.default_rng(seed)"
    case(
        "not-deterministic/seed-zero",
        COIN | OWN_DICE | takes_seed(api, f"if seed: {dice}"),
        takes_seed(api, f"<<is not None>> {dice}"),
        [api],
    )
    case(
        "not-deterministic/one-seed",
        COIN | OWN_DICE | takes_seed(api, f"if seed != 100_003: {dice}"),
        takes_seed(api, dice),
        [api],
        seed=1,
    )
case(
    "state-shared",
    {"start": "self.kept[0] = 0", "move": "self.kept[0] += 1", "reward": "self.kept[0] / 10"},
    {"init": "self.kept = [0]"},
)
case(
    "state-shared/factory",
    {"target": "lambda env=Env(): env"},
)

case("never-ends", {"end": "pass", "space": "box((2,), low=-1e4, high=1e4)"}, {"end": "<<runcat>>"})
case("time-limit/terminated", {"end": "$death"}, {"end": "<<runcat>>"})
case(
    "time-limit/stacked",
    {"target": "lambda: gymnasium.wrappers.TimeLimit(gymnasium.make('CartPole-v1'), 9)"},
    {"target": "lambda id='CartPole-v1', N=9: <<make>>"},
    [GYMNASIUM],
)
case(
    "time-limit/stacked",
    {"target": "lambda: gym.wrappers.TimeLimit(gym.make('CartPole-v1'), 9)"},
    {"target": "lambda id='CartPole-v1': gym.wrappers.TimeLimit(<<make>>, 9)"},
    [GYM],
)
case(
    "time-limit/stacked",
    {"target": "lambda: wrappers.TimeLimit(wrappers.TimeLimit(Env(), 3), 4)"},
    {"target": "lambda: wrappers.TimeLimit(Env(), 3)"},
    [PY],
)
for api, library in ((GYMNASIUM, "gymnasium.wrappers"), (GYM, "gym.wrappers"), (PY, "wrappers")):
    case("time-limit/truncated", {"target": f"lambda: {library}.TimeLimit(Env(), 99)"}, apis=[api])

case("crash", {"start": "1 / 0"})
case("crash/step", {"move": "self.x += (0, 1)[action]"})
case("crash/space", {"read_space": "self.later"}, {"init": "self.later = $space"}, (*SPECS, GAME))
RENAMED = {"target": "Env; Env._step = Env.step; del Env.step"}
case("crash/undefined", RENAMED, apis=(*GYMS, GAME))
case("crash/exit", {"move": "sys.exit()"})
case("hang", {"move": "time.sleep(60)"}, step_timeout=0.2)
case(
    "memory-growth",
    {"init": "self.log = []", "copy": "self.log.append(bytearray(20_000))"},
    {"start": "self.log.clear()"},
    steps=2400,
    fail_on=(),
)


def masked(mask, size=3):
    return {
        "space": f"keyed({{'pos': box((2,)), 'action_mask': box(({size},), np.int8, 0, 9)}})",
        "convert": f"{{'pos': value, 'action_mask': lift(np.int8({mask}))}}",
    }


case("mask-invalid", masked([1, 1], 2), masked([1, 1, 1]))
case("mask-invalid/values", masked([2, 1, 1]), masked([1, 1, 1]))
case("mask-invalid/empty", masked([0, 0, 0]), masked([0, 1, 0]))
case(
    "mask-invalid/nested",
    {
        "space": f"keyed({{'inner': {masked([1, 1, 1])['space']}}})",
        "convert": f"{{'inner': {masked([1, 1, 1])['convert']}}}",
    },
    masked([1, 1, 1]),
    (GYMNASIUM, PY),
)
FUSSY = {"move": "assert action != 1", "info": "{'action_mask': lift(np.int8([1, 0, 1]))}"}
case("mask-invalid/reset", FUSSY, masked([1, 0, 1]), (*GYMS, GAME, VECTOR))
case(
    "mask-invalid/reset",
    {**FUSSY, "info": "[{'action_mask': np.int8([1, 0, 1])} for _ in range(2)]"},
    masked([1, 0, 1]),
    [VEC_ENV],
    steps=1000,
)


def drawn(body, mode="rgb_array"):
    return {
        "metadata": f"{{'render_modes': [{mode!r}]}}",
        "method": f"def render(self, mode=None): {body}",
    }


FRAME = "np.zeros((4, 4, 3), np.uint8)"
case(
    "render-invalid/mode",
    {**drawn("return 'text'", "ansi"), "init": "self.render_mode = 'human'"},
    {"start": "pass", "copy": "pass", "base_init": "self.<<metadata>>.append('human')"},
    GYMS,
)
case("render-invalid/raises", drawn("1 / 0"), drawn(f"return {FRAME}"), GYMS)
case("render-invalid/text", drawn("print()", "ansi"), drawn("return 'text'", "ansi"), GYMS)
RGBA = "frame = np.zeros((4, 4, 4), np.uint8); return"
case("render-invalid/frame", drawn(f"{RGBA} frame"), drawn(f"{RGBA} <<frame>>"), GYMS)
case("render-invalid/size", drawn(f"return {FRAME}[self.t:]"), drawn(f"return {FRAME}"), GYMS)

case("tf-failure", {"space": "box((2,), high=4)"}, tf=True)
SPACED = {"space": "keyed({'my pos': box((2,))})", "convert": "{'my pos': value}"}
case("tf-failure/name", SPACED, KEYED, but=SPECS, tf=True)
# TensorFlow may also run a graph on the calling thread, under `quick_execute`.
TIED = {
    "init": "self.home = threading.get_ident()",
    "copy": "assert threading.get_ident() == self.home, 'another thread'; "
    "assert all(frame.name != 'quick_execute' for frame in traceback.extract_stack())",
}
case("tf-failure/op", TIED, apis=[GYMNASIUM], tf=True)

case("obs-constant", {"observe": "lift(np.float32([self.x, 0]))"})
case(
    "obs-constant/episode",
    {"start": "self.coin += 1", "observe": "lift(np.float32([self.coin % 7] * 2))"},
    ignore=("state-leak", "not-deterministic", "state-shared"),
)
case("action-ignored", {"move": "self.x += 1"}, steps=1200)
case("no-signal", {"reward": "0.0"}, steps=800)
case(
    "no-signal/mask",
    {**masked([1, 0, 0]), "horizon": "1", "reward": "self.x + 1.0"},
    masked([0, 1, 1]),
    [GYMNASIUM],
    steps=2400,
)
case(
    "scale", {"space": "box((2,), low=-1e6, high=1e6)", "convert": "value * 1e4"}, {"convert": None}
)
case("scale/reward", {"reward": "self.x * 1e4"}, {"reward": "self.x * 1e4 * <<e->>"})
case(
    "obs-channels-first",
    {"space": "box((3, 8, 9))", "observe": "lift(np.full((3, 8, 9), self.t, np.float32))"},
    {"space": "box(<<(8, >>)", "convert": "<<moveaxis>>"},
)


def follow(hint, text):
    def snippet(match):
        found = [code for code in re.findall("`([^`]+)`", hint) if match[1] in code]
        assert found, f"no {match[1]!r} in: {hint}"
        is_name = match[1] in found  # a name stands for itself, and any other text for a statement
        return match[1] if is_name else next((c for c in found if set(c) & set("(=[")), found[0])

    return re.sub("<<(.+?)>>", snippet, text)


def run(case, folder, slots, **options):
    code = case.kind.partition("/")[0]
    steps = 500 if code in ADVICE else 120 if case.api in (GAME, *VECTORS) else 60
    unrelated = set(CODES) - {code, "crash", "api-invalid", "space-invalid"}
    settings = {"steps": steps, "tf": False, "ignore": unrelated, "fail_on": code}
    settings |= {**options, "max_size": slots.pop("max_size", None)}
    if case.api == VEC_ENV or code == "api-invalid":
        settings["ignore"] = {*settings["ignore"], LATE_START}
    if code in ADVICE:
        slots.setdefault("horizon", "20")  # for enough steps in few episodes
    return check_with_tf(build(case.api, folder, **slots), **settings)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.kind}-{case.api}")
def test_following_the_hint_takes_the_finding_away(case, tmp_path, monkeypatch):
    given, hint_for = {}, hints.hint_for

    def recording(fault, api):
        given[fault.kind] = api, hint_for(fault, api)
        return given[fault.kind][1]

    monkeypatch.setattr("tfa_bridge._check.running.context.hint_for", recording)
    report = run(case, tmp_path, dict(case.fault), **case.options)
    assert case.kind in given, report
    api, hint = given[case.kind]
    assert hint in [finding.hint for finding in report.findings]
    assert api == case.api or not report.specs  # what cannot be opened has hints for any API
    assert all(
        f.reproducer.reproduced for f in report.findings if f.reproducer and f.code != "hang"
    ), report

    mend = {k: follow(hint, v) if isinstance(v, str) else v for k, v in case.mend.items()}
    slots = {name: value for name, value in (case.fault | mend).items() if value is not None}
    if not slots and not case.options:
        return  # it is the env that the cases start from, which the next test finds sound
    mended = run(case, tmp_path, slots, **case.options | {"step_timeout": 30})
    code = case.kind.partition("/")[0]
    assert mended.coverage.steps and not codes(mended), mended
    assert code not in {finding.code for finding in mended.findings}, mended
    assert code not in mended.coverage.skipped or code == "mask-invalid", mended


@pytest.mark.parametrize("api", APIS)
def test_the_env_that_the_cases_start_from_is_sound(api, tmp_path):
    assert quick(build(api, tmp_path), ignore=[LATE_START] * (api == VEC_ENV)).findings == []


def test_every_cell_of_the_table_has_a_case():
    tested = {(case.kind, case.api) for case in CASES}
    # These have tests of their own, as have the cells for games by turns.
    others = (
        "crash/process",
        "api-invalid/replay",
        "turn-",
        "reward-invalid/lost",
        "reward-invalid/twice",
    )
    for kind, cells in hints.HINTS.items():
        apis = {api for tested_kind, api in tested if tested_kind == kind}
        if not kind.startswith(others):
            assert apis >= cells.keys() - {hints.ANY, hints.TURNS} and apis - cells.keys(), kind
    assert {kind.partition("/")[0] for kind in hints.HINTS} == set(CODES)


def test_a_space_with_no_path_is_told_to_pass_a_plain_max_size():
    space = gymnasium.spaces.Sequence(gymnasium.spaces.Discrete(2))
    with pytest.raises(ValueError, match=r"pass max_size=items\.$"):
        spec_from_gym_space(space)
    assert (3,) in [spec.shape for spec in spec_from_gym_space(space, max_size=3).values()]
