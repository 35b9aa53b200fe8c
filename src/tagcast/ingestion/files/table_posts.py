"""Converts the rows of any table to posts, one column at a time."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import cache

import polars as pl

from tagcast.ingestion.files import limits
from tagcast.ingestion.files.cells import (
    cast_to_string,
    convert_to_plain_text,
    decode_bytes_literals,
    decode_r_escapes,
    nullify_blanks,
    parse_booleans,
    parse_ids,
    parse_tag_lists,
)
from tagcast.ingestion.files.chunks import (
    LINE,
    PROBLEM,
    RAW,
    Table,
    create_frame,
    create_null_column,
)
from tagcast.ingestion.files.column_mapping import (
    ColumnMapping,
    describe_headers,
    detect_columns,
    format_column_hint,
)
from tagcast.ingestion.files.context import Origin, ReadContext, TableColumns
from tagcast.ingestion.files.errors import (
    INVALID_REPOST_FLAG_REASON,
    UNDECODABLE_REASON,
    UNKNOWN_ZONE_REASON,
    NotPostsError,
    PrivateFileError,
    ReadError,
)
from tagcast.ingestion.files.headers import POST_TEXT_HEADERS, PRIVACY_FIELDS, get_base_name
from tagcast.ingestion.files.json_file import encode_json
from tagcast.ingestion.files.members import UNDECODABLE
from tagcast.ingestion.files.permalinks import extract_authors, extract_linkedin_ids, extract_x_ids
from tagcast.ingestion.files.times import infer_date_order, needs_date_order, parse_times
from tagcast.ingestion.formats.privacy import (
    PRIVATE_POST_TYPE,
    PRIVATE_VISIBILITY,
    is_message_table,
)
from tagcast.ingestion.formats.x_api import ID_EPOCH_MS, ID_TIME_SHIFT
from tagcast.storage.post_frames import INCOMING, POST, TIME
from tagcast.text.hashtags import deduplicate_tags, extract_bluesky_hashtags, extract_meta_hashtags

# The hashtag rule for rows whose permalink or platform column matches each pattern.
_PLATFORM_TAG_RULES = {
    r"(?i)^(https?://(www\.)?)?(instagram|threads|tiktok)\b": extract_meta_hashtags,
    r"(?i)^(https://bsky\.app/|at://|bluesky$)": extract_bluesky_hashtags,
}


def read_table_posts(table: Table, context: ReadContext) -> Iterator[pl.DataFrame]:
    """Yield the public posts of `table` as `INCOMING` frames."""
    empty_frame = pl.DataFrame(schema=dict.fromkeys(table.headers, pl.String))
    first_chunk = next(table.iter_chunks(table.headers, limits.SAMPLE_ROWS), empty_frame)
    mapping = map_post_columns(create_frame(map(first_chunk.get_column, table.headers)), context)

    @cache
    def get_date_order() -> str:
        chunks = table.iter_chunks(mapping.list_headers(), limits.CHUNK_ROWS)
        return infer_date_order(map(mapping.get_time_cells, chunks))

    for chunk in table.iter_chunks(mapping.list_headers(), limits.CHUNK_ROWS):
        yield convert_chunk(chunk, mapping, context, get_date_order)


def map_post_columns(sample: pl.DataFrame, context: ReadContext) -> ColumnMapping:
    """Select the columns of a table from its first rows, and add them to `context.report`.

    Raises:
        PrivateFileError: If the table holds private messages.
        NotPostsError: If it has no text or time, or too little evidence for `context.origin`.
        ReadError: If it names no author and `context.options.user` is not set.
    """
    options = context.options
    if is_message_table(sample):
        raise PrivateFileError("it holds private messages, which are never stored")
    columns = TableColumns(context.name, sample.columns, {})
    context.report.tables.append(columns)
    if context.origin is Origin.BESIDE_DOWNLOAD:
        options = replace(options, user=None)
    mapping = detect_columns(sample, options)
    columns.used.update(mapping.get_reported_headers())

    for field, noun in (("text", "text"), ("created_at", "time")):
        if field not in mapping.headers:
            message = f"no column holds the {noun}. {describe_headers(sample.columns)}"
            raise NotPostsError(
                message, "columns", field, f"Give {format_column_hint(sample, field)}"
            )
    permalink_authors = extract_authors(mapping.get_cells(sample, "permalink"))
    has_authors = "user" in mapping.headers or permalink_authors.count() > 0
    if context.origin is not Origin.EXPLICIT and "text" not in options.columns:
        _check_post_evidence(mapping, has_authors, context.origin)
    if not has_authors and not context.options.user:
        raise ReadError(
            f"no column holds the author. {describe_headers(sample.columns)}",
            "user",
            cli_hint="Give --column user=HEADER, or --user NAME if one person wrote every post.",
        )
    return mapping


def _check_post_evidence(mapping: ColumnMapping, has_authors: bool, origin: Origin) -> None:
    """Reject a discovered table that could equally hold notes, comments or messages."""
    header = mapping.headers["text"]
    name = get_base_name(header)
    is_post_text = name in (*POST_TEXT_HEADERS, "post") or (name == "content" and has_authors)
    is_post_table = is_post_text or "permalink" in mapping.headers or "tags" in mapping.headers
    if not is_post_table or (origin is Origin.BESIDE_DOWNLOAD and not has_authors):
        raise NotPostsError(
            f"nothing shows that the column {header!r} holds public posts",
            "columns",
            "text",
            "If it does, give the file by itself, or --column text=HEADER.",
        )


def convert_chunk(
    chunk: pl.DataFrame,
    mapping: ColumnMapping,
    context: ReadContext,
    get_date_order: Callable[[], str],
) -> pl.DataFrame:
    """Convert the public rows of a chunk to an `INCOMING` frame, and count the private ones.

    `get_date_order` infers the date order of the whole table. It is called only if necessary.
    """
    is_private = _get_private_mask(chunk, mapping)
    context.report.private_count += int(is_private.sum())
    chunk = chunk.filter(~is_private) if is_private.any() else chunk
    is_export = mapping.tool == "export"

    ids = parse_ids(mapping.get_cells(chunk, "id"), is_export)
    time_cells = mapping.get_time_cells(chunk)
    date_order: str | None = context.options.date_order
    if date_order is None and needs_date_order(time_cells):
        date_order = get_date_order()
    times = parse_times(time_cells, date_order, mapping.timezone)
    if mapping.tool == "twint":  # It writes the collector's local time.
        times = _get_id_times(ids).fill_null(times)
    if "permalink" in mapping.headers:
        permalinks = mapping.get_cells(chunk, "permalink")
        x_ids = extract_x_ids(permalinks)
        # A spreadsheet does not round the id in a URL.
        is_same_id = (ids.str.head(14) == x_ids.str.head(14)).fill_null(False)
        ids = x_ids.zip_with(is_same_id, ids).fill_null(x_ids)
        ids = ids.fill_null(extract_linkedin_ids(permalinks))
        times = _refine_dates(times, time_cells, x_ids)

    texts, linked_tags = _get_texts(chunk, mapping)
    tags_header = mapping.headers.get("tags")
    tag_cells = create_null_column(len(chunk)) if tags_header is None else chunk[tags_header]
    listed_tags = parse_tag_lists(tag_cells, is_export)
    tags = _get_complete_tags(chunk, mapping, texts, linked_tags, listed_tags)
    if "content_warning" in mapping.headers:
        warnings = nullify_blanks(mapping.get_cells(chunk, "content_warning"))
        texts = (warnings + "\n\n" + texts).fill_null(texts)
    users = mapping.get_users(chunk)
    posts = pl.DataFrame(
        {
            "id": ids,
            "user": users.fill_null(context.options.user) if context.options.user else users,
            "author_id": "x:" + parse_ids(mapping.get_cells(chunk, "author_id")),
            "created_at": times,
            "edited_at": create_null_column(len(chunk)).cast(TIME),
            "text": texts,
            "is_repost": _get_repost_mask(chunk, mapping, texts),
            "extra_tags": listed_tags,
            "tags": tags,
            "line": chunk[LINE],
        }
    )
    if "versions" in mapping.headers:
        posts = _apply_edit_histories(posts, mapping.get_cells(chunk, "versions"))
    # A row that could not be split into cells may be a private one.
    may_be_private = any(field in mapping.headers for field in PRIVACY_FIELDS)
    may_be_private |= get_base_name(mapping.headers.get("post_type", "")) == "messagetype"
    # Formatting every valid time as text would be slow.
    invalid_times = (
        cast_to_string(time_cells) if times.has_nulls() else create_null_column(len(chunk))
    )
    repost_flags = mapping.get_cells(chunk, "is_repost")
    posts = posts.with_columns(
        problem=_get_problems(chunk[PROBLEM], invalid_times, repost_flags),
        text=texts if may_be_private else chunk[RAW].fill_null(texts),
    )
    return posts.select(INCOMING.names()).cast(INCOMING)


def _get_private_mask(chunk: pl.DataFrame, mapping: ColumnMapping) -> pl.Series:
    visibility, protected, recipient = (mapping.get_cells(chunk, name) for name in PRIVACY_FIELDS)
    return (
        visibility.str.contains(PRIVATE_VISIBILITY)
        | parse_booleans(protected)
        | nullify_blanks(recipient).is_not_null()
        | mapping.get_cells(chunk, "post_type").str.contains(PRIVATE_POST_TYPE)
        # LinkedIn gives a post in a members-only group the visibility of a public one.
        | mapping.get_cells(chunk, "permalink").str.contains(r"li(:|%3A)groupPost")
    ).fill_null(False)


def _get_texts(chunk: pl.DataFrame, mapping: ColumnMapping) -> tuple[pl.Series, pl.Series]:
    """Return the plain text of each row, and its hashtag links as a JSON array or null."""
    texts = mapping.get_texts(chunk)
    if mapping.tool == "export":
        return texts, create_null_column(len(chunk))
    if mapping.tool == "twarc":
        texts = texts.str.replace_many([r"\n", r"\r"], ["\n", "\r"])
    if get_base_name(mapping.headers.get("text", "")) == "sharecommentary":
        # LinkedIn puts a quotation mark on each side of every line break.
        texts = texts.str.replace_all(r'"\r?\n"', "\n")
    return convert_to_plain_text(decode_r_escapes(decode_bytes_literals(texts)), mapping.is_html)


def _get_complete_tags(
    chunk: pl.DataFrame,
    mapping: ColumnMapping,
    texts: pl.Series,
    linked_tags: pl.Series,
    listed_tags: pl.Series,
) -> pl.Series:
    """Return `INCOMING`'s `tags`: null for rows to which the default hashtag rules apply."""
    tags = linked_tags
    if "permalink" in mapping.headers or "platform" in mapping.headers:
        permalinks, platforms = (mapping.get_cells(chunk, key) for key in ("permalink", "platform"))
        for pattern, extract_tags in _PLATFORM_TAG_RULES.items():
            is_match = permalinks.fill_null(platforms).str.contains(pattern) & texts.is_not_null()
            indices = (is_match & tags.is_null()).arg_true()
            rows = list(
                zip(texts.gather(indices), listed_tags.gather(indices).to_list(), strict=True)
            )
            if extract_tags is extract_meta_hashtags:
                # Some collectors list joined tags, "#a#b", as one.
                rows = [(text, re.findall(r"[^\s#]+", " ".join(listed))) for text, listed in rows]
            values = [deduplicate_tags(extract_tags(text) + listed) for text, listed in rows]
            tags = tags.scatter(indices, pl.Series(map(encode_json, values), dtype=pl.String))
    if tags.null_count() == len(tags):
        return pl.repeat(None, len(tags), dtype=POST["tags"], eager=True)
    return tags.str.json_decode(POST["tags"])


def _get_repost_mask(chunk: pl.DataFrame, mapping: ColumnMapping, texts: pl.Series) -> pl.Series:
    flags = parse_booleans(mapping.get_cells(chunk, "is_repost"))
    is_implied = (
        nullify_blanks(mapping.get_cells(chunk, "original")).is_not_null()
        | texts.str.starts_with("RT @")
        | mapping.get_cells(chunk, "post_type").str.contains(r"(?i)^(retweet|repost)(ed)?$")
    )
    # Other tools leave their flag false on reposts; a column named `is_repost` is authoritative.
    is_authoritative = mapping.headers.get("is_repost") == "is_repost"
    return (flags.fill_null(is_implied) if is_authoritative else flags | is_implied).fill_null(
        False
    )


def _get_problems(line_problems: pl.Series, times: pl.Series, flags: pl.Series) -> pl.Expr:
    """Return the expression for `INCOMING`'s `problem`. Cells are quoted as in `QUOTED_CELL`."""
    has_abbreviation = times.str.contains(r"\d\s*([AP]M\s*)?[A-Z]{1,4}T\b")
    detail = (
        pl.when(has_abbreviation).then(pl.lit(f": {UNKNOWN_ZONE_REASON}")).otherwise(pl.lit(""))
    )
    is_undecodable = pl.col("text", "user").str.contains(UNDECODABLE, literal=True)
    return pl.coalesce(
        pl.lit(line_problems),
        pl.when(pl.any_horizontal(is_undecodable)).then(pl.lit(UNDECODABLE_REASON)),
        pl.when(pl.col("created_at").is_null()).then(
            pl.format("unreadable time “{}”{}", pl.lit(times.str.head(60)), detail)
        ),
        pl.when(nullify_blanks(flags).is_not_null() & parse_booleans(flags).is_null()).then(
            pl.format(INVALID_REPOST_FLAG_REASON + " “{}”", pl.lit(flags.str.head(60)))
        ),
    )


def _get_id_times(x_ids: pl.Series) -> pl.Series:
    """Return the time encoded in each X post id, to the second, or null."""
    numbers = x_ids.cast(pl.Int64, strict=False)
    # Before November 2010, ids were sequential and encoded no time.
    numbers = numbers.set((numbers < 10**14).fill_null(False), None)
    return ((numbers // 2**ID_TIME_SHIFT + ID_EPOCH_MS) // 1000 * 10**6).cast(TIME)


def _refine_dates(times: pl.Series, time_cells: pl.Series, x_ids: pl.Series) -> pl.Series:
    """Replace each date without a clock time by the time in its X id, if the two agree."""
    is_date = ~cast_to_string(time_cells).str.replace(" 00:00:00$", "").str.contains(r":|^\d{10}")
    id_times = _get_id_times(x_ids)
    agrees = (id_times - times).is_between(timedelta(hours=-14), timedelta(hours=38))
    return id_times.zip_with((is_date & agrees).fill_null(False), times)


def _apply_edit_histories(posts: pl.DataFrame, histories: pl.Series) -> pl.DataFrame:
    """Give each edited post the id and time of its first version, which `histories` lists first."""
    first_ids = histories.str.extract(r"(\d+)")
    is_edit = pl.lit(first_ids) != pl.col("id")
    first_times = pl.when(is_edit).then(pl.lit(_get_id_times(first_ids)))
    return posts.with_columns(
        id=pl.coalesce(pl.lit(first_ids), "id"),
        edited_at=pl.when(is_edit).then("created_at"),
        created_at=pl.coalesce(first_times, "created_at"),
    )
