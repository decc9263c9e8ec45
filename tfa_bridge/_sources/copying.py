"""What stands in the way of copying a Gym env."""

from __future__ import annotations

import copyreg
import sys
from typing import Any

from .layers import inherits, innermost


def allow_legacy_pickling() -> None:
    """gym 0.22 to 0.25 have a generator class that no current NumPy can copy or pickle."""
    generator = getattr(sys.modules.get("gym.utils.seeding"), "RandomNumberGenerator", None)
    if generator is not None and generator.__module__.startswith("gym."):
        copyreg.pickle(generator, lambda rng: (type(rng), (rng.bit_generator,)))


def copy_forgets_state(env: Any) -> bool:
    """Whether a copy is built anew from the constructor's arguments, as simulators are."""
    base = innermost(env)
    uses_ez_pickle = any(inherits(base, library, "EzPickle") for library in ("gym", "gymnasium"))
    return uses_ez_pickle and type(base).__getstate__.__qualname__.startswith("EzPickle.")
