"""Logged episodes: reading and checking them, and giving their rows as an env would."""

from .episodes import Episodes

__all__ = ["Episodes"]
