"""Evaluates the candidate at the gate, records its MLflow run, and uploads it if it passes."""

import sys
from typing import NamedTuple

from tagcast.errors import TagcastError
from tagcast.pipeline.warm_start import get_warm_start_artifact_path
from tagcast.releases.checkpoints import upload_checkpoint
from tagcast.releases.decision_log import create_next_decision
from tagcast.releases.erasures import list_overdue_erasures
from tagcast.releases.history import count_undecided_periods, get_skip_reason
from tagcast.releases.mlflow_adapter import MlflowRegistry
from tagcast.releases.records import Decision, Release
from tagcast.services.candidate import CandidateArtifacts
from tagcast.services.tracking import open_registry
from tagcast.workspace.paths import Workspace


class PendingDecision(NamedTuple):
    """A decision that is not yet committed, and whether its champion is known not to work."""

    decision: Decision
    is_champion_broken: bool = False


def decide_promotion(
    workspace: Workspace, history: list[Decision], dry_run: bool, force_reason: str | None
) -> PendingDecision:
    """Return the next row of the log. A promoted release has been uploaded by then.

    Args:
        history: All decisions, oldest first.
        dry_run: Run the checks, even of a candidate that would be skipped, and write nothing.
        force_reason: Promote any candidate that passes the data and sanity checks.
    """
    artifacts = CandidateArtifacts(workspace)
    latest, candidate = history[-1] if history else None, artifacts.candidate
    champion = latest.champion if latest else None
    artifact_store = workspace.get_artifact_store()
    is_corrupt = champion is not None and not artifact_store.verify_checksums(champion.weights)
    if force_reason and not artifacts.as_of:
        skip_reason = None if is_corrupt else _get_duplicate_reason(artifacts, history)
    else:
        skip_reason = get_gate_skip_reason(workspace, artifacts, history)
    if skip_reason and champion and is_corrupt:
        raise TagcastError(
            f"the weights {artifact_store.get_uri(champion.weights)} are missing or damaged; "
            "restore them from a backup, or use `tagcast rollback`, or "
            "`tagcast promote --force --reason TEXT`"
        )
    if skip_reason and not dry_run:
        return PendingDecision(
            create_next_decision(latest, "skipped", skip_reason, candidate=candidate)
        )

    from tagcast.releases.gate import evaluate_gate

    print("Gate: checking the candidate", file=sys.stderr)
    basic_checks, pairs, is_champion_usable = artifacts.collect_gate_inputs(champion)
    verdict, reason, checks = evaluate_gate(
        basic_checks,
        pairs,
        count_undecided_periods(history, candidate),
        artifacts.params.gate,
        _completes_erasure(workspace, artifacts, champion),
    )
    if skip_reason:
        verdict, reason = "skipped", skip_reason
    elif force_reason and all(check.status == "passed" for check in basic_checks):
        verdict, reason = "promoted", f"forced: {force_reason} (the gate's verdict was {verdict})"
    decision = create_next_decision(latest, verdict, reason, checks=checks, candidate=candidate)
    if dry_run:
        return PendingDecision(decision)

    with open_registry(workspace) as registry:
        run_id = registry.start_run(
            artifacts.get_training_params(), artifacts.read_run_metrics(), candidate.data_hash
        )
        changes: dict[str, object] = {"run_id": run_id}
        run_name = f"decision {decision.id}: {verdict}"
        if verdict == "promoted":
            release = _upload_release(workspace, registry, run_id, artifacts, history)
            previous = champion if is_champion_usable else decision.previous
            changes |= {"champion": release, "previous": previous}
            run_name = f"release {release.version}: {verdict}"
        texts = {"metrics.json": artifacts.outputs.metrics.read_text("utf-8")}
        artifact_store.put(None, f"runs/{run_id}/artifacts/metrics", texts)
        registry.end_run(run_id, verdict, reason, run_name)
    is_champion_broken = bool(champion) and not is_champion_usable and verdict != "promoted"
    return PendingDecision(decision.model_copy(update=changes), is_champion_broken)


def get_gate_skip_reason(
    workspace: Workspace, artifacts: CandidateArtifacts, history: list[Decision]
) -> str | None:
    """Return why the candidate in `artifacts` may not be evaluated now, or None if it may."""
    if artifacts.as_of:
        return f"a run as of a past date ({artifacts.as_of}) is never promoted"
    if history and history[-1].paused:
        return "promotion is paused; `tagcast resume` restarts it"
    last_gated = next((row for row in reversed(history) if row.run_id), None)
    is_undecided = last_gated is not None and last_gated.verdict == "undecided"
    if is_undecided and _completes_erasure(workspace, artifacts, history[-1].champion):
        return None
    return get_skip_reason(
        artifacts.candidate, history, artifacts.count_pairs_after, artifacts.params.gate.new_share
    )


def _completes_erasure(
    workspace: Workspace, artifacts: CandidateArtifacts, champion: Release | None
) -> bool:
    """Return whether the candidate, unlike `champion`, is free of an overdue erasure's posts."""
    erasures = list_overdue_erasures(workspace.get_store(), champion)
    return any(erasure.revision <= artifacts.candidate.cold_revision for erasure in erasures)


def _get_duplicate_reason(artifacts: CandidateArtifacts, history: list[Decision]) -> str | None:
    champion = history[-1].champion if history else None
    for row in history:
        if champion and row.run_id == champion.run_id and row.candidate == artifacts.candidate:
            return f"this candidate is the champion, release {champion.version}"
    return None


def _upload_release(
    workspace: Workspace,
    registry: MlflowRegistry,
    run_id: str,
    artifacts: CandidateArtifacts,
    history: list[Decision],
) -> Release:
    candidate, outputs = artifacts.candidate, artifacts.outputs
    store, artifact_store = workspace.get_store(), workspace.get_artifact_store()
    metadata = candidate.model_dump(include={"best", "learned_until", "cold_revision"})
    metadata["period_days"] = artifacts.params.period_days
    registry.restore_versions(history[-1].releases if history else [])
    last_version = max((release.version for row in history for release in row.releases), default=0)
    version, weights = registry.register_release(run_id, outputs.weights, metadata, last_version)
    artifact_store.put(outputs.amen, get_warm_start_artifact_path(run_id), link=True)
    checkpoint = upload_checkpoint(
        store, artifact_store, outputs.checkpoint, weights, candidate.revision
    )
    return Release(
        version=version,
        run_id=run_id,
        weights=weights,
        checkpoint=checkpoint,
        revision=candidate.revision,
        **metadata,
    )
