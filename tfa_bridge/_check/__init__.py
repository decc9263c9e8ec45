"""The checker: rollouts, rules and report formats. Only `tf_check` touches TF-Agents."""
