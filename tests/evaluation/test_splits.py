from datetime import UTC, datetime, timedelta

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from tagcast.evaluation.settings import WindowSettings
from tagcast.evaluation.splits import PAIR_COUNT, split_by_time
from tagcast.storage.post_frames import POST

START = datetime(2019, 1, 1, tzinfo=UTC)


def create_posts(seconds, tags=None, reposts=None, users=None):
    tags, reposts = tags or [1] * len(seconds), reposts or [False] * len(seconds)
    rows = [
        (
            str(n),
            users[n] if users else "ana",
            START + timedelta(seconds=second),
            "",
            repost,
            list("abc"[:count]),
        )
        for n, (second, count, repost) in enumerate(zip(seconds, tags, reposts, strict=True))
    ]
    return pl.DataFrame(rows, POST, orient="row").sort("created_at")


def count_pairs(splits):
    return [split.select(PAIR_COUNT.sum()).item() for split in splits]


def test_splits_have_the_requested_sizes():
    settings = WindowSettings(gate_pairs=30, tuning_pairs=60)
    assert count_pairs(split_by_time(create_posts(range(1000)), settings)) == [910, 60, 30]


def test_splits_shrink_on_small_data():
    sizes = [
        count_pairs(split_by_time(create_posts(range(n)), WindowSettings())) for n in (40, 3, 2, 1)
    ]
    assert sizes == [[28, 6, 6], [1, 1, 1], [1, 0, 1], [1, 0, 0]]


def test_outlier_dates_move_the_splits_by_one_post():
    years = 365 * 86400
    posts = create_posts([-12 * years, *range(1000), 7 * years])
    splits = split_by_time(posts, WindowSettings(gate_pairs=100, tuning_pairs=100))
    assert count_pairs(splits) == [802, 100, 100]
    assert splits.gate["created_at"][0] == START + timedelta(seconds=901)


def test_posts_that_all_share_one_time_are_all_trained_on():
    assert count_pairs(split_by_time(create_posts([5] * 50), WindowSettings())) == [50, 0, 0]


def test_a_burst_by_one_author_does_not_displace_the_others_from_the_gate_split():
    users = [f"user{index % 20}" for index in range(2000)] + ["burst"] * 800
    posts = create_posts(range(0, 2800 * 60, 60), users=users)
    gate = split_by_time(posts, WindowSettings()).gate
    assert (gate["user"] != "burst").sum() == int(2000 * 0.15 * 0.9)


def test_the_gate_split_does_not_extend_to_authors_who_left_long_ago():
    posts = create_posts(range(0, 400 * 86400, 86400), users=["ana"] * 100 + ["bo"] * 300)
    assert count_pairs(split_by_time(posts, WindowSettings())) == [280, 60, 60]


ROWS = st.tuples(st.floats(0, 20), st.integers(0, 3), st.booleans(), st.sampled_from("aab"))


@given(st.lists(ROWS, min_size=1))
def test_every_post_is_in_one_split_and_no_second_in_two(rows):
    posts = create_posts(*map(list, zip(*rows, strict=True)))
    splits = split_by_time(posts, WindowSettings())

    assert pl.concat(splits).equals(posts)
    seconds = [set(split["created_at"].dt.epoch("s")) for split in splits]
    assert sum(map(len, seconds)) == len(set().union(*seconds))
    tagged_seconds = posts.filter(PAIR_COUNT > 0)["created_at"].dt.epoch("s").n_unique()
    assert sum(pairs > 0 for pairs in count_pairs(splits)) == min(tagged_seconds, 3)
    assert count_pairs(splits)[0] > 0 or tagged_seconds == 0
