"""Models that the main ones are compared with."""
