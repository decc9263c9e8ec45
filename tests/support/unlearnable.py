"""Envs that work but cannot be learnt, each for one reason."""

import numpy as np
from gymnasium import spaces

from .faulty import Walk


class Paid(Walk):
    """Sound: a short walk that is paid for going right."""

    horizon = 20

    def reward(self):
        return self.x / 10


class Pushed(Paid):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(-1, 1, (3,))

    def move(self, action):
        self.x += float(action.sum()) / 3


class Pictured(Paid):
    """Sound: most pixels never change."""

    shape = (16, 16, 3)

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, self.shape, np.uint8)

    def observe(self):
        image = np.zeros(self.shape, np.uint8)
        image.flat[self.x % 8] = 255
        return image


class DeadElement(Paid):
    def observe(self):
        return np.float32([self.x, 0])


class BlankImage(Pictured):
    def observe(self):
        return np.zeros(self.shape, np.uint8)


class ChannelsFirst(Pictured):
    shape = (3, 16, 16)


class Deaf(Paid):
    def move(self, action):
        self.x += int(self.np_random.integers(-1, 2))


class DeadActionElement(Pushed):
    def move(self, action):
        self.x += float(action[0] + action[2]) / 2


class NeverPaid(Paid):
    def reward(self):
        return 0.0


class AlwaysPaid(Paid):
    def reward(self):
        return -1.0


class HugeReward(Paid):
    def reward(self):
        return self.x * 1e5


class TinyReward(Paid):
    def reward(self):
        return self.x * 1e-7


class HugeObservation(Paid):
    factor = 1e6

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def observe(self):
        return np.float32([self.x, self.noise * self.factor])


class TinyObservation(HugeObservation):
    factor = 1e-8


# The code, the path and a part of the message.
UNLEARNABLE = {
    DeadElement: ("obs-constant", "observation", "elements [1] never changed from 0 in"),
    BlankImage: ("obs-constant", "observation", "all 768 elements never changed"),
    ChannelsFirst: ("obs-channels-first", "observation", "3 by 16 pixels with 16 channels"),
    Deaf: ("action-ignored", "action", "changing the action never"),
    DeadActionElement: ("action-ignored", "action", "changing element [1] never"),
    NeverPaid: ("no-signal", "reward", "the reward was 0 on every step"),
    AlwaysPaid: ("no-signal", "reward", "ended on step 20 with the same return, -20,"),
    HugeReward: ("scale", "reward", "rewards reach"),
    TinyReward: ("scale", "reward", "rewards stay within"),
    HugeObservation: ("scale", "observation", "at index [1]"),
    TinyObservation: ("scale", "observation", "values stay within"),
}
