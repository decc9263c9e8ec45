"""The speed-ups that `patch` applies to TF-Agents and TensorFlow. `table.py` lists them."""
