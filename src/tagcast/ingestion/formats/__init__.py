"""Readers for the records and account downloads of each platform."""
