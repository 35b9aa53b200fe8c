"""Parsers for the cells of a table: ids, booleans, post texts and tag lists."""

# ruff: noqa: SIM905

import re
from functools import lru_cache

import polars as pl
from pydantic_core import from_json

from tagcast.ingestion.files.chunks import create_null_column
from tagcast.ingestion.files.json_file import encode_json
from tagcast.ingestion.formats.html import parse_html
from tagcast.storage.post_frames import POST
from tagcast.text.hashtags import extract_bluesky_hashtags, extract_hashtags, unescape_html

TRUE_VALUES = """true t yes y 1 1.0 x wahr vrai verdadero ja oui sí""".split()
_FALSE_VALUES = ["false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso", "nein", "non"]
_NULL_VALUES = ["", "-", "nan", "na", "n/a", "#n/a", "null", "none", "\\n", "no hashtags"]
_X_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">"}
# Markup that is unlikely to be typed in a post, unlike a lone `<br>`.
HTML_PATTERN = r"(?s)^<p[ >]|<a\s[^>]*href=.*</a>|</(?:p|div|span)>\s*$"
# The `repr` of a Python bytes object.
_BYTES_LITERAL = (
    r"""^b(?:'(?:[ -~--['\\]]|\\[\\'tnr]|\\x[0-9a-f]{2})*'"""
    r"""|"(?:[ -~--["\\]]|\\[\\'tnr]|\\x[0-9a-f]{2})*")$"""
)
# R on Windows writes a character outside the code page as its code point, or as its UTF-8 bytes.
_R_CODE_POINT = r"<U\+([0-9A-F]{4}|000[0-9A-F]{5})>"
_R_UTF8_BYTES = r"(?:<[c-f][0-9a-f]>(?:<[89ab][0-9a-f]>|<U\+00[89AB][0-9A-F]>){1,3})+"
# Wrappers that stop a spreadsheet from rounding an id, and the prefix of Gnip ids.
_WRAPPED_ID = (
    r"""^(?:['"]|=")(\d+)['"]?$|^(\d{1,15})[.,]0{1,2}$"""
    r"""|^(?:x|(?i:id)[:_ ] ?|tag:search\.twitter\.com,2005:)(\d{6,})$"""
)


def cast_to_string(cells: pl.Series) -> pl.Series:
    """Return `cells` as String; all null if they are lists or structs."""
    if cells.dtype == pl.String:
        return cells
    if cells.dtype.is_nested():
        return create_null_column(len(cells))
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("iso")
    if cells.dtype == pl.Binary:
        values = [cell and cell.decode(errors="replace") for cell in cells]
        return pl.Series(cells.name, [value or None for value in values], pl.String)
    return cells.cast(pl.String, strict=False)


def nullify_blanks(cells: pl.Series) -> pl.Series:
    """Return `cells` stripped, with null for blanks and placeholders such as "N/A"."""
    if cells.null_count() == len(cells):
        return cells
    cells = cells.str.strip_chars()
    return cells.set(cells.str.to_lowercase().is_in(_NULL_VALUES).fill_null(False), None)


def parse_booleans(cells: pl.Series) -> pl.Series:
    """Return `cells` as Boolean, with null for values that mean neither true nor false."""
    if cells.null_count() == len(cells):
        return pl.repeat(None, len(cells), dtype=pl.Boolean, eager=True)
    values = dict.fromkeys(TRUE_VALUES, True) | dict.fromkeys(_FALSE_VALUES, False)
    words = cells.str.strip_chars().str.to_lowercase()
    return words.replace_strict(values, default=None, return_dtype=pl.Boolean)


def parse_ids(cells: pl.Series, is_export: bool = False) -> pl.Series:
    """Return the ids in `cells` without wrappers, with null for those that were rounded.

    Args:
        cells: The id column as text.
        is_export: Whether `tagcast export` wrote the table, so that trailing zeros are exact.
    """
    if cells.null_count() == len(cells):
        return cells
    ids = nullify_blanks(cells)
    if ids.str.contains(r"\D").any():
        if not is_export:
            ids = ids.str.replace(_WRAPPED_ID, "$1$2$3")
        is_grouped = ids.str.contains(r"^\d{1,3}([,. \u00a0\u202f']\d{3})+$").fill_null(False)
        ids = ids.str.replace_all(r"\D", "").zip_with(is_grouped, ids)
        is_float = ids.str.contains(r"^\d([.,]\d+[eE]\+?|[eE]\+)\d+$|^\de1\d$|^\d{16,}[.,]\d+$")
        ids = ids.set(is_float.fill_null(False), None)
    # Spreadsheets keep 15 digits. Some exact ids end in zeros, but not the majority.
    is_long = ids.str.contains(r"^\d{16,}$").fill_null(False)
    ends_in_zeros = ids.str.contains(r"^\d{15}0+$").fill_null(False)
    if not ends_in_zeros.any():
        return ids
    is_majority = not is_export and 2 * ends_in_zeros.sum() > is_long.sum()
    return ids.set(ends_in_zeros & (ids.is_duplicated() | is_majority), None)


def decode_bytes_literals(cells: pl.Series) -> pl.Series:
    r"""Decode each cell that is the `repr` of UTF-8 bytes.

    >>> decode_bytes_literals(pl.Series([r"b'M\xc3\xbcnchen'", "b'ring it"])).to_list()
    ['München', "b'ring it"]
    """
    if not (cells.str.starts_with("b'") | cells.str.starts_with('b"')).any():
        return cells
    indices = cells.str.contains(_BYTES_LITERAL).arg_true()
    decoded = [
        cell[2:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
        for cell in cells.gather(indices)
    ]
    return cells.clone().scatter(indices, pl.Series(decoded, dtype=pl.String))


def decode_r_escapes(cells: pl.Series) -> pl.Series:
    """Decode the escapes with which R writes characters that the locale lacks.

    >>> decode_r_escapes(pl.Series(["#ma<U+0142>a <f0><U+009F><U+008C><U+00B1>"])).to_list()
    ['#mała 🌱']
    """
    indices = cells.str.contains("<", literal=True).arg_true()
    indices = indices.filter(cells.gather(indices).str.contains(f"{_R_CODE_POINT}|{_R_UTF8_BYTES}"))
    if indices.is_empty():
        return cells
    decoded = pl.Series(map(_decode_r_text, cells.gather(indices)), dtype=pl.String)
    return cells.clone().scatter(indices, decoded)


def _decode_r_text(text: str) -> str:
    def decode_bytes(match: re.Match[str]) -> str:
        content = bytes.fromhex("".join(re.findall(r"(..)>", match[0])))
        try:
            return content.decode(errors="surrogatepass")
        except UnicodeDecodeError:
            return content.decode(errors="replace")

    text = re.sub(_R_UTF8_BYTES, decode_bytes, text)
    text = re.sub(_R_CODE_POINT, lambda match: chr(int(match[1], 16)), text)
    # An emoji may have been written as a surrogate pair.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def convert_to_plain_text(cells: pl.Series, is_html_column: bool) -> tuple[pl.Series, pl.Series]:
    """Decode the HTML entities and remove the markup in `cells`.

    Args:
        cells: Post texts.
        is_html_column: Whether the column is known to hold HTML, so that `<br>` is markup.

    Returns:
        The plain texts, and the hashtag links of each as a JSON array (null if it has none).
    """
    texts = cells.str.replace_all("\r\n", "\n", literal=True)
    html_pattern = HTML_PATTERN + r"|<br\s*/?>" * is_html_column
    html_indices = texts.str.contains("<", literal=True).arg_true()
    html_indices = html_indices.filter(texts.gather(html_indices).str.contains(html_pattern))
    documents = [parse_html(cell) for cell in texts.gather(html_indices)]

    # X escapes only three characters, which are replaced vectorized.
    indices = texts.str.contains("&", literal=True).arg_true()
    escaped = texts.gather(indices)
    others = escaped.str.replace_many(list(_X_ENTITIES), [" "]).str.contains(r"&#?\w+;").arg_true()
    decoded = pl.Series(list(map(unescape_html, escaped.gather(others))), dtype=pl.String)
    texts = texts.scatter(indices, escaped.str.replace_many(_X_ENTITIES).scatter(others, decoded))

    plain_texts = pl.Series([document.text for document in documents], dtype=pl.String)
    tags = [encode_json(document.tags) if document.tags else None for document in documents]
    linked_tags = create_null_column(len(texts))
    return (
        texts.scatter(html_indices, plain_texts),
        linked_tags.scatter(html_indices, pl.Series(tags, dtype=pl.String)),
    )


def parse_tag_lists(cells: pl.Series, is_export: bool) -> pl.Series:
    """Return the tags listed in each cell as List(String), as written and without "#".

    Args:
        cells: Lists, or text: a JSON, Python or R list, or names with separators.
        is_export: Whether `tagcast export` wrote the table, so that every name is a valid tag.
    """
    if cells.null_count() == len(cells):
        return pl.Series([[]], dtype=POST["tags"]).new_from_index(0, len(cells))
    if isinstance(cells.dtype, pl.List):
        cells = cells.to_frame("tags").to_struct().struct.json_encode()
        cells = cells.str.slice(len('{"tags":')).str.head(-1)
    texts = cast_to_string(cells).fill_null("")
    texts = texts if is_export else decode_r_escapes(texts)
    distinct = texts.unique()
    parse = _parse_exported_tags if is_export else _parse_listed_tags
    # Polars builds a list column much faster from JSON than from Python lists.
    arrays = pl.Series([encode_json(parse(cell)) for cell in distinct], dtype=pl.String)
    return texts.replace_strict(distinct, arrays).cast(pl.String).str.json_decode(POST["tags"])


def _parse_exported_tags(cell: str) -> list[str]:
    if re.fullmatch(r"#[^\s#,]\S*(?<!,)( #\S+)*", cell):
        return [tag[1:] for tag in cell.split()]
    try:
        tags = from_json(cell)
    except ValueError:
        tags = None
    is_list = isinstance(tags, list) and all(isinstance(tag, str) for tag in tags)
    return [tag.removeprefix("#") for tag in tags] if is_list else _parse_listed_tags(cell)


def _parse_listed_tags(cell: str) -> list[str]:
    cell = re.sub(r"\\u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), cell.strip())
    if not cell.isascii():
        # JSON escapes an emoji as a surrogate pair.
        cell = cell.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    if cell.startswith("[{"):
        names = re.findall(r"""["'](?:text|tag|name)["']: ?u?["']([^"']+)""", cell)
    elif cell.startswith(("[", "c(")) and ("'" in cell or '"' in cell):
        names = ["".join(groups) for groups in re.findall(r""""([^"]+)"|'([^']+)'""", cell)]
    else:
        names = [] if cell.lower() in _NULL_VALUES else re.findall(r"[^\s,;|#\[\]]+", cell)
    return [tag for name in names if (tag := _parse_tag(name))]


@lru_cache(maxsize=2**16)
def _parse_tag(name: str) -> str | None:
    """Return `name` if it is a hashtag on some platform, and not a URL, mention or remark."""
    name = name.lstrip("#＃")
    if extract_hashtags(f"#{name}") == [name]:
        return name
    if re.search(r"""^[(<{$]|[\s/:@"]""", name):
        return None
    return next(iter(extract_bluesky_hashtags(f"#{name}")), None)
