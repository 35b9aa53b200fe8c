"""Crawls a workspace's sources, for the command line, the dashboard and Airflow."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from tagcast.errors import NotFoundError, TagcastError, is_transient
from tagcast.ingestion.crawlers.budget import Budget, get_monthly_spend, get_remaining_budget
from tagcast.ingestion.crawlers.history import record_outcome
from tagcast.ingestion.crawlers.report import CrawlReport
from tagcast.ingestion.crawlers.settings import Source
from tagcast.workspace.paths import Workspace


@dataclass(frozen=True)
class CostEstimate:
    """Upper bounds on the cost of a crawl, and the month's budget, all in dollars.

    Attributes:
        source_costs: By source name; None for a source that is free.
    """

    source_costs: dict[str, float | None]
    total_cost: float
    monthly_spend: float
    monthly_limit: float


def select_sources(workspace: Workspace, names: list[str]) -> list[Source]:
    """Return the sources of `params.yaml` that have `names`; all of them if `names` is empty."""
    sources = {source.name: source for source in workspace.read_params().sources}
    if not sources:
        raise NotFoundError(
            "params.yaml lists nothing to crawl; add a source, such as\n"
            "sources:\n  - {name: team, platform: bluesky, accounts: [name.bsky.social]}"
        )
    for name in names:
        if name not in sources:
            raise NotFoundError(f"params.yaml has no source {name!r}, only: {', '.join(sources)}")
    return [sources[name] for name in dict.fromkeys(names or sources)]


def crawl_source(
    workspace: Workspace, name: str, token: str | None = None, from_start: bool = False
) -> CrawlReport:
    """Store the new posts of one source, and apply its deletions and edits.

    Removed posts leave the store immediately; `clear_erased_copies` then updates production.

    Args:
        name: The source's name in `params.yaml`.
        token: Defaults to the value of the source's environment variable.
        from_start: Ignore the checkpoints, and fetch everything again.

    Returns:
        The report, also of a failed crawl: `raise_if_failed` raises its errors.
    """
    from tagcast.ingestion.crawlers.crawler import Crawler
    from tagcast.services.ingest import create_ingestor

    (source,) = select_sources(workspace, [name])
    token = token or os.environ.get(source.token_variable or "")
    report = CrawlReport(name)
    try:
        store, params = workspace.get_store(), workspace.read_params()
        with _lock_server(workspace, source):
            try:
                budget = Budget(store, params.crawl, params.sources)
                crawler = Crawler(create_ingestor(workspace), source, params.crawl, budget)
                report = crawler.run(token, from_start)
            except TagcastError as error:
                report.add_error(error)
            record_outcome(store, name, report.error, report.stopped)
    except TagcastError as error:
        if not is_transient(error):
            raise
        report.add_error(error)
    return report


def estimate_cost(workspace: Workspace, sources: list[Source]) -> CostEstimate:
    """Return the maximum cost of crawling `sources` now. Sends no request."""
    store, params = workspace.get_store(), workspace.read_params()
    max_cost = Budget(store, params.crawl, params.sources).get_max_cost()
    costs = {source.name: max_cost if source.spec.is_billed else None for source in sources}
    total_cost = round(sum(filter(None, costs.values())), 6)
    return CostEstimate(
        source_costs=costs,
        total_cost=min(total_cost, get_remaining_budget(store, params.crawl)),
        monthly_spend=get_monthly_spend(store),
        monthly_limit=params.crawl.x_dollars_per_month,
    )


@contextmanager
def _lock_server(workspace: Workspace, source: Source) -> Iterator[None]:
    """Exclude other crawls of the server, which share its checkpoints and its rate limit.

    The lock is released if its holder is killed.
    """
    lock_key = int.from_bytes(hashlib.sha256(source.server_key.encode()).digest()[:7])
    if workspace.get_store().is_sqlite:
        with workspace.lock(f"crawl-{lock_key:x}"):
            yield
        return
    # Workers on several hosts may share only the database.
    with workspace.get_store().connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        try:
            connection.execute(sa.select(sa.func.pg_advisory_lock(lock_key)))
            yield
        finally:
            connection.invalidate()  # Ends the session, which releases the lock.
