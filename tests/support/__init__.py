"""Envs and helpers for the tests. No TensorFlow, since worker processes import these too."""
