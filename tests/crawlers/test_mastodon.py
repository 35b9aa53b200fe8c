from datetime import timedelta

import pytest

from tagcast.ingestion.crawlers.mastodon import NOINDEX, NOT_INDEXABLE, NOT_PUBLIC
from tagcast.ingestion.crawlers.tables import crawled_posts
from tagcast.storage.batches import list_quarantined_rows
from tagcast.storage.erasure import erase_author
from tests.crawlers.helpers import add_posts, get_time_ago
from tests.crawlers.servers import MastodonServer
from tests.crawlers.servers.base import Response
from tests.crawlers.servers.mastodon import NOT_FOUND


def test_only_public_posts_of_authors_who_allow_it_are_kept(environment, mastodon):
    mastodon.add_post("ana@home.example", "Fish & chips #Water")
    for visibility in ("unlisted", "private", "direct"):
        mastodon.add_post("ana@home.example", "secret #water", visibility=visibility)
    for user, choice in [("bo", {"indexable": False}), ("cy", {"noindex": True})]:
        mastodon.add_post(user, "secret #water")
        mastodon.accounts[user] |= choice
    environment.write_params(mastodon.create_source(tags=["#Water"]))
    assert environment.run_crawl().withheld_counts == {NOT_PUBLIC: 3, NOT_INDEXABLE: 1, NOINDEX: 1}
    assert environment.store.read_posts()["user", "text", "tags"].rows() == [
        ("ana@home.example", "Fish & chips #Water", ["Water"])
    ]
    assert list_quarantined_rows(environment.store) == []
    assert not any(
        b"secret" in file.read_bytes() for file in environment.store.file.parent.glob("*.db*")
    )


def test_a_server_that_returns_the_same_page_again_stops(environment, mastodon):
    texts = add_posts(mastodon, 5)
    page = list(mastodon.posts.values())[::-1]
    mastodon.inject_response(200, page, times=999)
    environment.write_params(mastodon.create_source(tags=["water"]))
    assert "same page again" in environment.run_crawl().error
    assert (environment.read_texts(), len(mastodon.requests)) == (texts, 2)


def test_a_post_that_arrives_late_below_the_checkpoint_is_found(environment, mastodon):
    mastodon.page_size = 2
    for minutes in (3000, 2000, 1000, 900, 30, 20, 10):
        mastodon.add_post("ana", f"{minutes} #water", at=get_time_ago(minutes=minutes))
    environment.write_params(mastodon.create_source(tags=["water"]))
    environment.run_crawl()
    mastodon.add_post("bo@far.example", "late #water", at=get_time_ago(hours=2))
    mastodon.requests.clear()
    batch = environment.run_crawl().batch
    assert (batch.added, batch.unchanged, len(mastodon.requests)) == (1, 0, 3)


def test_a_post_seen_on_two_servers_is_stored_once(environment, mastodon):
    status = mastodon.posts[mastodon.add_post("ana@home.example", "hello #water")]
    with MastodonServer() as other:
        other.posts["5"] = status | {"id": "5"}
        environment.write_params(
            mastodon.create_source(tags=["water"]), other.create_source(name="b", tags=["water"])
        )
        environment.run_crawl()
        assert environment.run_crawl("b").batch.unchanged == 1
    assert environment.read_texts() == ["hello #water"]


@pytest.mark.parametrize("answer", [Response([]), NOT_FOUND])
def test_an_unused_tag_is_no_error(environment, mastodon, answer):
    mastodon.unknown_tag_response = answer
    environment.write_params(mastodon.create_source(tags=["unused"]))
    assert environment.run_crawl().format_summary() == "mastodon: nothing new"


def test_an_old_server_is_rechecked_post_by_post(environment, mastodon):
    texts = add_posts(mastodon, 3)
    mastodon.has_bulk_lookup = False
    environment.write_params(mastodon.create_source(accounts=["ana"]), recheck_days=0)
    environment.run_crawl()
    mastodon.delete_post(min(mastodon.posts))
    assert environment.run_crawl().rechecked == 3
    assert environment.read_texts() == texts[1:]


def test_a_post_omitted_from_a_bulk_lookup_is_fetched_individually(environment, mastodon):
    texts = add_posts(mastodon, 3)
    environment.write_params(mastodon.create_source(accounts=["ana"]), recheck_days=0)
    environment.run_crawl()
    mastodon.inject_response(200, [], path="/v1/statuses")
    assert (environment.run_crawl().rechecked, environment.read_texts()) == (3, texts)


def test_an_author_who_opts_out_later_is_withdrawn(environment, mastodon):
    add_posts(mastodon, 2)
    environment.write_params(mastodon.create_source(accounts=["ana"]), recheck_days=0)
    environment.run_crawl()
    mastodon.accounts["ana"]["indexable"] = False
    assert (environment.run_crawl().deleted, environment.read_texts()) == (2, [])


def test_a_token_goes_only_to_the_source_that_names_it(environment, x, mastodon, monkeypatch):
    texts = add_posts(mastodon, 1)
    mastodon.token = "for-this-server"
    monkeypatch.setenv("FEDI_TOKEN", mastodon.token)
    environment.write_params(mastodon.create_source(accounts=["ana"]))
    assert "token_env" in environment.run_crawl().error
    assert "Authorization" not in mastodon.requests[0].headers
    environment.write_params(mastodon.create_source(accounts=["ana"], token_env="FEDI_TOKEN"))
    environment.run_crawl()
    assert environment.read_texts() == texts


PUBLIC_TIMELINES = [{"tags": ["water"]}, {"local_timeline": True}]


@pytest.mark.parametrize("feed", PUBLIC_TIMELINES)
@pytest.mark.parametrize(
    ("access", "expected_message"),
    [("disabled", "is disabled or needs a login"), ("authenticated", "is not public")],
)
def test_a_restricted_timeline_is_explained(environment, mastodon, feed, access, expected_message):
    mastodon.timeline_access = access
    environment.write_params(mastodon.create_source(**feed))
    error = environment.run_crawl().error
    assert f"this timeline {expected_message}; set token_env to a user token" in error


@pytest.mark.parametrize("feed", [{"accounts": ["ana"]}, *PUBLIC_TIMELINES])
def test_withheld_posts_are_all_stored_once_indexable_is_on(environment, mastodon, feed):
    account = mastodon.add_account("ana")
    texts = add_posts(mastodon, 200)
    environment.write_params(mastodon.create_source(**feed))
    assert "200 withheld: `indexable` is off" in environment.run_crawl().format_summary()
    assert environment.read_texts() == []
    account["indexable"] = True
    report = environment.run_crawl()
    assert (report.restored, report.restored_batch.live) == (200, False)
    assert environment.read_texts() == texts


def test_withheld_posts_far_below_the_checkpoint_are_rechecked(environment, mastodon, clock):
    mastodon.page_size = 2
    account = mastodon.add_account("bo")
    texts = add_posts(mastodon, 3, "bo") + add_posts(mastodon, 6)
    environment.write_params(mastodon.create_source(local_timeline=True))
    environment.run_crawl()
    account["indexable"] = True
    clock.shift(timedelta(days=1.1))
    environment.run_crawl()
    assert environment.read_texts() == texts


def test_erasing_an_author_removes_the_ids_of_their_withheld_posts(environment, mastodon):
    mastodon.add_account("bo@far.example")
    add_posts(mastodon, 2, "bo@far.example")
    environment.write_params(mastodon.create_source(tags=["water"]))
    environment.run_crawl()
    erase_author(environment.store, "bo@far.example")
    environment.run_crawl()
    with environment.store.read() as connection:
        assert connection.execute(crawled_posts.select()).all() == []


def test_the_token_owners_public_posts_need_no_indexable(environment, mastodon):
    mastodon.token, mastodon.token_owner, mastodon.allows_anonymous = "token", "ana", True
    for user in ("ana", "bo"):
        mastodon.add_account(user)
    texts = add_posts(mastodon, 2)
    add_posts(mastodon, 1, "bo")
    mastodon.add_post("ana", "secret", visibility="direct")
    environment.write_params(mastodon.create_source(accounts=["ana", "bo"]), recheck_days=0)
    environment.run_crawl(token="token")
    assert environment.read_texts() == texts
    assert environment.run_crawl(token="token").deleted == 0
    # Another source of the same server may recheck them without the token.
    assert environment.run_crawl().deleted == 0


@pytest.mark.parametrize("token_owner", ["ana", None])
def test_a_token_without_an_identity_still_reads_timelines(environment, mastodon, token_owner):
    mastodon.token, mastodon.token_owner = "token", token_owner
    if token_owner:
        mastodon.token_scopes = ["read:statuses"]
    mastodon.add_account("ana")
    add_posts(mastodon, 1)
    texts = add_posts(mastodon, 1, "bo")
    environment.write_params(mastodon.create_source(tags=["water"]))
    assert environment.run_crawl(token="token").error is None
    assert environment.read_texts() == texts


@pytest.mark.parametrize("empty_page", [slice(2, 4), slice(4, 6)])
def test_an_empty_page_with_a_link_is_not_the_end(environment, mastodon, empty_page):
    mastodon.page_size = 2
    texts = add_posts(mastodon, 6)
    mastodon.filtered_ids = set(list(mastodon.posts)[empty_page])
    del texts[empty_page]
    environment.write_params(mastodon.create_source(accounts=["ana"]))
    assert environment.run_crawl().error is None
    assert environment.read_texts() == texts


def test_the_local_timeline_omits_remote_posts(environment, mastodon):
    texts = add_posts(mastodon, 2) + add_posts(mastodon, 2, "bo", "wine")
    add_posts(mastodon, 2, "cy@far.example")
    environment.write_params(mastodon.create_source(local_timeline=True))
    environment.run_crawl()
    assert environment.read_texts() == texts
