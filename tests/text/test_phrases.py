import pytest
from hypothesis import given
from hypothesis import strategies as st

from tagcast.text.hashtags import normalize_tag
from tagcast.text.phrases import extract_phrases, format_phrase
from tagcast.text.tokenizer import hash_strings, tokenize_with_case


def list_generatable_tags(text):
    phrases, words = extract_phrases([text]), tokenize_with_case([text])
    rows = zip(phrases.items.tolist(), phrases.keys.tolist(), strict=True)
    return {format_phrase(words, *item[:3]): key for item, key in rows if item[3]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("clean water", {"Clean", "CleanWater", "Water"}),
        ("iPhone, NASA", {"iPhone", "NASA"}),
        ("first\nsecond 🎉 @ana 2020", {"First", "Second"}),
        ("CES-2020", {"CES", "CES2020", "CES_2020"}),
        ("Ana's", {"Ana", "Anas"}),
        ("東京タワーで新製品を見た。美味しい", {"東京", "東京タワー", "タワー", "新製品"}),
        ("دعم غزة", {"دعم", "غزة", "دعم_غزة"}),
    ],
)
def test_generatable_phrases_are_whole_words_in_camel_case(text, expected):
    assert set(list_generatable_tags(text)) == expected


@given(st.text(st.sampled_from("aB ß1-'’_@.\n東京タワの🎉عİ"), max_size=60))
def test_each_phrase_has_the_key_of_its_formatted_tag(text):
    tags = list_generatable_tags(text)
    assert hash_strings(list(map(normalize_tag, tags))).tolist() == list(tags.values())
