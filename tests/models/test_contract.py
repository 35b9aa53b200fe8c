"""The contract that every model satisfies."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tagcast.errors import TagcastError
from tagcast.limits import MAX_TAGS
from tagcast.models.batch import convert_to_posts, filter_originals, filter_tagged_originals
from tagcast.models.pmhrec import mine_patterns
from tagcast.models.registry import RELEASE_MODELS
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.storage.rules import TagRule
from tests.models.community import SETTINGS, START, create_posts, create_week, train_weights

NOW = START + timedelta(days=28)


@pytest.fixture(params=RELEASE_MODELS)
def model(request):
    return request.param


@pytest.fixture
def state(model):
    return ModelState.build(train_weights(), pl.concat([create_week(2), create_week(3)]), [model])


def suggest_for_drafts(state, model):
    drafts = convert_to_posts(filter_tagged_originals(create_week(4)))[:40]
    suggester = Suggester(state, model)
    return [suggester.suggest(post.draft, post.user, at=NOW) for post in drafts]


def assert_same_suggestions(left, right):
    for actual, expected in zip(left, right, strict=True):
        assert [(s.tag, s.reason) for s in actual] == [(s.tag, s.reason) for s in expected]
        assert [s.score for s in actual] == pytest.approx([s.score for s in expected], abs=1e-4)


@pytest.mark.parametrize("user", [None, "nobody", "demo_water1"])
@pytest.mark.parametrize(
    "text", ["", " \n", "qwzx vvvk", "水を守る", "clean water " * 2000, "\ud800"]
)
def test_any_author_and_draft_get_k_distinct_tags_best_first(state, model, user, text):
    suggestions = Suggester(state, model).suggest(text, user, k=7, at=NOW)
    scores = [s.score for s in suggestions]
    assert len({s.tag.casefold() for s in suggestions}) == 7
    assert scores == sorted(scores, reverse=True)
    assert all(0 <= s.score <= 1 and s.reason for s in suggestions)


def test_an_empty_state_suggests_nothing_known(model):
    state = ModelState.build(train_weights(), create_week(0).clear(), [model])
    assert Suggester(state, model).suggest("", "ana") == []


def test_k_beyond_the_vocabulary_gives_every_tag(state, model):
    suggestions = {s.tag for s in Suggester(state, model).suggest("", k=1000, at=NOW)}
    assert suggestions == set(state.interactions.spellings.display_names)


def test_a_saved_state_answers_alike_and_goes_on_learning(state, model, tmp_path):
    state.save(tmp_path / "state")
    train_weights().save(tmp_path / "weights")
    loaded = ModelState.load(
        tmp_path / "state", train_weights().load(tmp_path / "weights"), [model]
    )
    assert_same_suggestions(suggest_for_drafts(loaded, model), suggest_for_drafts(state, model))
    for each in (state, loaded):
        each.observe(create_week(4).tail(300))
    assert_same_suggestions(suggest_for_drafts(loaded, model), suggest_for_drafts(state, model))


def test_a_corrupt_checkpoint_is_a_clear_error(state, model, tmp_path):
    state.save(tmp_path)
    largest = max((tmp_path / model).glob("*.np?"), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:200])
    with pytest.raises(TagcastError, match="missing or damaged"):
        ModelState.load(tmp_path, train_weights(), [model])


def test_a_batch_equals_its_drafts_one_by_one(state, model):
    drafts = create_week(4).head(600).select("text", "user", at="created_at")
    suggester = Suggester(state, model)
    singly = [[s.tag for s in suggester.suggest(t, u, at=at)] for t, u, at in drafts.iter_rows()]
    assert suggester.suggest_tags(drafts).to_list() == singly


def test_observing_a_known_post_changes_nothing(state, model):
    before = suggest_for_drafts(state, model)
    state.observe(create_week(3))
    assert suggest_for_drafts(state, model) == before


def test_observing_later_posts_equals_building_with_them(model):
    patterns = mine_patterns(create_week(2), SETTINGS.pmhrec)
    built = ModelState.build(
        train_weights(), pl.concat([create_week(2), create_week(3)]), [model], patterns
    )
    grown = ModelState.build(train_weights(), create_week(2), [model], patterns)
    for post in convert_to_posts(filter_originals(create_week(3))):
        grown.learn([post])
    assert_same_suggestions(suggest_for_drafts(grown, model), suggest_for_drafts(built, model))


def test_a_tag_is_suggested_right_after_its_first_uses(state, model):
    # AMEN has to learn what newcomers do, and this community has none.
    author = "demo_water1" if model == "amen" else "newcomer"
    posts = [(author, "kayaks on the lake at dawn #PaddleDay")] * 3
    state.observe(create_posts(*posts, start=NOW))
    suggestions = Suggester(state, model).suggest(
        "kayaks at dawn", author, at=NOW + timedelta(hours=1)
    )
    assert "PaddleDay" in [s.tag for s in suggestions]


def test_a_prefix_ranks_the_whole_vocabulary(state, model):
    expected = {
        tag for tag in state.interactions.spellings.display_names if tag.lower().startswith("c")
    }
    suggestions = Suggester(state, model).suggest("a match tonight", k=100, prefix="#C", at=NOW)
    assert len(expected) > 3
    assert {s.tag for s in suggestions} == expected


def test_tags_in_the_draft_are_never_suggested(state, model):
    suggester = Suggester(state, model)
    first, second = (s.tag for s in suggester.suggest("clean water", "demo_water1", 2, at=NOW))
    draft = f"clean water zorblat #{first.upper()} #{second} #Zorblat"
    suggestions = [s.tag.lower() for s in suggester.suggest(draft, "demo_water1", 20, at=NOW)]
    assert len(suggestions) == 20
    assert not {first.lower(), second.lower(), "zorblat"} & set(suggestions)


def test_one_account_cannot_push_a_tag_to_everyone(state, model):
    words = convert_to_posts(filter_tagged_originals(create_week(3)))
    spam = [("spammer", f"{words[at % len(words)].draft} #BuyNow") for at in range(3000)]
    state.observe(create_posts(*spam, start=NOW - timedelta(hours=9), step=timedelta(seconds=10)))
    offered = [
        "BuyNow" in [s.tag for s in suggestions] for suggestions in suggest_for_drafts(state, model)
    ]
    assert np.mean(offered) <= 0.05


def test_a_timestamp_outlier_does_not_move_the_scoring_time(state, model):
    suggester = Suggester(state, model)
    before = suggester.suggest("clean drinking water", "demo_water1", k=3)
    newest_time = state.interactions.newest_time[0]
    state.observe(create_posts(("outlier", "a new day #Later"), start=NOW + timedelta(days=900)))
    after = suggester.suggest("clean drinking water", "demo_water1", k=3)
    assert state.interactions.newest_time[0] == newest_time
    assert after[0].tag == before[0].tag
    if model != "recent":  # half of its score is everyone's recent tags, which have now decayed
        assert after[0].score == pytest.approx(before[0].score, rel=0.2)


def test_the_first_posts_after_a_long_gap_keep_their_own_time(state, model):
    later = NOW + timedelta(days=100)
    state.observe(create_posts(*[("demo_water1", "back again #Return")] * 2, start=later))
    (suggestion,) = Suggester(state, model).suggest(
        "back again", "demo_water1", 1, "ret", later + timedelta(hours=1)
    )
    assert suggestion.reason.endswith(f"twice in the last 30 days, last on {later:%Y-%m-%d}")


def test_an_answer_does_not_depend_on_k_unrelated_rules_or_the_batch(state, model):
    posts = convert_to_posts(filter_tagged_originals(create_week(4)))[:60]
    texts, users = [post.draft for post in posts], [post.user for post in posts]
    suggester, times = Suggester(state, model), [NOW] * len(posts)
    expected = suggester.suggest_many(texts, users, 5, times)

    rules = [TagRule(f"Unrelated{number}", "block") for number in range(100)]
    assert Suggester(state, model, rules=rules).suggest_many(texts, users, 5, times) == expected
    assert [row[:5] for row in suggester.suggest_many(texts, users, 100, times)] == expected
    neighbor = " ".join(f"#{tag}" for tag in state.interactions.spellings.display_names[:100])
    batch = suggester.suggest_many([*texts, neighbor], [*users, None], 5, [*times, NOW])
    assert_same_suggestions(batch[:-1], expected)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    word_count=st.sampled_from([0, 1, 150, 400, 3000]),
    vocabulary_size=st.sampled_from([1, 30, 5000]),
    tag_count=st.sampled_from([1, 8, MAX_TAGS]),
)
def test_scores_are_bounded_for_any_length_repetition_and_tag_count(
    model, word_count, vocabulary_size, tag_count
):
    random = np.random.default_rng(0)
    texts = [
        " ".join(f"w{word}" for word in random.integers(vocabulary_size, size=word_count))
        + "".join(f" #t{tag}" for tag in random.choice(2 * tag_count, tag_count, replace=False))
        for _ in range(3 if tag_count > 8 else 60)
    ]
    posts = create_posts(*((f"author{index % 3}", text) for index, text in enumerate(texts)))
    suggester = Suggester(ModelState.build(train_weights(), posts, [model]), model)
    for text in (texts[0], texts[0].partition("#")[0]):
        scores = [suggestion.score for suggestion in suggester.suggest(text, "author0", at=START)]
        assert all(0 <= score <= 1 for score in scores)
    assert scores[0] > 0
