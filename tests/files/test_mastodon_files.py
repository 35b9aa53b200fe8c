import json
import tarfile

import pytest

from tagcast.errors import TagcastError
from tagcast.ingestion.files.reader import find_files
from tagcast.ingestion.formats.html import parse_html
from tests.files.reading import format_json_lines, get_tags, read_frame, write_file, write_zip

PUBLIC = "https://www.w3.org/ns/activitystreams#Public"
ACTOR = "https://town.example/ap/users/41"
FOLLOWERS = f"{ACTOR}/followers"
TIME = "2024-03-01T10:00:00Z"
CONTENT = '<p>Tea &amp; cake<br><a href="https://town.example/tags/cafe">#<span>Café</span></a></p>'


def create_activity(number, content, to, cc=()):
    audience = {"to": list(to), "cc": list(cc), "published": TIME}
    tags = [{"type": "Hashtag", "name": "#cafe"}, {"type": "Mention", "name": "@ben"}]
    note = {"id": f"{ACTOR}/statuses/{number}", "content": content, "tag": tags, **audience}
    return {"type": "Create", "actor": ACTOR, **audience, "object": note}


def create_boost(number, to):
    secret = create_activity(0, "secret", [FOLLOWERS])["object"]
    activity = {"id": f"{ACTOR}/statuses/{number}/activity", "type": "Announce", "actor": ACTOR}
    return activity | {"published": TIME, "to": [to], "object": secret}


ITEMS = [
    create_activity(1, CONTENT, [PUBLIC], [FOLLOWERS]),
    create_activity(2, "secret", [FOLLOWERS]),
    create_activity(3, "secret", ["https://else.example/users/ben"]),
    create_activity(4, "<p>unlisted</p>", [FOLLOWERS], [PUBLIC]),
    create_boost(5, PUBLIC),
    create_boost(6, FOLLOWERS),
    {"type": "Create", "actor": ACTOR, "object": {"content": "secret"}},
]
EXPORT = {
    "outbox.json": json.dumps({"type": "OrderedCollection", "orderedItems": ITEMS}),
    "actor.json": json.dumps({"id": ACTOR, "preferredUsername": "ana"}),
    "likes.json": json.dumps({"orderedItems": ["https://else.example/1"]}),
}


@pytest.fixture(params=["zip", "tar.gz", "directory"])
def export(request, tmp_path):
    if request.param == "zip":
        return write_zip(tmp_path / "export.zip", EXPORT)
    for name, content in EXPORT.items():
        write_file(tmp_path / "export" / name, content)
    if request.param == "directory":
        return find_files([tmp_path / "export"])[0]
    with tarfile.open(tmp_path / "export.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "export", ".")
    return tmp_path / "export.tar.gz"


def test_export_yields_only_public_posts(export):
    posts = read_frame(export)
    assert posts.select("line", "user", "is_repost").rows() == [
        (1, "ana@town.example", False),
        (4, "ana@town.example", False),
        (5, "ana@town.example", True),
    ]
    assert posts["text"][0] == "Tea & cake\n#Café"
    assert get_tags(posts) == [["Café"], ["cafe"], []]
    assert "secret" not in posts.write_json()


def test_api_and_export_yield_same_row(tmp_path):
    status = {"uri": f"{ACTOR}/statuses/1", "created_at": TIME, "visibility": "public"}
    status |= {"content": CONTENT, "account": {"acct": "ana"}, "tags": [{"name": "cafe"}]}
    statuses = format_json_lines(
        status, status | {"visibility": "direct"}, status | {"visibility": None}
    )
    exported = read_frame(write_zip(tmp_path / "export.zip", EXPORT))
    assert read_frame(write_file(tmp_path / "api.jsonl", statuses)).equals(exported.head(1))


def test_corrupt_file_leaks_no_private_text(tmp_path):
    whole = EXPORT["outbox.json"]
    with pytest.raises(TagcastError, match="not valid JSON") as error:
        read_frame(write_file(tmp_path / "outbox.json", whole[: whole.index("secret") + 6]))
    assert "secret" not in str(error.value)
    posts = read_frame(
        write_file(tmp_path / "a.jsonl", format_json_lines(*ITEMS[:2]) + '{"content": "secret')
    )
    assert posts.select("line", "text").rows()[1:] == [(3, None)]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<p>one</p><p>#two</p>", "one\n\n#two"),
        ("<a><span>https://</span><span>a.example/</span>#top</a>", "https://a.example/#top"),
        ("<p>&amp;lt; &#39;</p>", "&lt; '"),
        ("<ul><li>#a</li><li>#b</li></ul>", "#a\n#b"),
    ],
)
def test_parse_html_returns_typed_text(html, text):
    assert parse_html(html).text == text
