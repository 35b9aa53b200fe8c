"""Changes to production. Each uploads artifacts, commits one decision, then updates MLflow."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tagcast.errors import ConflictError, NotFoundError, TagcastError, is_transient
from tagcast.pipeline.outputs import Outputs
from tagcast.pipeline.state_cache import StateCache
from tagcast.releases.checkpoints import (
    is_checkpoint_usable,
    remove_other_checkpoints,
    update_checkpoint,
)
from tagcast.releases.decision_log import create_next_decision
from tagcast.releases.erasures import list_overdue_erasures
from tagcast.releases.history import get_rolled_back_versions
from tagcast.releases.records import Decision, Release
from tagcast.services.tracking import open_registry, sync_aliases
from tagcast.workspace.paths import Workspace


def promote(
    workspace: Workspace, dry_run: bool = False, force_reason: str | None = None
) -> Decision:
    """Evaluate the stages' outputs at the gate and, whatever the verdict, update the checkpoints.

    A decision that changes nothing is returned but not logged.

    Args:
        dry_run: Return the verdict and the checks, and change nothing.
        force_reason: Promote any candidate that passes the data and sanity checks, and log this.
    """
    from tagcast.services.promotion import decide_promotion

    with workspace.lock(), workspace.lock("stage"), _lock_production(workspace) as history:
        decision, is_champion_broken = decide_promotion(workspace, history, dry_run, force_reason)
        if dry_run:
            return decision
        if not is_champion_broken:
            decision = _update_checkpoints(workspace, decision)
        replaced = history[-1].releases if history else []
        if decision.run_id or decision.releases != replaced:
            workspace.get_decision_log().append(decision)
            # A server may still be loading the checkpoint of the champion that was replaced.
            _apply_retention(workspace, [*history, decision], [*decision.releases, *replaced[:1]])
        return decision


def is_gate_pending(workspace: Workspace) -> bool:
    """Return whether `promote` has a candidate to evaluate, or checkpoints to update."""
    from tagcast.services.candidate import CandidateArtifacts, NoCandidateError
    from tagcast.services.promotion import get_gate_skip_reason

    with workspace.lock():
        history = workspace.get_decision_log().list_decisions()
        try:
            artifacts = CandidateArtifacts(workspace)
        except NoCandidateError:
            return False
        if get_gate_skip_reason(workspace, artifacts, history) is None:
            return True
        revision = workspace.get_store().get_revision()
        return any(release.revision < revision for row in history[-1:] for release in row.releases)


def rollback(
    workspace: Workspace,
    to: int | None = None,
    reason: str = "",
    automatic: bool = False,
    wait: bool = True,
    expected_champion: int | None = None,
) -> Decision:
    """Make an earlier release the champion.

    Args:
        to: Its version; by default, that of the previous release.
        reason: The text for the log.
        automatic: The monitor asks for it, so it is skipped while production is paused.
        wait: If false, raise `TransientError` while another command changes production.
        expected_champion: Raise `ConflictError` unless this version is still the champion.
    """
    if to is not None and to < 1:
        raise TagcastError(f"there is no release {to}: a version is 1 or more")
    with _lock_production(workspace, wait) as history:
        champion, latest = workspace.get_decision_log().get_champion(), history[-1]
        if expected_champion not in (None, champion.version):
            raise ConflictError(
                f"the champion is now release {champion.version}, not {expected_champion}; "
                "nothing was rolled back"
            )
        if automatic and latest.paused:
            return create_next_decision(latest, "skipped", "automatic rollback is paused")
        if to == champion.version:
            return create_next_decision(latest, "skipped", f"release {to} is the champion already")
        target = _get_rollback_target(history, to)
        store, artifacts = workspace.get_store(), workspace.get_artifact_store()
        if not artifacts.verify_checksums(target.weights):
            raise TagcastError(
                f"release {target.version} has been pruned (see releases.keep in params.yaml), or "
                f"{artifacts.get_uri(target.weights)} is damaged"
            )
        # A checkpoint that only lacks newer posts is not rebuilt: readers add them from the store.
        is_reusable = (
            target == latest.previous
            and target.revision >= store.get_state().removed_at
            and is_checkpoint_usable(artifacts, target)
        )
        if not is_reusable:
            target = _update_checkpoint(workspace, target, champion)
        reason = reason or f"from release {champion.version} to {target.version}, on request"
        decision = create_next_decision(
            latest, "rolled_back", reason, champion=target, previous=champion
        )
        workspace.get_decision_log().append(decision)
        return decision


def set_paused(workspace: Workspace, paused: bool, wait: bool = True) -> Decision:
    """Stop or restart automatic promotion and rollback. `wait` is as for `rollback`."""
    with _lock_production(workspace, wait) as history:
        latest = history[-1] if history else None
        reason = f"automatic promotion and rollback are {'off' if paused else 'on'}"
        decision = create_next_decision(
            latest, "paused" if paused else "resumed", reason, paused=paused
        )
        if paused != bool(latest and latest.paused):
            workspace.get_decision_log().append(decision)
        return decision


def refresh_checkpoints(workspace: Workspace) -> Decision | None:
    """Update both checkpoints to the store's revision, delete all others, and return the last row.

    If erasures have left no tagged post, no retraining can replace the weights that were fitted to
    the erased posts, so every release is deleted.
    """
    with _lock_production(workspace) as history:
        if not history:
            return None
        store, latest = workspace.get_store(), history[-1]
        if list_overdue_erasures(store, latest.champion) and not store.list_tags():
            reason = "every tagged post was erased, so all releases were deleted"
            decision = create_next_decision(
                latest, "refreshed", reason, champion=None, previous=None
            )
        else:
            decision = create_next_decision(latest, "refreshed", "the checkpoints were rebuilt")
            decision = _update_checkpoints(workspace, decision)
        if decision.releases != latest.releases:
            workspace.get_decision_log().append(decision)
            latest = decision
        remove_other_checkpoints(store, workspace.get_artifact_store(), decision.releases)
        if not decision.champion and any(row.champion for row in history):
            with open_registry(workspace) as registry:
                registry.prune_runs(set())
            for run_id in filter(None, (row.run_id for row in history)):  # if MLflow has lost any
                workspace.get_artifact_store().remove(f"runs/{run_id}")
        return latest


@contextmanager
def _lock_production(workspace: Workspace, wait: bool = True) -> Iterator[list[Decision]]:
    """Yield all decisions, and synchronize MLflow's aliases afterwards, even after a refusal.

    Training does not hold this lock, so a rollback or a pause does not wait for a run.
    """
    with workspace.lock("production", wait):
        history = workspace.get_decision_log().list_decisions()
        latest = history[-1] if history else None
        try:
            yield history
        except TagcastError:
            sync_aliases(workspace, latest)
            raise
        sync_aliases(workspace, latest)


def _update_checkpoints(workspace: Workspace, decision: Decision) -> Decision:
    """Return `decision` with current checkpoints, and without a previous release that is broken."""
    store, artifacts = workspace.get_store(), workspace.get_artifact_store()
    champion, previous = decision.champion, decision.previous
    # A new release's checkpoint is rebuilt only if posts were removed during training.
    is_new = decision.verdict == "promoted"
    if champion and not (is_new and champion.revision >= store.get_state().removed_at):
        champion = _update_checkpoint(workspace, champion)
    if previous:
        version, is_intact = previous.version, artifacts.verify_checksums(previous.weights)
        try:
            if not is_intact:
                raise TagcastError("its weights are missing or damaged")
            previous = _update_checkpoint(workspace, previous, champion)
        except Exception as error:
            if is_transient(error):
                raise
            print(f"warning: the previous release, {version}, is dropped: {error}", file=sys.stderr)
            previous = None
    return decision.model_copy(update={"champion": champion, "previous": previous})


def _update_checkpoint(
    workspace: Workspace, release: Release, other: Release | None = None
) -> Release:
    """Return `release` with a current checkpoint.

    It shares its equal files with the checkpoint of `other` or, by default, of the last candidate.
    """
    store, artifacts = workspace.get_store(), workspace.get_artifact_store()
    outputs = Outputs(workspace.root)
    sibling = Path(artifacts.get_uri(other.checkpoint)) if other else outputs.checkpoint
    return update_checkpoint(store, artifacts, release, StateCache(outputs).build_state, sibling)


def _get_rollback_target(history: list[Decision], version: int | None) -> Release:
    if version is None:
        previous = history[-1].previous
        if previous is None:
            raise TagcastError("there is no previous release to roll back to")
        if previous.version in get_rolled_back_versions(history):
            error = TagcastError(
                f"the previous release, {previous.version}, was itself rolled back; "
                "name the version to return to"
            )
            error.cli_hint = "Use --to VERSION."
            raise error
        return previous
    # Later rows replace earlier ones, so each release has its newest checkpoint.
    releases = {release.version: release for row in history for release in row.releases}
    if version not in releases:
        versions = ", ".join(map(str, sorted(releases)))
        raise NotFoundError(f"there is no release {version}; the releases are {versions}")
    return releases[version]


def _apply_retention(workspace: Workspace, history: list[Decision], in_use: list[Release]) -> None:
    """Delete old runs and outputs, and the checkpoints and warm starts that `in_use` lacks."""
    from tagcast.pipeline.retention import prune_cache
    from tagcast.pipeline.warm_start import get_warm_start_artifact_path

    keep_count, artifacts = workspace.read_params().releases.keep, workspace.get_artifact_store()
    run_ids = [row.run_id for row in history if row.run_id]
    production_run_ids = {release.run_id for release in history[-1].releases}
    try:
        remove_other_checkpoints(workspace.get_store(), artifacts, in_use)
        unused_paths = set(map(get_warm_start_artifact_path, set(run_ids) - production_run_ids))
        for path in unused_paths.intersection(artifacts.find(get_warm_start_artifact_path("*"))):
            artifacts.remove(path)
        prune_cache(workspace)
        if history[-1].run_id and len(run_ids) > keep_count:
            with open_registry(workspace) as registry:
                registry.prune_runs({*run_ids[len(run_ids) - keep_count :], *production_run_ids})
    except TagcastError as error:  # The decision is committed, and the next one prunes again.
        print(f"warning: old releases and outputs were not pruned: {error}", file=sys.stderr)
