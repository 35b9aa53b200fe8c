"""Keeps a database's schema current. Revisions are the files `versions/NNNN_name.py`."""

from pathlib import Path

import sqlalchemy as sa

from tagcast.errors import TagcastError

DIRECTORY = Path(__file__).parent
# Not Alembic's default name, which MLflow and Airflow may be using in the same database.
VERSION_TABLE = "tagcast_version"


def is_schema_current(connection: sa.Connection) -> bool:
    """Return whether the schema is the newest, without the half second that Alembic takes."""
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return False
    version = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    newest = max(path.name[:4] for path in DIRECTORY.glob("versions/[0-9]*.py"))
    if version is not None and version > newest:
        raise TagcastError(
            f"a newer tagcast wrote this store (schema {version}; this one reads up to {newest}). "
            "Upgrade tagcast to open it."
        )
    return version == newest


def upgrade_schema(connection: sa.Connection) -> None:
    """Apply the missing migrations, inside the transaction of `connection`."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(DIRECTORY).replace("%", "%%"))
    command.upgrade(config, "head")
