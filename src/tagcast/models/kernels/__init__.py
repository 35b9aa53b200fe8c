"""Growable containers and numeric routines shared by the compiled loops of the models."""
