import json
import sqlite3
import tarfile
from contextlib import closing

import pandas as pd
import pytest
from mlflow import pyfunc

from tagcast.errors import TagcastError
from tagcast.ingestion.crawlers.checkpoint import Checkpoint
from tagcast.services.ingest import create_ingestor
from tagcast.workspace.paths import Workspace
from tests.stored_formats.make import DIRECTORY, summarize_workspace
from tests.workspaces import TINY_DATASET, get_aliases, get_suggestions, run_cli, write_posts

UNCHANGED_COLUMNS = (
    "id, decided_at, verdict, reason, checks, candidate, run_id, champion, previous FROM decisions",
    "server, feed FROM crawl_checkpoints",
    "id, cause, revision, posts FROM erasures",
    "count(*) FROM tombstones",
)


@pytest.fixture(params=["1.tar.xz", "2.tar.xz"])
def stored_workspace(request, tmp_path):
    with tarfile.open(DIRECTORY / request.param) as tar:
        tar.extractall(tmp_path / "workspace", filter="data")
    return Workspace.open(tmp_path / "workspace")


def query_database(workspace, sql, *parameters):
    """Run `sql` without migrating the database, and return its rows."""
    with closing(sqlite3.connect(workspace.root / "state" / "tagcast.db")) as database, database:
        return database.execute(sql, parameters).fetchall()


def test_posts_decisions_rules_tombstones_and_crawl_checkpoints_are_kept(stored_workspace):
    workspace = stored_workspace
    span = {"floor": "100", "floor_read_at": "2024-01-20T00:00:00Z", "cursor": "150", "depth": 40}
    position = {
        "format": 1,
        "account_id": "7",
        "newest": "200",
        "read_at": "2024-01-21T00:00:00Z",
        "unread": [span],
    }
    feed = ("https://mastodon.example", "account:ana")
    insert = "INSERT INTO crawl_checkpoints VALUES (?, ?, ?, 0)"
    query_database(workspace, insert, *feed, json.dumps(position))
    queries = [f"SELECT {columns} ORDER BY 1" for columns in UNCHANGED_COLUMNS]
    expected_rows = [query_database(workspace, query) for query in queries]
    expected_texts = [text for (text,) in query_database(workspace, "SELECT text FROM posts")]

    assert summarize_workspace(workspace) == json.loads(
        (workspace.root / "facts.json").read_bytes()
    )

    assert [query_database(workspace, query) for query in queries] == expected_rows
    store = workspace.get_store()
    assert sorted(store.read_posts()["text"]) == sorted(expected_texts)
    assert [(rule.tag, rule.kind) for rule in store.list_tag_rules()] == [("Drought", "block")]
    [(stored_position,)] = query_database(workspace, "SELECT position FROM crawl_checkpoints")
    checkpoint = Checkpoint.model_validate_json(stored_position)
    assert checkpoint.model_dump(mode="json", exclude_unset=True) == position
    assert (
        create_ingestor(workspace).ingest_chunks([TINY_DATASET.generate_posts(0, 3)], "again").added
        > 0
    )
    posts = store.read_posts()
    assert (
        "demo_books1" not in posts["user"]
        and "demo_books1" in TINY_DATASET.generate_posts(3)["user"]
    )
    assert posts.select("user", "id").is_unique().all()


def test_both_releases_answer_and_the_next_run_is_gated_against_the_champion(
    stored_workspace, tmp_path, monkeypatch
):
    workspace = stored_workspace
    champion_suggestions = get_suggestions(workspace)
    assert run_cli(workspace, "monitor")["errors"] == []

    assert run_cli(workspace, "rollback")["champion"] == 1
    assert get_aliases(workspace) == {"champion": 1, "previous": 2}
    assert get_suggestions(workspace) not in ([], champion_suggestions)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", workspace.tracking_uri)
    model = pyfunc.load_model("models:/tagcast@champion")
    assert len(model.predict(pd.DataFrame({"text": ["clean water"]}))[0]) == 5
    assert run_cli(workspace, "rollback", "--to", 2)["champion"] == 2
    assert get_suggestions(workspace) == champion_suggestions

    decision = run_cli(
        workspace, "run", write_posts(TINY_DATASET.generate_posts(3), tmp_path / "a.parquet")
    )
    comparison = next(check for check in decision["checks"] if check["name"] == "no_regression")
    assert (comparison["pairs"] > 50, comparison["reference"] > 0.5) == (True, True)
    assert 2 in (decision["champion"], decision["previous"])
    assert get_suggestions(workspace)


def test_a_newer_schema_is_refused(stored_workspace):
    query_database(stored_workspace, "UPDATE tagcast_version SET version_num = '9999'")

    for name in ("status", "run"):
        with pytest.raises(TagcastError, match="a newer tagcast wrote this store"):
            run_cli(stored_workspace, name)


def test_newer_artifacts_are_refused_and_left_unchanged(stored_workspace):
    manifests = list(stored_workspace.state_directory.glob("artifacts/**/manifest.json"))
    for manifest in manifests:
        manifest.write_text(json.dumps({"format": 9999}))

    for arguments in (["suggest", "water"], ["rollback"]):
        with pytest.raises(TagcastError, match="newer tagcast"):
            run_cli(stored_workspace, *arguments)
    assert all(manifest.exists() for manifest in manifests)
