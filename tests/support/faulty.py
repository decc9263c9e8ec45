"""Envs with one fault each, and sound envs that look suspicious. The benchmarks use them too."""

import ctypes
import os
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """Sound: a walk on a line, pushed by action 0 or 2, truncated after 60 steps."""

    horizon = 60

    def __init__(self):
        self.observation_space = spaces.Box(-100, 100, (2,), np.float32)
        self.action_space = spaces.Discrete(3)

    def observe(self):
        return np.float32([self.x, self.noise])

    def info(self):
        return {}

    def reward(self):
        return 1.0

    def flags(self):
        return False, self.t >= self.horizon

    def move(self, action):
        self.x += int(action) - 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t, self.noise = 0, 0, self.np_random.uniform()
        return self.observe(), self.info()

    def step(self, action):
        self.move(action)
        self.t += 1
        self.noise = self.np_random.uniform()
        return self.observe(), self.reward(), *self.flags(), self.info()


FAULTY = {}
SOUND = [Walk]


def has(code, severity="error"):
    def register(cls):
        FAULTY[cls] = code, severity
        return cls

    return register


def sound(cls):
    SOUND.append(cls)
    return cls


class Steered(Walk):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(-1, 1, (2,))

    def move(self, action):
        self.x += float(action[0])


class Masked(Walk):
    def info(self):
        return {"action_mask": np.int8([self.x > -2, 1, self.x < 2])}

    def move(self, action):
        if not Masked.info(self)["action_mask"][action]:
            raise ValueError("that action is masked")
        super().move(action)


class Keyed(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(pos=self.observation_space, lit=spaces.Discrete(2))

    def observe(self):
        return {"pos": super().observe(), "lit": 1}


SOUND += [Steered, Masked, Keyed]


@has("space-invalid")
class NoActionSpace(Walk):
    def __init__(self):
        self.observation_space = spaces.Discrete(2)


@has("space-invalid")
class TupleAsSpace(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = (2,)


@has("space-invalid")
class ChangingSpace(Walk):
    def reset(self, **keywords):
        self.observation_space = spaces.Box(-200, 200, (2,))
        return super().reset(**keywords)


@has("api-invalid")
class ThreeValues(Walk):
    def step(self, action):
        return super().step(action)[:3]


@has("api-invalid")
class ResetReturnsNothing(Walk):
    def reset(self, **keywords):
        super().reset(**keywords)


@has("api-invalid")
class FourValuesAtTheEnd(Walk):
    def step(self, action):
        result = super().step(action)
        return (result[0], 1.0, True, {"TimeLimit.truncated": True}) if result[3] else result


@has("obs-shape")
class ExtraAxisLate(Walk):
    def observe(self):
        return super().observe()[None] if self.t == 40 else super().observe()


@has("obs-shape")
class MaskDeclaredAsDiscrete(Keyed):
    def observe(self):
        return {**super().observe(), "lit": np.int8([1, 0])}


@has("obs-dtype", "warning")
class Float64(Walk):
    def observe(self):
        return super().observe().astype(np.float64)


@has("obs-structure")
class KeyMissingAtTheEnd(Keyed):
    def observe(self):
        return {"lit": 1} if self.t == self.horizon else super().observe()


@has("obs-structure")
class ExtraKey(Keyed):
    def observe(self):
        return {**super().observe(), "debug": 0}


@has("obs-structure")
class NoneAtTheEnd(Walk):
    def observe(self):
        return None if self.t == self.horizon else super().observe()


@has("obs-bounds")
class LeavesBoundsWhenHeld(Walk):
    horizon = 150


@has("obs-bounds")
class LeavesBoundsInTheThirdEpisode(Walk):
    episodes = 0

    def reset(self, **keywords):
        self.episodes += 1
        observation, info = super().reset(**keywords)
        return observation + (self.episodes == 3) * np.float32(500), info


@has("obs-not-finite")
class NanInACorner(Steered):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def move(self, action):
        self.x = np.nan if action.tolist() == [1, -1] else 0


@has("obs-lossy-cast")
class FractionsAsBytes(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (84, 84, 4), np.uint8)

    def observe(self):
        return np.full((84, 84, 4), 0.4)


@has("obs-lossy-cast")
class OverflowsBytes(FractionsAsBytes):
    def observe(self):
        return np.full((84, 84, 4), 300)


@has("obs-aliased", "warning")
class ReusesItsBuffer(Walk):
    def __init__(self):
        super().__init__()
        self.buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = super().observe()
        return self.buffer


@has("obs-aliased", "warning")
class RingOfBuffers(Walk):
    def __init__(self):
        super().__init__()
        self.ring = np.zeros((20, 2), np.float32)

    def observe(self):
        self.ring[self.t % 20] = super().observe()
        return self.ring[self.t % 20]


@has("action-mutated", "warning")
class ScalesItsAction(Steered):
    def move(self, action):
        action *= 0.5
        super().move(action)


def rewarding(name, value):
    def reward(self):
        return value if self.t == self.horizon else 0.0

    globals()[name] = has("reward-invalid")(type(name, (Walk,), {"reward": reward}))


rewarding("NanReward", np.nan)
rewarding("InfiniteReward", -np.inf)
rewarding("RewardPastFloat32", 1e40)
rewarding("NoReward", None)
rewarding("VectorReward", np.ones(2))


@has("flag-invalid", "warning")
class IntegerFlag(Walk):
    def flags(self):
        return 0, self.t >= self.horizon


@has("flag-invalid")
class FlagsByAgent(Walk):
    def flags(self):
        return {"agent": False}, self.t >= self.horizon


@has("info-invalid", "warning")
class ListAsInfo(Walk):
    def step(self, action):
        return *super().step(action)[:4], []


@has("not-deterministic")
class UsesTheGlobalGenerator(Walk):
    def reward(self):
        return np.random.uniform()


@has("not-deterministic")
class IgnoresItsSeed(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset()


@has("not-deterministic")
class DivergesLate(Walk):
    horizon = 3000

    def move(self, action):
        self.x = int.from_bytes(os.urandom(4), "big") / 2**32 if self.t > 2900 else 0


@has("state-leak")
class KeepsItsScore(Walk):
    score = 0

    def reward(self):
        self.score += 1
        return float(self.score)


@has("state-leak")
class RemembersOnlyItsFirstEpisode(Walk):
    is_used = False

    def reward(self):
        self.is_used |= self.t == self.horizon
        return float(self.is_used)


@has("state-leak")
class ChangesItsInitialArray(Walk):
    def __init__(self):
        super().__init__()
        self.initial = np.zeros(1)

    def reset(self, **keywords):
        self.score = self.initial
        return super().reset(**keywords)

    def reward(self):
        self.score += 1
        return float(self.score[0])


@has("state-shared")
class CountsEpisodesOnTheClass(Walk):
    episodes = 0

    def reset(self, **keywords):
        type(self).episodes += 1
        return super().reset(**keywords)

    def reward(self):
        return float(self.episodes)


@has("state-shared")
class StateOnTheClass(Walk):
    cell = [0]

    def reset(self, **keywords):
        self.cell[0] = 0
        return super().reset(**keywords)

    def reward(self):
        self.cell[0] += 1
        return float(self.cell[0])


@has("state-shared", "warning")
class SeedsTheGlobalGenerator(UsesTheGlobalGenerator):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)


@has("never-ends", "warning")
class Endless(Walk):
    horizon = np.inf

    def move(self, action):
        pass


@has("time-limit", "warning")
class StackedLimits(gymnasium.Wrapper):
    def __init__(self):
        limit = gymnasium.wrappers.TimeLimit
        super().__init__(limit(limit(Walk(), 20), 50))


@has("time-limit", "note")
class TimeOutAsDeath(Walk):
    def flags(self):
        return self.t >= self.horizon, False


@has("crash")
class CrashesFarRight(Walk):
    def move(self, action):
        super().move(action)
        self.tile = "plain-ground"[max(self.x, 0)]


@has("crash")
class CrashesOnOneOfManyActions(Walk):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(900)

    def move(self, action):
        if action == 617:
            sys.exit("no such move")


@has("hang")
class Hangs(Walk):
    def move(self, action):
        while self.t == 30:
            try:
                time.sleep(0.01)
            except Exception:
                continue


@has("memory-growth")
class HoardsFrames(Walk):
    def __init__(self):
        super().__init__()
        self.frames = []

    def move(self, action):
        self.frames.append(np.ones(2**20, np.uint8))


@has("memory-growth", "warning")
class HoardsALittle(HoardsFrames):
    def move(self, action):
        self.frames.append(bytearray(1000))


@has("mask-invalid")
class EmptyMask(Walk):
    def info(self):
        return {"action_mask": np.int8([1, 1, 1]) * (self.t != 20)}


@has("mask-invalid")
class ShortMask(Walk):
    def info(self):
        return {"action_mask": np.int8([1, 1])}


class Drawn(Walk):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.zeros((4, 4, 3), np.uint8) if self.render_mode else None


SOUND.append(Drawn)


@has("render-invalid", "warning")
class FloatFrames(Drawn):
    def render(self):
        return np.zeros((4, 4, 3))


@has("render-invalid", "warning")
class NoFrames(Drawn):
    def render(self):
        return None


@sound
class Unbounded(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))


@sound
class Constant(Walk):
    same = np.zeros(2, np.float32)

    def observe(self):
        return self.same


@sound
class TruncatedAtAThousand(Unbounded):
    horizon = 1000


@sound
class MaskInTheObservation(Masked):
    def __init__(self):
        super().__init__()
        parts = {"observation": self.observation_space, "action_mask": spaces.MultiBinary(3)}
        self.observation_space = spaces.Dict(parts)

    def observe(self):
        return {"observation": super().observe(), **Masked.info(self)}

    def info(self):
        return {}


@sound
class EmptyMaskAtTheEnd(Walk):
    def info(self):
        return {"action_mask": np.int8([1, 1, 1]) * (self.t < self.horizon)}


@sound
class MaskedParts(Walk):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.MultiDiscrete([2, 3], start=[0, 4])

    def info(self):
        return {"action_mask": (np.int8([0, 1]), np.int8([1, 0, 1]))}

    def move(self, action):
        assert action.tolist() in ([1, 4], [1, 6])


@sound
class BoundedHistory(Walk):
    def __init__(self):
        super().__init__()
        self.recent, self.episode = [], []

    def move(self, action):
        self.recent = [*self.recent[-200:], np.ones(20_000)]
        self.episode = [*self.episode[: self.t], np.ones(20_000)]


@sound
class ClockInTheInfo(Walk):
    def info(self):
        return {"time": time.time()}


@sound
class SeveralObjectives(Walk):
    reward_space = spaces.Box(0, 1, (2,))

    def reward(self):
        return np.float32([0, 1])


@sound
class VariableLength(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Sequence(spaces.Discrete(3))

    def observe(self):
        return (1,) * (self.t % 12)


# These take the whole process with them, or need TensorFlow, so they are in neither list.
class Segfaults(Float64):
    def move(self, action):
        if self.t == 3:
            ctypes.string_at(0)


class Exits(Walk):
    def move(self, action):
        print("fatal: out of cheese")
        sys.stdout.flush()
        os._exit(0)


class HangsHoldingTheInterpreter(Walk):
    def move(self, action):
        sum(range(10**15))


class Chatty(Float64):
    def move(self, action):
        print("::error::not from the checker <&")
        os.write(1, b"{ native noise\n")


class Nasty(Walk):
    def move(self, action):
        raise ValueError('<script>&"]]>\x1b[2J\x00 100%\n::error::forged ##[error]forged $x$')


class KeyWithASpace(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict({"my key": self.observation_space})

    def observe(self):
        return {"my key": super().observe()}
