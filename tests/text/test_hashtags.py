import sys
import unicodedata

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import tagcast
from tagcast.text.hashtags import (
    deduplicate_tags,
    extract_bluesky_hashtags,
    extract_meta_hashtags,
    merge_listed_tags,
    normalize_prefix,
    normalize_tag,
    split_post,
    unescape_html,
)


def test_extraction_passes_twitter_text_conformance_cases(reference_data):
    sections = yaml.safe_load((reference_data / "samples/hashtags.yml").read_text())["tests"]
    cases = [case for name in sections if name.startswith("hashtags") for case in sections[name]]
    assert len(cases) == 76
    for case in cases:
        expected = [tag["hashtag"] if isinstance(tag, dict) else tag for tag in case["expected"]]
        assert tagcast.extract_hashtags(case["text"]) == expected, case["description"]


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("Go #Bears", ["Bears"]),
        ("#نیم\u200cفاصله", ["نیم\u200cفاصله"]),
        ("example.com/#top and https://example.com/a#b", []),
        ("#Soil/#Seeds, z.B./#Saat", ["Soil", "Seeds", "Saat"]),
        ("it&#39;s &#x27;tea&#x27; &amp;#cake", []),
        ("#\ufe0f\u20e3one #Sun\ufe0f", ["Sun"]),
        ("#2024 #2024Harvest", ["2024Harvest"]),
    ],
)
def test_extract_hashtags(text, tags):
    assert tagcast.extract_hashtags(text) == tags


def test_unescape_html_requires_semicolon():
    assert unescape_html("tea &amp; cake, ?a=1&copy=2, &amp;lt;") == "tea & cake, ?a=1&copy=2, &lt;"


def test_deduplicate_tags_ignores_case_and_width():
    assert deduplicate_tags(["Straße", "STRASSE", "ｓｔｒａｓｓｅ", "Weg"]) == ["Straße", "Weg"]


@given(st.text(alphabet="#＃ aB1_/.:é\u200c", max_size=30))
def test_split_post_agrees_with_extract_hashtags(text):
    assert {*map(normalize_tag, split_post(text)[1])} == {
        *map(normalize_tag, tagcast.extract_hashtags(text))
    }


def test_dotted_capital_i_equals_i():
    assert deduplicate_tags(["EĞİTİM", "eğitim", "EĞİTİM".lower(), "EĞI\u0307TİM"]) == ["EĞİTİM"]
    assert normalize_tag("sıra") != normalize_tag("sira")


def test_normalize_tag_is_casefolded_nfkc_for_all_other_characters():
    text = " ".join(map(chr, range(sys.maxunicode // 8))).replace("İ", "")
    assert normalize_tag(text) == unicodedata.normalize("NFKC", text).casefold()


@pytest.mark.parametrize(
    ("prefix", "tag", "is_match"),
    [
        ("mun", "München", True),
        ("MÜN", "muntins", True),
        ("iz", "İzmir", True),
        ("IŞI", "ışık", True),
        ("lodz", "Łódź", True),
        ("viet", "ViệtNam", True),
        ("か", "がんばる", False),
        ("ขาว", "ข่าว", False),
    ],
)
def test_normalize_prefix_removes_only_accents(prefix, tag, is_match):
    assert normalize_prefix(tag).startswith(normalize_prefix(prefix)) == is_match


@pytest.mark.parametrize(
    ("extract", "text", "expected"),
    [
        (extract_meta_hashtags, "Hi#a#b_2 #c-d #1 #2024 a.example/#x", ["a", "b_2", "c"]),
        (extract_meta_hashtags, "#love❤️ #👩🏽‍🍳#🇩🇪", ["love❤️", "👩🏽‍🍳", "🇩🇪"]),
        (extract_bluesky_hashtags, "#Baden-Württemberg! a#b #🌱", ["Baden-Württemberg", "🌱"]),
        (extract_bluesky_hashtags, "#12. #... #" + "x" * 65, []),
    ],
)
def test_platform_hashtag_rules(extract, text, expected):
    assert extract(text) == expected


@pytest.mark.parametrize(
    ("text", "listed_tags", "expected"),
    [
        ("#COVID-19, again", ["covid-19"], ["COVID-19"]),
        ("#C and #C++", ["C++"], ["C", "C++"]),
        ("#sci-fiction", ["sci-fi"], ["sci", "sci-fi"]),
        ("No tags", ["🌱"], ["🌱"]),
    ],
)
def test_merge_listed_tags(text, listed_tags, expected):
    assert merge_listed_tags(text, listed_tags) == expected
