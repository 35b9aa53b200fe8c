"""The workspace: its paths, locks, parameters and initialization."""
