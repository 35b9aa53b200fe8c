"""The Import page's actions on crawl sources."""

import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, Response
from pydantic import BaseModel, Field

from tagcast.errors import TagcastError
from tagcast.services import sources
from tagcast.services.workflows import crawl_and_train
from tagcast.serving.dashboard.forms import TextField
from tagcast.serving.dashboard.imports import render_import_page
from tagcast.serving.dashboard.job import start_workflow
from tagcast.serving.dashboard.rendering import redirect_after_action
from tagcast.serving.server import get_server

ListText = Annotated[str, Field(max_length=10_000)]

router = APIRouter(prefix="/import/sources")


class SourceForm(BaseModel):
    """A new source. `accounts` and `tags` are separated by commas or spaces.

    The form cannot set `token_env`, or a server for X: together they would send the value of any
    environment variable to any host.
    """

    name: ListText = ""
    platform: Literal["bluesky", "mastodon", "x"]
    accounts: ListText = ""
    server: ListText = ""
    tags: ListText = ""

    def to_source_fields(self) -> dict[str, Any]:
        """Return the keys of an entry under `sources` in `params.yaml`."""
        fields: dict[str, Any] = {
            "name": self.name.strip(),
            "platform": self.platform,
            "accounts": _split_names(self.accounts, prefix="@"),
        }
        if self.platform == "mastodon":
            fields["tags"] = _split_names(self.tags, prefix="#")
            if server := self.server.strip():
                fields["base_url"] = server if "://" in server else f"https://{server}"
        return fields


@router.post("")
def add_source(request: Request, form: Annotated[SourceForm, Form()]) -> Response:
    """Add a source to `params.yaml`. After an error, the form keeps its values."""
    try:
        sources.add_source(get_server(request).workspace, form.to_source_fields())
    except TagcastError as error:
        return render_import_page(request, 422, form, str(error))
    return redirect_after_action("/import", "add-source", anchor="sources")


@router.post("/remove")
def remove_source(request: Request, name: TextField) -> Response:
    """Remove the source `name` from `params.yaml`."""
    sources.remove_source(get_server(request).workspace, name)
    return redirect_after_action("/import", "remove-source", anchor="sources")


@router.post("/crawl")
def start_crawl(request: Request, name: TextField) -> Response:
    """Crawl the source `name` in the background."""
    return start_workflow(request, crawl_and_train, name)


def _split_names(text: str, prefix: str) -> list[str]:
    return [name.removeprefix(prefix) for name in re.findall(r"[^,\s]+", text)]
