"""The checker: it plays an env, applies the rules to what it sees, and reports."""
