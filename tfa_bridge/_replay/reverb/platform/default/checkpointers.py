"""The checkpointers, as `reverb.checkpointers`."""

from ..checkpointers_lib import CheckpointerBase, DefaultCheckpointer, TempDirCheckpointer

__all__ = ["CheckpointerBase", "DefaultCheckpointer", "TempDirCheckpointer", "default_checkpointer"]


def default_checkpointer(group: str | None = None) -> CheckpointerBase:
    """Returns the checkpointer of a server that is given none. `group` is ignored."""
    return TempDirCheckpointer()
