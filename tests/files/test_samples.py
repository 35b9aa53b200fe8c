"""Real files, compared with the values that their platforms report."""

import polars as pl
import pytest

from tagcast.text.hashtags import normalize_tag
from tests.files.reading import get_tags, read_frame

MASTODON_TAGS = (
    "astro ffconf firstavatarupdatesince2007whodis jamstackconf mastodon netlify shoptalkshow "
    "votewithyourtweet"
)


@pytest.mark.parametrize(
    ("name", "count", "repost_count", "author_count", "original_author_count", "tags"),
    [
        ("x-archive", 28, 1, 1, 1, "city23 dungeon23 finishit23 renewraisedbywolves setting23"),
        ("api-v1.1.jsonl", 25, 3, 1, 1, "hashtag hashtags quotetweet tweet"),
        ("twarc2-pages.jsonl", 100, 67, 98, 32, 47),
        ("edited-before.jsonl", 1, 0, 1, 1, ""),
        ("edited-after.jsonl", 1, 0, 1, 1, ""),
        ("twarc.csv", 30, 9, 27, 19, "billanddaves"),
        ("mastodon-outbox.json", 189, 26, 1, 1, MASTODON_TAGS),
    ],
)
def test_sample_matches_platform_counts(
    reference_data, name, count, repost_count, author_count, original_author_count, tags
):
    posts = read_frame(reference_data / "samples" / name)
    originals = posts.filter(~pl.col("is_repost"))
    assert posts["problem"].null_count() == len(posts)
    assert posts.select("id", "user", "created_at", "text").drop_nulls().height == count
    assert (posts["id"].n_unique(), posts["is_repost"].sum()) == (count, repost_count)
    assert (posts["user"].n_unique(), originals["user"].n_unique()) == (
        author_count,
        original_author_count,
    )
    for source in (originals, originals.with_columns(extra_tags=[], tags=None)):
        result = {normalize_tag(tag) for listed in get_tags(source) for tag in listed}
        assert (len(result) if isinstance(tags, int) else " ".join(sorted(result))) == tags


def test_edited_versions_have_same_id(reference_data):
    before, after = (
        read_frame(reference_data / "samples" / f"edited-{name}.jsonl").row(0, named=True)
        for name in ("before", "after")
    )
    assert (before["id"], before["created_at"]) == (after["id"], after["created_at"])
    assert before["edited_at"] is None
    assert after["edited_at"] > after["created_at"]


def test_manifest_provides_author(reference_data):
    assert read_frame(reference_data / "samples" / "x-archive")["user"][0] == "darkliquid"
