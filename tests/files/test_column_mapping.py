import polars as pl
import pytest

from tagcast.ingestion.files.column_mapping import detect_columns
from tagcast.ingestion.files.errors import ReadError
from tagcast.ingestion.files.options import ReadOptions
from tests.files.reading import create_time, get_tags, read_frame, write_file

TEXT = "Seedlings are up #garden"
X_ID = str((1715594400000 - 1288834974657) << 22 | 4321)  # Issued at 2024-05-13 10:00 UTC.
URL = f"https://x.com/mira_k/status/{X_ID}"

# The header and one row of each tool's export. All describe the same post.
EXPORTS = {
    "X analytics": ("Post id,Date,Post text,Post Link", f'{X_ID},"Mon, May 13, 2024",{TEXT},{URL}'),
    "Hootsuite": (
        "Date (GMT),Post ID,Post Message,Post Permalink,Post Type,Social Network",
        f"2024-05-13 10:00,1.79E+18,{TEXT},{URL},Photo,X",
    ),
    "Buffer": ("Date,Update,Service,Service Link", f"2024-05-13T10:00:00Z,{TEXT},twitter,{URL}"),
    "Later": (
        "Posted At,Caption,Media Type,Post URL",
        f'"May 13, 2024 10:00 AM",{TEXT},Video,https://www.tiktok.com/@mira_k/video/7350',
    ),
    "Agorapulse": (
        "Publishing date,Publishing time,Message,Link",
        f"13/05/2024,10:00,{TEXT},https://www.facebook.com/mira_k/posts/2",
    ),
    "Sprout": (
        "Date,Post ID,Post Type,Content Type,Profile,Sent by,Link,Post",
        f"5/13/2024 10:00 am,{X_ID},Post,Text,Mira Bakes,Bo,{URL},{TEXT}",
    ),
    "Meta Business Suite, Facebook": (
        "Post ID,Page ID,Page name,Title,Description,Publish time,Permalink,Date",
        f"12,3,Mira K,{TEXT},,05/13/2024 10:00,https://www.facebook.com/mira_k/posts/12,Lifetime",
    ),
    "CrowdTangle": (
        "Page Name,User Name,Post Created,Post Created Date,Post Created Time,Message,Description",
        f"Mira K,mira_k,2024-05-13 06:00:00 EDT,2024-05-13,06:00:00,{TEXT},About the shared link",
    ),
    "Meta Business Suite, German": (
        "Beitrags-ID,Konto-Benutzername,Kontoname,Beschreibung,Veröffentlichungszeitpunkt,Datum",
        f"12,mira_k,Mira K,{TEXT},05/13/2024 10:00,Laufzeit",
    ),
    "Meta Business Suite, Spanish": (
        "Nombre de la página,Título,Descripción,Hora de publicación,Enlace permanente,Fecha",
        f"Mira K,{TEXT},,05/13/2024 10:00,https://www.facebook.com/mira_k/posts/12,Total",
    ),
    "Meta Business Suite, Portuguese": (
        "Identificação do post,Nome de usuário da conta,Descrição,Horário de publicação,Data",
        f"12,mira_k,{TEXT},05/13/2024 10:00,Total",
    ),
    "minet, Bluesky": (
        "timestamp_utc,local_time,user_did,user_handle,text,original_text",
        f"1715594400,2024-05-13T12:00:00,did:plc:a,mira_k,{TEXT} « @bo: Quoted #b »,{TEXT}",
    ),
    "Meltwater": (
        "Date,Headline,URL,Opening Text,Hit Sentence,Influencer",
        f"13-May-2024 10:00AM,,{URL},,{TEXT},@mira_k",
    ),
    "local and UTC time": (
        "date,timestamp_utc,user_name,user_screen_name,text,user_description",
        f"2024-05-13 12:00,1715594400,Mira,mira_k,{TEXT},I grow #things",
    ),
    "time of collection": (
        "created_at,timestamp,username,text",
        f"2024-05-13 10:00,2024-05-13T17:23:00Z,mira_k,{TEXT}",
    ),
    "spreadsheet numbers": ("Date,Time,Account,Post", f"45425,0.4166667,mira_k,{TEXT}"),
    "4CAT": (
        "id,timestamp,unix_timestamp,subject,body,author,author_fullname",
        f"1,2024-05-13 12:00:00,1715594400,,{TEXT},mira_k,Mira K",
    ),
    "zone in header": ("Time (GMT+2),Account,Post", f"2024-05-13 12:00,@mira_k,{TEXT}"),
    "display name": (
        "user_name,date,text,tweet_url",
        f"Mira K,2024-05-13 10:00,{TEXT},{URL}",
    ),
    "Apify, TikTok": (
        "authorMeta/name,createTimeISO,text",
        f"mira_k,2024-05-13T10:00:00.000Z,{TEXT}",
    ),
    "calendar with a shared link": (
        "Name,Day,Scheduled date,Time,Author,Profile,Content,Copy,Link",
        f"Launch,Monday,2024-05-13,10am,Bo,mira_k,Reel,{TEXT},https://x.com/other/status/5",
    ),
}


@pytest.fixture
def read_csv(tmp_path):
    def read_lines(*lines, **options):
        return read_frame(write_file(tmp_path / "a.csv", "\n".join(lines)), **options)

    return read_lines


@pytest.mark.parametrize("tool", EXPORTS)
def test_tool_export_needs_no_option(read_csv, tool):
    [post] = read_csv(*EXPORTS[tool]).to_dicts()
    actual = post["user"].lstrip("@"), post["created_at"], post["text"], post["problem"]
    assert actual == ("mira_k", create_time(2024, 5, 13, 10), TEXT, None)
    assert URL not in EXPORTS[tool][1] or post["id"] == X_ID


def test_name_column_is_not_the_author():
    drafts = pl.DataFrame({"Name": "Launch", "Day": "2024-05-13", "Time": "10:00", "Post": "Hi"})
    mapping = detect_columns(drafts, ReadOptions())
    assert mapping.format_summary() == "text=Post, created_at=Day, clock=Time"


def test_content_without_hashtags_is_preferred_to_notes(read_csv):
    posts = read_csv("user,date,Content,Notes", "a,2024-05-13,Rye is back,see #ticket for more")
    assert posts["text"].to_list() == ["Rye is back"]


def test_label_column_is_not_taken_for_text(read_csv):
    lines = ["Date,Account,Content,What we say", f"2024-05-13,mira,Reel,{TEXT}"]
    with pytest.raises(ReadError, match="no column holds the text") as error:
        read_csv(*lines)
    assert error.value.cli_hint == "Give --column text='What we say'"
    assert read_csv(*lines, columns={"text": "What we say"})["text"].to_list() == [TEXT]


@pytest.mark.parametrize("header", [[], ["a,b,c,d"]])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_columns_are_selected_by_number(read_csv, header, delimiter):
    rows = ['Post,Mon May 13 03:00:00 PDT 2024,mira,"one | two #a"', "Post,2024-05-14,bo,text"]
    lines = [line.replace(",", delimiter) for line in header + rows]
    with pytest.raises(ReadError, match="'a', 'b'" if header else "numbered 1 to 4") as error:
        read_csv(*lines)
    assert "mira" not in str(error.value)
    posts = read_csv(*lines, columns={"created_at": "2", "user": "3", "text": "4"})
    assert posts.select("user", "created_at", "text").rows() == [
        ("mira", create_time(2024, 5, 13, 10), "one | two #a"),
        ("bo", create_time(2024, 5, 14), "text"),
    ]


@pytest.mark.parametrize("prefix", ["x", "id:", "ID: ", "'", "tag:search.twitter.com,2005:"])
def test_id_prefix_is_removed(read_csv, prefix):
    assert read_csv("id,user,date,text", f'"{prefix}{X_ID}",a,2024-05-13,a')["id"][0] == X_ID


def test_rows_follow_the_tag_rules_of_their_platform(read_csv):
    posts = read_csv(
        "Date,Network,Account,Caption,Hashtags",
        "2024-05-13,Instagram,mira,Up#a#b #🌱,",
        "2024-05-13,Bluesky,mira,#sci-fi.,",
        "2024-05-13,X,mira,#a#b #COVID-19,covid-19; C++; 3; https://a.example",
    )
    assert get_tags(posts) == [["a", "b", "🌱"], ["sci-fi"], ["a", "COVID-19", "C++"]]


def test_joined_tags_are_split_in_text_and_tag_list(read_csv):
    posts = read_csv(
        "Date,Permalink,Caption,Hashtags",
        "2024-05-13,https://www.threads.net/@mira/post/C1,#a#b,",
        '2024-05-13,https://www.instagram.com/mira/p/C2/,#a#b,"[""a#b""]"',
    )
    assert get_tags(posts) == [["a", "b"], ["a", "b"]]


@pytest.mark.parametrize(
    ("clock", "timezone", "expected_hour"),
    [
        ("07:00:00 BRT", None, 10),
        ("13:00:00 MSK", None, 10),
        ("11:00:00 BST", "Europe/London", 10),
        ("11:00:00 BST", None, None),
    ],
)
def test_zone_abbreviation_is_never_dropped(read_csv, clock, timezone, expected_hour):
    posts = read_csv(
        "User Name,Post Created,Post Created Date,Post Created Time,Message",
        f"mira,2024-05-13 {clock},2024-05-13,{clock[:8]},{TEXT}",
        timezone=timezone,
    )
    assert posts["created_at"].dt.hour().to_list() == [expected_hour]
    assert ("abbreviation" in (posts["problem"][0] or "")) == (expected_hour is None)


def test_crowdtangle_uses_message_and_falls_back_to_page_name(read_csv):
    lines = [
        "Page Name,User Name,Post Created,Message,Link Text,Description",
        "Mira K,mira_k,2024-05-13 10:00:00 UTC,Worth a read,Seeds,All about #seeds",
        "Bo Bakes,,2024-05-13 11:00:00 UTC,Open from nine,,",
    ]
    assert read_csv(*lines).select("user", "text").rows() == [
        ("mira_k", "Worth a read"),
        ("Bo Bakes", "Open from nine"),
    ]
    assert read_csv(*lines, user="bo")["user"].to_list() == ["mira_k", "bo"]


@pytest.mark.parametrize(
    ("escaped", "expected"),
    [
        ("<U+0001F331>", "🌱"),
        ("<U+D83C><U+DF31>", "🌱"),
        ("<f0><U+009F><U+008C><U+00B1>", "🌱"),
        ("<ed><U+00A0><U+00BC><ed><U+00BC><U+00B1>", "🌱"),
        ("<ed><a0><bc><ed><bc><b1><U+2600>", "🌱☀"),
        ("<ed><a0><bc>", "\ufffd"),
        ("<f0><9f>", "\ufffd"),
        ("<ed> <U+12>", "<ed> <U+12>"),
    ],
)
def test_r_escapes_are_decoded(read_csv, escaped, expected):
    posts = read_csv(
        "screen_name,created_at,text,hashtags", f"a,2024-05-13,#ma<U+0142>a {escaped},ma<U+0142>a"
    )
    assert posts["text"].to_list() == [f"#mała {expected}"]
    assert get_tags(posts) == [["mała"]]


def test_typed_markup_is_not_parsed_as_html(read_csv):
    posts = read_csv("user,date,text", "a,2024-05-13,Use <br> or <p> &amp; a<b")
    assert posts["text"][0] == "Use <br> or <p> & a<b"


def test_direct_message_rows_are_omitted(read_csv):
    rows = ["2024-05-13,mira,Post,open", "2024-05-13,bo,Direct Message,secret"]
    assert read_csv("Date,Profile,Message Type,Message", *rows)["text"].to_list() == ["open"]
