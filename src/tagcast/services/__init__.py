"""Use cases, one to a module, shared by the CLI, the server and Airflow tasks."""
