"""The routes of the HTTP API. Each pins its `operation_id`, which generated clients use."""
