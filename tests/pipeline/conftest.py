"""Makes the storage tests' PostgreSQL fixture available here."""

from tests.storage.conftest import postgres_url

__all__ = ["postgres_url"]
