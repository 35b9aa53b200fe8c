"""The gate, the registry and the decision log."""
