"""From what an env returns to an episode: outcomes, the time limit and lives. No TensorFlow."""
