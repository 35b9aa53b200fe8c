import json

import pytest

from tagcast.ingestion.files.context import ReadReport
from tagcast.ingestion.files.errors import ReadError
from tagcast.ingestion.formats import registry
from tagcast.ingestion.formats.base import DownloadFormat, Owner
from tests.files import downloads
from tests.files.downloads import DOWNLOADS, MESSAGES, SECRET, SHARES
from tests.files.reading import get_tags, read_frame, write_file, write_zip

POSTS = "user,date,text\nbo,2024-05-01,Public #a\n"


def write_directory(directory, files):
    for name, content in files.items():
        write_file(directory / name, content)
    return directory


@pytest.fixture(params=["zip", "nested zip", "directory"])
def write_container(request, tmp_path):
    def write_files(files):
        if request.param == "directory":
            return write_directory(tmp_path / "download", files)
        prefix = "top/" if request.param == "nested zip" else ""
        return write_zip(tmp_path / "a.zip", {prefix + name: text for name, text in files.items()})

    return write_files


@pytest.mark.parametrize("platform", DOWNLOADS)
def test_download_yields_only_public_posts_of_owner(write_container, platform):
    files, owner, expected_tags = DOWNLOADS[platform]
    posts = read_frame(write_container(files), report := ReadReport())
    assert get_tags(posts) == expected_tags
    assert set(posts.select("user", "problem").rows()) == {(owner, None)}
    assert SECRET not in posts.write_json() + str([item.name for item in report.skipped])
    assert report.has_private_files


def test_report_names_skipped_directories_but_not_their_content(write_container):
    read_frame(write_container(downloads.INSTAGRAM_FILES), report := ReadReport())
    assert sorted(item.name for item in report.skipped) == [
        "personal_information/",
        "your_instagram_activity/media/archived_posts.json",
        "your_instagram_activity/media/stories.json",
        "your_instagram_activity/messages/",
    ]


def test_platform_markup_is_removed(write_container):
    files = {f"li/{name}": text for name, text in downloads.LINKEDIN_FILES.items()}
    files |= {f"fb/{name}": text for name, text in downloads.FACEBOOK_FILES.items()}
    assert set(read_frame(write_container(files))["text"]) == {
        'Say "hi"\n#hiring',
        "With Bo Lind #München",
        "Rye #bread",
    }


@pytest.mark.parametrize(("platform", "expected"), [("linkedin", "given"), ("facebook", "mira")])
def test_user_option_overrides_only_display_name(write_container, platform, expected):
    posts = read_frame(write_container(DOWNLOADS[platform][0]), user="given")
    assert set(posts["user"]) == {expected}
    assert SECRET not in posts.write_json()


@pytest.mark.parametrize(
    ("title", "is_own_timeline"),
    [
        ("Mira K wrote on Bo Lind's timeline.", False),
        ("Mira K wrote on Bo Lind’s profile.", False),
        ("Mira K added a new photo to Bo Jonas' Timeline.", False),
        ("Mira K posted in Home Bakers.", False),
        ("Mira K shared a link to the group: Home Bakers.", False),
        ("Mira K shared Bo Lind's post.", True),
        ("Mira K updated her profile picture.", True),
        ("Mira K posted something via Recipes.", True),
    ],
)
def test_facebook_post_on_other_timeline_is_omitted(tmp_path, title, is_own_timeline):
    post = {"timestamp": downloads.TIMESTAMP, "data": [{"post": "First"}]}
    content = downloads.format_meta_json([post, post | {"title": title}])
    path = write_file(tmp_path / "your_posts_1.json", content)
    posts = read_frame(path, report := ReadReport(), user="mira")
    assert (len(posts), report.private_count) == ((2, 0) if is_own_timeline else (1, 1))


def test_facebook_post_may_have_unknown_keys(tmp_path):
    post = {"timestamp": downloads.TIMESTAMP, "fbid": "1", "attachments": [{}]}
    post["data"] = [{"post": "Rye #bread"}, {"label": "a"}, {}]
    posts = read_frame(write_file(tmp_path / "your_posts_1.json", json.dumps([post])), user="mira")
    assert posts.select("text", "problem").rows() == [("Rye #bread", None)]


def test_single_post_file_gets_owner_from_its_download(tmp_path):
    write_directory(tmp_path, downloads.INSTAGRAM_FILES)
    posts = read_frame(tmp_path / "your_instagram_activity/media/reels.json")
    assert posts.select("user", "text").rows() == [("mira", "Reel #rye")]


def test_instagram_owner_is_taken_from_archive_name(tmp_path):
    post = {"timestamp": downloads.TIMESTAMP, "media": []}
    media = {"label": "Media", **downloads.create_media_post("")}
    post["label_values"] = [{"label": "Caption", "value": "New #a"}, media]
    files = {"your_instagram_activity/media/posts.json": json.dumps([post])}
    posts = read_frame(write_zip(tmp_path / "instagram-mira.k-2026-01-09-f6T.zip", files))
    assert posts.select("user", "text").rows() == [("mira.k", "New #a")]
    with pytest.raises(ReadError, match="name no author") as error:
        read_frame(write_zip(tmp_path / "renamed.zip", files))
    assert error.value.option == "user"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"messages.csv": MESSAGES, "Connections.csv": ""}, "larger data archive"),
        ({"your_instagram_activity/media/posts_1.html": SECRET}, "JSON format, not HTML"),
        ({"Posts/Posts.txt": SECRET}, "JSON format, not TXT"),
        (
            downloads.INSTAGRAM_FILES
            | {
                downloads.INSTAGRAM_PROFILE: downloads.create_instagram_profile(
                    {"Username": "mira", "Private Account": "True"}
                )
            },
            "account is private",
        ),
        (
            {
                "user_data_tiktok.json": json.dumps(
                    downloads.TIKTOK_DOCUMENT
                    | {
                        "App Settings": {
                            "Settings": {"SettingsMap": {"Private Account": "Enabled"}}
                        }
                    }
                )
            },
            "account is private",
        ),
    ],
)
def test_download_without_public_posts_is_rejected(write_container, files, message):
    with pytest.raises(ReadError, match=message):
        read_frame(write_container(files), user="mira")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("export.csv", MESSAGES),
        ("export.csv", f"id,date,from,to,subject,body\n1,2024-05-01,bo,mira,,{SECRET}\n"),
        ("chat_history.csv", f"created_at,username,text\n2024-05-01,bo,{SECRET}\n"),
        ("Messages/c1/a.csv", f"Timestamp,Text\n2024-05-01,{SECRET}\n"),
        ("DMs.json", json.dumps([{"date": "2024-05-01", "text": SECRET}])),
        (
            "general/1.json",
            json.dumps([{"client_msg_id": "1", "time": 1714557600, "text": SECRET}]),
        ),
        ("bo.json", downloads.META_THREAD),
        ("journal.csv", f"Date,Content\n2024-05-01,{SECRET}\n"),
        ("tasks.csv", f"Date,Author,Description\n2024-05-01,bo,{SECRET}\n"),
        ("settings.json", json.dumps({"title": SECRET})),
    ],
)
def test_container_yields_only_files_recognized_as_posts(write_container, name, content):
    path = write_container({name: content, "posts.csv": POSTS})
    posts = read_frame(path, report := ReadReport(), user="mira")
    assert posts["text"].to_list() == ["Public #a"]
    assert len(report.skipped) == 1
    assert SECRET not in report.skipped[0].reason


def test_message_table_is_rejected_despite_options(tmp_path):
    path = write_file(tmp_path / "export.csv", MESSAGES)
    with pytest.raises(ReadError, match="private messages"):
        read_frame(path, user="mira", columns={"text": "CONTENT"})


def test_table_beside_download_is_read_if_it_names_authors(tmp_path):
    write_directory(tmp_path, {"Shares.csv": SHARES, "team/posts.csv": POSTS})
    assert read_frame(tmp_path, user="mira")["user"].to_list() == ["mira", "bo"]


def test_download_format_needs_only_registry_entry(write_container, monkeypatch):
    download_format = DownloadFormat(
        "Example download", r"feed/entries\.csv", find_owner=lambda download: Owner("cy")
    )
    monkeypatch.setattr(registry, "DOWNLOAD_FORMATS", (download_format,))
    files = {"feed/entries.csv": "date,body\n2024-05-01,Hi\n", "feed/other.csv": POSTS}
    assert read_frame(write_container(files)).select("user", "text").rows() == [("cy", "Hi")]


def test_post_file_of_two_platforms_is_read_once(write_container):
    media = {"description": "Rye", "creation_timestamp": downloads.TIMESTAMP}
    post = {"timestamp": downloads.TIMESTAMP, "attachments": [{"data": [{"media": media}]}]}
    files = {"posts/posts_1.json": json.dumps([post])}
    assert read_frame(write_container(files), user="mira")["text"].to_list() == ["Rye"]


def test_attachment_of_message_is_not_a_download(write_container):
    attachment = "your_facebook_activity/messages/inbox/bo_1/files/Shares.csv"
    posts = read_frame(write_container(downloads.FACEBOOK_FILES | {attachment: SHARES}), user="a")
    assert get_tags(posts) == DOWNLOADS["facebook"][2]


def test_loose_file_does_not_get_owner_of_adjacent_download(tmp_path):
    profile = downloads.INSTAGRAM_FILES[downloads.INSTAGRAM_PROFILE]
    write_file(tmp_path / "other/account_information/personal_information.json", profile)
    path = write_file(tmp_path / "posts_1.json", json.dumps([downloads.create_media_post("Hi")]))
    assert read_frame(path, user="given")["user"].to_list() == ["given"]
