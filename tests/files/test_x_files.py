import gzip
import json

import pytest

from tagcast.errors import TagcastError
from tagcast.ingestion.files.context import ReadReport
from tagcast.ingestion.files.reader import find_files
from tests.files.reading import (
    create_time,
    format_json_lines,
    get_tags,
    read_frame,
    write_file,
    write_zip,
)

# X issued these ids at 2023-02-24 06:58:32 and ten minutes later.
FIRST_ID = str((1677221912000 - 1288834974657) << 22 | 4321)
SECOND_ID = str((1677222512000 - 1288834974657) << 22 | 4321)
CREATED_AT = create_time(2023, 2, 24, 6, 58, 32)
LONG_TEXT = "Words go on and on. " * 20 + "#late"
TRUNCATED_TEXT = LONG_TEXT[:270] + "… https://t.co/abc"
ANA = {"id": "7", "username": "Ana"}


def format_script(name, items):
    return f"window.YTD.{name}.part0 = {json.dumps(items, indent=2)}"


def create_tweet(post_id, text, **fields):
    time = "Fri Feb 24 06:58:32 +0000 2023"
    return {"tweet": {"id_str": post_id, "full_text": text, "created_at": time, **fields}}


def create_archive_files(files):
    account = format_script("account", [{"account": {"username": "Ana", "accountId": "7"}}])
    private = format_script("direct_messages", [create_tweet("66", "secret")])
    others = {"account.js": account, "direct-messages.js": private}
    others |= dict.fromkeys(("twitter-circle-tweet.js", "tweetdeck.js"), private)
    scripts = {name: format_script("tweets", items) for name, items in files.items()}
    return {f"data/{name}": content for name, content in (others | scripts).items()}


def create_v2_post(text, post_id=FIRST_ID, **fields):
    time = "2023-02-24T06:58:32.000Z"
    return {"id": post_id, "text": text, "author_id": "7", "created_at": time, **fields}


def create_page(*posts, users=(ANA,)):
    return {
        "data": list(posts),
        "includes": {"users": list(users), "tweets": [create_v2_post("quoted", "5")]},
    }


@pytest.mark.parametrize("names", [["tweet.js"], ["tweets.js", "tweets-part1.js"]])
@pytest.mark.parametrize("variant", ["zip", "nested zip", "directory", "data directory"])
def test_archive_yields_only_post_files(tmp_path, names, variant):
    files = create_archive_files(
        {name: [create_tweet(str(n), f"in {name}")] for n, name in enumerate(names)}
    )
    if variant.endswith("zip"):
        top = "twitter-2023/" if variant == "nested zip" else ""
        argument = write_zip(tmp_path / "x.zip", {top + name: text for name, text in files.items()})
    else:
        for name, content in files.items():
            write_file(tmp_path / name, content)
        argument = tmp_path / "data" if variant == "data directory" else tmp_path
    [path] = find_files([argument])
    posts = read_frame(path).sort("id")
    assert posts.select("text", "user", "author_id", "created_at").rows() == [
        (f"in {name}", "Ana", "x:7", CREATED_AT) for name in names
    ]


def test_single_archive_file_uses_adjacent_account(tmp_path):
    for name, content in create_archive_files(
        {"tweets.js": [create_tweet("1", "RT @ben: a &amp; b")]}
    ).items():
        write_file(tmp_path / name, content)
    posts = tmp_path / "data/tweets.js"
    assert read_frame(posts).select("user", "text", "is_repost").rows() == [
        ("Ana", "RT @ben: a & b", True)
    ]
    with pytest.raises(TagcastError, match="whole archive"):
        read_frame(tmp_path / "data/twitter-circle-tweet.js")
    (tmp_path / "data/account.js").unlink()
    with pytest.raises(TagcastError, match=r"account\.js is missing"):
        read_frame(posts)
    assert read_frame(posts, user="cy")["user"].to_list() == ["cy"]


def test_long_posts_get_matching_note(tmp_path):
    def create_note(text):
        return {"noteTweet": {"createdAt": "2023-02-24T06:58:32.000Z", "core": {"text": text}}}

    other = "Next in the thread. " * 20
    posts = [
        create_tweet("1", f"@ben {TRUNCATED_TEXT}"),
        create_tweet("2", other[:275] + "…"),
        create_tweet("3", "Words go"),
    ]
    files = create_archive_files(
        {
            "tweets.js": posts,
            "note-tweet.js": [create_note(other), {"x": 1}, create_note(LONG_TEXT)],
        }
    )
    texts = read_frame(write_zip(tmp_path / "x.zip", files))["text"].to_list()
    assert texts == [f"@ben {LONG_TEXT}", other, "Words go"]


def test_archive_applies_deletions_and_edits(tmp_path):
    edit = {"edit": {"initialTweetId": FIRST_ID}}
    later = "Fri Feb 24 07:08:32 +0000 2023"
    posts = [
        create_tweet("1", "gone"),
        create_tweet(SECOND_ID, "new", edit_info=edit, created_at=later),
    ]
    deleted = [create_tweet("1", "gone"), {"tweet": {"id_str": "2"}}]
    path = write_zip(
        tmp_path / "x.zip", create_archive_files({"tweets.js": posts, "deleted-tweets.js": deleted})
    )
    assert read_frame(path).select("id", "text", "created_at", "edited_at").rows() == [
        (FIRST_ID, "new", CREATED_AT, create_time(2023, 2, 24, 7, 8, 32))
    ]
    read_frame(path, report := ReadReport())
    assert report.deleted_posts == [("x:7", "1"), ("x:7", "2")]


@pytest.mark.parametrize("word", ["tweet", "post"])
@pytest.mark.parametrize("variant", ["paged", "flattened", "indented"])
def test_v2_accepts_both_field_name_sets(tmp_path, word, variant):
    posts = [
        create_v2_post(TRUNCATED_TEXT, **{f"note_{word}": {"text": LONG_TEXT}}),
        create_v2_post(
            "theirs", "2", **{f"referenced_{word}s": [{"type": "retweeted", "id": "5"}]}
        ),
        create_v2_post("mine", "3", **{f"referenced_{word}s": [{"type": "quoted", "id": "5"}]}),
        create_v2_post("edit", "9", **{f"edit_history_{word}_ids": ["4", "9"]}),
    ]
    content = {
        "paged": format_json_lines(
            create_page(*posts[:2]), {"meta": {"result_count": 0}}, create_page(*posts[2:])
        ),
        "flattened": format_json_lines(*({**post, "author": ANA} for post in posts)),
        "indented": "\n".join(json.dumps(create_page(post), indent=2) for post in posts),
    }[variant]
    result = read_frame(write_file(tmp_path / "dump.gz", gzip.compress(content.encode())))
    assert result["id"].to_list() == [FIRST_ID, "2", "3", "4"]
    assert result["is_repost"].to_list() == [False, True, False, False]
    assert set(result.select("user", "author_id").rows()) == {("Ana", "x:7")}
    assert get_tags(result)[0] == ["late"]


def test_text_is_unescaped_once(tmp_path):
    texts = ["#نیم\u200cفاصله", "a &amp; b &amp;lt;", "example.com/#top", "cut \ud83d"]
    posts = read_frame(
        write_file(
            tmp_path / "p.jsonl", format_json_lines(create_page(*map(create_v2_post, texts)))
        )
    )
    assert posts["text"].to_list()[1::2] == ["a & b &lt;", "cut \ufffd"]
    assert get_tags(posts) == [["نیم\u200cفاصله"], [], [], []]


def test_all_tools_yield_same_row(tmp_path):
    text, iso = "Fish &amp; chips\n#lunch", "2023-02-24T06:58:32+00:00"
    v1 = create_tweet(FIRST_ID, "Fish…", extended_tweet={"full_text": text})["tweet"]
    v1["user"] = {"screen_name": "Ana", "id_str": "7"}
    snscrape = {"_type": "snscrape.modules.twitter.Tweet", "id": int(FIRST_ID), "date": iso}
    snscrape |= {"user": {"username": "Ana", "id": 7}, "hashtags": None}
    twint = {
        "id": int(FIRST_ID),
        "conversation_id": FIRST_ID,
        "created_at": "2023-02-24 12:28:32 IST",
    }
    twint |= {"user_id": 7, "username": "Ana", "name": "Ana B", "tweet": text, "retweet": False}
    files = {
        "v1.jsonl": format_json_lines({"limit": {"track": 5}}, v1),
        "search.json": json.dumps({"statuses": [v1]}),
        "lookup.json": json.dumps({"data": create_v2_post(text), "includes": {"users": [ANA]}}),
        "snscrape.jsonl": format_json_lines(snscrape | {"rawContent": text}),
        "old-snscrape.jsonl": format_json_lines(snscrape | {"content": text}),
        "twint.json": format_json_lines(twint),
        "twint.csv": "id,conversation_id,date,time,timezone,user_id,username,tweet,hashtags\n"
        f"{FIRST_ID},1,2023-02-24,12:28:32,+0530,7,Ana,\"{text}\",['#lunch']\n",
        "twarc.csv": "id,author_id,created_at,text,author.username,\n"
        f"{FIRST_ID},7,{iso},Fish &amp; chips\\n#lunch,Ana,\n",
    }
    for name, content in files.items():
        posts = read_frame(write_file(tmp_path / name, content))
        assert posts.drop("line", "extra_tags", "tags").rows() == [
            (FIRST_ID, "Ana", "x:7", CREATED_AT, None, "Fish & chips\n#lunch", False, None)
        ], name
        assert get_tags(posts) == [["lunch"]]


def test_twarc_csv_marks_reposts_and_edits(tmp_path):
    content = (
        "id,referenced_tweets.retweeted.id,created_at,text,author.username,edit_history_tweet_ids\n"
        '2,5,2023-02-24T06:58:32Z,theirs,Ana,"[""2""]"\n'
        f'{SECOND_ID},,2023-02-24T07:08:32Z,new,Ana,"[""{FIRST_ID}"", ""{SECOND_ID}""]"\n'
    )
    posts = read_frame(write_file(tmp_path / "t.csv", content))
    assert posts.select("id", "is_repost", "created_at", "edited_at").rows() == [
        ("2", True, CREATED_AT, None),
        (FIRST_ID, False, CREATED_AT, create_time(2023, 2, 24, 7, 8, 32)),
    ]


def test_protected_posts_and_direct_messages_are_omitted(tmp_path):
    old_message = create_tweet("1", "secret", entities={}, recipient_id=8)["tweet"]
    content = format_json_lines(
        create_page(create_v2_post("open")),
        create_page(create_v2_post("secret"), users=[ANA | {"protected": True}]),
        create_tweet("1", "secret", user={"screen_name": "ben", "protected": True})["tweet"],
        old_message,
        {
            "data": [create_v2_post("secret", event_type="MessageCreate")],
            "meta": {"result_count": 1},
        },
    )
    path = write_file(tmp_path / "p.jsonl", content + json.dumps(old_message)[:-3])
    posts = read_frame(path, report := ReadReport())
    assert posts["text"].to_list() == ["open", None]
    assert report.private_count == 4
    assert "secret" not in str(report) + posts.write_json()


def test_malformed_post_affects_only_its_row(tmp_path):
    content = format_json_lines(
        create_page(
            create_v2_post("a"),
            create_v2_post(5),
            create_v2_post("b", created_at="never"),
            "x",
            create_v2_post("c"),
        )
    )
    posts = read_frame(write_file(tmp_path / "p.jsonl", content))
    assert posts["problem"].is_null().to_list() == [True, False, False, False, True]
