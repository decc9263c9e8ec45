"""An env that ends the process that steps it."""

import os
import sys
from pathlib import Path

from .lessons import Stairs


class Fragile(Stairs):
    """Takes its process with it on the stair `fatal`, while the file `lives` has any left."""

    fatal = None

    def __init__(self, lives):
        super().__init__(height=900)
        self.lives = Path(lives)

    def has_tf(self):
        return "tensorflow" in sys.modules

    def step(self, action):
        if self.stair == self.fatal and (left := self.lives.read_text()):
            self.lives.write_text(left[1:])
            os._exit(1)
        return super().step(action)
