"""The post store: its database, schema, authors, erasures and tag rules."""
