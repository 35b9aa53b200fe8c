import json

import pytest
from typer.testing import CliRunner

from tagcast.cli import build_app
from tagcast.ingestion.formats.rows import IncomingRow, create_incoming_frame
from tagcast.ingestion.ingestor import Ingestor
from tagcast.workspace.paths import Workspace
from tests.crawlers.helpers import add_posts, get_time_ago


@pytest.fixture
def skip_batch_checks():
    """Override the fixture of conftest.py, so that the batch checks run."""


@pytest.fixture
def invoke_crawl(environment):
    Workspace.ensure(environment.workspace.root)
    options = ["--workspace", str(environment.workspace.root)]
    return lambda *arguments: CliRunner().invoke(build_app(), ["crawl", *arguments, *options])


def test_a_failing_source_does_not_stop_other_sources(environment, invoke_crawl, x, bluesky):
    texts = add_posts(bluesky, 3)
    x.inject_response(402)
    environment.write_params(
        x.create_source(accounts=["ana"]), bluesky.create_source(accounts=["ana"])
    )
    result = invoke_crawl("--json")
    output = json.loads(result.stdout)
    assert (result.exit_code, output["added"], environment.read_texts()) == (1, 3, texts)
    assert [bool(source["error"]) for source in output["sources"]] == [True, False]
    assert "error: x: X's credit is used up" in result.stderr
    result = invoke_crawl("bluesky")
    assert (result.exit_code, result.stdout) == (0, "bluesky: nothing new\n")
    assert "no source 'typo', only: x, bluesky" in str(invoke_crawl("typo").exception)


def test_a_dry_run_sends_no_request_and_prints_an_upper_bound(
    environment, invoke_crawl, x, bluesky
):
    add_posts(x, 200)
    add_posts(x, 200, "bo")
    sources = [x.create_source(name=user, accounts=[user]) for user in ("ana", "bo")]
    limits = {"x_dollars_per_run": 1, "x_dollars_per_month": 1.5, "x_recheck_share": 0}
    environment.write_params(*sources, bluesky.create_source(accounts=["ana"]), **limits)
    assert invoke_crawl("--dry-run").stdout.splitlines() == [
        "ana: at most $0.50",
        "bo: at most $0.50",
        "bluesky: free",
        "This crawl can cost at most $1.00. This month has cost $0.00 of $1.50.",
    ]
    assert x.requests == bluesky.requests == []
    assert (
        json.loads(invoke_crawl("ana", "bo", "--json").stdout)["dollars"]
        == x.billed_millidollars / 1000
        == 1
    )
    assert json.loads(invoke_crawl("--dry-run", "--json").stdout)["most_dollars"] == 0.5


def test_a_demo_workspace_is_refused_before_any_billed_request(environment, invoke_crawl, x):
    Ingestor(environment.store).ingest_chunks(
        [
            create_incoming_frame(
                [IncomingRow("1", "bo", created_at=get_time_ago(days=1), text="#a")]
            )
        ],
        "demo",
        demo=True,
    )
    environment.write_params(x.create_source(accounts=["ana"]))
    assert "demo's generated posts" in invoke_crawl().stderr
    assert x.requests == []


def test_a_flood_is_held_once_and_later_posts_are_stored(environment, invoke_crawl, bluesky):
    for n in range(600):
        bluesky.add_post(
            "ana", f"buy our wonderful coin now and get very rich by this evening {n} #coin"
        )
    environment.write_params(bluesky.create_source(accounts=["ana"]))
    result = invoke_crawl()
    assert (result.exit_code, environment.read_texts()) == (1, [])
    assert "tagcast batches accept" in result.stdout
    texts = add_posts(bluesky, 2)
    assert (invoke_crawl().exit_code, environment.read_texts()) == (0, texts)
