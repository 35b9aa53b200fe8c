"""The known headers of each post field, and the detection of a table's header row."""

# ruff: noqa: SIM905

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

# All names are in the form of `normalize_header`, in descending order of preference.

# Filled only for long posts, so the next column of this list is the fallback of each.
FULL_TEXT_HEADERS = ["notetweettext", "extendedtweetfulltext", "fulltext", "rawcontent", "text"]
# Always the text of a post.
POST_TEXT_HEADERS = [
    *FULL_TEXT_HEADERS,
    *"""tweettext posttext tweetcontent postcontent sharecommentary postmessage caption postcaption
    captiontext postcopy tweet recordtext postrecordtext draft""".split(),
]
# The text of a post in some tools, but a content type, a biography or a message in others.
GENERIC_TEXT_HEADERS = """content post copy message messagetext body update texto texte testo
    beitrag inhalt contenido contenu legenda légende 本文 description videodescription desc
    beschreibung descripción descrição hitsentence openingtext snippet posttitle videotitle
    title titel título""".split()

HANDLE_HEADERS = """authorusername userusername userscreenname screenname authorscreenname
    authorhandle postauthorhandle userhandle accounthandle accountacct accountusername ownerusername
    postownerusername authoruniqueid authormetaname fromuser fromusername twitterscreenname
    twitterhandle senderscreenname acct handle username benutzername kontobenutzername
    nombredeusuariodelacuenta nomedeusuáriodaconta user""".split()
PAGE_NAME_HEADERS = ["pagename", "seitenname", "nombredelapágina", "nomedapágina"]
# A handle or a display name.
ACCOUNT_HEADERS = """account profile socialprofile author influencer konto usuario autor auteur
    accountname authorname profilename channeltitle""".split()
AUTHOR_ID_HEADERS = ["authorid", "userid"]

# Always the URL of the post itself.
PERMALINK_HEADERS = """permalink postpermalink tweetpermalink permalinkurl posturl postlink tweeturl
    tweetlink statusurl twitterurl sharelink servicelink webvideourl videolink enlacepermanente
    linkpermanente""".split()
# The URL of the post, or a URL that the post shares.
LINK_HEADERS = ["url", "link", "uri"]

KNOWN_HEADERS = {
    "text": POST_TEXT_HEADERS + GENERIC_TEXT_HEADERS,
    "user": [*HANDLE_HEADERS, *ACCOUNT_HEADERS, *PAGE_NAME_HEADERS, "name", *AUTHOR_ID_HEADERS],
    "created_at": """at createdat tweetcreatedat tweetcreated postcreated recordcreatedat
        postrecordcreatedat datetime timestamp publishedat publishtime publishedtime publishdate
        publisheddate publishingdate publicationdate datepublished publishedon postedat postedon
        posteddate dateposted timeposted postingdate postingtime sentat scheduledat scheduledfor
        scheduleddate scheduledate scheduledtime scheduled published posted created createddate
        createdtime createtime createtimeiso creationtime creationdate datecreated postcreateddate
        postdate posttime tweetdate tweettime takenat veröffentlichungszeitpunkt horadepublicación
        horáriodepublicação date datum fecha day time localtime unixtimestamp
        videopublishtime""".split(),
    "clock": """publishtime publishedtime publishingtime postedtime postingtime scheduledtime
        scheduletime createdtime postcreatedtime posttime tweettime time hour uhrzeit hora
        heure""".split(),
    "id": """idstr tweetidstr tweetid postid statusid id videoid beitragsid
        identificadordelapublicación identificaçãodopost uri""".split(),
    "permalink": PERMALINK_HEADERS + LINK_HEADERS,
    "is_repost": ["isrepost", "isretweet", "retweet", "repost", "isreblog"],
    "tags": ["hashtags", "entitieshashtags", "hashtagnames"],
    "original": """referencedtweetsretweetedid retweetedstatusid retweetedstatusidstr retweetid
        retweetedid retweetedtweet retweetedtweetid retweetedstatus reblog reblogid""".split(),
    "post_type": ["messagetype", "engagementtype", "tweettype", "posttype", "type"],
    "platform": ["network", "socialnetwork", "platform", "service", "channel"],
    "content_warning": ["spoilertext"],
    "visibility": ["visibility", "privacy", "privacyvalue", "whocanview"],
    "protected": ["authorprotected", "userprotected", "protected", "userisprivate"],
    "recipient": ["dmconversationid", "recipientid", "recipientscreenname", "recipient"],
    "author_id": AUTHOR_ID_HEADERS,
    "versions": ["edithistorytweetids"],
}
PRIVACY_FIELDS = ("visibility", "protected", "recipient")

_HEADER_ROW_FIELDS = ("text", "user", "created_at", "id")
# A unit, a note or a time zone: "Date (GMT)", "timestamp_utc".
_QUALIFIER = re.compile(r"(?i)\(.*\)|\[.*\]|(?:^|[\s_])(?:utc|gmt)(?:$|[\s_])|(?-i:UTC$)")
_TIME_CELL = re.compile(r"\d[-/.]\d\d?[-/.]\d|\d:\d\d|^1\d{9}$")


@lru_cache(maxsize=4096)
def normalize_header(header: str) -> str:
    """Return `header` case-folded, without spaces and punctuation.

    >>> normalize_header(" Created At ")
    'createdat'
    """
    return re.sub(r"[\W_]", "", header).casefold()


@lru_cache(maxsize=4096)
def get_base_name(header: str) -> str:
    """Return `normalize_header(header)` without a parenthesized note or a time zone.

    >>> get_base_name("Date (GMT)"), get_base_name("timestamp_utc")
    ('date', 'timestamp')
    """
    return normalize_header(_QUALIFIER.sub("", header[:200]))


def find_headers(headers: Sequence[str], field: str, columns: Mapping[str, str] = {}) -> list[str]:
    """Return the candidate headers for `field`, in descending order of preference.

    Args:
        headers: The headers of a table, in order.
        field: A key of `KNOWN_HEADERS`.
        columns: `ReadOptions.columns`. If it includes `field`, only that column is a candidate.
    """
    if field not in columns:
        ranks = _get_header_ranks(field)
        return sorted(
            (header for header in headers if get_base_name(header) in ranks),
            key=lambda header: (
                ranks[get_base_name(header)],
                get_base_name(header) != normalize_header(header),
            ),
        )
    name = columns[field]
    if not name or name in headers:
        return [name] if name else []
    if is_column_number(name):
        return list(headers[int(name) - 1 : int(name)])
    key = normalize_header(name)
    return [header for header in headers if key and normalize_header(header) == key][:1]


@lru_cache
def _get_header_ranks(field: str) -> dict[str, int]:
    return {name: rank for rank, name in enumerate(KNOWN_HEADERS[field])}


def is_column_number(name: str) -> bool:
    """Return whether `name` is a 1-based column number."""
    return re.fullmatch(r"[1-9][0-9]{0,4}", name) is not None


def is_time_cell(cell: str) -> bool:
    """Return whether `cell` contains a numeric date, a clock time or a Unix time."""
    return _TIME_CELL.search(cell[:100]) is not None


def find_header_row(rows: Sequence[Sequence[str]], columns: Mapping[str, str]) -> int | None:
    """Return the index of the header among a table's first `rows`, or None if it has no header.

    Titles and notes may precede the header. `columns` is `ReadOptions.columns`.
    """
    numbered_fields = {field for field, name in columns.items() if is_column_number(name)}
    named_columns = {field: columns[field] for field in columns.keys() - numbered_fields}
    fields_by_row = [
        {field for field in _HEADER_ROW_FIELDS if find_headers(cells, field, named_columns)}
        for cells in rows
    ]

    def rank_row(index: int) -> tuple[int, bool, int]:
        fields, cells = fields_by_row[index], rows[index]
        filled_count = sum(1 for cell in cells if cell.strip())
        return min(len(fields), 3), "text" in fields, min(filled_count, 2)

    # A row with a time is data, even if another of its cells, such as "Post", is a known header.
    is_data = [any(map(is_time_cell, cells)) for cells in rows]
    indices = [i for i, fields in enumerate(fields_by_row) if len(fields) > 2 or not is_data[i]]
    text_indices = [index for index in indices if "text" in fields_by_row[index]]
    # Below a text header, a draft such as "time, date" is not a candidate.
    first_text_index = min(text_indices, default=len(rows))
    candidates = [index for index in indices if index < first_text_index] + text_indices
    best = max(candidates, key=rank_row, default=None)
    if best is None or fields_by_row[best]:
        return best
    if not any(is_data):
        return None if numbered_fields else best
    # No header is known. A row above the data is the header, unless it is a one-cell title.
    first_data_index = is_data.index(True)
    is_above_data = best < first_data_index and rank_row(best)[-1] >= rank_row(first_data_index)[-1]
    return best if is_above_data else None


def create_numbered_headers(column_count: int) -> list[str]:
    """Return the headers "1", "2", … of a table that has no header row."""
    return [str(number) for number in range(1, column_count + 1)]


def deduplicate_headers(headers: Iterable[str]) -> list[str]:
    """Return `headers` with the column number appended to each duplicate."""
    unique_headers: dict[str, None] = {}
    for number, header in enumerate(headers, 1):
        name = header.replace("\0", "")
        while name in unique_headers:
            name = f"{name}_{number}"
        unique_headers[name] = None
    return list(unique_headers)
