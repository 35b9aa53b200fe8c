"""The dashboard: server-rendered pages, their templates and their static files."""
