"""File containers and tables: archives, CSV, JSON, Parquet and workbooks."""
