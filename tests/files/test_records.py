"""JSON records of Bluesky, Mastodon, Misskey and X's web client."""

import hashlib
import json

import libipld
import pytest

from tagcast.ingestion.files.context import ReadReport
from tagcast.ingestion.files.errors import ReadError
from tests.files.reading import create_time, format_json_lines, get_tags, read_frame, write_file
from tests.files.test_mastodon_files import ACTOR, ITEMS, TIME

DID = "did:plc:abc"
POST_URI = f"at://{DID}/app.bsky.feed.post/3ka"
CREATED_AT = create_time(2024, 3, 1, 10)


@pytest.fixture
def read_records(tmp_path):
    def read_json_lines(*records, **arguments):
        path = write_file(tmp_path / "a.jsonl", format_json_lines(*records))
        return read_frame(path, **arguments)

    return read_json_lines


def create_bluesky_record(text, *tags):
    features = [{"$type": "app.bsky.richtext.facet#tag", "tag": tag} for tag in tags]
    record = {"$type": "app.bsky.feed.post", "text": text, "createdAt": TIME}
    return record | {"facets": [{"features": features}]}


def create_jetstream_event(operation, rkey, record=None, collection="app.bsky.feed.post"):
    commit = {"operation": operation, "collection": collection, "rkey": rkey, "record": record}
    return {"did": DID, "time_us": 1709290800 * 10**6, "kind": "commit", "commit": commit}


def create_car(records):
    """Return a repository whose tree has one entry in its root and the others in a subtree."""
    blocks = {}

    def add_block(value):
        digest = hashlib.sha256(libipld.encode_dag_cbor(value)).digest()
        blocks[cid := libipld.CID(b"\x01\x71\x12\x20" + digest)] = value
        return cid

    def create_entry(key, shared_length):
        cid = add_block(records[key])
        return {"p": shared_length, "k": key[shared_length:].encode(), "v": cid, "t": None}

    first_key, *other_keys = sorted(records)
    entries = [create_entry(key, len("app.bsky.") * bool(i)) for i, key in enumerate(other_keys)]
    root_entry = create_entry(first_key, 0) | {"t": add_block({"l": None, "e": entries})}
    add_block(create_bluesky_record("deleted, and no longer in the tree"))
    commit = add_block({"did": DID, "data": add_block({"l": None, "e": [root_entry]})})
    return libipld.encode_car([commit], blocks)


def test_bluesky_formats_yield_same_post(tmp_path, read_records):
    record = create_bluesky_record("#COVID-19 #C++ #unlinked $AAPL", "COVID-19", "C++", "$AAPL")
    view = {"uri": POST_URI, "author": {"did": DID, "handle": "mira.example"}, "record": record}
    car = create_car(
        {
            "app.bsky.actor.profile/self": {"description": "A profile"},
            "app.bsky.feed.like/3k1": {"createdAt": TIME},
            "app.bsky.feed.post/3ka": record,
        }
    )
    identity = {"did": DID, "time_us": 1, "kind": "identity", "identity": view["author"]}
    frames = [
        read_records({"feed": [{"post": view}], "cursor": "1"}),
        read_records({"records": [{"uri": POST_URI, "value": record}]}, user="mira.example"),
        read_records(identity, create_jetstream_event("create", "3ka", record)),
        read_frame(write_file(tmp_path / "repo.car", car), user="mira.example"),
    ]
    for posts in frames:
        assert posts.select("id", "user", "author_id", "created_at", "tags").rows() == [
            (POST_URI, "mira.example", f"bluesky:{DID}", CREATED_AT, ["COVID-19", "C++"])
        ]
    assert read_frame(tmp_path / "repo.car")["user"].to_list() == [DID]
    with pytest.raises(ReadError, match="CAR file is corrupt"):
        read_frame(write_file(tmp_path / "repo.car", car[:-20]))


def test_bluesky_feed_attributes_repost_and_omits_hidden_author(read_records):
    author = {"did": DID, "handle": "mira.example"}
    view = {"uri": POST_URI, "author": author, "record": create_bluesky_record("No facets #sci-fi")}
    reposter = {"did": "did:plc:bo", "handle": "bo.example"}
    reason = {"$type": "app.bsky.feed.defs#reasonRepost", "by": reposter, "indexedAt": TIME}
    hidden = view | {"author": author | {"labels": [{"val": "!no-unauthenticated"}]}}
    posts = read_records({"feed": [{"post": view, "reason": reason}, {"post": hidden}]})
    assert posts.select("user", "is_repost", "tags").rows() == [("bo.example", True, ["sci-fi"])]


def test_bluesky_thread_yields_parents_and_replies(read_records):
    def create_node(text, **links):
        author = {"did": DID, "handle": "mira.example"}
        view = {"uri": POST_URI + text, "author": author, "record": create_bluesky_record(text)}
        return {"post": view, **links}

    blocked = {"uri": POST_URI, "blocked": True}
    replies = [create_node("c", replies=[create_node("d")]), blocked]
    thread = create_node("b", parent=create_node("a", parent=blocked), replies=replies)
    for record in ({"thread": thread}, thread):
        assert read_records(record)["text"].to_list() == ["a", "b", "c", "d"]


def test_jetstream_post_with_invalid_time_gets_event_time(read_records):
    record = create_bluesky_record("Hi") | {"createdAt": "yesterday"}
    posts = read_records(create_jetstream_event("create", "3ka", record))
    assert posts["created_at"].to_list() == [create_time(2024, 3, 1, 11)]


def test_jetstream_reports_edits_and_deletions(read_records):
    posts = read_records(
        create_jetstream_event("create", "1", {"createdAt": TIME}, "app.bsky.feed.like"),
        create_jetstream_event("update", "3ka", create_bluesky_record("edited")),
        create_jetstream_event("delete", "3kb"),
        report=(report := ReadReport()),
    )
    assert posts.select("text", "edited_at").rows() == [("edited", create_time(2024, 3, 1, 11))]
    assert report.deleted_posts == [(f"bluesky:{DID}", POST_URI.replace("3ka", "3kb"))]


def test_mastodon_tags_are_the_linked_ones(read_records):
    content = (
        '<p class="quote-inline">RE: <a href="https://a.example/1">a.example/1</a></p>'
        '<p><a class="hashtag" href="/tags/x">#<span>猫</span></a>です '
        '<a class="hashtag" href="/tags/y">#Baden-Württemberg</a></p>'
    )
    status = {"uri": f"{ACTOR}/statuses/1", "created_at": TIME, "visibility": "public"}
    status |= {"content": content, "spoiler_text": "CW #food", "account": {"acct": "ana"}}
    posts = read_records(status | {"tags": [{"name": "猫"}, {"name": "badenwurttemberg"}]})
    assert posts.select("text", "tags").rows() == [
        ("CW #food\n\n#猫です #Baden-Württemberg", ["猫", "Baden-Württemberg"])
    ]


def test_numeric_mastodon_actor_gets_handle(tmp_path):
    post = ITEMS[0] | {"object": ITEMS[0]["object"] | {"url": "https://town.example/@ana/1"}}
    path = write_file(tmp_path / "outbox.json", json.dumps({"orderedItems": [ITEMS[4], post]}))
    assert read_frame(path)["user"].to_list() == ["ana@town.example"] * 2
    actor = {"id": ACTOR, "preferredUsername": "ana", "webfinger": "ana@example.org"}
    write_file(tmp_path / "actor.json", json.dumps(actor))
    assert read_frame(path)["user"].to_list() == ["ana@example.org"] * 2


def test_misskey_notes(read_records):
    note = {"id": "9a", "createdAt": TIME, "cw": None, "visibility": "public"}
    posts = read_records(
        note | {"text": "#Sci-Fi #Café", "tags": ["sci-fi", "cafe"], "visibility": "home"},
        note | {"text": None, "renoteId": "9b"},
        note | {"text": "Quote", "renoteId": "9b", "user": {"username": "bo", "host": "b.example"}},
        note | {"text": "secret", "visibility": "specified"},
        note | {"text": "secret", "visibility": "followers"},
        user="mira",
    )
    assert posts.select("user", "is_repost", "tags").rows() == [
        ("mira", False, ["Sci-Fi", "Café"]),
        ("mira", True, []),
        ("bo@b.example", False, []),
    ]


def test_misskey_streaming_events_and_favorites(read_records):
    note = {"id": "9a", "createdAt": TIME, "cw": None, "user": {"username": "bo"}}
    public = note | {"visibility": "public", "text": "Hi"}
    private = note | {"visibility": "followers", "text": "secret"}
    posts = read_records(
        {"type": "channel", "body": {"type": "note", "body": public}},
        {"type": "channel", "body": {"type": "note", "body": private}},
        {"id": "f1", "createdAt": TIME, "note": note | {"visibility": "public", "renoteId": "9b"}},
        {"id": "f2", "createdAt": TIME, "note": private},
    )
    assert posts.select("user", "text", "is_repost").rows() == [
        ("bo", "Hi", False),
        ("bo", "", True),
    ]


def test_x_web_timeline_parts_are_read(read_records):
    legacy = {"full_text": "Hi #a", "created_at": "Fri Mar 01 10:00:00 +0000 2024"}
    post = {"rest_id": "1", "user": {"legacy": {"screen_name": "ana"}}, "legacy": legacy}
    item = {"__typename": "TimelineTweet", "tweet_results": {"result": post}}
    entry = {"entryId": "tweet-1", "sortIndex": "2", "content": {"itemContent": item}}
    cursor = {"entryId": "cursor-1", "sortIndex": "1", "content": {"value": "DAAB"}}
    posts = read_records(item, entry, cursor, {"instructions": [{"entries": [entry, cursor]}]})
    assert posts.select("id", "user", "text", "problem").rows() == [("1", "ana", "Hi #a", None)] * 3


def test_x_web_response_yields_outermost_public_posts(read_records):
    def create_post(post_id, text, user=None, **legacy):
        user = user or {"rest_id": "7", "core": {"screen_name": "ana"}}
        legacy |= {"full_text": text, "created_at": "Fri Mar 01 10:00:00 +0000 2024"}
        return {"rest_id": post_id, "core": {"user_results": {"result": user}}, "legacy": legacy}

    original = create_post("9", "Theirs #b", {"legacy": {"screen_name": "bo"}})
    results = [
        {"__typename": "TweetWithVisibilityResults", "tweet": create_post("1", "A &amp; B #a")},
        create_post("2", "RT @bo: The…", retweeted_status_result={"result": original}),
        create_post("3", "Quote") | {"quoted_status_result": {"result": original}},
        create_post("4", "secret", {"core": {"screen_name": "cy"}, "privacy": {"protected": True}}),
        create_post("5", "secret") | {"trusted_friends_info_result": {"owner_results": {}}},
    ]
    entries = [{"content": {"tweet_results": {"result": result}}} for result in results]
    posts = read_records({"data": {"timeline": {"instructions": [{"entries": entries}]}}})
    assert posts.select("id", "user", "author_id", "text", "is_repost").rows() == [
        ("1", "ana", "x:7", "A & B #a", False),
        ("2", "ana", "x:7", "RT @bo: Theirs #b", True),
        ("3", "ana", "x:7", "Quote", False),
    ]
    assert get_tags(posts) == [["a"], ["b"], []]


def test_unknown_json_is_readable_with_listed_key(read_records):
    document = {"title": "Export", "entries": [{"when": TIME, "said": {"words": "Hi #a"}}]}
    with pytest.raises(ReadError, match=r"keys are 'title', 'when', 'said\.words'") as error:
        read_records(document)
    assert (error.value.option, error.value.field) == ("columns", "text")
    posts = read_records(document, columns={"text": "said.words", "created_at": "when"}, user="a")
    assert posts.select("text", "created_at").rows() == [("Hi #a", CREATED_AT)]


def test_collected_instagram_and_tiktok_records_use_their_tag_rules(read_records):
    media = {"timestamp": TIME, "username": "a", "permalink": "https://www.instagram.com/p/A/"}
    assert get_tags(read_records({"data": [media | {"caption": "#a#b"}, media]})) == [
        ["a", "b"],
        [],
    ]
    video = {"desc": "#a#b", "createTime": 1714557600, "author": {"uniqueId": "a"}}
    assert get_tags(read_records({"source_platform": "tiktok.com", "data": video})) == [["a", "b"]]
