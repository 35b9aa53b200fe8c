"""Adds suggestions to tables of drafts, for the command line and the dashboard."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import polars as pl
from tqdm import tqdm

from tagcast.filesystem import replace_atomically
from tagcast.ingestion.files import limits
from tagcast.ingestion.files.cells import cast_to_string, nullify_blanks
from tagcast.ingestion.files.chunks import LINE
from tagcast.ingestion.files.column_mapping import (
    ColumnMapping,
    describe_headers,
    detect_columns,
    format_column_hint,
)
from tagcast.ingestion.files.csv_file import CsvFile
from tagcast.ingestion.files.edits import TableEdit, write_edited_csv
from tagcast.ingestion.files.errors import ReadError
from tagcast.ingestion.files.failures import wrap_file_errors
from tagcast.ingestion.files.json_file import is_json
from tagcast.ingestion.files.members import Member
from tagcast.ingestion.files.options import ReadOptions
from tagcast.ingestion.files.parquet_file import is_parquet
from tagcast.ingestion.files.tables import check_writable, read_table, write_table
from tagcast.ingestion.files.times import parse_times
from tagcast.ingestion.files.workbook import Sheet, is_workbook, load_sheets
from tagcast.ingestion.files.xlsx_editor import is_xlsx, write_edited_xlsx
from tagcast.recommender import Recommender, check_lengths
from tagcast.storage.post_frames import TIME
from tagcast.storage.store import Store

# The suffix to write for each kind of sheet. A sheet that keeps its suffix is edited in place.
OUTPUT_SUFFIXES = {
    ".csv": ".csv",
    ".tsv": ".tsv",
    ".xlsx": ".xlsx",
    ".xlsm": ".xlsm",
    ".xls": ".xlsx",
    ".ods": ".xlsx",
}
# The default `min_score` of formats whose `tags` are text to paste.
PASTE_READY_MIN_SCORE = 0.25

_SUGGESTION_SCHEMA = pl.Schema(
    {"tags": pl.List(pl.String), "scores": pl.List(pl.Float64), "reasons": pl.List(pl.String)}
)
_DRAFTS_PER_CHUNK = 4096
_MAX_LISTED_ROWS = 5


@dataclass
class SheetResult:
    """What `tag_sheet` did.

    Attributes:
        draft_count: The number of non-blank rows.
        columns: The header that was used for each field, in the first table.
        unknown_authors: The handles whose suggestions are not personal, sorted.
        notes: Sentences for the user, which name no command-line option.
    """

    draft_count: int = 0
    columns: dict[str, str] = field(default_factory=dict)
    unknown_authors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def tag_sheet(
    recommender: Recommender,
    input_path: Path,
    output_path: Path,
    options: ReadOptions,
    *,
    k: int = 5,
    min_score: float | None = None,
    default_time: datetime | None = None,
) -> SheetResult:
    """Write the drafts at `input_path` to `output_path`, with `tags`, `scores` and `reasons`.

    A workbook or a CSV file that keeps its format is copied, and only gains these columns. Any
    other combination of formats converts the table. `output_path` is replaced atomically.

    Args:
        options: How to read the file. `options.user` is the author of rows that name none.
        k: The maximum number of tags per draft.
        min_score: Drops fusion's suggestions below this probability. Default:
            `get_default_min_score(output_path)`.
        default_time: The planned time of rows without a valid one. Default: now.
    """
    suffix = output_path.suffix.lower()
    keeps_format = suffix == input_path.suffix.lower() == OUTPUT_SUFFIXES.get(suffix)
    if not (keeps_format and output_path.parent.is_dir()):
        check_writable(output_path)
    if min_score is None:
        min_score = get_default_min_score(output_path)
    tagger = _SheetTagger(recommender, options, k, min_score, default_time)
    member = Member.from_path(input_path)
    with wrap_file_errors(input_path):
        sheets = load_sheets(member, options) if is_workbook(member) else []
        is_csv = not (sheets or is_parquet(member) or is_json(member))
        if keeps_format and suffix in (".xlsx", ".xlsm") and is_xlsx(input_path):
            edits = {sheet.name: tagger.create_edit(sheet) for sheet in sheets}
            with replace_atomically(output_path) as temporary_file:
                write_edited_xlsx(input_path, temporary_file, edits)
            return tagger.result
    table = read_table(input_path, options)  # Also rejects a CSV file with an invalid line.
    with wrap_file_errors(input_path):
        if keeps_format and suffix in (".csv", ".tsv") and is_csv:
            file = CsvFile.open(member, options)
            edit = tagger.create_edit(file)
            with replace_atomically(output_path) as temporary_file:
                if encoding := write_edited_csv(file, temporary_file, edit):
                    tagger.result.notes.append(f"The tags need UTF-8, so it replaces {encoding}.")
            return tagger.result
        suggestions = tagger.suggest_rows(table, skip_blank_drafts=_is_paste_ready(output_path))
    if sheets:
        tagger.result.notes.append(
            f"The output has only the values of the sheet {sheets[0].name!r}. "
            "To keep the whole workbook, save it as .xlsx and write .xlsx."
        )
    write_suggestions(table, suggestions, output_path)
    return tagger.result


def get_default_min_score(output_path: Path | None) -> float:
    """Return `PASTE_READY_MIN_SCORE` if `output_path` is a spreadsheet, and otherwise 0."""
    return PASTE_READY_MIN_SCORE if output_path and _is_paste_ready(output_path) else 0.0


def compute_suggestions(
    recommender: Recommender, drafts: pl.DataFrame, k: int, min_score: float
) -> pl.DataFrame:
    """Return the list columns `tags`, `scores` and `reasons`, with one row per draft.

    Args:
        drafts: The columns `text`, `user` and `at`, of which the last two may be null.
    """
    chunks = [pl.DataFrame(schema=_SUGGESTION_SCHEMA)]
    with tqdm(total=len(drafts), unit="draft", delay=2, disable=None) as progress:
        for chunk in drafts.select("text", "user", "at").iter_slices(_DRAFTS_PER_CHUNK):
            rows = recommender.suggest_many(chunk.rows(), k, min_score=min_score)
            columns = {
                "tags": [[suggestion.tag for suggestion in row] for row in rows],
                "scores": [[suggestion.score for suggestion in row] for row in rows],
                "reasons": [[suggestion.reason for suggestion in row] for row in rows],
            }
            chunks.append(pl.DataFrame(columns, schema=_SUGGESTION_SCHEMA))
            progress.update(len(chunk))
    return pl.concat(chunks)


def write_suggestions(table: pl.DataFrame, suggestions: pl.DataFrame, output_path: Path) -> None:
    """Write `table` and the result of `compute_suggestions` in the format of `output_path`."""
    if _is_paste_ready(output_path):
        suggestions = _format_suggestions(suggestions)
    table = table.rename(_get_renamed_headers(table)).drop(suggestions.columns, strict=False)
    write_table(table.hstack(suggestions), output_path)


def read_untagged_posts(store: Store, author: str | None = None) -> pl.DataFrame:
    """Return the stored originals with text and no hashtag, oldest first; of `author`, if given."""
    conditions = [~pl.col("is_repost"), pl.col("tags").list.len() == 0, pl.col("text") != ""]
    if author:
        conditions.append(pl.col("user") == author)
    posts = pl.concat(chunk.filter(conditions) for chunk in store.iter_posts())
    return posts.select("id", "user", "created_at", "text")


@dataclass
class _SheetTagger:
    """Suggests tags for the tables of one file, and accumulates `result`."""

    recommender: Recommender
    options: ReadOptions
    k: int
    min_score: float
    default_time: datetime | None
    result: SheetResult = field(default_factory=SheetResult)

    def create_edit(self, source: Sheet | CsvFile) -> TableEdit:
        """Return the cells that add the suggestions to `source`."""
        headers = source.headers
        chunks = source.iter_chunks(headers, limits.CHUNK_ROWS)
        empty_chunk = pl.DataFrame(schema=dict.fromkeys(headers, pl.String) | {LINE: pl.Int64})
        rows = pl.concat([empty_chunk, *(chunk[[*headers, LINE]] for chunk in chunks)])
        table, line_numbers = rows[headers], rows[LINE]
        label = f" in the sheet {source.name!r}" if isinstance(source, Sheet) else ""
        suggestions = self.suggest_rows(table, True, line_numbers, label)

        renamed_headers = _get_renamed_headers(table)
        new_headers = [renamed_headers.get(header, header) for header in headers]
        new_headers += [name for name in suggestions.columns if name not in new_headers]
        indices = [new_headers.index(name) for name in suggestions.columns]
        texts = _format_suggestions(suggestions).iter_rows()
        cells = {
            line_number: dict(zip(indices, row, strict=True))
            for line_number, row in zip(line_numbers, texts, strict=True)
        }
        if source.header_line:
            cells[source.header_line] = {
                index: header
                for index, header in enumerate(new_headers)
                if headers[index : index + 1] != [header]
            }
        return TableEdit(source.header_line, len(headers), cells)

    def suggest_rows(
        self,
        table: pl.DataFrame,
        skip_blank_drafts: bool,
        row_numbers: pl.Series | None = None,
        label: str = "",
    ) -> pl.DataFrame:
        """Return `compute_suggestions` for `table`. `row_numbers` and `label` appear in notes."""
        if row_numbers is None:
            row_numbers = pl.int_range(1, len(table) + 1, eager=True)
        mapping = self._detect_columns(table)
        self.result.notes.append(f"Columns used{label}: {mapping.format_summary()}.")
        self.result.columns = self.result.columns or mapping.get_reported_headers()
        users = mapping.get_users(table)
        drafts = pl.DataFrame(
            {
                "text": mapping.get_texts(table).fill_null(""),
                "user": users.fill_null(self.options.user) if self.options.user else users,
                "at": self._parse_planned_times(table, mapping, row_numbers, label),
            }
        )
        check_lengths(drafts["text"])
        handles = {*self.result.unknown_authors, *drafts["user"].drop_nulls().unique()}
        self.result.unknown_authors = sorted(h for h in handles if not self.recommender.knows(h))
        self.result.draft_count += len(drafts)
        suggestions = compute_suggestions(self.recommender, drafts, self.k, self.min_score)
        is_blank = (drafts["text"].str.strip_chars() == "") & skip_blank_drafts
        suggestions = suggestions.select(pl.when(~is_blank).then(pl.all()).name.keep())
        untagged_count = (suggestions["tags"].list.len() == 0).sum()
        if untagged_count and self.min_score:
            self.result.notes.append(
                f"No tag reaches the minimum score of {self.min_score:g} for {untagged_count:,} "
                f"of {len(drafts):,} drafts{label}."
            )
        return suggestions

    def _detect_columns(self, table: pl.DataFrame) -> ColumnMapping:
        mapping = detect_columns(table, self.options)
        if "text" not in mapping.headers:
            message = f"no column holds the drafts. {describe_headers(table.columns)}"
            hint = f"Give {format_column_hint(table, 'text')}."
            raise ReadError(message, "columns", "text", hint)
        # A column such as "Profile" or "Account" often holds a channel, like "Instagram".
        is_explicit = "user" in self.options.columns or mapping.headers.get("user") == "user"
        handles = mapping.get_users(table).drop_nulls().unique()
        if self.options.user and not is_explicit and not any(map(self.recommender.knows, handles)):
            headers = {k: v for k, v in mapping.headers.items() if k not in ("user", "permalink")}
            return replace(mapping, headers=headers)
        return mapping

    def _parse_planned_times(
        self, table: pl.DataFrame, mapping: ColumnMapping, row_numbers: pl.Series, label: str
    ) -> pl.Series:
        cells = mapping.get_time_cells(table)
        times = parse_times(cells, self.options.date_order, mapping.timezone)
        is_valid = times.dt.year().is_between(1970, 9999, closed="none").fill_null(False)
        texts = nullify_blanks(cast_to_string(cells))
        if indices := (texts.is_not_null() & ~is_valid).arg_true().to_list():
            rows = [f"{row_numbers[i]} ({texts[i][:40]!r})" for i in indices[:_MAX_LISTED_ROWS]]
            if len(indices) > len(rows):
                rows.append(f"and {len(indices) - len(rows):,} more")
            self.result.notes.append(
                f"The column {mapping.headers['created_at']!r}{label} holds no valid time in "
                f"row{'s' * (len(indices) > 1)} {', '.join(rows)}, so the tags there ignore it."
            )
        default_time = pl.lit(self.default_time, TIME)
        return pl.select(pl.when(is_valid).then(times).otherwise(default_time)).to_series()


def _is_paste_ready(output_path: Path) -> bool:
    return output_path.suffix.lower() in OUTPUT_SUFFIXES.values()


def _format_suggestions(suggestions: pl.DataFrame) -> pl.DataFrame:
    """Convert the list columns to text: "#A #B", "0.620 0.310" and "#A: reason | #B: reason"."""
    rows = [
        (
            " ".join(f"#{tag}" for tag in tags),
            " ".join(f"{score:.3f}" for score in scores),
            " | ".join(f"#{tag}: {reason}" for tag, reason in zip(tags, reasons, strict=True)),
        )
        for tags, scores, reasons in suggestions.select(pl.all().fill_null([])).iter_rows()
    ]
    return pl.DataFrame(rows, dict.fromkeys(suggestions.columns, pl.String), orient="row")


def _get_renamed_headers(table: pl.DataFrame) -> dict[str, str]:
    """Return a new name, such as `tags_before`, for each non-empty column that would collide."""
    renamed_headers = {}
    for name in _SUGGESTION_SCHEMA:
        if name in table.columns and table[name].count():
            new_name = f"{name}_before"
            while new_name in table.columns:
                new_name += "_"
            renamed_headers[name] = new_name
    return renamed_headers
