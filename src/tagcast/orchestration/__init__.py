"""The bodies of Airflow's tasks, and the services that `tagcast up` runs."""
