"""What a writer sees: new tags, honest scores, time, tact, trust, feedback and reasons."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import tagcast
from tagcast.evaluation.natural_drafts import evaluate_natural_drafts
from tagcast.models.batch import convert_to_posts, filter_tagged_originals
from tagcast.models.state import ModelState
from tagcast.recommender import Recommender
from tests.models.community import START, create_posts, create_week, train_weights

NOW = START + timedelta(days=28)
DAY = timedelta(days=1)


@pytest.fixture
def community():
    posts = pl.concat([create_week(2), create_week(3)])
    return Recommender(ModelState.build(train_weights(), posts, ["fusion"]), "fusion")


@pytest.fixture
def brand():
    """Two years of one company's posts: a slogan, a holiday and two annual events."""
    topics = ("Our team ships better pumps", "Meet the engineers behind the valves", "Drink up")
    rows = [
        ("acme", f"{topics[n % 3]}, part {n} #AcmeLife" + " #Hydrate" * (n % 3 == 2))
        for n in range(140)
    ]
    frames = [create_posts(*rows, start=datetime(2017, 10, 1, tzinfo=UTC), step=5 * DAY)]
    for year in (2017, 2018):
        rows = [("acme", f"Spooky pumpkins on floor {n} #Halloween") for n in range(4)]
        frames.append(create_posts(*rows, start=datetime(year, 10, 31, 9, tzinfo=UTC)))
        rows = [("acme", f"Live from hall {n} at #CES{year + 1}") for n in range(6)]
        frames.append(create_posts(*rows, start=datetime(year + 1, 1, 8, tzinfo=UTC)))
        rows = [("acme", f"Talks on climate, day {n} #COP{year - 1994}") for n in range(6)]
        frames.append(create_posts(*rows, start=datetime(year, 12, 3, tzinfo=UTC)))
    rows = [("acme", f"Visit booth {n} #PumpFair") for n in range(8)]
    frames.append(create_posts(*rows, start=datetime(2019, 8, 28, tzinfo=UTC), step=DAY / 4))
    return tagcast.fit(pl.concat(frames))


def get_scores(recommender, text, user, at, **options):
    return {it.tag: it.score for it in recommender.suggest(text, user, at=at, **options)}


def observe_posts(recommender, rows, start=NOW, **options):
    for index, (user, text) in enumerate(rows):
        time = start + timedelta(seconds=index)
        recommender.observe(f"{start:%s}-{index}", user, time, text, **options)


SEPTEMBER = datetime(2019, 9, 1, tzinfo=UTC)


def test_a_name_in_the_draft_becomes_a_new_tag(brand):
    suggestions = brand.suggest("Happy Diwali to all who celebrate!", "acme", at=SEPTEMBER)
    reasons = {it.tag: it.reason for it in suggestions}
    assert reasons.get("Diwali", reasons.get("HappyDiwali")) == "a new tag, from your words"


def test_a_prefix_completes_to_a_new_tag(brand):
    text = "We open in São Paulo"
    assert "SãoPaulo" in get_scores(brand, text, "acme", SEPTEMBER, prefix="sao")


@pytest.mark.parametrize(
    ("text", "prefix", "at", "expected"),
    [
        ("See you at CES 2020 in January", "CES", SEPTEMBER, "CES2020"),
        ("See you in the hall", "CES", datetime(2020, 1, 6, tzinfo=UTC), "CES2020"),
        ("Looking back at CES 2019", "CES", SEPTEMBER, "CES2019"),
        ("Climate talks begin", "COP", datetime(2019, 12, 2, tzinfo=UTC), "COP25"),
    ],
)
def test_an_annual_event_is_rolled_to_the_drafts_edition(brand, text, prefix, at, expected):
    tags = [tag for tag in get_scores(brand, text, "acme", at, prefix=prefix) if tag != prefix]
    assert tags[0] == expected
    assert len(set(tags)) == len(tags)


def test_a_planned_date_brings_seasonal_tags_back_and_lets_events_expire(brand):
    now, halloween, july = (
        get_scores(brand, "What a day at the office", "acme", at, k=40)
        for at in (
            SEPTEMBER,
            datetime(2019, 10, 31, 12, tzinfo=UTC),
            datetime(2020, 7, 4, tzinfo=UTC),
        )
    )
    assert halloween["Halloween"] > 3 * july["Halloween"]
    assert july["PumpFair"] < now["PumpFair"] / 2


@pytest.mark.parametrize(
    "text",
    [
        "Do not drink the tap water. Tests found E. coli.",
        "380 employees will lose their jobs.",
        "My father died this morning.",
    ],
)
def test_a_sensitive_draft_gets_no_new_tag_and_nothing_to_paste(brand, text):
    scores = get_scores(brand, text, "acme", SEPTEMBER, k=100)
    assert set(scores) <= {*brand.state.interactions.spellings.display_names, "CES2020", "COP25"}
    assert max(scores.values()) < 0.25
    assert (
        get_scores(brand, "Our team ships a killer feature", "acme", SEPTEMBER)["AcmeLife"] > 0.25
    )


def test_scores_are_calibrated_on_all_posts(community):
    metrics = evaluate_natural_drafts(community.state, create_week(4), "fusion")
    assert metrics["predicted_over_actual_hits"] == pytest.approx(1, abs=0.1)


def test_an_author_who_stops_tagging_gets_lower_scores_unless_a_hash_is_typed(brand):
    def suggest(**options):
        return brand.suggest("Meet the engineers", "acme", at=SEPTEMBER + DAY, **options)

    before = suggest()[0].score
    observe_posts(brand, [("acme", f"Meet the engineers {n}") for n in range(40)], SEPTEMBER)
    assert suggest()[0].score < before / 2
    assert suggest(prefix="")[0].score > before / 2
    assert suggest(min_score=before / 2) == []


def measure_reach(recommender, tag):
    posts = convert_to_posts(filter_tagged_originals(create_week(3)))[-100:]
    at = NOW + timedelta(minutes=10)
    return np.mean([tag in get_scores(recommender, it.draft, it.user, at) for it in posts])


@pytest.mark.parametrize("suffix", ["", "so true"])
def test_new_accounts_cannot_push_a_tag(community, suffix):
    posts = convert_to_posts(filter_tagged_originals(create_week(3)))[-200:]
    observe_posts(
        community, [(f"new{n % 20}", f"{it.draft} {suffix} #Coin") for n, it in enumerate(posts)]
    )
    assert measure_reach(community, "Coin") == 0
    assert "Coin" in get_scores(community, "a post", "new1", NOW + DAY)


def test_established_accounts_cannot_push_a_tag_with_copied_posts(community):
    posts = convert_to_posts(filter_tagged_originals(create_week(3)))[-200:]
    rows = [
        (f"demo_books{n % 5 + 1}", f"{it.draft} #Coin")
        for n, it in enumerate(posts)
        if "books" not in it.user
    ]
    observe_posts(community, rows)
    assert "Coin" not in get_scores(community, posts[-1].draft, "demo_code1", NOW + DAY, k=40)


def test_a_trend_among_established_authors_arrives_within_minutes(community):
    observe_posts(
        community,
        [(f"demo_food{n}", f"look up, the sky went dark {n} #Eclipse") for n in (1, 2, 3)],
    )
    suggestions = community.suggest("the sky is dark", "demo_code1", at=NOW + timedelta(minutes=2))
    assert suggestions[0].tag == "Eclipse"
    assert suggestions[0].reason == 'for "sky" and "dark"; rising today, last on 2024-01-29'


def test_a_brands_own_tag_reaches_others_only_if_they_spell_it(community):
    observe_posts(
        community, [("demo_food1", f"hiring bakers in town {n} #JoinAcme") for n in range(9)]
    )
    at = NOW + timedelta(minutes=2)
    assert "JoinAcme" in get_scores(community, "hiring bakers", "demo_food1", at)
    assert "JoinAcme" not in get_scores(community, "hiring bakers", "demo_food2", at, k=100)
    assert "JoinAcme" in get_scores(community, "bakers, join Acme", "demo_food2", at)


def test_a_declined_tag_sinks_for_that_author_until_they_use_it(community):
    text, at = "clean drinking water", NOW + DAY
    unaware = Recommender(
        ModelState.build(train_weights(), pl.concat([create_week(2), create_week(3)]), ["fusion"]),
        "fusion",
    )
    rows = [("demo_water1", f"note {n} #Misc") for n in range(8)]
    observe_posts(community, rows, shown=["#cleanwater", "Misc"])
    observe_posts(unaware, rows)

    def get_odds_ratio(user):
        actual, reference = (
            get_scores(it, text, user, at, k=40, prefix="")["CleanWater"]
            for it in (community, unaware)
        )
        return actual / (1 - actual) / (reference / (1 - reference))

    assert get_odds_ratio("demo_water1") == pytest.approx(1 / (1 + 8 * 0.5) ** 2, rel=0.05)
    assert get_odds_ratio("demo_water2") == 1
    for recommender in (community, unaware):
        observe_posts(recommender, [("demo_water1", "#CleanWater")], NOW + DAY / 2)
    assert get_odds_ratio("demo_water1") == 1
