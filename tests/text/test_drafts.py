import pytest

from tagcast.text.drafts import (
    create_interrupted_draft,
    create_natural_draft,
    create_partly_tagged_draft,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We won! #Cup #Final https://example.org/a", "We won! "),
        ("#COVID19 and #clean_water at #Expo2020.", "COVID19 and clean water at Expo 2020."),
        ("#OnlyTags #Here", ""),
        ("no tags", "no tags"),
    ],
)
def test_natural_draft_keeps_inner_tags_as_words(text, expected):
    assert create_natural_draft(text) == expected


def test_post_with_only_trailing_tags_has_no_interrupted_draft():
    assert create_interrupted_draft("We won! #Cup #Final") is None


def test_interrupted_draft_keeps_the_tags_typed_so_far():
    assert create_interrupted_draft("#Cup win at #Home now") == ("#Cup win at ", ["Home"])


def test_partly_tagged_draft_may_have_nothing_left_to_find():
    assert create_partly_tagged_draft("We won! #Cup") == ("We won! #Cup", [])
