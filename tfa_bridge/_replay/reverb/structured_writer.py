"""Reverb's structured writer, which is left out. Each of its names raises an error that says so."""

from ._left_out import left_out as _left_out


def __getattr__(name: str) -> object:
    raise _left_out(f"reverb.structured.{name}", "Client.trajectory_writer")
