"""Specs, the PyEnvironments and the TF env. Importing this loads TensorFlow."""

from .._install.loading import require_tf_agents

require_tf_agents()
