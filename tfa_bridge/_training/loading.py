"""Loads TensorFlow and TF-Agents for `train`, without the lines that their C++ code prints."""

from importlib import import_module

from .._install.native_logs import fail_to_find_gpus_now, held_native_logs

with held_native_logs():
    import_module("tfa_bridge._envs")  # it imports TF-Agents, or says how to get it
    fail_to_find_gpus_now()
