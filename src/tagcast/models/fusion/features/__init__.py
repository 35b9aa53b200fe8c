"""Feature groups: each computes some of the inputs of the ranker."""
