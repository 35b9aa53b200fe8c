"""The Releases page: the gate's decisions, and rollback, pause and resume."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Request, Response

from tagcast.services import production
from tagcast.serving.dashboard.decisions import list_visible_decisions
from tagcast.serving.dashboard.forms import TextField
from tagcast.serving.dashboard.rendering import redirect_after_action, render_page
from tagcast.serving.jobs import call_service
from tagcast.serving.server import get_server

_PAGE_SIZE = 15

router = APIRouter(prefix="/releases")


@router.get("")
def show_releases(
    request: Request, before_id: Annotated[int | None, Query(alias="before", ge=1, lt=2**31)] = None
) -> Response:
    """Render one page of the decisions whose id is below `before_id`."""
    workspace = get_server(request).workspace
    decisions = list_visible_decisions(workspace.get_store(), _PAGE_SIZE + 1, before_id)
    return render_page(
        request,
        "releases.html",
        latest=workspace.get_decision_log().get_latest(),
        decisions=decisions[:_PAGE_SIZE],
        has_next_page=len(decisions) > _PAGE_SIZE,
    )


@router.post("/rollback")
def roll_back_release(
    request: Request,
    to: Annotated[int, Form()],
    expected_champion: Annotated[int, Form()],
    reason: TextField = "",
) -> Response:
    """Make release `to` the champion, if the champion is still `expected_champion`."""
    call_service(
        production.rollback,
        get_server(request).workspace,
        to=to,
        reason=reason.strip(),
        expected_champion=expected_champion,
    )
    return redirect_after_action("/releases", "rollback")


@router.post("/{action}")
def set_automation(request: Request, action: Literal["pause", "resume"]) -> Response:
    """Pause or resume automatic promotion and rollback. Repeating the request changes nothing."""
    call_service(production.set_paused, get_server(request).workspace, action == "pause")
    return redirect_after_action("/releases", action)
