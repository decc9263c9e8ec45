"""Surviving an env that hangs or takes its process with it."""
