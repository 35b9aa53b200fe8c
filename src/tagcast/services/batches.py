"""Accepts and drops batches of a workspace, for the command line and the dashboard."""

from tagcast.ingestion.ingestor import DropResult
from tagcast.monitoring.operational_checks import refresh_ingestion_alerts
from tagcast.services.erasure import refresh_stale_checkpoints
from tagcast.services.ingest import create_ingestor
from tagcast.storage.batches import BatchStatus, IngestBatch
from tagcast.workspace.paths import Workspace


def accept_batch(workspace: Workspace, batch_id: int) -> IngestBatch:
    """Store the posts of a held batch.

    Raises:
        ConflictError: The batch is not held.
    """
    batch = create_ingestor(workspace).accept_batch(batch_id)
    refresh_ingestion_alerts(workspace)
    return batch


def drop_batch(
    workspace: Workspace, batch_id: int, expected_status: BatchStatus | None = None
) -> DropResult:
    """Drop a batch, and rebuild the checkpoints that contain its posts.

    Raises:
        ConflictError: `expected_status`, the status that the caller saw, is no longer the batch's.
    """
    result = create_ingestor(workspace).drop_batch(batch_id, expected_status)
    refresh_ingestion_alerts(workspace)
    refresh_stale_checkpoints(workspace)
    return result
