"""Reverb's own errors."""


class ReverbError(Exception):
    """The base of Reverb's own errors."""


class DeadlineExceededError(ReverbError):
    """A call took longer than its time-out."""
