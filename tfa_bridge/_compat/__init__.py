"""Patches to TF-Agents, the Keras switch, and the doctor."""
