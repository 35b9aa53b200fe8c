"""Live quality, drift and alerts."""
