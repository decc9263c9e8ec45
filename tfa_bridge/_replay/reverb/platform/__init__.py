"""Reverb's checkpointers, under the module names that Reverb has for them."""
