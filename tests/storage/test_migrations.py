import json

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from tagcast.ingestion.ingestor import Ingestor
from tagcast.storage import migrations
from tagcast.storage.batches import list_batches
from tagcast.storage.erasure import erase_author
from tagcast.storage.rules import TagRule
from tagcast.storage.store import Store
from tests.storage.helpers import create_post, ingest_rows

TEXT = "#İzmir #izmir #sea"
BATCH = "false, false, '{}', 0, 1, 0, 0, 0, 0, '[]', 'a1b2'"
CONTENT = f"1709510400000000, NULL, '{TEXT}', false, 'İzmir izmir sea', NULL"
KEYWORDS = json.dumps(["İzmir".casefold()])
ROWS = [
    "authors VALUES (1, 'ana')",
    "aliases VALUES ('ana', 'handle', 1)",
    f"batches VALUES (101, 'file', {BATCH.format('accepted')})",
    f"batches VALUES (102, 'other', {BATCH.format('dropped')})",
    f"posts VALUES (1, 1, '1', {CONTENT}, 101, 1, 1)",
    """tag_rules VALUES ('i\u0307zmir', 'reserve', 'İzmir', '["ana"]', '[]', NULL)""",
    """tag_rules VALUES ('izmir', 'reserve', 'izmir', '["bob"]', '[]', 5)""",
    f"""tag_rules VALUES ('sea', 'campaign', 'Sea', '[]', '{KEYWORDS}', NULL)""",
]


@pytest.fixture
def migrated_store(database_url):
    """Yield a store that was filled at schema 0004."""
    engine = sa.create_engine(database_url)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(migrations.DIRECTORY))
        command.upgrade(config, "0004")
        for row in ROWS:
            connection.exec_driver_sql(f"INSERT INTO {row}")
        connection.exec_driver_sql("UPDATE state SET revision = 1, last_post = 1")
    engine.dispose()
    with Store(database_url) as store:
        yield store


def test_migration_merges_tags_and_rules_that_differ_by_a_dotted_i(migrated_store):
    assert migrated_store.get_counts().posts == 1
    assert migrated_store.read_posts()["tags"].to_list() == [["İzmir", "sea"]]
    assert migrated_store.list_tag_rules() == [
        TagRule("İzmir", "reserve", ("ana", "bob")),
        TagRule("Sea", "campaign", keywords=("izmir",)),
    ]


def test_file_imported_before_the_migration_is_recognized(migrated_store):
    batch = ingest_rows(Ingestor(migrated_store), create_post("1", TEXT))
    assert (batch.id, batch.unchanged, len(list_batches(migrated_store))) == (101, 1, 2)


def test_erasure_clears_copies_if_a_batch_was_dropped_before_the_migration(migrated_store):
    assert erase_author(migrated_store, "unknown").cleared_at is None
