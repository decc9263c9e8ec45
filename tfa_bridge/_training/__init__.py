"""`train`: the bridge's parts, put together around one of TF-Agents' own agents."""
