"""Reports a workspace's posts, releases and decisions, from the database alone."""

from dataclasses import asdict
from typing import Any

from tagcast.releases.erasures import list_pending_erasures
from tagcast.releases.records import Decision
from tagcast.storage.erasure import list_uncleared_erasures
from tagcast.workspace.paths import Workspace


def get_status(workspace: Workspace) -> dict[str, Any]:
    """Return the result of `tagcast status`."""
    store, history = workspace.get_store(), workspace.get_decision_log().list_decisions()
    latest = history[-1] if history else None
    champion = latest.champion if latest else None
    return {
        **asdict(store.get_counts()),
        "demo": store.is_demo(),
        "champion": champion.version if champion else None,
        "previous": latest.previous.version if latest and latest.previous else None,
        "best": champion.best if champion else None,
        "learned_until": champion.learned_until if champion else None,
        "paused": bool(latest and latest.paused),
        "waiting_erasures": [row._asdict() for row in list_pending_erasures(store, champion)],
        "uncleared_erasures": [asdict(erasure) for erasure in list_uncleared_erasures(store)],
        "decisions": [serialize_decision(decision) for decision in history],
    }


def serialize_decision(decision: Decision) -> dict[str, Any]:
    """Return `decision` for JSON output, with each release as its version number."""
    releases = {"champion": decision.champion, "previous": decision.previous}
    versions = {name: release and release.version for name, release in releases.items()}
    return decision.model_dump(mode="json") | versions


def format_decision(decision: Decision, dry_run: bool = False) -> str:
    """Return the checks, verdict and champion of `decision` as lines of text."""
    lines = [f"  {check.status:8}{check.name:15}{check.detail}" for check in decision.checks]
    verdict = decision.verdict.replace("_", " ")
    heading = f"Dry run, would be {verdict}" if dry_run else verdict.capitalize()
    lines.append(f"{heading}: {decision.reason}.")
    if decision.candidate and decision.candidate.hits_at_5:
        hits = decision.candidate.hits_at_5.items()
        scores = ", ".join(f"{model} {value:.3f}" for model, value in hits if model != "best")
        lines.append(
            f"The candidate's Hits@5 on {decision.candidate.window_pairs:,} pairs: {scores}."
        )
    if champion := decision.champion:
        lines.append(
            f"The champion is release {champion.version}; its best model is {champion.best}."
        )
    return "\n".join(lines)
