import os
from uuid import uuid4

import pytest
import sqlalchemy as sa

from tagcast.ingestion.ingestor import Ingestor
from tagcast.storage.store import Store


@pytest.fixture
def postgres_url():
    """Yield the URL of a new, empty schema."""
    if not (server := os.environ.get("TAGCAST_TEST_DATABASE_URL")):
        pytest.skip("PostgreSQL: TAGCAST_TEST_DATABASE_URL is not set")
    url, name = sa.make_url(server).set(drivername="postgresql+psycopg2"), f"test_{uuid4().hex}"
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {name}")
    scoped = url.update_query_dict({"options": f"-csearch_path={name}", "application_name": name})
    yield scoped.render_as_string(hide_password=False)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"DROP SCHEMA {name} CASCADE")


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/posts.db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def store(database_url):
    with Store(database_url) as opened_store:
        yield opened_store


@pytest.fixture
def ingestor(store):
    return Ingestor(store)
