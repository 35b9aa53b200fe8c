"""The drafts and labels of both sets are model-written, without sight of the lexicons."""

from pathlib import Path

import polars as pl
import pytest

from tagcast.text.sensitivity import is_sensitive


@pytest.mark.parametrize("name", ["development", "held_out"])
def test_sensitive_drafts_are_detected_and_look_alikes_are_not(name):
    file = Path(__file__).with_name(f"sensitivity_{name}.tsv")
    drafts = pl.read_csv(file, separator="\t", quote_char=None)
    drafts = drafts.with_columns(detected=pl.Series(map(is_sensitive, drafts["text"])))
    rates = dict(drafts.group_by("label").agg(pl.col("detected").mean()).rows())
    assert rates["sensitive"] >= 0.9
    assert rates["ordinary"] <= 0.05


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mon père est décédé ce matin.", True),
        ("On est morts de rire devant ce film", False),
        ("地震で被災された皆様にお見舞い申し上げます", True),
        ("本日は避難訓練を行いました", False),
        ("Dies ist die neue Kollektion und der Preis ist gut", False),  # "dies" is German here
        ("", False),
    ],
)
def test_each_language_has_its_own_lexicon(text, expected):
    assert is_sensitive(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Do not drink the tap water. Tests found E. coli.",
        "380 employees will lose their jobs.",
        "My father died this morning.",
    ],
)
def test_a_short_sensitive_draft_is_detected_with_or_without_a_url(text):
    assert is_sensitive(text)
    assert is_sensitive(f"{text} https://example.org/movie-quiz-tickets")


def test_a_url_does_not_make_a_draft_sensitive():
    assert not is_sensitive("Our new catalogue: https://example.org/funeral-condolences")
