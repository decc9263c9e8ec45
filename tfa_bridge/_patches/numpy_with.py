"""A stand-in for NumPy in one module of another library."""

from types import ModuleType

import numpy as np


class NumPyWith(ModuleType):
    """NumPy as one module of its users sees it, with some names added or replaced."""

    def __init__(self, **names: object) -> None:
        super().__init__("numpy")
        vars(self).update(vars(np), **names)
