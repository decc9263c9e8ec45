"""The repairs of other libraries. `repairs.py` lists them, and `changes.py` applies a row."""
