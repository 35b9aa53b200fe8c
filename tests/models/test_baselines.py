import sys
from collections import Counter
from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestRegressor

import tagcast
from tagcast.errors import TagcastError
from tagcast.models.baselines.hashtagger import export_forest, predict_forest
from tagcast.models.batch import convert_to_posts
from tagcast.models.registry import EXPERIMENT_MODELS, get_model_class
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.models.weights import Weights
from tests.models.amen.planted import START, create_posts, generate_group_posts

TOPICS = ("ash", "bee", "cod", "dew", "elm", "fig", "gnu", "hop", "ivy", "jay", "koi", "log")
for_each_model = pytest.mark.parametrize("name", EXPERIMENT_MODELS)


def generate_topic_posts(post_count, first_hour=0):
    """A post has two of its topic's three words, and the topic's tag. Authors are random."""
    rng, rows = np.random.default_rng(first_hour), []
    for topic in rng.choice(TOPICS, post_count):
        text = " ".join(f"{topic}{suffix}" for suffix in rng.choice(list("sxy"), 2, replace=False))
        rows.append((f"author{rng.integers(6)}", text, [f"Tag{TOPICS.index(topic)}"]))
    return create_posts(rows, first_hour)


TRAINING, TEST = generate_topic_posts(160), generate_topic_posts(60, first_hour=160)


def train_weights(name, posts):
    settings = ModelSettings()
    return Weights(settings, **{name: get_model_class(name).fit(posts, posts.clear(), settings)})


@cache
def get_weights(name):
    return train_weights(name, TRAINING)


def measure_hits_at_1(recommender, posts):
    tags = recommender.suggest_tags(posts.select("text", "user", at="created_at"), k=1)
    return (tags.list.first() == posts["tags"].list.first()).mean()


def get_scores(state, name):
    suggester = Suggester(state, name)
    return [
        {item.tag: item.score for item in suggester.suggest(text, user, k=20, at=at)}
        for text, user, at in TEST.select("text", "user", "created_at").head(3).iter_rows()
    ]


@pytest.mark.parametrize("name", sorted(set(EXPERIMENT_MODELS) - {"popular"}))
def test_each_baseline_beats_the_most_popular_list(name):
    popular, baseline = (
        measure_hits_at_1(Suggester(ModelState.build(get_weights(it), TRAINING, [it]), it), TEST)
        for it in ("popular", name)
    )
    assert baseline > popular + 0.4


def test_the_most_popular_list_has_each_tags_share_of_posts():
    counts = Counter(TRAINING["tags"].list.first())
    scores = get_scores(ModelState.build(get_weights("popular"), TRAINING, ["popular"]), "popular")
    assert scores[0] == pytest.approx({tag: count / 160 for tag, count in counts.items()})


@pytest.mark.parametrize("name", ["bll", "neighbors", "hmemn2n", "ntm"])
def test_a_history_personalizes_for_authors_unseen_in_training(name):
    weights = train_weights(name, generate_group_posts(240, author_count=18))
    later = generate_group_posts(200, author_count=12, prefix="new", first_hour=240)
    state = ModelState.build(weights, later.head(140), [name])
    test = later.tail(60).filter(pl.col("text").str.contains(" us "))
    assert measure_hits_at_1(Suggester(state, name), test) > 0.6  # chance is 1 / 6


@for_each_model
def test_a_saved_state_that_observes_posts_singly_equals_a_built_one(name, tmp_path):
    ModelState.build(get_weights(name), TRAINING.head(150), [name]).save(tmp_path / "state")
    get_weights(name).save(tmp_path / "weights")
    loaded = ModelState.load(tmp_path / "state", Weights.load(tmp_path / "weights"), [name])
    for post in convert_to_posts(TRAINING.tail(10)):
        loaded.learn([post])
    built = ModelState.build(get_weights(name), TRAINING, [name])
    for actual, expected in zip(get_scores(loaded, name), get_scores(built, name), strict=True):
        assert actual == pytest.approx(expected, abs=1e-5)


@for_each_model
def test_any_draft_gets_the_same_ordered_scores_alone_and_in_a_batch(name):
    suggester = Suggester(ModelState.build(get_weights(name), TRAINING, [name]), name)
    texts = ["", "qwzx", "水を守る", "ashs bees " * 300, "cods #Tag2"]
    users = [None, "nobody", "author1", "author2", "author3"]
    batch = suggester.suggest_many(texts, users, 3, [START] * 5)
    for text, user, suggestions in zip(texts, users, batch, strict=True):
        scores = [item.score for item in suggestions]
        assert len(scores) == 3 and scores == sorted(scores, reverse=True)
        assert 0 <= scores[-1] <= scores[0] <= 1
        alone = suggester.suggest(text, user, k=3, at=START)
        assert [item.score for item in alone] == pytest.approx(scores, abs=1e-5)
    assert [item.tag for item in suggester.suggest("ashs", "author1", prefix="tag7")] == ["Tag7"]


@for_each_model
def test_fit_accepts_a_single_post_without_words(name):
    posts = pl.DataFrame({"user": ["ana"], "created_at": [START], "text": ["#Rain"]})
    assert [item.tag for item in tagcast.fit(posts, name).suggest("wet", "ana")] == ["Rain"]


def test_ibm1_attributes_each_tag_to_the_word_that_explains_it():
    """By co-occurrence alone, "sun" would give each tag 0.5."""
    posts = create_posts([("a", "rain", ["Wet"]), ("a", "rain sun", ["Wet", "Hot"])] * 2)
    state = ModelState.build(train_weights("ibm1", posts), posts, ["ibm1"])
    first, second = Suggester(state, "ibm1").suggest("sun", "a")
    assert (first.tag, second.tag) == ("Hot", "Wet") and first.score > 0.8


def test_an_exported_forest_predicts_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    features = rng.random((200, 4), np.float32)
    forest = RandomForestRegressor(5, random_state=0).fit(features[:100], rng.random(100))
    predictions = predict_forest(export_forest(forest.estimators_), features)
    assert predictions == pytest.approx(forest.predict(features))


def test_a_missing_extra_is_an_error_that_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(TagcastError, match=r"gensim.*\[experiments\]"):
        train_weights("topicwa", TRAINING)
