"""Splits, replay, metrics and the papers' experiments."""
