"""The Data page's actions on tag rules."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from tagcast.errors import ConflictError, TagcastError, is_transient
from tagcast.serving.dashboard.data import hash_rule, render_data_page
from tagcast.serving.dashboard.forms import TextField
from tagcast.serving.dashboard.rendering import redirect_after_action
from tagcast.serving.server import get_server
from tagcast.storage.rules import RuleKind, TagRule
from tagcast.storage.tag_rules import remove_rules, set_rule

router = APIRouter(prefix="/data/rules")


@router.post("")
def add_rule(
    request: Request,
    kind: Annotated[RuleKind, Form()],
    tag: TextField = "",
    authors: TextField = "",
    keywords: TextField = "",
    last_day: Annotated[date | None, Form(lt=date.max)] = None,
) -> Response:
    """Store a rule that ends after `last_day` (UTC). After an error, the form keeps its values.

    `authors` and `keywords` are separated by commas.
    """
    rule = TagRule(
        tag,
        kind,
        authors=tuple(filter(str.strip, authors.split(","))),
        keywords=tuple(keywords.split(",")) if kind == "campaign" else (),
        until=datetime.combine(last_day, time(), UTC) + timedelta(days=1) if last_day else None,
    )
    try:
        set_rule(get_server(request).workspace.get_store(), rule)
    except TagcastError as error:
        if is_transient(error):
            raise
        values = {
            "tag": tag,
            "kind": kind,
            "authors": authors,
            "keywords": keywords,
            "last_day": last_day,
        }
        return render_data_page(request, 422, rule_form=values, rule_error=str(error))
    return _redirect_after_sync(request, "add-rule")


@router.post("/remove")
def remove_rule(request: Request, rule_hash: TextField) -> Response:
    """Remove the rule whose `hash_rule` is `rule_hash`. A rule that has changed is not removed."""
    store = get_server(request).workspace.get_store()
    rule = next((rule for rule in store.list_tag_rules() if hash_rule(rule) == rule_hash), None)
    if rule is None:
        raise ConflictError("this rule has been changed or removed since the page was loaded")
    remove_rules(store, rule.tag, rule.kind, rule.authors)
    return _redirect_after_sync(request, "remove-rule")


def _redirect_after_sync(request: Request, action: str) -> Response:
    get_server(request).reloader.wait_for_sync()
    return redirect_after_action("/data", action, anchor="rules")
