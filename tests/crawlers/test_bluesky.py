from tests.crawlers.helpers import add_posts, get_time_ago


def test_malformed_embeds_old_reposts_and_pins_do_not_hide_posts(environment, bluesky):
    bluesky.page_size = 3
    bluesky.pinned_uris["ana"] = bluesky.add_post("ana", "pinned", at=get_time_ago(days=400))
    bluesky.add_post("ana", "known", at=get_time_ago(days=3))
    environment.write_params(bluesky.create_source(accounts=["ana"]))
    environment.run_crawl()
    texts = add_posts(bluesky, 5)
    bluesky.add_post("ana", "unknown embed", embed={"$type": "com.example.hologram"})
    bluesky.add_post("ana", "bad embed", embed={"$type": "app.bsky.embed.images#view", "images": 7})
    bluesky.add_repost("ana", bluesky.add_post("bo", "another's", at=get_time_ago(days=500)))
    assert environment.run_crawl().error is None
    assert environment.read_texts() == ["pinned", "known", *texts, "unknown embed", "bad embed"]


def test_tags_come_from_facets_and_the_record_but_cashtags_do_not(environment, bluesky):
    bluesky.add_post("ana", "Café #Eau $ACME", tags=["hidden"])
    bluesky.posts[bluesky.add_post("ana", "broken #facets")]["record"]["facets"] = [{"features": 1}]
    environment.write_params(bluesky.create_source(accounts=["ana"]))
    environment.run_crawl()
    assert environment.store.read_posts()["tags"].to_list() == [["Eau", "hidden"], ["facets"]]


def test_a_claimed_future_time_neither_dates_the_post_nor_hides_later_ones(environment, bluesky):
    bluesky.page_size = 2
    bluesky.add_post(
        "ana",
        "from the future",
        at=(indexed := get_time_ago(days=3)),
        claimed_at=get_time_ago(days=-900),
    )
    environment.write_params(bluesky.create_source(accounts=["ana"]))
    environment.run_crawl()
    texts = add_posts(bluesky, 5)
    environment.run_crawl()
    assert environment.read_texts() == ["from the future", *texts]
    assert environment.store.read_posts()["created_at"][0] == indexed


def test_an_empty_page_with_a_cursor_is_not_the_end(environment, bluesky):
    bluesky.page_size = 2
    texts = add_posts(bluesky, 6)
    for uri in list(bluesky.posts)[2:4]:
        bluesky.delete_post(uri)
    environment.write_params(bluesky.create_source(accounts=["ana"]))
    environment.run_crawl()
    assert environment.read_texts() == texts[:2] + texts[4:]


def test_a_cursor_that_expired_between_runs_is_not_the_end(environment, bluesky):
    bluesky.page_size = 2
    texts = [f"day {day}" for day in range(9, 1, -1)]
    for text in texts:
        bluesky.add_post("ana", text, at=get_time_ago(days=int(text[-1])))
    environment.write_params(bluesky.create_source(accounts=["ana"]))
    bluesky.inject_response(403, "<html>", after=1)
    environment.run_crawl()
    bluesky.expire_cursors()
    assert environment.run_crawl().error is None
    assert environment.read_texts() == texts


def test_a_backdated_import_is_fetched_with_from_start(environment, bluesky):
    bluesky.page_size = 1
    for day in (5, 4, 3):
        bluesky.add_post("ana", f"day {day}", at=get_time_ago(days=day))
    environment.write_params(bluesky.create_source(accounts=["ana"]))
    environment.run_crawl()
    bluesky.add_post("ana", "imported", claimed_at=get_time_ago(days=100))
    assert environment.run_crawl().batch is None
    assert environment.run_crawl(from_start=True).batch.added == 1


def test_an_author_hidden_from_logged_out_readers_is_withheld_and_withdrawn(environment, bluesky):
    add_posts(bluesky, 2)
    environment.write_params(bluesky.create_source(accounts=["ana"]), recheck_days=0)
    environment.run_crawl()
    bluesky.authors["ana"]["labels"] = [{"val": "!no-unauthenticated"}]
    add_posts(bluesky, 1)
    assert (environment.run_crawl().deleted, environment.read_texts()) == (2, [])


def test_a_malformed_post_does_not_reject_its_page(environment, bluesky):
    texts = add_posts(bluesky, 2)
    bluesky.posts[bluesky.add_post("ana", "")]["record"] = {"text": 7}
    bluesky.add_post("ana", "half an emoji ")
    list(bluesky.posts.values())[-1]["record"]["text"] += "\ud83d"
    environment.write_params(bluesky.create_source(accounts=["ana"]))
    report = environment.run_crawl()
    assert (report.error, report.batch.added + report.batch.rejected) == (None, 4)
    assert environment.read_texts()[:2] == texts


def test_tag_search_paginates_by_time_without_a_login(environment, bluesky):
    bluesky.page_size = 3
    texts = add_posts(bluesky, 4) + add_posts(bluesky, 4, "bo", "Water")
    add_posts(bluesky, 2, tag="wine")
    environment.write_params(bluesky.create_source(tags=["#water"]))
    assert environment.run_crawl().error is None
    texts += add_posts(bluesky, 5, "cy")
    batch = environment.run_crawl().batch
    assert (batch.added, batch.unchanged, environment.read_texts()) == (5, 0, texts)


def test_search_that_needs_a_login_says_so_and_stops_no_account(environment, bluesky):
    bluesky.search_needs_login = "always"
    texts = add_posts(bluesky, 2)
    environment.write_params(bluesky.create_source(accounts=["ana"], tags=["wine"]))
    report = environment.run_crawl()
    assert "answered 403: search needs a login; set login" in report.error
    assert (report.transient, environment.read_texts()) == (False, texts)


def test_a_login_searches_equal_times_and_renews_an_expired_session(environment, bluesky):
    bluesky.search_needs_login, bluesky.page_size = "always", 2
    texts, time = [f"{index} #water" for index in range(7)], get_time_ago(hours=1)
    for text in texts:
        bluesky.add_post("bo", text, at=time)
    environment.write_params(bluesky.create_source(tags=["water"], login="ana"))
    assert "login needs an app password" in environment.run_crawl().error
    assert "answered 401" in environment.run_crawl(token="wrong").error
    bluesky.requests.clear()
    bluesky.inject_response(400, {"error": "ExpiredToken"}, after=2, path="searchPosts")
    assert environment.run_crawl(token=bluesky.password).error is None
    assert sorted(environment.read_texts()) == texts
    assert len(bluesky.get_requests("createSession")) == 2
    assert bluesky.password not in repr([(r.target, r.headers) for r in bluesky.requests])
