"""Specs, the PyEnvironments and the TF env. Importing this loads TensorFlow."""

from .._compat.loading import require_tf_agents

require_tf_agents()
