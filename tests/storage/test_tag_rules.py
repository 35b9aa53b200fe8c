from datetime import UTC, datetime

import pytest

from tagcast.errors import TagcastError
from tagcast.storage.rules import TagRule
from tagcast.storage.tag_rules import remove_rules, set_rule
from tests.storage.helpers import MONDAY, create_post, ingest_rows

END = datetime(2999, 1, 1, tzinfo=UTC)


def test_rules_are_keyed_by_tag_and_kind_and_return_stable_names(ingestor, store):
    ingest_rows(
        ingestor, create_post("1", author_id="x:1"), create_post("2", user="ana2", author_id="x:1")
    )
    ingest_rows(ingestor, create_post("3", user="bob"), create_post("4", user="cleo"))
    before = store.get_state()
    set_rule(store, TagRule("launch", "reserve", authors=("bob",)))
    set_rule(store, TagRule("#Launch", "reserve", authors=("@Ana2", "cleo")))
    set_rule(store, TagRule("LAUNCH", "campaign", keywords=(" New  Rocket",), until=END))
    assert store.list_tag_rules() == [
        TagRule("LAUNCH", "campaign", keywords=("new rocket",), until=END),
        TagRule("Launch", "reserve", authors=("ana", "cleo")),
    ]
    assert (store.get_state().changes, store.get_revision()) == (
        before.changes + 3,
        before.revision,
    )
    assert remove_rules(store, "#launch", "reserve") == remove_rules(store, "launch") == 1
    with pytest.raises(TagcastError, match="has no rule"):
        remove_rules(store, "launch")


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_invalid_rules_are_rejected(store):
    invalid_rules = {
        "not a hashtag": TagRule("two words", "block"),
        "at least one letter": TagRule("2024", "block"),
        "at least one author": TagRule("a", "reserve", authors=("@",)),
        "name at least one": TagRule("a", "block", authors=(" ",)),
        "unknown author 'nobody'": TagRule("a", "reserve", authors=("Nobody",)),
        "one keyword": TagRule("a", "campaign", until=END),
        "an end date": TagRule("a", "campaign", keywords=("b",)),
        "already passed": TagRule("a", "block", until=MONDAY),
    }
    for message, rule in invalid_rules.items():
        with pytest.raises(TagcastError, match=message):
            set_rule(store, rule)


def test_one_authors_block_does_not_replace_another_block(ingestor, store):
    ingest_rows(ingestor, *(create_post("1", user=user) for user in ("ana", "bob", "cleo")))

    def list_blocked_authors():
        rules = store.list_tag_rules()
        return [
            user
            for user in ("ana", "bob", "cleo", None)
            if any(rule.applies_to(user) for rule in rules)
        ]

    for authors in (("ana",), (), ("bob",), ("ana",)):
        set_rule(store, TagRule("COVID-19", "block", authors))
    assert list_blocked_authors() == ["ana", "bob", "cleo", None]
    assert remove_rules(store, "covid-19", authors=()) == 1
    assert list_blocked_authors() == ["ana", "bob"]
    assert remove_rules(store, "covid-19", authors=["@Ana"]) == 1
    assert list_blocked_authors() == ["bob"]
