"""AMEN: a memory network over each author's posts (Peng et al., 2019)."""
