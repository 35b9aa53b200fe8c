"""The bodies of the tasks `list_sources`, `crawl` and `publish` of `tagcast_crawl`."""

import logging
import os
from pathlib import Path
from typing import TypedDict

from tagcast.filesystem import write_atomically
from tagcast.ingestion.synthetic import get_next_period
from tagcast.monitoring.task_alerts import IngestionAlertError, resolve_task_alerts
from tagcast.orchestration.workspace_config import WorkspaceConfig
from tagcast.services import demo
from tagcast.services.crawl import crawl_source
from tagcast.services.erasure import try_clear_erased_copies
from tagcast.services.ingest import create_ingestor
from tagcast.workspace.params import Params
from tagcast.workspace.paths import Workspace

logger = logging.getLogger(__name__)


class CrawlRequest(TypedDict):
    """A source's name, and the parameters as JSON, since its worker may have no `params.yaml`."""

    name: str
    params: str


class _FixedParamsWorkspace(Workspace):
    def __init__(self, root: Path, params: Params) -> None:
        super().__init__(root)
        self._params = params

    def read_params(self) -> Params:
        return self._params


def list_crawl_requests(workspace: Workspace, dag_id: str, is_manual: bool) -> list[CrawlRequest]:
    """Return one request for each source, and resolve the alerts of sources that were removed.

    Args:
        is_manual: Whether a user triggered the run. Only then does the demo get a new period.
    """
    params = workspace.read_params()
    names = [source.name for source in params.sources]
    prefix = f"{dag_id}.crawl."
    resolve_task_alerts(
        workspace, lambda task: task.startswith(prefix) and task.removeprefix(prefix) not in names
    )
    if is_manual and workspace.get_store().is_demo():
        names.append(demo.SOURCE)  # No source of params.yaml can have this name.
    params_json = params.model_dump_json(include={"sources", "crawl", "validation"})
    return [CrawlRequest(name=name, params=params_json) for name in names]


def run_crawl(
    workspace: Workspace, request: CrawlRequest, config: WorkspaceConfig, token: str | None
) -> None:
    """Store and validate the new posts of one source.

    Args:
        token: From an Airflow connection. If None, the source's variable of `config` is used.

    Raises:
        IngestionAlertError: The batch is held.
    """
    params = Params.model_validate_json(request["params"])
    workspace = _FixedParamsWorkspace(workspace.root, params)
    if request["name"] == demo.SOURCE:
        _add_demo_period(workspace)
        return
    for source in params.sources:
        if (variable := source.token_variable) and not config.get_variable(variable):
            os.environ.pop(variable, None)  # It is another workspace's token.
    report = crawl_source(workspace, request["name"], token)
    if report.held:
        raise IngestionAlertError("\n".join([report.format_summary(), *report.errors]))
    logger.info(report.format_summary())
    report.raise_if_failed()


def publish_revision(workspace: Workspace) -> int | None:
    """Finish pending erasures, and return the store's revision unless it was already published."""
    try_clear_erased_copies(workspace)
    state, marker_file = (
        workspace.get_store().get_state(),
        workspace.state_directory / "published.txt",
    )
    marker = f"{state.store_id} {state.revision}"
    if not state.revision or (marker_file.exists() and marker_file.read_text("utf-8") == marker):
        return None
    write_atomically(marker_file, marker)
    return state.revision


def _add_demo_period(workspace: Workspace) -> None:
    posts = demo.COMMUNITY.generate_posts(
        get_next_period(workspace.get_store().get_counts().newest)
    )
    batch = create_ingestor(workspace).ingest_chunks([posts], demo.SOURCE, live=True, demo=True)
    if batch.held:
        raise IngestionAlertError(batch.format_summary())
    logger.info(batch.format_summary())
