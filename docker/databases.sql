-- Run once, when PostgreSQL's volume is new. The database `tagcast` exists by then.
CREATE DATABASE airflow;
CREATE DATABASE mlflow;
