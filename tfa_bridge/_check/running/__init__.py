"""Playing an env: choosing actions, running episodes and collecting faults."""
