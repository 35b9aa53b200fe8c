"""Crawlers for X, Mastodon and Bluesky."""
