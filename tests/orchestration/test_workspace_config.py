import json
import os

import pytest

from tagcast.errors import TagcastError
from tagcast.orchestration.crawl_tasks import list_crawl_requests, run_crawl
from tagcast.orchestration.workspace_config import WorkspaceConfig, list_workspace_configs


@pytest.fixture
def config(empty_workspace, monkeypatch):
    monkeypatch.delenv("TAGCAST_WORKSPACE", raising=False)
    monkeypatch.setenv("TAGCAST_WORKSPACE__DE", str(empty_workspace.root))
    return WorkspaceConfig("de")


def test_the_unnamed_workspace_is_listed_only_if_it_is_set(config, monkeypatch):
    assert list_workspace_configs() == [config]
    monkeypatch.setenv("TAGCAST_WORKSPACE", "/data/main")
    assert list_workspace_configs() == [WorkspaceConfig(), config]


def test_a_named_workspace_inherits_no_location(config, monkeypatch, tmp_path):
    for name in ("TAGCAST_DATABASE_URL", "TAGCAST_WEBHOOK_URL", "MLFLOW_TRACKING_URI"):
        monkeypatch.setenv(name, f"sqlite:///{tmp_path}/other.db")
    monkeypatch.setenv("TAGCAST_ARTIFACT_ROOT", str(tmp_path / "other"))
    monkeypatch.setenv("TAGCAST_ARTIFACT_ROOT__DE", str(tmp_path / "german"))
    original_environment = dict(os.environ)

    with config.open_workspace() as workspace:
        assert workspace.get_store().file.is_relative_to(workspace.root)
        assert workspace.get_artifact_store().get_uri("runs").endswith("/german/runs")
        assert "other.db" not in str([workspace.tracking_uri, *os.environ.values()])
    assert dict(os.environ) == original_environment


def test_a_named_workspace_uses_only_its_own_token(config, empty_workspace, platform, monkeypatch):
    platform.token = "secret"
    platform.add_post("ana", "Hello #World")
    source = platform.create_source(name="feed", accounts=["ana"], token_env="FEED_TOKEN")
    (empty_workspace.root / "params.yaml").write_text(f"sources: {json.dumps([source])}")
    (request,) = list_crawl_requests(empty_workspace, "tagcast_crawl__de", is_manual=False)

    monkeypatch.setenv("FEED_TOKEN", "secret")
    with config.open_workspace() as workspace, pytest.raises(TagcastError):
        run_crawl(workspace, request, config, None)
    monkeypatch.setenv("FEED_TOKEN__DE", "secret")
    with config.open_workspace() as workspace:
        run_crawl(workspace, request, config, None)
    assert empty_workspace.get_store().get_counts().posts == 1


@pytest.mark.parametrize("variable", ["TAGCAST_WORKSPACE", "TAGCAST_DATABASE_URL"])
def test_two_workspaces_must_not_share_a_location(config, monkeypatch, variable):
    monkeypatch.setenv("TAGCAST_WORKSPACE__EN", "/data/en")
    monkeypatch.setenv(f"{variable}__DE", "postgresql://user:password@host/posts")
    monkeypatch.setenv(f"{variable}__EN", "postgresql://user:password@host/posts/")
    with pytest.raises(TagcastError, match=f"^{variable}__DE and {variable}__EN are equal"):
        list_workspace_configs()


@pytest.mark.parametrize("name", ["", "de", "A__B"])
def test_an_invalid_name_is_refused(monkeypatch, name):
    monkeypatch.setenv(f"TAGCAST_WORKSPACE__{name}", "/data/posts")
    with pytest.raises(TagcastError, match="capital letters"):
        list_workspace_configs()
