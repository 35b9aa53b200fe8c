"""Clears the copies of erased posts that are outside the database's tables."""

import shutil
import sys
from pathlib import Path

from tagcast.errors import TagcastError, TransientError
from tagcast.services.log_redaction import redact_logs
from tagcast.services.uploads import delete_idle_uploads
from tagcast.storage.erasure import (
    Erasure,
    invalidate_model_state,
    list_due_erasures,
    list_uncleared_erasures,
    mark_erasures_cleared,
    mark_workspace_cleared,
    record_clearing_error,
)
from tagcast.workspace import initialization
from tagcast.workspace.inbox import Inbox
from tagcast.workspace.paths import Workspace


class RemoteNotClearedError(TransientError):
    """The workspace is cleared, but a DVC remote may still contain erased posts."""


def clear_erased_copies(workspace: Workspace, force: bool = False) -> None:
    """Clear the copies for every pending erasure. This waits for a training run in progress.

    Progress is recorded after each phase, so the next call resumes after a kill or an error. A
    host that has only the database does nothing.

    Args:
        force: Clear for a platform's deletions even within `PLATFORM_CLEARING_INTERVAL` of the
            last clearing. An erasure on request is always cleared at once.

    Raises:
        TagcastError: An erasure stays pending. Its `error` field then has the message.
    """
    if not initialization.is_initialized(workspace.root):
        return
    store = workspace.get_store()
    list_selected_erasures = list_uncleared_erasures if force else list_due_erasures
    if not list_selected_erasures(store):
        if list_uncleared_erasures(store):
            refresh_stale_checkpoints(workspace)
        return
    with workspace.lock():
        if not (erasures := list_selected_erasures(store)):
            return
        revision = erasures[-1].revision
        try:
            if uncleared := [erasure for erasure in erasures if not erasure.workspace_cleared_at]:
                _clear_workspace(workspace, uncleared)
                mark_workspace_cleared(store, upto=revision)
            _clear_remotes(workspace)
        except (TagcastError, OSError) as error:
            record_clearing_error(store, revision, str(error))
            raise
        mark_erasures_cleared(store, upto=revision)


def try_clear_erased_copies(workspace: Workspace, force: bool = False) -> None:
    """Call `clear_erased_copies`, but only warn about a pending DVC remote."""
    try:
        clear_erased_copies(workspace, force)
    except RemoteNotClearedError as error:
        print(f"warning: {error}", file=sys.stderr)


def refresh_stale_checkpoints(workspace: Workspace) -> None:
    """Rebuild the production checkpoints if they predate `removed_at`, so that loads need not."""
    decision = workspace.get_decision_log().get_latest()
    removed_at = workspace.get_store().get_state().removed_at
    if decision and any(release.revision < removed_at for release in decision.releases):
        from tagcast.services.production import refresh_checkpoints

        refresh_checkpoints(workspace)


def list_unread_inbox_entries(workspace: Workspace) -> list[Path]:
    """Return the inbox's failed and unread entries. Each may be the only copy, so it is kept."""
    inbox = Inbox(workspace.root)
    entries = {*inbox.directory.glob("[!.]*"), *inbox.failed_directory.glob("*")}
    return sorted(entries - {inbox.done_directory, inbox.failed_directory})


def _clear_workspace(workspace: Workspace, erasures: list[Erasure]) -> None:
    from tagcast.evaluation.experiments.runs import delete_predictions
    from tagcast.ingestion.crawlers.erasure import erase_feeds
    from tagcast.pipeline.retention import clear_outputs
    from tagcast.services.production import refresh_checkpoints
    from tagcast.storage import credentials  # noqa: F401 (declares tables for `compact`)

    store = workspace.get_store()
    invalidate_model_state(store, upto=erasures[-1].revision)
    refresh_checkpoints(workspace)
    erase_feeds(store)
    # The inbox moves each file here after it is stored. A link points to the user's own files.
    done_directory = Inbox(workspace.root).done_directory
    if done_directory.is_dir() and done_directory == done_directory.resolve():
        shutil.rmtree(done_directory)
    if any(erasure.cause == "request" for erasure in erasures):
        delete_idle_uploads(workspace, min_idle_seconds=0)
        redact_logs(workspace.state_directory, store.get_erased_authors())
    delete_predictions(workspace.state_directory / "experiments")
    clear_outputs(workspace)
    store.compact()


def _clear_remotes(workspace: Workspace) -> None:
    from tagcast.pipeline.retention import clear_remotes

    try:
        clear_remotes(workspace)
    except TagcastError as error:
        raise RemoteNotClearedError(f"an erasure is still pending: {error}") from error
