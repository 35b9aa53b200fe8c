"""Listing, setting and deleting tag rules."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from tagcast.limits import MAX_NAME_LENGTH
from tagcast.serving import schemas
from tagcast.serving.api.common import (
    ERROR_RESPONSES,
    TOKEN_OPTIONAL,
    TOKEN_REQUIRED,
    run_in_writer_thread,
)
from tagcast.serving.server import get_server
from tagcast.storage.rules import RuleKind, TagRule
from tagcast.storage.tag_rules import remove_rules, set_rule

TagParameter = Annotated[str, Path(max_length=MAX_NAME_LENGTH, description='Without "#".')]

router = APIRouter(prefix="/v1/tag-rules", responses=ERROR_RESPONSES)


@router.get("", operation_id="list_tag_rules", openapi_extra=TOKEN_OPTIONAL)
def list_tag_rules(request: Request) -> list[TagRule]:
    """Return every rule, including those that have ended."""
    return get_server(request).get_store().list_tag_rules()


@router.put("/{tag:path}", operation_id="set_tag_rule", openapi_extra=TOKEN_REQUIRED)
async def set_tag_rule(
    tag: TagParameter, body: schemas.TagRuleRequest, request: Request
) -> TagRule:
    """Create or replace the tag's rule of this kind and authors, and return it as stored."""
    server = get_server(request)
    rule = TagRule(tag, body.kind, tuple(body.authors), tuple(body.keywords), body.until)

    def store_rule() -> TagRule:
        stored_rule = set_rule(server.get_store(), rule)
        server.reloader.wait_for_sync()
        return stored_rule

    return await run_in_writer_thread(store_rule)


@router.delete("/{tag:path}", operation_id="delete_tag_rules", openapi_extra=TOKEN_REQUIRED)
async def delete_tag_rules(
    tag: TagParameter,
    request: Request,
    kind: RuleKind | None = None,
    authors: Annotated[list[schemas.Name] | None, Query(alias="user")] = None,
) -> schemas.DeleteTagRulesResponse:
    """Delete the tag's rules: all, or those of one `kind`; with `user`, for those authors only."""
    server = get_server(request)

    def delete_rules() -> int:
        removed_count = remove_rules(server.get_store(), tag, kind, authors)
        server.reloader.wait_for_sync()
        return removed_count

    return schemas.DeleteTagRulesResponse(removed=await run_in_writer_thread(delete_rules))
