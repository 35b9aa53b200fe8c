"""`tagcast forget`: erases an author or a post."""

from dataclasses import asdict, replace
from typing import Annotated

import typer

from tagcast.cli.options import (
    CURRENT_DIRECTORY,
    JsonOption,
    WorkspaceOption,
    print_note,
    print_result,
)
from tagcast.errors import TagcastError
from tagcast.text.handles import normalize_handle

app = typer.Typer()


@app.command("forget")
def erase_author_or_post(
    user: Annotated[
        str | None,
        typer.Option(
            "--user", metavar="NAME", help="The author to erase; with --post, its author."
        ),
    ] = None,
    post_id: Annotated[
        str | None, typer.Option("--post", metavar="ID", help="The one post to erase.")
    ] = None,
    workspace_directory: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Permanently erase an author or a post from the whole workspace. This cannot be undone."""
    from tagcast.ingestion.crawlers.erasure import erase_feeds
    from tagcast.services.authors import find_nearest_handles
    from tagcast.services.erasure import (
        RemoteNotClearedError,
        clear_erased_copies,
        list_unread_inbox_entries,
    )
    from tagcast.storage.erasure import erase_author, erase_post, list_erasures
    from tagcast.workspace.paths import Workspace

    workspace = Workspace.open(workspace_directory)
    store = workspace.get_store()
    was_erased = user is not None and user in store.get_erased_authors()
    if post_id is not None:
        erasure = erase_post(store, post_id, user)
    elif user is not None:
        erasure = erase_author(store, user)
        erase_feeds(store)  # A crawled account without posts has a checkpoint and nothing else.
    else:
        raise TagcastError("nothing to erase: give --user NAME or --post ID")

    if erasure.cleared_at is None:
        print_note("Clearing every other copy in the workspace…")
    elif not was_erased:
        handles = store.get_aliases()
        nearest = find_nearest_handles(user, handles) if user else []
        is_unknown = nearest and normalize_handle(user or "") not in handles
        hint = f" Did you mean {' or '.join(nearest)}?" if is_unknown else ""
        print_note(f"The store has no such post, and will reject any from now on.{hint}")
    remote_error = None
    try:
        clear_erased_copies(workspace, force=True)
    except RemoteNotClearedError as error:
        remote_error = error
    for entry in list_unread_inbox_entries(workspace):
        print_note(f"{entry} is not stored yet, and was left as it is. Check it by hand.")

    erasure = next(row for row in list_erasures(store) if row.id == erasure.id)
    if remote_error:
        erasure = replace(erasure, cleared_at=None, error=str(remote_error))
    text = f"Erased {erasure.posts:,} post{'s' * (erasure.posts != 1)}."
    if remote_error:
        text += " A DVC remote is pending: `forget`, `run`, `crawl` and `monitor` retry it."
    elif erasure.cleared_at is None:
        text += " The host that has the workspace clears its copies at its next task."
    if erasure.posts and workspace.get_decision_log().get_latest():
        text += " The models' weights keep a trace until `tagcast run` replaces them."
    print_result(asdict(erasure), text, as_json)
    if remote_error:
        raise remote_error
