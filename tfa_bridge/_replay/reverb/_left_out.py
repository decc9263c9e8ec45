"""The error for the parts of Reverb that this package does not have."""


class LeftOutError(NotImplementedError, AttributeError):
    """A part of Reverb is missing. It is an AttributeError too, so that `hasattr` says no."""


def left_out(name: str, instead: str = "") -> LeftOutError:
    """Returns the error that names a missing part, and what to use in its place."""
    real = "install dm-reverb, which needs Linux and Python 3.11 or older"
    fix = f"Use {instead}, or {real}" if instead else f"To use it, {real}"
    return LeftOutError(f"{name} is a part of Reverb that tfa_bridge does not have. {fix}.")
