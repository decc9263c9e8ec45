"""Child processes, for a batch's workers and for the checker. No NumPy and no TensorFlow."""

from .channel import Channel
from .child import Child, require_descriptors

__all__ = ["Channel", "Child", "require_descriptors"]
