"""One example for each feature group and candidate source, small enough to check by hand."""

from datetime import timedelta
from math import exp, log, sqrt

import numpy as np
import pytest
from pytest import approx

from tagcast.models.base import ALL_TAGS
from tagcast.models.fusion.components import Candidates, Query
from tagcast.models.state import ModelState
from tagcast.models.weights import Weights
from tagcast.text.hashtags import split_post
from tagcast.text.tokenizer import hash_strings
from tests.models.community import SETTINGS, START, create_posts

DAY = timedelta(days=1)
# One post a day from 1 January; drafts are dated 5 January.
POSTS = create_posts(
    ("ana", "rain on the river #Storm"),
    ("bo", "rain on the roof #Storm #Home"),
    ("ana", "fresh bread #Baking"),
    ("ana", "just thinking"),
    step=DAY,
)


def create_query(posts, text, user, at):
    state = ModelState.build(Weights(SETTINGS), posts, ["fusion"])
    draft, typed = split_post(text)
    times = np.array([at.timestamp()])
    drafts = state.interactions.encode([draft], [typed], [user], times, 7 * DAY.total_seconds())
    return state, state.models["fusion"].pipeline.components, Query(drafts, ALL_TAGS)


def compute_features(group_name, tags, text="", user="ana", at=START + 4 * DAY, posts=POSTS):
    """Return each feature's values for `tags`, whose pre-ranker probabilities are 0.5."""
    state, components, query = create_query(posts, text, user, at)
    ids = state.interactions.tags.find(hash_strings(tags))[None]
    group = components[group_name]
    features = group.compute_features(query, Candidates(ids, np.full(ids.shape, 0.5, np.float32)))
    return dict(zip(group.feature_names, features[0].T.tolist(), strict=True))


def generate_candidates(source_name, text="", user="ana", at=START + 4 * DAY, posts=POSTS):
    """Return the known tags and scores of each of the source's lists."""
    state, components, query = create_query(posts, text, user, at)
    names = state.interactions.spellings.display_names
    return [
        {names[tag]: score for tag, score in zip(tags[0], scores[0], strict=True) if tag >= 0}
        for tags, scores in components[source_name].generate_candidates(query)
    ]


def test_decayed_counts_halve_each_half_life():
    features = compute_features("decayed_counts", ["storm", "baking"])
    assert features["decayed_count_86400s"] == approx([1 / 16 + 1 / 8, 1 / 4])


def test_history_counts_the_authors_own_interactions():
    features = compute_features("history_features", ["storm", "baking", "home"])
    assert features["history_count"] == [1, 1, 0]
    assert features["history_day"] == approx([1 / (1 + 4**2), 1 / (1 + 2**2), 0])
    assert features["history_last_posts"] == [1 / 4, 1, 0]
    assert features["history_age_days"] == [4, 2, 0]
    assert features["author_post_count"] == [2, 2, 2]


def test_tag_usage_counts_all_authors():
    features = compute_features("tag_usage", ["storm", "home"])
    assert features["tag_count"] == [2, 1]
    assert features["tag_age_days"] == [4, 3]
    assert features["tag_lifetime_days"] == [1, 0]
    assert features["tag_author_share"] == [1 / 2, 0]


def test_neighbors_vote_with_their_squared_cosine():
    features = compute_features("neighbor_features", ["baking", "storm"], "bread", "bo")
    # The third post has three keywords, each in no other of the three posts.
    idf = log((3 + 2) / (1 + 1))
    cosine = idf**2 / sqrt((1 + 3 * idf**2) * (1 + idf**2))
    assert features["max_similarity"] == approx([cosine, 0])
    assert features["votes"] == approx([cosine**2 / (cosine**2 + 0.05), 0])
    assert features["author_votes"] == [0, 0]


def test_similar_users_share_a_tag_with_the_author():
    # Ana's one similar user, Bo, has the mean affinity of 1. Only Bo has used #Home.
    features = compute_features("similar_users", ["home", "baking"])
    assert features["user_affinity_max"] == approx([1, 0])
    assert features["user_affinity_mean"] == approx([1 / 2, 0])


def test_cooccurrence_expands_a_typed_tag():
    features = compute_features("cooccurrence_features", ["storm", "baking"], "#Home")
    weight = 2 ** (-3 / 20)  # one co-occurrence, three days ago
    assert features["cooccurrence_with_probable"] == approx([3 * weight / (weight + 1), 0])


def test_keyword_links_are_a_smoothed_share_of_the_keywords_posts():
    features = compute_features("keyword_links", ["baking", "storm"], "bread")
    weight = 2 ** (-2 / 3)  # one post, two days ago, at PM-HRec's short half-life
    assert features["link_max_short"] == approx([weight / (weight + 1), 0])


def test_ngrams_match_inside_a_compound():
    # "baking" has the 4-grams baki, akin and king.
    features = compute_features("ngram_features", ["baking", "storm"], "Viking snowstorms")
    assert features["ngram_count"] == [3, 2]
    assert features["ngram_coverage"] == approx([1 / 3, 1])
    assert features["ngram_prefix_coverage"] == [0, 1]


def test_phrase_features_describe_how_the_draft_spells_the_tag():
    posts = create_posts(("ana", "we love #CleanWater today"), ("ana", "clean water #Rain"))
    features = compute_features(
        "phrase_features", ["cleanwater", "rain"], "More Clean Water!", posts=posts
    )
    assert features["phrase_word_count"] == [2, 0]
    assert features["phrase_length"] == [10, 0]
    assert features["phrase_position"] == [1 / 2, 0]
    assert features["phrase_name_share"] == features["phrase_after_name"] == [1, 0]
    assert features["tag_rate_when_spelled"] == approx([0.5 / 1.5, 0])  # spelled once, untagged
    assert features["tag_spelled_share"] == approx([1.5 / 0.5, 0.5 / 1.5])


def test_phrase_probability_learns_which_spellings_become_tags():
    texts = ["we visit #Paris in spring", "a trip #Spring"] * 20
    posts = create_posts(*(("ana", text) for text in texts))
    features = compute_features(
        "phrase_probability", ["paris", "spring"], "we visit Paris in spring", posts=posts
    )
    paris, spring = features["phrase_probability"]
    assert paris > 0.8 > 0.1 > spring > 0


def test_lexical_model_takes_one_gradient_step_for_each_post():
    posts = create_posts(("bo", "#Other"), ("ana", "tea #Break"))
    features = compute_features("lexical", ["break", "other"], "tea", "cy", posts=posts)
    # With one negative, the error is 1/2. The post has 6 terms: tea, 2 bigrams and 3 of style.
    scale = 1 / sqrt(6 + 10)
    assert features["lexical_words"] == approx([3 * 0.5 * scale**2, -3 * 0.5 * scale**2], rel=0.01)


def test_embedding_centroid_of_a_tag_is_its_only_post():
    features = compute_features("embedding_features", ["baking"], "fresh bread #Baking")
    assert features["posts_cosine"] + features["users_cosine"] == approx([1, 1], abs=1e-4)
    total = compute_features("embedding_score", ["baking"], "fresh bread #Baking")
    (text,), (author,) = features["text_dot_product"], features["author_dot_product"]
    assert total["embedding_dot_product"] == approx([text + author], abs=1e-5)


def test_embeddings_stay_bounded_on_long_repetitive_posts():
    random, words = np.random.default_rng(0), " ".join(f"word{n}" for n in range(190))
    rows = [(f"bot{n % 40}", f"{words} #A{n % 7} #B{random.integers(50)}") for n in range(1500)]
    features = compute_features("embedding_score", ["a1", "b1"], words, posts=create_posts(*rows))
    assert np.abs(features["embedding_dot_product"]).max() < 50


POSITION_TEXTS = ("we met the #Mayor for lunch today", "we met for lunch in #Paris today") * 40


def compute_position_feature(name, text, texts=POSITION_TEXTS):
    posts = create_posts(*((f"author{n}", f"{it} w{n}") for n, it in enumerate(texts)))
    return compute_features("tag_positions", ["mayor", "paris"], text, posts=posts)[name]


def test_position_goes_to_the_tag_that_has_stood_in_such_contexts():
    mayor, paris = compute_position_feature("position_share", "they thank the for it")
    assert mayor > 3 * paris
    mayor, paris = compute_position_feature("position_share", "they are in today")
    assert paris > 3 * mayor


def test_position_contexts_are_also_learned_from_plain_words():
    before = compute_position_feature("position_lift_as_word", "the today")
    texts = (*POSITION_TEXTS, *["the paris today #News"] * 30)
    after = compute_position_feature("position_lift_as_word", "the today", texts)
    assert after[1] / after[0] > 1.5 * before[1] / before[0]


def test_calendar_counts_the_anniversaries_of_the_planned_date():
    posts = create_posts(("ana", "#NewYear"), ("ana", "#Expo2024"), step=100 * DAY)
    at = START.replace(year=2026)
    features = compute_features("calendar", ["newyear", "expo2024"], at=at, posts=posts)
    assert features["anniversary_week_count"] == features["anniversary_hit_years"] == [1, 0]
    assert features["anniversary_day_odds"] == [1 / 2, 0]
    assert features["tag_year_is_past"] == features["tag_year_is_expired"] == [0, 1]
    assert features["horizon_days"] == [180, 180]


def test_omissions_count_detached_punctuation():
    features = compute_features("omissions", ["storm"], "rain on the , and -like")
    assert features["detached_punctuation_count"] == features["detached_affix_count"] == [1]
    # No post has an inner tag, so each of the seven positions has the initial odds.
    assert features["max_blank_odds"] == approx([exp(-2.5)])
    assert features["blank_evidence"] == approx([7 * log(1 + exp(-2.5))])


def test_omissions_learn_where_a_word_is_missing():
    posts = create_posts(*[("ana", f"Day {day}: the #Storm has passed") for day in range(20)])
    complete, cut = (
        compute_features("omissions", ["storm"], text, posts=posts)["max_blank_odds"][0]
        for text in ("Today the Flood has passed", "Today the has passed")
    )
    assert complete < 0.5 < 2 < cut


def test_tagging_rate_counts_untagged_posts():
    features = compute_features("tagging_rate", ["storm"], "@bo hello #Home")
    tagged = 0.995**3 + 0.995**2 + 0.995
    prior = (tagged + 1) / (tagged + 1 + 2)
    assert features["global_tagged_odds"] == approx([prior / (1 - prior)])
    # Ana's posts: tagged, tagged, untagged.
    assert features["author_last_tagged_odds"] == approx([(0.4**2 + 0.4 + prior) / (2 - prior)])
    assert features["draft_is_reply"] == features["draft_typed_tag_count"] == [1]


@pytest.mark.parametrize(
    ("source_name", "text", "expected"),
    [
        ("neighbor_source", "roof or bread", [{"Storm", "Home"}, {"Baking"}]),
        ("phrase_source", "a storm", [{"Storm"}, set()]),
        ("history_source", "", [{"Storm", "Baking"}]),
        ("trending", "", [{"Storm", "Home", "Baking"}]),
        ("ngrams", "snowstorms", [{"Storm"}]),
    ],
)
def test_source_proposes_the_expected_tags(source_name, text, expected):
    assert list(map(set, generate_candidates(source_name, text))) == expected


def test_mention_source_proposes_a_word_of_a_similar_post():
    posts = create_posts(("ana", "sunny in paris #Weather"), ("bo", "off to #Paris"))
    assert list(map(set, generate_candidates("mentions", "sunny", posts=posts))) == [{"Paris"}]


def test_seasonal_source_proposes_the_tags_of_that_week_in_earlier_years():
    assert generate_candidates("seasonal", at=START + 200 * DAY) == [{}]
    (tags,) = generate_candidates("seasonal", at=START.replace(year=2027, hour=12))
    assert next(iter(tags)) == "Storm"
