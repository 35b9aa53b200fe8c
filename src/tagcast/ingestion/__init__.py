"""Reads posts from files and platforms, validates them, and stores them."""
