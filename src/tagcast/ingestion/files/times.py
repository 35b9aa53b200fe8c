"""Parses a column of times in the formats that people and programs write."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time
from functools import lru_cache
from zoneinfo import available_timezones

import polars as pl
from dateutil import parser

from tagcast.ingestion.files.errors import ReadError
from tagcast.storage.post_frames import TIME

_ISO = "%Y-%m-%dT%H:%M:%S%.f%#z"
_CLOCK = (
    r"(?i)^(?<before>.*?)(?:T|\b)(?<hour>\d{1,2})"
    r"(?::(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?\s*(?<half>[ap]\.?m\b\.?)?"
    r"|\s*(?<hour_half>[ap]\.?m\b\.?))"
    r"\s*(?:(?<zone>Z|UTC?|GMT|(?-i:[A-Z]{1,4}T|MES?Z|MSK|WIB|WITA))\b)?"
    r"\s*(?:(?<sign>[+-])(?<hours>\d\d?):?(?<minutes>\d\d)?\b)?(?<after>.*)$"
)
# The UTC offset in hours of each unambiguous abbreviation. CST, IST and BST are ambiguous.
_ZONE_OFFSETS = {
    **dict.fromkeys(("Z", "UT", "UTC", "GMT", "WET"), 0),
    **dict.fromkeys(("CET", "MEZ", "WEST"), 1),
    **dict.fromkeys(("CEST", "MESZ", "EET"), 2),
    **{"EEST": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8},
    **{"BRST": -2, "BRT": -3, "ART": -3, "COT": -5, "PET": -5, "AKDT": -8, "AKST": -9, "HST": -10},
    **{"WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3, "MSK": 3, "TRT": 3, "PKT": 5, "ICT": 7, "WIB": 7},
    **{"AWST": 8, "HKT": 8, "MYT": 8, "PHT": 8, "SGT": 8, "WITA": 8, "WIT": 9},
}
# A numeric date whose day and month could be in either order.
_NUMERIC_DATE = r"(?:^|\s)(?P<a>\d\d?)(?P<separator>[-/.]) ?(?P<b>\d\d?)[-/.] ?(?:\d{4}|\d\d)\b"
_SPREADSHEET_DAYS_TO_1970 = 25569


def parse_times(
    column: pl.Series, date_order: str | None = None, timezone: str | None = None
) -> pl.Series:
    """Return `column` as UTC times, with null for each value that is not a time.

    Args:
        column: Text, numbers (Unix time or spreadsheet day numbers), dates or datetimes.
        date_order: "day-first" or "month-first". Defaults to `infer_date_order([column])`.
        timezone: The IANA time zone of values that have none. Defaults to UTC.

    >>> parse_times(pl.Series(["13/04/2024 9:30 pm", "soon"])).dt.to_string("%F %R").to_list()
    ['2024-04-13 21:30', None]
    """
    zone = timezone or "UTC"
    if column.dtype == pl.Date or isinstance(column.dtype, pl.Datetime):
        if getattr(column.dtype, "time_zone", None):
            return column.dt.convert_time_zone("UTC").cast(TIME)
        return _localize(column.cast(pl.Datetime("us")), zone)
    if column.dtype.is_nested():
        return pl.Series(column.name, [None] * len(column), TIME)
    text = column.cast(pl.String).str.strip_chars()
    times = text.str.to_datetime(_ISO, time_unit="us", time_zone="UTC", strict=False)
    remaining_indices = (times.is_null() & text.is_not_null()).arg_true()
    if len(remaining_indices):
        remaining = text.gather(remaining_indices).str.replace_all(r"\s+", " ")
        order = date_order or infer_date_order([remaining])
        times = times.scatter(
            remaining_indices, _parse_non_iso(remaining, order == "day-first", zone)
        )
    return times.set(~times.dt.year().is_between(1000, 9999).fill_null(True), None)


def needs_date_order(column: pl.Series) -> bool:
    """Return whether `column` has a date that is parsed according to the date order."""
    return column.dtype == pl.String and bool(column.str.contains(_NUMERIC_DATE).any())


def infer_date_order(columns: Iterable[pl.Series]) -> str:
    """Return "day-first" or "month-first", from a date such as 13/04/2024 in any of `columns`.

    Raises:
        ReadError: If the dates are ambiguous or contradict each other.
    """
    a, b = pl.col("a").cast(pl.Int8, strict=False), pl.col("b").cast(pl.Int8, strict=False)
    conditions = {
        "day-first": a.is_between(13, 31) & (b <= 12),
        "month-first": b.is_between(13, 31) & (a <= 12),
        # Dates with dots have the day first, unless one of them shows otherwise.
        "ambiguous": (a <= 12) & (b <= 12) & (a != b) & (pl.col("separator") != "."),
    }
    examples: dict[str, str] = {}
    for column in columns:
        text = column.cast(pl.String)
        dates = text.str.extract_groups(_NUMERIC_DATE).struct.unnest().with_columns(raw=text)
        for category, condition in conditions.items():
            if category not in examples and len(matches := dates.filter(condition)):
                examples[category] = matches["raw"][0][:40]
    hint = "Give --date-order day-first or --date-order month-first."
    if "day-first" in examples and "month-first" in examples:
        message = (
            f"{examples['day-first']} has the day first, "
            f"but {examples['month-first']} has the month first"
        )
        raise ReadError(message, "date_order", cli_hint=hint)
    if "month-first" in examples:
        return "month-first"
    if "ambiguous" in examples and "day-first" not in examples:
        message = f"{examples['ambiguous']} could have the day or the month first"
        raise ReadError(message, "date_order", cli_hint=hint)
    return "day-first"


def has_zone(column: pl.Series) -> bool:
    """Return whether most values of `column` are absolute: with a zone, or in Unix time."""
    if column.dtype.is_temporal():
        return bool(getattr(column.dtype, "time_zone", None))
    pattern = r":\d\d(\.\d+)?\s*(Z|UTC|GMT|[+-]\d\d)|^\d{10}(\d{3})*(\.\d+)?$"
    return 2 * column.cast(pl.String).str.contains(pattern).sum() > column.count()


def get_header_timezone(header: str) -> str | None:
    """Return the IANA time zone that a header names, if any.

    >>> [get_header_timezone(header) for header in ("date_utc", "Time (GMT+2)", "Date (EDT)")]
    ['UTC', 'Etc/GMT-2', 'Etc/GMT+4']
    """
    if (name := re.search(r"\((\w+/[\w/-]+)\)", header)) and name[1] in available_timezones():
        return name[1]
    offset = re.search(r"(?:UTC|GMT) ?([+-](?:1[0-2]|0?\d))(?::?00)?(?![\d:])", header)
    abbreviation = re.search(r"\(([A-Z]{3,4})\)", header)
    hours = int(offset[1]) if offset else abbreviation and _ZONE_OFFSETS.get(abbreviation[1])
    if hours:
        return f"Etc/GMT{-hours:+}"  # POSIX zone names invert the sign.
    return "UTC" if re.search(r"(?i)(utc|gmt)(?! ?[+-][0-9:]*[1-9])", header) else None


def format_day_numbers(cells: pl.Series) -> pl.Series:
    """Replace each of `cells` that is a whole spreadsheet day number by its ISO date."""
    days = cells.str.extract(r"^([2-7][0-9]{4})(?:[.,]0+)?$").cast(pl.Int32)
    return (days - _SPREADSHEET_DAYS_TO_1970).cast(pl.Date).cast(pl.String).fill_null(cells)


def format_day_fractions(cells: pl.Series) -> pl.Series:
    """Replace each of `cells` that is a spreadsheet's fraction of a day by its clock time.

    >>> format_day_fractions(pl.Series(["0,4166667", "9:30"])).to_list()
    ['10:00:00', '9:30']
    """
    fractions = cells.str.replace(",", ".").str.extract(r"^(0\.[0-9]+)$").cast(pl.Float64)
    seconds = (fractions * 86400).round().clip(0, 86399).cast(pl.Int64)
    return (seconds * 10**9).cast(pl.Time).dt.to_string("%T").fill_null(cells)


def _localize(local: pl.Series, zone: str) -> pl.Series:
    def convert_to_utc(times: pl.Series) -> pl.Series:
        localized = times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        return localized.dt.convert_time_zone("UTC")

    # A time in a daylight saving gap gets the UTC offset that applied before the gap.
    before_gap = convert_to_utc(local.dt.offset_by("-1h")).dt.offset_by("1h")
    return convert_to_utc(local).fill_null(before_gap)


def _parse_non_iso(text: pl.Series, day_first: bool, zone: str) -> pl.Series:
    """Parse the clock times vectorized, and each distinct date once with dateutil."""

    def get_number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    text = text.str.replace(r"^(\d{8})T?(\d\d)(\d\d)(\d\d)(Z|[+-]\d+)?$", "$1 $2:$3:$4$5")
    half = pl.coalesce("half", "hour_half").str.head(1).str.to_lowercase()
    hour_24 = pl.when(half.is_null() | (get_number("hour") > 12)).then(get_number("hour"))
    hour = hour_24.otherwise(get_number("hour") % 12 + 12 * (half == "p"))
    microseconds = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False)
    offset = (get_number("hours") * 60 + get_number("minutes")) * (1 - 2 * (pl.col("sign") == "-"))
    zone_hours = pl.col("zone").str.to_uppercase().replace_strict(_ZONE_OFFSETS, default=None)
    parts = text.str.extract_groups(_CLOCK).struct.unnest()
    parts = parts.select(
        day=pl.concat_str("before", "after", separator=" ").fill_null(pl.lit(text)),
        clock=pl.duration(
            hours=hour,
            minutes=get_number("minute"),
            seconds=get_number("second"),
            microseconds=microseconds.fill_null(0),
        ),
        offset=pl.duration(minutes=pl.coalesce(offset, zone_hours.cast(pl.Int64) * 60)),
        is_valid=(hour <= 24) & (get_number("minute") < 60) & (get_number("second") <= 60),
        has_zone=pl.col("zone").is_not_null(),
    )
    numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    is_day = numbers.is_null() | text.str.contains(r"^(19|20)\d{6}$")
    days = parts["day"].filter(is_day).unique()
    dates = pl.Series([_parse_date(day, day_first) for day in days], dtype=pl.Date)
    day = pl.col("day").replace_strict(days, dates, default=None, return_dtype=pl.Date)
    local = parts.select(
        pl.when("is_valid").then(day.cast(pl.Datetime("us")) + pl.col("clock"))
    ).to_series()
    with_offset = (local - parts["offset"]).dt.replace_time_zone("UTC")
    # An unknown abbreviation is not UTC, so the user has to name the zone.
    is_unknown = parts["has_zone"] & (zone == "UTC")
    without_offset = _localize(local.set(is_unknown, None), zone)
    return with_offset.fill_null(without_offset).fill_null(_parse_numbers(numbers, zone))


def _parse_numbers(numbers: pl.Series, zone: str) -> pl.Series:
    """Parse spreadsheet day numbers, and Unix times in the unit that gives 1973 to 2286."""
    number = pl.col("number")
    seconds = (number - _SPREADSHEET_DAYS_TO_1970) * 86400
    microseconds = numbers.to_frame("number").select(
        local=pl.when(number.is_between(20_000, 80_000)).then(seconds.round() * 1e6),
        unix=pl.coalesce(
            pl.when(number.is_between(1e8 * unit, 1e10 * unit)).then(number * (1e6 / unit))
            for unit in (1, 1e3, 1e6, 1e9)
        ),
    )
    microseconds = microseconds.select(pl.all().round().cast(pl.Int64))
    return (
        microseconds["unix"]
        .cast(TIME)
        .fill_null(_localize(microseconds["local"].cast(pl.Datetime("us")), zone))
    )


@lru_cache(maxsize=2**14)
def _parse_date(text: str, day_first: bool) -> date | None:
    # JavaScript adds the zone's name in brackets; X's site puts a dot between time and date.
    text = re.sub(r"\(.*\)|\[.*\]|\bat\b|·|\s-\s", " ", text[:100]).strip(" ,-")
    if re.fullmatch(r"\d{4}年.*日", text):
        text = re.sub("[年月]", "-", text[:-1])
    day_first &= not re.match(r"\d{4}", text)
    try:
        # dateutil fills missing components from `default`; two defaults expose that.
        first, second = (
            parser.parse(text, default=default, dayfirst=day_first, ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))  # noqa: DTZ001
        )
    except (ValueError, ArithmeticError):
        return None
    # dateutil also swaps an out-of-range day and month, and may parse a leftover clock time.
    match = re.search(_NUMERIC_DATE, text)
    if match and first.day != int(match["a" if day_first else "b"]):
        return None
    return first.date() if first == second and first.time() == time.min else None
