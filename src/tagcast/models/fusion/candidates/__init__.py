"""Candidate sources: each proposes tags for a draft."""
