"""Alembic's entry point: runs the revisions inside the caller's transaction."""

from alembic import context

from tagcast.storage.migrations import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
