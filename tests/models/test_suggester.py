from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from tagcast.errors import TagcastError
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.models.weights import Weights
from tagcast.storage.rules import TagRule
from tests.models.community import START, create_posts

SOON = START + timedelta(hours=1)
POSTS = create_posts(
    ("ana", "rivers #climateaction"),
    *[("ana", "rivers #ClimateAction")] * 3,
    *[(user, "rain #Storm") for user in ("bo", "cy", "di")],
    *[("bo", "tea #Break")] * 2,
)


def create_suggester(*rules, posts=POSTS, model="recent"):
    return Suggester(ModelState.build(Weights(ModelSettings()), posts, [model]), model, rules=rules)


def get_tags(suggester, text="", user=None, at=SOON, **options):
    suggestions = [s.tag for s in suggester.suggest(text, user, at=at, **options)]
    if not options:
        drafts = pl.DataFrame({"text": [text], "user": [user], "at": [at]})
        assert suggester.suggest_tags(drafts).to_list() == [suggestions]
    return suggestions


def test_a_tag_is_shown_in_its_commonest_spelling():
    assert get_tags(create_suggester(), user="ana")[0] == "ClimateAction"


def test_reasons_are_counted_from_the_real_time():
    def get_reasons(at):
        return {s.tag: s.reason for s in create_suggester().suggest("", "ana", at=at)}

    assert get_reasons(SOON) == {
        "ClimateAction": "you used it 4 times in the last 30 days, last on 2024-01-01",
        "Storm": "rising today, last on 2024-01-01",
        "Break": "used twice in the last 7 days, last on 2024-01-01",
    }
    assert get_reasons(START + timedelta(days=400)) == {
        "ClimateAction": "you have used it before, last on 2024-01-01",
        "Storm": "used 3 times in all, last on 2024-01-01",
        "Break": "used twice in all, last on 2024-01-01",
    }


def test_an_old_archive_is_scored_as_of_one_period_after_its_end():
    def get_scores(days):
        return [
            s.score for s in create_suggester().suggest("", "ana", at=START + timedelta(days=days))
        ]

    assert get_scores(8) == get_scores(3000) != get_scores(1)


def test_a_blocked_tag_is_never_suggested():
    suggester = create_suggester(TagRule("STORM", "block"))
    assert get_tags(suggester) == ["ClimateAction", "Break"]
    assert get_tags(suggester, k=2) == ["ClimateAction", "Break"]
    assert get_tags(suggester, prefix="st") == []


def test_a_reserved_tag_goes_only_to_its_authors():
    suggester = create_suggester(TagRule("storm", "reserve", authors=("cy",)))
    assert ["Storm" in get_tags(suggester, user=user) for user in ("cy", "bo", None)] == [
        True,
        False,
        False,
    ]


def test_a_campaign_leads_for_its_keywords_until_it_ends():
    end = datetime.now(UTC) + timedelta(days=2)
    suggester = create_suggester(
        TagRule("WaterWeek", "campaign", keywords=("clean water",), until=end)
    )
    assert get_tags(suggester, "Clean water, for all")[0] == "WaterWeek"
    assert "WaterWeek" not in get_tags(suggester, "unclean water")
    assert "WaterWeek" not in get_tags(suggester, "clean water #waterweek")
    assert "WaterWeek" not in get_tags(suggester, "clean water", at=end)
    assert get_tags(suggester, "clean water", prefix="b") == ["Break"]


def test_an_ended_campaign_is_never_offered_whatever_the_planned_time():
    rule = TagRule("Sale", "campaign", keywords=("tea",), until=START + timedelta(days=2))
    assert "Sale" not in get_tags(create_suggester(rule), "tea", at=SOON)


def test_a_block_holds_exactly_while_it_is_in_force_whatever_the_planned_time():
    now = datetime.now(UTC)
    in_force = create_suggester(TagRule("Storm", "block", until=now + timedelta(days=1)))
    ended = create_suggester(TagRule("Storm", "block", until=now - timedelta(days=1)))
    assert "Storm" not in get_tags(in_force, at=now + timedelta(days=30))
    assert "Storm" in get_tags(ended, at=SOON)


def test_a_block_or_campaign_with_authors_holds_for_them_only():
    campaign = TagRule("Sale", "campaign", authors=("bo",), keywords=("tea",))
    suggester = create_suggester(campaign, TagRule("Storm", "block", authors=("bo",)))
    assert set(get_tags(suggester, "tea", "bo")) & {"Sale", "Storm"} == {"Sale"}
    assert set(get_tags(suggester, "tea", "cy")) & {"Sale", "Storm"} == {"Storm"}


def test_a_sensitive_draft_gets_no_campaign_tag():
    suggester = create_suggester(TagRule("WaterWeek", "campaign", keywords=("water",)))
    assert "WaterWeek" in get_tags(suggester, "Drink more tap water")
    assert "WaterWeek" not in get_tags(suggester, "Do not drink the tap water.")


def test_k_tags_remain_however_many_of_the_best_are_blocked():
    posts = create_posts(*(("ana", f"#Tag{number}") for number in range(60)))
    ranking = get_tags(create_suggester(posts=posts), user="ana", k=60)
    suggester = create_suggester(*(TagRule(tag, "block") for tag in ranking[:50]), posts=posts)
    assert get_tags(suggester, user="ana") == ranking[50:55]


def test_a_prefix_finds_accented_tags():
    suggester = create_suggester(posts=create_posts(("ana", "#München #İzmir")))
    assert [get_tags(suggester, prefix=it) for it in ("mun", "iz")] == [["München"], ["İzmir"]]


def test_a_block_outranks_a_campaign():
    suggester = create_suggester(
        TagRule("Sale", "campaign", keywords=("tea",)), TagRule("sale", "block")
    )
    assert "Sale" not in get_tags(suggester, "tea")


def test_text_without_spaces_is_matched_by_its_words():
    posts = create_posts(
        ("ana", "今日は東京でラーメンを食べた #麺"), ("bo", "サッカーの試合を見た #蹴球")
    )
    assert (
        get_tags(create_suggester(posts=posts, model="pmhrec"), "明日の試合が楽しみ")[0] == "蹴球"
    )


def test_k_must_be_positive():
    with pytest.raises(TagcastError, match="at least 1"):
        create_suggester().suggest("", k=0)
