"""The DVC stages, their fingerprints, and the DVC adapter."""
