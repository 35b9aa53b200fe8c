from collections import Counter
from datetime import timedelta

import pytest

from tagcast.models.pmhrec import mine_patterns
from tagcast.models.pmhrec.patterns import find_compounds
from tagcast.models.settings import ModelSettings, PmHRecSettings
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.models.weights import Weights
from tests.models.community import create_posts, create_week

WORDS = {"a": "apple", "b": "banana", "c": "cherry", "d": "date", "e": "elder"}
# Table 2 of the paper: two posts to a daily window.
TABLE_2 = create_posts(
    *(
        ("ana", " ".join(f"{WORDS[tag]} #{tag}" for tag in tags))
        for tags in ["abc", "ab", "ac", "cd", "ab", "bc", "de", "e"]
    ),
    step=timedelta(hours=12),
)


def create_suggester(posts, **settings):
    weights = Weights(ModelSettings(pmhrec=settings))
    return Suggester(ModelState.build(weights, posts, ["pmhrec"]), "pmhrec")


def test_the_papers_example_from_posts():
    patterns = mine_patterns(TABLE_2, PmHRecSettings(preset="paper", k=5))
    results = {"".join(sorted(tags)): utility for tags, utility, _ in patterns.iter_rows()}
    assert results == {"a": 16, "b": 16, "c": 16, "ac": 16, "ab": 14}


def test_a_keywords_similarity_is_its_share_of_membership():
    """The posts with "banana" touch 5, 4, 4 and 4 of the 5 patterns; the first and last have #c."""
    paper = create_suggester(TABLE_2, preset="paper", k=5, smoothing=0, pattern_weight=0)
    scores = {s.tag: s.score for s in paper.suggest("banana", k=3)}
    assert scores == pytest.approx({"b": 1, "a": 13 / 17, "c": 9 / 17})


def test_below_gamma_the_nearest_irrelevant_post_is_the_fallback():
    paper = create_suggester(TABLE_2, preset="paper", k=5)
    assert [s.tag for s in paper.suggest("elder", k=1)] == ["e"]
    assert [s.tag for s in paper.suggest("date", k=1)] == ["c"]
    strict = create_suggester(TABLE_2, preset="paper", k=5, gamma=0.9)
    assert {s.tag for s in strict.suggest("date", k=2)} == {"d", "e"}


def test_a_pattern_adds_its_other_tags():
    posts = create_posts(
        *[("ana", "goal #cup"), ("bo", "beach #summer")] * 5, *[("cy", "rain #wet")] * 9
    )
    results = create_suggester(posts, preset="paper", k=7, best_pattern_only=False).suggest(
        "goal", k=3
    )
    assert results[0].tag == "cup"
    assert results[1].score > 0.9 * results[0].score


def test_the_author_is_one_more_keyword():
    tuned = create_suggester(
        create_posts(*[("ana", "good morning #Tea"), ("bo", "good morning #Coffee")] * 3)
    )
    assert [tuned.suggest("good morning", user)[0].tag for user in ("ana", "bo")] == [
        "Tea",
        "Coffee",
    ]


def test_a_compound_tag_is_linked_to_its_parts():
    tuned = create_suggester(
        create_posts(("ana", "today #RiverCleanup"), *[("bo", "today #Other")] * 3)
    )
    assert tuned.suggest("a river")[0].tag == "RiverCleanup"


def test_the_paper_merges_a_compound_into_its_more_frequent_part():
    posts = create_posts(*[("ana", "song #BlueMoon")] * 3, ("bo", "vote #BiggestFansBlueMoon"))
    assert find_compounds(posts) == {"biggestfansbluemoon": "bluemoon"}
    assert create_suggester(posts, preset="paper").suggest("vote")[0].tag == "BlueMoon"


def test_no_tag_is_in_more_patterns_than_the_limit():
    patterns = mine_patterns(create_week(0), PmHRecSettings(patterns_per_tag=3))
    assert max(Counter(tag for tags in patterns["tags"] for tag in tags).values()) == 3


def test_patterns_have_keywords():
    patterns = mine_patterns(create_week(0), PmHRecSettings())
    keywords = {tuple(tags): words for tags, _, words in patterns.iter_rows()}
    assert {"clean", "drinking"} <= set(keywords["cleanwater",])


def test_null_follows_the_preset_and_a_value_overrides_it():
    settings = PmHRecSettings(preset="paper", gamma=None, window_hours=1)
    assert (settings.gamma, settings.window_hours) == (0.3, 1)
    with pytest.raises(ValueError, match="gama"):
        PmHRecSettings(gama=None)


@pytest.mark.parametrize("best_pattern_only", [False, True])
def test_a_fallback_list_is_a_prefix_of_a_longer_one(best_pattern_only):
    rare_tags = [f"rare{index}" for index in range(8)]
    posts = create_posts(*[("ana", "goal #cup")] * 3, ("bo", "comet #" + " #".join(rare_tags)))
    suggester = create_suggester(posts, preset="paper", k=1, best_pattern_only=best_pattern_only)
    for k in range(1, 9):
        assert [s.tag for s in suggester.suggest("comet", k=k)] == rare_tags[:k]


def test_scores_stay_within_one_when_compounds_merge_within_a_post():
    compounds = " ".join(f"#BlueMoon{index}" for index in range(50))
    posts = create_posts(*[("ana", "song #BlueMoon")] * 3, ("bo", f"vote {compounds}"))
    (suggestion,) = create_suggester(posts, preset="paper").suggest("vote", k=1)
    assert (suggestion.tag, suggestion.score) == ("BlueMoon", 1)
