"""Helpers that write a file and read its posts."""

import json
import zipfile
from datetime import UTC, datetime

import polars as pl

from tagcast.ingestion.files.options import ReadOptions
from tagcast.ingestion.files.reader import read_posts
from tagcast.storage.post_frames import INCOMING
from tagcast.text.hashtags import merge_listed_tags


def create_time(*components):
    return datetime(*components, tzinfo=UTC)


def read_frame(path, report=None, **options):
    """Return all rows of `path` as one `INCOMING` frame. `options` are those of `ReadOptions`."""
    frames = list(read_posts(path, ReadOptions(**options), report))
    assert all(frame.schema == INCOMING for frame in frames)
    return pl.concat([pl.DataFrame(schema=INCOMING), *frames])


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def get_tags(posts):
    """Return the tags that would be stored for each row of an `INCOMING` frame."""
    return [
        merge_listed_tags(text or "", extra_tags) if tags is None else tags
        for text, extra_tags, tags in posts.select("text", "extra_tags", "tags").rows()
    ]
