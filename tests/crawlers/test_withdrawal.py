"""A post is erased permanently only with proof of its deletion. Any other absence is reversible."""

from datetime import timedelta

import pytest

from tagcast.ingestion.formats.rows import IncomingRow, create_incoming_frame
from tagcast.ingestion.ingestor import Ingestor
from tests.crawlers.helpers import ALWAYS_RECHECK, add_posts
from tests.crawlers.servers import MastodonServer


def import_posts(environment, posts):
    """Ingest the frame `posts` as a file, and return the number of posts added."""
    fields = posts.select("id", "user", "created_at", "text").iter_rows(named=True)
    frame = create_incoming_frame(IncomingRow(**values) for values in fields)
    return Ingestor(environment.store).ingest_chunks([frame], "archive").added


def test_posts_of_an_inactive_account_return_under_default_settings(environment, server, clock):
    texts = add_posts(server, 30)
    environment.write_params(server.create_source(accounts=["ana"]))
    environment.run_crawl()
    server.inactive_users.add("ana")
    clock.shift(timedelta(days=3))
    report = environment.run_crawl()
    assert (report.withdrawn, report.deleted, environment.read_texts()) == (30, 30, [])
    assert "0 erased, 30 withdrawn" in report.format_summary()
    server.inactive_users.clear()
    clock.shift(timedelta(days=1.1))
    report = environment.run_crawl()
    assert (report.error, report.to_dict()["added"], report.restored) == (None, 30, 30)
    assert environment.read_texts() == texts
    assert environment.run_crawl().batches == []


@pytest.mark.parametrize("platform", ["x", "mastodon", "mastodon with numeric URIs", "bluesky"])
def test_a_proven_deletion_is_permanent(environment, request, platform):
    server = request.getfixturevalue(platform.split()[0])
    server.has_numeric_uris = "numeric" in platform
    stream = {"jetstream_url": server.jetstream_url} if platform == "bluesky" else {}
    texts = add_posts(server, 3)
    environment.write_params(server.create_source(accounts=["ana"], **stream), **ALWAYS_RECHECK)
    environment.run_crawl()
    archive = environment.store.read_posts()
    server.delete_post(next(iter(server.posts)))
    report = environment.run_crawl()
    assert (report.deleted, report.withdrawn) == (1, 0)
    assert (import_posts(environment, archive), environment.read_texts()) == (0, texts[1:])


def test_an_x_account_that_is_protected_temporarily(environment, x):
    texts = add_posts(x, 2)
    environment.write_params(x.create_source(accounts=["ana"]), **ALWAYS_RECHECK)
    environment.run_crawl()
    x.protected_users.add("ana")
    assert environment.run_crawl().withdrawn == 2
    x.protected_users.clear()
    environment.run_crawl()
    assert environment.store.read_posts()["user", "text"].rows() == [("ana", t) for t in texts]


def test_a_failed_x_author_lookup_withdraws_without_erasing(environment, x):
    add_posts(x, 1)
    environment.write_params(x.create_source(searches=["#water"]), **ALWAYS_RECHECK)
    environment.run_crawl()
    x.delete_post(min(x.posts))
    x.inject_response(503, path="/2/users")
    assert environment.run_crawl().withdrawn == 1


def test_a_bluesky_takedown_that_is_reversed(environment, bluesky):
    texts = add_posts(bluesky, 2)
    environment.write_params(bluesky.create_source(accounts=["ana"]), **ALWAYS_RECHECK)
    environment.run_crawl()
    bluesky.hidden_uris.add(min(bluesky.posts))
    assert environment.run_crawl().withdrawn == 1
    bluesky.hidden_uris.clear()
    environment.run_crawl()
    assert environment.read_texts() == texts


def test_an_absent_post_that_a_file_brings_back_is_withdrawn_again(environment, bluesky):
    add_posts(bluesky, 1)
    environment.write_params(bluesky.create_source(accounts=["ana"]), **ALWAYS_RECHECK)
    environment.run_crawl()
    archive = environment.store.read_posts()
    bluesky.delete_post(min(bluesky.posts))
    environment.run_crawl()
    assert import_posts(environment, archive) == 1
    assert (environment.run_crawl().withdrawn, environment.read_texts()) == (1, [])


def test_an_imported_post_that_the_crawler_only_withheld_stays(create_environment, mastodon):
    texts = add_posts(mastodon, 1)
    exporter, environment = create_environment(), create_environment()
    for each in (exporter, environment):
        each.write_params(mastodon.create_source(accounts=["ana"]), **ALWAYS_RECHECK)
    exporter.run_crawl()
    mastodon.accounts["ana"]["indexable"] = False
    import_posts(environment, exporter.store.read_posts())
    environment.run_crawl()
    assert (environment.run_crawl().rechecked, environment.read_texts()) == (1, texts)


def test_a_mastodon_server_that_drops_remote_copies(environment, mastodon):
    texts = add_posts(mastodon, 3, "ana@home.example")
    environment.write_params(mastodon.create_source(tags=["water"]), **ALWAYS_RECHECK)
    environment.run_crawl()
    copies, mastodon.posts = mastodon.posts, {}
    assert environment.run_crawl().withdrawn == 3
    # When the server fetches them again, they can have new local ids.
    mastodon.posts = {f"{key}0": post | {"id": f"{key}0"} for key, post in copies.items()}
    environment.run_crawl()
    environment.run_crawl()
    assert environment.read_texts() == texts


def test_the_home_server_restores_what_another_server_dropped(environment, mastodon):
    texts = add_posts(mastodon, 1)
    with MastodonServer() as remote:
        remote.posts["5"] = mastodon.posts[min(mastodon.posts)] | {"id": "5"}
        remote_source = remote.create_source(name="remote", tags=["water"])
        sources = mastodon.create_source(accounts=["ana"]), remote_source
        environment.write_params(*sources, **ALWAYS_RECHECK)
        environment.run_crawl()
        environment.run_crawl("remote")
        remote.posts.clear()
        assert environment.run_crawl("remote").withdrawn == 1
        assert environment.run_crawl().restored == 1
        assert environment.run_crawl("remote").withdrawn == 0
    assert environment.read_texts() == texts


@pytest.mark.parametrize("allows_anonymous", [True, False])
def test_a_mastodon_block_is_no_proof_of_deletion(environment, mastodon, allows_anonymous):
    mastodon.token, mastodon.token_owner = "token", "bo"
    mastodon.allows_anonymous = allows_anonymous
    add_posts(mastodon, 2)
    environment.write_params(mastodon.create_source(accounts=["ana"]), **ALWAYS_RECHECK)
    environment.run_crawl(token="token")
    mastodon.blocking_users.add("ana")
    assert environment.run_crawl(token="token").withdrawn == 2
