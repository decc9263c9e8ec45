"""Running an env: opening it, choosing actions, playing episodes and collecting faults."""
