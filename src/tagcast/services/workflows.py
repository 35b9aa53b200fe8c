"""The long-running workflows of the dashboard: import, crawl and train, with progress reports."""

import re
from collections.abc import Callable
from typing import TypedDict

from tagcast.errors import TagcastError
from tagcast.ingestion.files.options import ReadOptions
from tagcast.services.uploads import delete_upload, open_upload
from tagcast.storage.batches import IngestBatch
from tagcast.workspace.paths import Workspace

# Receives the current step's description and the completed fraction in [0, 1], if it is known.
ReportProgress = Callable[[str, float | None], None]

_STEP_DESCRIPTIONS = {
    "inputs": "Checking what has changed",
    "snapshot": "Reading the stored posts",
    "validate": "Validating the posts",
    "split": "Holding out the newest posts for testing",
    "train_amen": "Training the neural model (AMEN)",
    "mine_pmhrec": "Mining tag patterns (PM-HRec)",
    "train_fusion": "Training the ranker (fusion)",
    "evaluate": "Scoring the models on the held-out posts",
    "build_memories": "Building each author's history",
    "gate": "Checking the new models at the gate",
}


class WorkflowResult(TypedDict, total=False):
    """The outcome of a workflow. It is stored as JSON, so it names no author and no file."""

    batch: dict[str, int]  # the id and the row counts of the stored or held batch
    verdict: str  # the gate's, if the workflow trained
    reason: str
    champion: int | None


def import_upload(
    workspace: Workspace,
    upload_id: str,
    options: ReadOptions,
    should_train: bool,
    report_progress: ReportProgress,
) -> WorkflowResult:
    """Store the posts of the upload `upload_id`, delete it, and train if `should_train` is set.

    The upload is deleted even if it cannot be read. A held batch does not start training.
    """
    from tagcast.services.ingest import ingest_files

    def report_row_count(row_count: int) -> None:
        report_progress(f"Importing: {row_count:,} rows read", None)

    try:
        with open_upload(workspace, upload_id) as file:
            report_progress("Importing the posts", None)
            report = ingest_files(workspace, [file], options, on_progress=report_row_count)
    finally:
        delete_upload(workspace, upload_id)
    if report.errors:
        raise TagcastError(_remove_quoted_values(report.errors[0].removeprefix(f"{file.name}: ")))
    return _train_after_batch(workspace, report.batches[0], should_train, report_progress)


def crawl_and_train(
    workspace: Workspace, source_name: str, report_progress: ReportProgress
) -> WorkflowResult:
    """Crawl the source `source_name`, and train if new posts arrive before the first release."""
    from tagcast.services.crawl import crawl_source
    from tagcast.services.erasure import try_clear_erased_copies

    report_progress("Crawling the source", None)
    report = crawl_source(workspace, source_name)
    try_clear_erased_copies(workspace)
    report.raise_if_failed()
    if not report.batches:
        return WorkflowResult()
    latest = workspace.get_decision_log().get_latest()
    should_train = not (latest and latest.champion)
    return _train_after_batch(workspace, report.batches[0], should_train, report_progress)


def train_and_promote(workspace: Workspace, report_progress: ReportProgress) -> WorkflowResult:
    """Run the stale stages and the gate under the workspace lock, as `tagcast run` does."""
    from tagcast.pipeline.runner import list_stage_names
    from tagcast.services.retraining import retrain

    step_names = [*list_stage_names(), "gate"]

    def report_step(name: str) -> None:
        index, description = step_names.index(name), _STEP_DESCRIPTIONS.get(name, name)
        step_count = len(step_names)
        report_progress(f"Step {index + 1} of {step_count}: {description}", index / step_count)

    report_progress("Waiting for another run in this workspace to finish", None)
    with workspace.lock():
        report_progress("Preparing to train", None)
        decision = retrain(workspace, on_stage_start=report_step)
    champion = decision.champion.version if decision.champion else None
    return WorkflowResult(verdict=decision.verdict, reason=decision.reason, champion=champion)


def _remove_quoted_values(message: str) -> str:
    """Truncate `message` at its first quotation mark: it is stored, and may quote private text.

    >>> _remove_quoted_values("no column holds the text. The columns are 'Dear Ana', 'b'.")
    'no column holds the text. The columns are …'
    """
    return re.sub(r"(?<!\w)['\"“].*", "…", message, flags=re.DOTALL)


def _train_after_batch(
    workspace: Workspace, batch: IngestBatch, should_train: bool, report_progress: ReportProgress
) -> WorkflowResult:
    field_names = ("id", "held", "added", "updated", "unchanged", "rejected", "waiting")
    result = WorkflowResult(batch={name: getattr(batch, name) for name in field_names})
    if batch.held or not should_train:
        return result
    try:
        return result | train_and_promote(workspace, report_progress)
    except TagcastError as error:
        raise TagcastError(
            f"the posts are stored ({batch.added:,} added), but training failed: {error}"
        ) from error
