"""Selects the column for each post field, by its header and by a sample of its content."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

import polars as pl

from tagcast.ingestion.files import limits
from tagcast.ingestion.files.cells import (
    HTML_PATTERN,
    cast_to_string,
    decode_bytes_literals,
    nullify_blanks,
)
from tagcast.ingestion.files.chunks import create_null_column
from tagcast.ingestion.files.errors import NotPostsError
from tagcast.ingestion.files.headers import (
    AUTHOR_ID_HEADERS,
    FULL_TEXT_HEADERS,
    HANDLE_HEADERS,
    KNOWN_HEADERS,
    PAGE_NAME_HEADERS,
    PERMALINK_HEADERS,
    POST_TEXT_HEADERS,
    create_numbered_headers,
    find_headers,
    get_base_name,
    normalize_header,
)
from tagcast.ingestion.files.options import FIELDS, ReadOptions
from tagcast.ingestion.files.permalinks import extract_authors, is_post_url, replace_profile_urls
from tagcast.ingestion.files.times import (
    format_day_fractions,
    format_day_numbers,
    get_header_timezone,
    has_zone,
    parse_times,
)
from tagcast.storage.post_frames import POST

_REPORTED_FIELDS = ("text", "user", "permalink", "created_at", "clock", *FIELDS[3:])
_MAX_LISTED_HEADERS = 40
# Spreadsheets store a date as midnight, and a clock time as a time on a day in 1899.
_MIDNIGHT = r"[ T]00:00:00(\.0+)?$"
_SPREADSHEET_EPOCH = r"^1899-12-\d\d[ T]"
_CLOCK = r"^\s*\d\d?(:\d\d|\s*[apAP]\.?[mM])"
# These may hold a weekday, or yes and no.
_OPTIONAL_TIME_HEADERS = ("day", "posted", "published", "scheduled")
_MAX_UTC_OFFSET = timedelta(hours=14)
_META_TEXT_HEADERS = (
    *("description", "beschreibung", "descripción", "descrição"),
    *("title", "titel", "título"),
)
# The headers that identify each tool.
TOOL_HEADERS = {
    "twarc": {"author.username"},
    "twint": {"tweet", "conversation_id"},
    "minet": {"original_text", "user_did"},
    "CrowdTangle": {"Message", "Link Text"},
}
# minet's `text` includes the quoted post. CrowdTangle's "Description" is that of a shared link.
_TOOL_TEXT_HEADERS = {"minet": "original_text", "CrowdTangle": "Message"}


@dataclass(frozen=True)
class ColumnMapping:
    """The columns of one table that hold the fields of a post.

    Attributes:
        headers: The selected header for each key of `KNOWN_HEADERS` that the table has.
        fallback_text_headers: Columns to use, in order, where the text column is blank.
        display_name_header: The column to use where the column of handles is blank.
        timezone: The zone of times that have none: the header's, or else `ReadOptions.timezone`.
        prefers_permalink: Whether the author in a permalink overrides the user column.
        handles: The permalink's handle for each value of the user column in the sample.
        is_html: Whether the text column holds HTML.
        tool: "export" or a key of `TOOL_HEADERS`, if the headers show that it wrote the table.
    """

    headers: dict[str, str]
    fallback_text_headers: list[str] = field(default_factory=list)
    display_name_header: str | None = None
    timezone: str | None = None
    prefers_permalink: bool = False
    handles: dict[str, str] = field(default_factory=dict)
    is_html: bool = False
    tool: str | None = None

    def list_headers(self) -> list[str]:
        """Return every header that the mapping reads."""
        headers = [*self.headers.values(), *self.fallback_text_headers, self.display_name_header]
        return [header for header in dict.fromkeys(headers) if header is not None]

    def get_reported_headers(self) -> dict[str, str]:
        """Return the part of `headers` that is shown to the user."""
        return {name: self.headers[name] for name in _REPORTED_FIELDS if name in self.headers}

    def format_summary(self) -> str:
        """Return the selection in one line, such as "text=Caption, user=Profile"."""
        return format_columns(self.get_reported_headers())

    def get_cells(self, table: pl.DataFrame, field_name: str) -> pl.Series:
        """Return the column of `table` for `field_name` as String; all null if it has none."""
        header = self.headers.get(field_name)
        return create_null_column(len(table)) if header is None else cast_to_string(table[header])

    def get_texts(self, table: pl.DataFrame) -> pl.Series:
        """Return the text of each row, with its markup and entities unchanged."""
        texts = self.get_cells(table, "text")
        for header in self.fallback_text_headers:
            is_filled = nullify_blanks(texts).is_not_null()
            texts = texts.zip_with(is_filled, cast_to_string(table[header]))
        return texts

    def get_users(self, table: pl.DataFrame) -> pl.Series:
        """Return each row's author: its handle, or else its display name; null if it has none."""
        users = self._get_handles(table)
        if self.display_name_header is None or not users.has_nulls():
            return users
        return users.fill_null(nullify_blanks(cast_to_string(table[self.display_name_header])))

    def _get_handles(self, table: pl.DataFrame) -> pl.Series:
        users = self.get_cells(table, "user").str.strip_chars().replace("", None)
        users = replace_profile_urls(decode_bytes_literals(users))
        if "permalink" not in self.headers:
            return users
        authors = extract_authors(self.get_cells(table, "permalink"))
        if self.prefers_permalink:
            return authors.fill_null(users.replace(self.handles))
        # A Mastodon server omits its own domain from its users' handles.
        adds_server = (authors.str.replace("@.*", "") == users).fill_null(False)
        return authors.zip_with(adds_server | users.is_null(), users)

    def get_time_cells(self, table: pl.DataFrame) -> pl.Series:
        """Return the input for `parse_times`: the time column, joined with the clock column."""
        header = self.headers.get("created_at")
        if header is None or table[header].dtype.is_nested():
            return create_null_column(len(table))
        if "clock" not in self.headers:
            return table[header]
        dates = format_day_numbers(cast_to_string(table[header]).str.replace(_MIDNIGHT, ""))
        clocks = format_day_fractions(self.get_cells(table, "clock"))
        clocks = clocks.str.replace(_SPREADSHEET_EPOCH, "")
        is_split = ~dates.str.contains(":") & clocks.str.contains(_CLOCK)
        return (dates + " " + clocks).zip_with(is_split.fill_null(False), dates).alias(header)


def detect_columns(table: pl.DataFrame, options: ReadOptions) -> ColumnMapping:
    """Select the columns of `table` by their headers and their first `SAMPLE_ROWS` rows.

    A field that has no suitable column is absent from the result's `headers`.

    Raises:
        NotPostsError: If `options.columns` names a column that `table` does not have.
    """
    is_export = set(table.columns) == set(POST) and not options.columns
    columns = {"tags": "tags"} if is_export else options.columns
    candidates = {name: find_headers(table.columns, name, columns) for name in KNOWN_HEADERS}
    for name, header in columns.items():
        if header and not candidates[name]:
            message = f"there is no column {header!r} for {name}. {describe_headers(table.columns)}"
            raise NotPostsError(message, "columns", name, f"Give --column {name}=HEADER.")

    sample = _Sample(table.head(limits.SAMPLE_ROWS))
    selected = {name: sample.select_first_filled(found) for name, found in candidates.items()}
    tool = "export" if is_export else _detect_tool(table.columns)
    if "text" not in columns:
        tool_header = _TOOL_TEXT_HEADERS.get(tool or "")
        selected["text"] = tool_header or _select_text(sample, candidates["text"])
    if "created_at" not in columns:
        selected["created_at"] = _select_time(sample, candidates["created_at"])
    if "id" not in columns:
        selected["id"] = _select_id(sample, candidates["id"])
    if "user" not in columns:
        selected["user"] = _select_user(sample, candidates["user"], selected, options)
    selected["clock"] = _select_clock(sample, candidates["clock"], selected["created_at"])
    selected["permalink"] = None
    if "user" not in columns:
        selected["permalink"] = _select_permalink(
            sample, candidates["permalink"], selected, options
        )

    # Only these tools' columns are known to hold X's own ids.
    selected["author_id"] = {"twarc": "author_id", "twint": "user_id"}.get(tool or "")
    selected["versions"] = selected["versions"] if tool == "twarc" else None
    headers = {name: h for name, h in selected.items() if h is not None and h in table.columns}
    text, user, time = map(headers.get, ("text", "user", "created_at"))
    prefers_permalink = "permalink" in headers and not (
        user and get_base_name(user) in HANDLE_HEADERS and sample.has_handles(user)
    )
    return ColumnMapping(
        headers,
        fallback_text_headers=[] if "text" in columns else _list_fallbacks(candidates, text),
        display_name_header=None if options.user else _select_display_name(candidates, user),
        timezone=get_header_timezone(headers.get("clock", "") + (time or "")) or options.timezone,
        prefers_permalink=prefers_permalink,
        handles=_map_names_to_handles(sample, headers) if prefers_permalink else {},
        is_html=text is not None and sample.get_match_share(text, HTML_PATTERN) > 0,
        tool=tool,
    )


def format_columns(headers: Mapping[str, str]) -> str:
    """Return the header of each field in one line, with control characters escaped."""
    return ", ".join(f"{name}={repr(header)[1:-1]}" for name, header in headers.items())


def describe_headers(headers: list[str]) -> str:
    """Return a sentence that lists `headers`, for an error message."""
    if headers == create_numbered_headers(len(headers)):
        return f"There is no header row, so the columns are numbered 1 to {len(headers)}."
    # If a table without a header went undetected, its first row may be a private message.
    labels = [
        repr(header) if len(header) <= 60 and header.count(" ") < 6 else f"number {number}"
        for number, header in enumerate(headers[:_MAX_LISTED_HEADERS], 1)
    ]
    return f"The columns are {', '.join(labels)}{', …' * (len(headers) > len(labels))}."


def format_column_hint(table: pl.DataFrame, field_name: str) -> str:
    """Return the `--column` option for `field_name`, with the likeliest column of `table`."""
    sample = _Sample(table.head(limits.SAMPLE_ROWS))
    header = None
    if field_name == "text":
        header = _find_tagged_prose(sample, table.columns)
    elif field_name == "created_at":
        header = next(filter(sample.has_times, table.columns[:_MAX_LISTED_HEADERS]), None)
    is_printable = header and header.isprintable() and header.count(" ") < 6
    return f"--column {field_name}={shlex.quote(header) if header and is_printable else 'HEADER'}"


class _Sample:
    """The first rows of a table, with predicates on the content of its columns."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self._values: dict[str, pl.Series] = {}

    def get_values(self, header: str) -> pl.Series:
        """Return the non-blank cells of a column as String."""
        if header not in self._values:
            self._values[header] = nullify_blanks(cast_to_string(self.frame[header])).drop_nulls()
        return self._values[header]

    def get_match_share(self, header: str, pattern: str) -> float:
        values = self.get_values(header)
        return values.str.contains(pattern).arg_true().len() / max(1, len(values))

    def is_filled(self, header: str) -> bool:
        return len(self.get_values(header)) > 0

    def select_first_filled(self, headers: list[str]) -> str | None:
        if len(headers) < 2:
            return next(iter(headers), None)
        return next(filter(self.is_filled, headers), headers[0])

    def has_hashtags(self, header: str) -> bool:
        return self.get_match_share(header, r"(?:^|[\s>])[#＃](?:<span>)?\d*\pL") > 0

    def has_prose(self, header: str) -> bool:
        """Return whether a column has sentences, as opposed to labels such as "Reel"."""
        return self.get_match_share(header, r"\S+\s+\S+\s+\S|[^\x00-\x7f]{8}") > 0.3

    def has_handles(self, header: str) -> bool:
        return self.get_match_share(header, r"^\S+$") > 0.9

    def parse_times(self, header: str, date_order: str) -> pl.Series:
        cells = self.frame[header].head(50)
        cells = cells if cells.dtype.is_temporal() else cast_to_string(cells)
        # With an explicit zone, times such as "10:00 CST" parse too. Otherwise a column with the
        # same local times and no abbreviation would be selected, and read as UTC.
        return parse_times(cells, date_order, "Etc/UTC")

    def has_times(self, header: str) -> bool:
        cells = nullify_blanks(cast_to_string(self.frame[header].head(50)))
        return self.frame[header].dtype not in (pl.Time, pl.Duration) and any(
            2 * (self.parse_times(header, order).dt.year() > 1970).sum() > cells.count() > 0
            for order in ("day-first", "month-first")
        )

    def has_dates_only(self, header: str) -> bool:
        values = self.get_values(header).str.replace(_MIDNIGHT, "")
        return 2 * values.str.contains(r":|^\d{10}|^\d{5}[.,]0*[1-9]").sum() <= len(values)


def _detect_tool(headers: list[str]) -> str | None:
    return next((tool for tool, names in TOOL_HEADERS.items() if names <= set(headers)), None)


def _select_text(sample: _Sample, candidates: list[str]) -> str | None:
    def rank_header(header: str) -> tuple[bool, bool, bool, bool, bool]:
        is_text = sample.get_match_share(header, r"^(https?://\S+|[\d.,]+)$") < 0.9
        is_post_text = get_base_name(header) in POST_TEXT_HEADERS
        has_hashtags = sample.has_hashtags(header)
        # A profile's description may also have hashtags, so the header takes precedence.
        is_primary = is_post_text or (get_base_name(header) == "content" and has_hashtags)
        is_usable = sample.is_filled(header) and is_text
        has_prose = is_post_text or sample.has_prose(header)
        return is_usable, is_primary, has_hashtags, has_prose, is_post_text

    if not candidates:
        return None
    if normalize_header(candidates[0]) in FULL_TEXT_HEADERS[:-1]:
        return candidates[0]
    header = max(candidates, key=rank_header)
    if get_base_name(header) in POST_TEXT_HEADERS or sample.has_hashtags(header):
        return header
    if get_base_name(header) in ("content", "post") and sample.has_prose(header):
        return header
    # A generic header is not trusted if a column with an unknown header looks more like posts.
    return None if _find_tagged_prose(sample, sample.frame.columns) else header


def _find_tagged_prose(sample: _Sample, headers: list[str]) -> str | None:
    """Return the first of `headers` whose column has both hashtags and ordinary words."""
    has_words = r"(?:^|\s)[^\s#＃]+\s"
    tag_headers = find_headers(headers, "tags")
    for header in (header for header in headers if header not in tag_headers):
        if sample.has_hashtags(header) and sample.get_match_share(header, has_words) > 0.5:
            return header
    return None


def _list_fallbacks(candidates: Mapping[str, list[str]], text_header: str | None) -> list[str]:
    # Meta's analytics put the text in either of two columns, depending on the type of post.
    for group in (FULL_TEXT_HEADERS, _META_TEXT_HEADERS):
        if text_header and normalize_header(text_header) in group:
            others = (header for header in candidates["text"] if header != text_header)
            return [header for header in others if normalize_header(header) in group]
    return []


def _select_time(sample: _Sample, candidates: list[str]) -> str | None:
    parseable = list(filter(sample.has_times, candidates))
    if not parseable:
        # The rows then report their invalid times.
        names = [h for h in candidates if get_base_name(h) not in _OPTIONAL_TIME_HEADERS]
        return sample.select_first_filled(names)

    def rank_header(header: str) -> tuple[bool, bool]:
        is_absolute = has_zone(sample.frame[header]) or get_header_timezone(header) is not None
        return not sample.has_dates_only(header), is_absolute

    first, *others = parseable
    better = (header for header in others if rank_header(header) > rank_header(first))
    equivalent = [header for header in better if _is_same_time(sample, first, header)]
    return max([first, *equivalent], key=rank_header)


def _is_same_time(sample: _Sample, header: str, other_header: str) -> bool:
    """Return whether two columns hold the same times, apart from their zone and precision."""
    for order in ("day-first", "month-first"):
        offsets = sample.parse_times(other_header, order) - sample.parse_times(header, order)
        offsets = offsets.drop_nulls()
        if sample.has_dates_only(header):
            is_same = offsets.is_between(-_MAX_UTC_OFFSET, _MAX_UTC_OFFSET + timedelta(days=1))
        else:
            # Every UTC offset is a multiple of 15 minutes; one column may lack the seconds.
            is_zone_offset = (offsets.dt.total_seconds() + 60) % 900 < 120
            is_same = is_zone_offset & (offsets.abs() <= _MAX_UTC_OFFSET)
        if 2 * is_same.sum() > len(is_same):
            return True
    return False


def _select_clock(sample: _Sample, candidates: list[str], date_header: str | None) -> str | None:
    if date_header is None or not sample.has_dates_only(date_header):
        return None
    pattern = f"{_CLOCK}|{_SPREADSHEET_EPOCH}|^0[.,][0-9]"
    clocks = [
        header
        for header in candidates
        if header != date_header and sample.get_match_share(header, pattern) > 0
    ]
    # "Scheduled date" belongs with "Scheduled time".
    matching_name = get_base_name(date_header).replace("date", "time")
    return max(clocks, key=lambda header: get_base_name(header) == matching_name, default=None)


def _select_id(sample: _Sample, candidates: list[str]) -> str | None:
    # In flattened Mastodon and Bluesky records, `uri` is the id that their JSON readers use.
    is_mastodon = "accountacct" in map(normalize_header, sample.frame.columns)
    uris = [header for header in candidates if get_base_name(header) == "uri"]
    if uris and (is_mastodon or sample.get_match_share(uris[0], "^at://") > 0):
        return uris[0]
    return sample.select_first_filled([header for header in candidates if header not in uris])


def _select_user(
    sample: _Sample, candidates: list[str], selected: Mapping[str, str | None], options: ReadOptions
) -> str | None:
    is_x_table = any("tweet" in normalize_header(selected[key] or "") for key in ("id", "text"))

    def is_allowed(header: str) -> bool:
        # "Name" is usually the title of a row, but some data sets of X posts keep handles in it.
        if get_base_name(header) == "name":
            return is_x_table and sample.has_handles(header) and not options.user
        return get_base_name(header) not in AUTHOR_ID_HEADERS or not options.user

    def rank_header(header: str) -> tuple[bool, bool, bool, bool, bool]:
        has_handles = sample.has_handles(header)
        return (
            sample.is_filled(header),
            get_base_name(header) not in AUTHOR_ID_HEADERS,
            has_handles,
            has_handles and get_base_name(header) in HANDLE_HEADERS,
            sample.get_match_share(header, "^@") > 0.5,
        )

    return max(filter(is_allowed, candidates), key=rank_header, default=None)


def _select_display_name(
    candidates: Mapping[str, list[str]], user_header: str | None
) -> str | None:
    # A Facebook page need not have a handle.
    names = (header for header in candidates["user"] if get_base_name(header) in PAGE_NAME_HEADERS)
    return next((header for header in names if header != user_header), None)


def _select_permalink(
    sample: _Sample, candidates: list[str], selected: Mapping[str, str | None], options: ReadOptions
) -> str | None:
    user = selected["user"]
    has_author = bool(options.user or (user and sample.has_handles(user)))
    # In a calendar, "Link" may be someone else's post. A table with post ids is a tool's export.
    has_post_ids = selected["id"] and sample.get_match_share(selected["id"], r"\S{8}") > 0
    users = sample.get_values(user).str.strip_chars_start("@").to_list() if user else []

    def is_permalink(header: str) -> bool:
        if get_base_name(header) in PERMALINK_HEADERS:
            return sample.is_filled(header)
        urls = sample.get_values(header)
        authors = extract_authors(urls).drop_nulls()
        is_by_users = 2 * authors.is_in(users).sum() >= len(authors)
        is_accepted = bool(has_post_ids) or not has_author or is_by_users
        return is_accepted and 2 * is_post_url(urls).sum() >= max(1, len(sample.frame))

    def count_authors(header: str) -> int:
        return extract_authors(sample.get_values(header)).count()

    return max(filter(is_permalink, candidates), key=count_authors, default=None)


def _map_names_to_handles(sample: _Sample, headers: Mapping[str, str]) -> dict[str, str]:
    """Map each display name to its one handle, for rows whose permalink names no author."""
    if "user" not in headers:
        return {}
    pairs = pl.DataFrame(
        {
            "name": cast_to_string(sample.frame[headers["user"]]).str.strip_chars(),
            "handle": extract_authors(cast_to_string(sample.frame[headers["permalink"]])),
        }
    )
    pairs = pairs.drop_nulls().unique().filter(~pl.col("name").str.starts_with("@"))
    return dict(pairs.filter(pl.col("name").is_unique()).rows())
