from datetime import timedelta

from tagcast.ingestion.synthetic import START
from tagcast.orchestration.crawl_tasks import list_crawl_requests, publish_revision, run_crawl
from tagcast.orchestration.monitor_tasks import run_monitor_task
from tagcast.orchestration.workspace_config import WorkspaceConfig
from tagcast.services import demo
from tagcast.services.ingest import create_ingestor
from tests.workspaces import COMMUNITY, add_weeks, set_params


def test_only_a_new_revision_is_published(empty_workspace):
    assert publish_revision(empty_workspace) is None
    add_weeks(empty_workspace, 0)
    assert publish_revision(empty_workspace) == empty_workspace.get_store().get_revision()
    assert publish_revision(empty_workspace) is None


def test_the_demo_gains_a_week_at_each_trigger_and_none_on_schedule(empty_workspace, monkeypatch):
    monkeypatch.setattr(demo, "COMMUNITY", COMMUNITY)
    create_ingestor(empty_workspace).ingest_chunks(
        [COMMUNITY.generate_posts(0)], demo.SOURCE, demo=True
    )
    assert list_crawl_requests(empty_workspace, "tagcast_crawl", is_manual=False) == []

    for week in (1, 2):
        (request,) = list_crawl_requests(empty_workspace, "tagcast_crawl", is_manual=True)
        run_crawl(empty_workspace, request, WorkspaceConfig(), None)
        newest_time = empty_workspace.get_store().get_counts().newest
        assert (newest_time - START) // timedelta(days=7) == week


def test_the_first_posts_request_one_retraining_unless_it_is_manual(empty_workspace):
    assert run_monitor_task(empty_workspace) is None
    add_weeks(empty_workspace, 0)
    run_id = run_monitor_task(empty_workspace)

    assert run_id.startswith("first-release-")
    assert run_monitor_task(empty_workspace) == run_id
    set_params(empty_workspace, schedules={"retrain": "manual"})
    assert run_monitor_task(empty_workspace) is None


def test_with_a_champion_new_posts_wait_for_the_schedule(workspace_copy):
    add_weeks(workspace_copy, 2)
    assert run_monitor_task(workspace_copy) is None
