"""Fusion: candidates from many sources, ordered by one learned ranker."""
