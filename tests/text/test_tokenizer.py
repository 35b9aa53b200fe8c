import time

import pytest

from tagcast.text.hashtags import split_post
from tagcast.text.tokenizer import decode_code_points, hash_strings, tokenize, tokenize_with_case


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It's 5G, @Ana_B!", ["it", "s", "5g", "ana", "b"]),
        ("STRASSE Straße ｓｔｒａｓｓｅ", ["strasse"] * 3),
        ("東京でラン ok 水", ["東京", "京で", "でラ", "ラン", "ok", "水"]),
        ("go🎉🎉\ufe0f", ["go", "🎉", "🎉"]),
        ("", []),
    ],
)
def test_tokenize_gives_normalized_words(text, expected):
    words = tokenize(["before", text, "after"])
    word_range = slice(*words.offsets[1:3])
    assert [
        decode_code_points(words.code_points[a:b]) for a, b in words.spans[word_range]
    ] == expected
    assert words.keys[word_range].tolist() == hash_strings(expected).tolist()


def test_keys_never_change_since_stored_weights_depend_on_them():
    assert hash_strings(["water"]).tolist() == [0xD709CB97ADF4BCE3]


@pytest.mark.parametrize(
    "unit", ["#", "#1", "#_", "a.", "a.b/", "&#", "http://", "a-", "#a", "\u0301"]
)
def test_pathological_text_takes_linear_time(unit):
    def measure_seconds(repeats):
        start = time.process_time()
        tokenize([split_post("/#" + unit * repeats)[0]])
        return time.process_time() - start

    measure_seconds(1)
    # Quadratic time would be 2,500 times as long.
    assert measure_seconds(100_000) < 500 * max(measure_seconds(2_000), 1e-4)


def test_both_tokenizations_split_every_character_alike():
    texts = [f"a{chr(code)}b {chr(code)}" for code in range(0x20000)]
    assert (tokenize(texts).offsets == tokenize_with_case(texts).offsets).all()
