"""One retraining: finish erasures, run the stale stages, and evaluate the candidate."""

from datetime import datetime

from tagcast.pipeline import runner
from tagcast.releases.records import Decision
from tagcast.services import production
from tagcast.services.erasure import try_clear_erased_copies
from tagcast.workspace.paths import Workspace


def retrain(
    workspace: Workspace,
    *,
    as_of: datetime | None = None,
    cold: bool = False,
    dry_run: bool = False,
    on_stage_start: runner.StageCallback | None = None,
) -> Decision:
    """Retrain under the workspace's lock, and return the gate's decision.

    DVC changes the process's current directory and environment meanwhile, so a server must call
    this in a child process.

    Args:
        as_of: Use only posts created before this time, and never promote.
        cold: Do not continue from the champion's weights.
        dry_run: Run the gate's checks, and leave production unchanged.
        on_stage_start: Called with the name of each stage that runs, and then with "gate".
    """
    with workspace.lock():
        try_clear_erased_copies(workspace, force=True)
        runner.run_pipeline(workspace, as_of, cold, on_stage_start=on_stage_start)
        if on_stage_start:
            on_stage_start("gate")
        return production.promote(workspace, dry_run)
