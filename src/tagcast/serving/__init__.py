"""The HTTP server: the API, the compose box widget and the dashboard."""
