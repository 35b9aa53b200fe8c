"""The only write path for posts. A batch is merged, then checked, and rolled back if it fails."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from tagcast.errors import ConflictError, TagcastError
from tagcast.ingestion.settings import ValidationSettings
from tagcast.ingestion.spool import Spool
from tagcast.ingestion.validation.attribution import find_posts_to_hold
from tagcast.ingestion.validation.batch import check_batch, get_batch_page_name
from tagcast.ingestion.validation.rows import check_rows
from tagcast.storage import staging
from tagcast.storage.batches import (
    BatchStatus,
    IngestBatch,
    ValidationCheck,
    check_demo_separation,
    create_batch,
    find_batch,
    find_batches,
    get_batch,
    save_batch,
)
from tagcast.storage.frames import CHUNK_ROW_COUNT
from tagcast.storage.merging import merge_rows
from tagcast.storage.revisions import Revision
from tagcast.storage.schema import posts
from tagcast.storage.store import Store
from tagcast.storage.tombstone_matching import match_erased_rows

HTTP_SOURCE = "http"
# What a migration put in place of the fingerprints that were not stable.
_UNKNOWN_FINGERPRINT = "unknown"


@dataclass(frozen=True)
class IngestResult:
    """Row counts for one request. `rejected` has each rejected row's index and the reason."""

    added: int
    updated: int
    unchanged: int
    rejected: list[tuple[int, str]]


class DropResult(NamedTuple):
    """A dropped batch, and the number of stored and staged posts that were removed with it."""

    batch: IngestBatch
    removed_count: int


@dataclass(frozen=True)
class Ingestor:
    """Validates `INCOMING` frames and stores them. Without a directory, it writes no Data Docs."""

    store: Store
    settings: ValidationSettings = field(default_factory=ValidationSettings)
    data_docs_directory: Path | None = None

    def ingest_chunks(
        self, chunks: Iterable[pl.DataFrame], source: str, live: bool = False, demo: bool = False
    ) -> IngestBatch:
        """Store a file's `chunks` as one batch. If reading them fails, nothing is stored."""
        with self.store.read() as connection:
            check_demo_separation(connection, demo)
        # The file has no name, so no post remains on disk if the process is killed.
        with TemporaryFile(dir=self.store.file and self.store.file.parent) as file:
            spool = Spool(file)
            self._fill_spool(spool, chunks)
            if not spool.row_count:
                raise TagcastError(f"{source}: it holds no posts.")
            return self._ingest_spool(spool, source, live, demo)

    def stage_page(
        self,
        connection: sa.Connection,
        source: str,
        rows: pl.DataFrame,
        live: bool = True,
        demo: bool = False,
    ) -> None:
        """Add `rows` to the open batch of `source`, in the caller's `store.write()` transaction."""
        if rows.is_empty():
            return
        batch = find_batch(connection, "open", source=source)
        batch = batch or create_batch(connection, source, "open", live, demo)
        valid_rows = staging.filter_valid_rows(connection, batch, check_rows(rows, self.settings))
        staging.stage_rows(connection, batch, valid_rows)
        save_batch(connection, batch)

    def finish_batch(self, source: str) -> IngestBatch | None:
        """Check and store the open batch of `source`, and return it. None if there is none.

        If only some of its posts fail a check, they move to a new held batch.
        """
        if not self._prepare_checks("open", source=source):
            return None
        with self.store.write() as connection:
            if batch := find_batch(connection, "open", source=source):
                savepoint = connection.begin_nested()
                counts = _merge_chunks(
                    connection, batch, staging.iter_staged_rows(connection, batch)
                )
                self._check_and_split(connection, batch, counts)
                _set_status(batch)
                if batch.held:
                    savepoint.rollback()
                else:
                    staging.clear_staged_rows(connection, batch)
                save_batch(connection, batch)
            return batch

    def add_live_posts(self, rows: pl.DataFrame) -> IngestResult:
        """Store `rows` after the row checks alone. `check_live_batch` checks the batch later."""
        checked = check_rows(rows.with_columns(line=pl.int_range(pl.len())), self.settings)
        rejected = checked.invalid.select("line", "reason").rows()
        with self.store.write() as connection:
            batch = find_batch(connection, "unchecked")
            batch = batch or create_batch(connection, HTTP_SOURCE, "unchecked", True, False)
            valid_rows = staging.filter_valid_rows(connection, batch, checked)
            if valid_rows.height < checked.valid.height:
                indices = pl.Series(sorted(set(range(rows.height)) - set(checked.invalid["line"])))
                erased_indices = indices.filter(match_erased_rows(connection, checked.valid))
                rejected += [
                    (index, "the post or its author was erased") for index in erased_indices
                ]
            counts = _merge_chunks(connection, batch, [valid_rows])
            save_batch(connection, batch)
        return IngestResult(
            counts["added"], counts["updated"], counts["unchanged"], sorted(rejected)
        )

    def check_live_batch(self) -> IngestBatch | None:
        """Check the batch that `add_live_posts` stored, and return it, if there is one.

        The posts that fail a check are withdrawn to a new held batch. The batch itself is held
        only if all of its posts fail.
        """
        if not self._prepare_checks("unchecked"):
            return None
        with self.store.write() as connection:
            if batch := find_batch(connection, "unchecked"):
                if numbers := self._check_and_split(connection, batch, Counter()):
                    staging.move_posts_to_staging(connection, batch, batch, numbers)
                else:  # No post is the cause, and clients were told that their posts are stored.
                    batch.checks = list(map(_downgrade_failure, batch.checks))
                _set_status(batch)
                save_batch(connection, batch)
            return batch

    def accept_batch(self, batch_id: int) -> IngestBatch:
        """Store a held batch in spite of its checks. Raises `ConflictError` if it is not held."""
        with self.store.write() as connection:
            batch = _get_batch_with_status(connection, batch_id, "held")
            _merge_chunks(connection, batch, staging.iter_staged_rows(connection, batch))
            staging.clear_staged_rows(connection, batch)
            batch.status = "accepted"
            save_batch(connection, batch)
        return batch

    def drop_batch(self, batch_id: int, expected_status: BatchStatus | None = None) -> DropResult:
        """Discard a batch. If it was stored, remove its posts and revert its edits.

        Raises:
            ConflictError: `expected_status` is neither None nor the batch's status.
        """
        with self.store.write() as connection:
            batch = _get_batch_with_status(connection, batch_id, expected_status)
            removed_count = staging.discard_batch_rows(connection, batch)
            batch.status = "dropped"
            save_batch(connection, batch)
        return DropResult(batch, removed_count)

    def _fill_spool(self, spool: Spool, chunks: Iterable[pl.DataFrame]) -> None:
        """Check each chunk in a second thread while the next one is read."""

        def append_checked_rows(rows: pl.DataFrame) -> None:
            spool.append(check_rows(rows, self.settings))

        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(lambda: None)
            for chunk in chunks:
                for rows in chunk.iter_slices(CHUNK_ROW_COUNT):
                    future.result()
                    future = executor.submit(append_checked_rows, rows)
            future.result()

    def _ingest_spool(self, spool: Spool, source: str, live: bool, demo: bool) -> IngestBatch:
        with self.store.read() as connection:
            if not _find_first_import(connection, spool, source):
                _import_great_expectations()
        with self.store.write() as connection:
            first_import = _find_first_import(connection, spool, source)
            batch = _reopen_held_batch(connection, spool.fingerprint)
            batch = batch or create_batch(connection, source, "open", live, demo)
            batch.source, batch.fingerprint = source, spool.fingerprint
            savepoint = connection.begin_nested()
            chunks = (staging.filter_valid_rows(connection, batch, rows) for rows in spool)
            counts = _merge_chunks(connection, batch, chunks)
            if first_import and not (batch.added or batch.updated):
                # A repeated import is no new batch, so that dropping the first removes the posts.
                connection.rollback()
                checks = _create_outdated_warning(counts)
                return replace(batch, id=first_import.id, status="accepted", checks=checks)
            batch.checks = self._run_checks(connection, batch, counts, batch.id)
            _set_status(batch)
            if batch.held:
                savepoint.rollback()
                batch.rejected = 0
                for rows in spool:
                    valid_rows = staging.filter_valid_rows(connection, batch, rows)
                    staging.stage_rows(connection, batch, valid_rows)
            save_batch(connection, batch)
        return batch

    def _prepare_checks(self, status: BatchStatus, **column_values: str) -> bool:
        """Return whether such a batch exists and, if so, import what its checks need."""
        with self.store.read() as connection:
            batch = find_batch(connection, status, **column_values)
        if batch:
            _import_great_expectations()
        return batch is not None

    def _run_checks(
        self, connection: sa.Connection, batch: IngestBatch, counts: Counter[str], page_id: int
    ) -> list[ValidationCheck]:
        """Check `batch`, and write the results to the Data Docs page of batch `page_id`."""
        directory = self.data_docs_directory
        page_file = directory and directory / get_batch_page_name(page_id)
        checks = check_batch(connection, batch, counts["reused_ids"], self.settings, page_file)
        return checks + _create_outdated_warning(counts)

    def _check_and_split(
        self, connection: sa.Connection, batch: IngestBatch, counts: Counter[str]
    ) -> list[int]:
        """Move the posts that cause failures to new held batches, and set `batch.checks`.

        A live batch has many authors, and one of them must not get the others' posts held.

        Returns:
            The numbers of the posts that remain in `batch`, if all of them cause a failure.
        """
        warnings: list[ValidationCheck] = []
        post_count = sa.select(sa.func.count()).where(posts.c.batch_id == batch.id)
        while True:
            batch.checks = self._run_checks(connection, batch, counts, batch.id)
            failure, numbers = find_posts_to_hold(connection, batch, self.settings)
            if failure is None or len(numbers) == connection.scalar(post_count):
                batch.checks += warnings
                return numbers
            held_batch = create_batch(connection, batch.source, "held", batch.live, batch.demo)
            held_batch.checks = self._run_checks(connection, batch, counts, held_batch.id)
            staging.move_posts_to_staging(connection, batch, held_batch, numbers)
            save_batch(connection, held_batch)
            detail = f"{len(numbers):,} posts are held as batch {held_batch.id} ({failure})"
            warnings.append(ValidationCheck("Held posts", "warning", detail))


def _get_batch_with_status(
    connection: sa.Connection, batch_id: int, expected_status: BatchStatus | None
) -> IngestBatch:
    batch = get_batch(connection, batch_id)
    if expected_status not in (None, batch.status):
        raise ConflictError(
            f"batch {batch_id} is {batch.status}, not {expected_status}; nothing was changed"
        )
    return batch


def _set_status(batch: IngestBatch) -> None:
    batch.status = "accepted"
    if any(check.outcome == "failed" for check in batch.checks):
        batch.status = "held"
        batch.added = batch.updated = batch.unchanged = 0


def _downgrade_failure(check: ValidationCheck) -> ValidationCheck:
    return replace(check, outcome="warning") if check.outcome == "failed" else check


def _create_outdated_warning(counts: Counter[str]) -> list[ValidationCheck]:
    detail = (
        f"{counts['outdated']:,} rows are versions that an edit has replaced, and change nothing. "
        "To restore them, drop the batch with that edit"
    )
    return [ValidationCheck("Earlier versions", "warning", detail)] if counts["outdated"] else []


def _find_first_import(connection: sa.Connection, spool: Spool, source: str) -> IngestBatch | None:
    """Return the accepted batch of the same file: by fingerprint, or else by name and length."""
    candidates = find_batches(
        connection, "accepted", fingerprint=_UNKNOWN_FINGERPRINT, source=source
    )
    return find_batch(connection, "accepted", fingerprint=spool.fingerprint) or next(
        (batch for batch in candidates if batch.row_count == spool.row_count), None
    )


def _reopen_held_batch(connection: sa.Connection, fingerprint: str) -> IngestBatch | None:
    """Empty a file's held batch, to check it again: the settings or the store may have changed."""
    if batch := find_batch(connection, "held", fingerprint=fingerprint):
        staging.clear_staged_rows(connection, batch)
        staging.clear_quarantine(connection, batch)
        batch.rejected = 0
    return batch


def _merge_chunks(
    connection: sa.Connection, batch: IngestBatch, chunks: Iterable[pl.DataFrame]
) -> Counter[str]:
    """Merge `chunks` in one revision, add their counts to `batch`, and return the counts."""
    revision, counts = Revision(connection), Counter[str]()
    for rows in chunks:
        counts += merge_rows(revision, batch, rows)
    batch.added += counts["added"]
    batch.updated += counts["updated"]
    batch.unchanged += counts["unchanged"]
    return counts


def _import_great_expectations() -> None:
    """The import takes seconds, so it is done before the write lock is taken."""
    import_module("great_expectations")
