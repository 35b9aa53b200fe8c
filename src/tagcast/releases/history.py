"""Queries on the decision history that affect the next decision."""

from collections.abc import Callable
from datetime import datetime

from tagcast.releases.records import Candidate, Decision


def get_skip_reason(
    candidate: Candidate,
    history: list[Decision],
    count_pairs_after: Callable[[datetime], int],
    new_share: float,
) -> str | None:
    """Return why `candidate` may not be evaluated, or None: repeated tests pass by chance.

    Pair counts are compared, not dates, so that one outlier date cannot make new posts look old.

    Args:
        history: All decisions, oldest first.
        count_pairs_after: Returns the number of the candidate's pairs after a time.
        new_share: The share of new pairs that an unchanged configuration needs.
    """
    attempts = [(row.id, row.candidate) for row in history if row.run_id and row.candidate]
    repeats = [(id_, earlier) for id_, earlier in attempts if earlier.recipe == candidate.recipe]
    if not repeats or history[-1].champion is None:
        return None
    id_, earlier = repeats[-1]
    if earlier.data_hash == candidate.data_hash:
        return f"nothing is new since decision {id_}"
    newer_count = count_pairs_after(earlier.learned_until)
    older_count = candidate.earlier_pairs + candidate.window_pairs - newer_count
    changed_share = max(
        abs(newer_count - earlier.window_pairs) / max(candidate.window_pairs, 1),
        abs(older_count - earlier.earlier_pairs) / max(candidate.earlier_pairs, 1),
    )
    if changed_share >= new_share:
        return None
    return (
        f"decision {id_} gated the same code and parameters; another try needs {new_share:.0%} "
        f"of the window or of the training data to be new, and {changed_share:.0%} is"
    )


def count_undecided_periods(history: list[Decision], candidate: Candidate) -> int:
    """Return the number of consecutive undecided snapshots, other than that of `candidate`."""
    snapshots = set()
    for row in reversed(history):
        if row.verdict in ("promoted", "rejected", "rolled_back"):
            break
        if row.verdict == "undecided" and row.candidate:
            snapshots.add(row.candidate.data_hash)
    return len(snapshots - {candidate.data_hash})


def get_rolled_back_versions(history: list[Decision]) -> set[int]:
    """Return the versions that were rolled back and have not been the champion since."""
    versions = set()
    for row in history:
        if row.verdict == "rolled_back" and row.previous:
            versions.add(row.previous.version)
        if row.champion:
            versions.discard(row.champion.version)
    return versions
