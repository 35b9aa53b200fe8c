"""One small download of each platform. Every private file or record contains `SECRET`."""

import json

from tests.files.test_mastodon_files import EXPORT as MASTODON_FILES
from tests.files.test_x_files import create_archive_files, create_tweet

SECRET = "secret"
TIMESTAMP = 1714557600  # 2024-05-01 10:00 UTC
SHARES = (
    "Date,ShareLink,ShareCommentary,SharedUrl,MediaUrl,Visibility\n"
    "2024-05-01 10:00:00,https://www.linkedin.com/feed/update/urn%3Ali%3Ashare%3A71,"
    '"Say ""hi""""\n""#hiring",,,MEMBER_NETWORK\n'
)
MESSAGES = (
    "CONVERSATION ID,CONVERSATION TITLE,FROM,SENDER PROFILE URL,TO,DATE,SUBJECT,CONTENT,FOLDER\n"
    f"2-A,,Bo Lind,,Mira K,2024-05-02 09:00:00 UTC,,{SECRET} #plan,INBOX\n"
)
LEGACY_TWEETS = (
    '"tweet_id","in_reply_to_status_id","timestamp","source","text","retweeted_status_id",'
    '"expanded_urls"\n"5","","2015-01-24 02:02:37 +0000","<a href=""x"">Web</a>","Up #garden","",'
    '"http://a.example","http://b.example"\n'
)


def format_meta_json(value):
    """Encode `value` as Meta does, with each UTF-8 byte escaped as a character."""
    return json.dumps(json.loads(json.dumps(value, ensure_ascii=False).encode().decode("latin-1")))


def create_media_post(caption, timestamp=TIMESTAMP):
    return {"media": [{"uri": "media/a.jpg", "creation_timestamp": timestamp, "title": caption}]}


def create_instagram_profile(fields):
    values = {label: {"href": "", "value": value} for label, value in fields.items()}
    return format_meta_json({"profile_user": [{"string_map_data": values}]})


def create_tiktok_post(title, audience="Everyone"):
    return {"Date": "2024-05-01 10:00:00", "WhoCanView": audience, "Title": title}


def format_grailbird(text):
    post = {"id_str": "5", "text": text, "created_at": "2015-01-24 02:02:37 +0000"}
    post |= {"user": {"screen_name": "mira", "id_str": "7", "protected": False}}
    return f"Grailbird.data.tweets_2015_01 = \n{json.dumps([post], indent=2)}"


META_THREAD = format_meta_json(
    {
        "participants": [{"name": "Bo"}],
        "messages": [{"sender_name": "Bo", "timestamp_ms": TIMESTAMP * 1000, "content": SECRET}],
    }
)
INSTAGRAM_PROFILE = "personal_information/personal_information/personal_information.json"
INSTAGRAM_FILES = {
    INSTAGRAM_PROFILE: create_instagram_profile(
        {"Benutzername": "mira", "Bio": SECRET, "Privates Konto": "Falsch"}
    ),
    **{
        f"your_instagram_activity/{name}.json": format_meta_json(content)
        for name, content in {
            "media/posts_1": [create_media_post("Neu#München#brot #☕")],
            "media/reels": {"ig_reels_media": [create_media_post("Reel #rye")]},
            "media/archived_posts": {"ig_archived_post_media": [create_media_post(SECRET)]},
            "media/stories": {"ig_stories": create_media_post(SECRET)["media"]},
            "threads/threads_and_replies": {"text_post_app_text_posts": [create_media_post("#t")]},
        }.items()
    },
    f"your_instagram_activity/messages/inbox/{SECRET}_1/message_1.json": META_THREAD,
}
FACEBOOK_PHOTO = {"data": [{"media": {"title": "Album", "description": "Rye #bread"}}]}
FACEBOOK_FILES = {
    "personal_information/profile_information/profile_information.json": format_meta_json(
        {"profile_v2": {"name": {"full_name": "Mira K"}, "username": "mira", "bio": SECRET}}
    ),
    "your_facebook_activity/posts/your_posts__check_ins__photos_and_videos_1.json": (
        format_meta_json(
            [
                {"timestamp": TIMESTAMP, "data": [{"post": "With @[12:2048:Bo Lind] #München"}]},
                {"timestamp": TIMESTAMP, "attachments": [FACEBOOK_PHOTO], "title": "New photo"},
            ]
        )
    ),
    "your_facebook_activity/groups/group_posts_and_comments.json": format_meta_json(
        [{"timestamp": TIMESTAMP, "data": [{"post": SECRET}]}]
    ),
    "your_facebook_activity/messages/inbox/bo_1/message_1.json": META_THREAD,
}
LINKEDIN_FILES = {
    "Shares.csv": SHARES
    + f"2024-05-02 10:00:00,https://www.linkedin.com/feed/update/urn%3Ali%3AgroupPost%3A7-2,{SECRET},,,MEMBER_NETWORK\n"
    + f"2024-05-03 10:00:00,,{SECRET},,,CONNECTIONS\n",
    "Profile.csv": f"First Name,Last Name,Address\nMira,K,{SECRET}\n",
    "messages.csv": MESSAGES,
    "Comments.csv": "Date,Link,Message\n2024-05-02 09:00:00,"
    f"https://www.linkedin.com/feed/update/urn:li:activity:9,{SECRET}\n",
    "Notes.csv": f"Date,Text\n2024-05-02,{SECRET}\n",
    "Connections.csv": f"Notes:\n\nFirst Name,Connected On\n{SECRET},02 May 2024\n",
}
TIKTOK_DOCUMENT = {
    "Direct Message": {"ChatHistory": {"Bo": [{"Date": "2024-05-01", "Content": SECRET}]}},
    "Post": {
        "Posts": {"VideoList": [create_tiktok_post("#a#b"), create_tiktok_post(SECRET, "Friends")]},
        "Recently Deleted Posts": {"PostList": [create_tiktok_post(SECRET)]},
    },
    "Profile": {"Profile Info": {"ProfileMap": {"userName": "mira", "bio": SECRET}}},
    "Your Activity": {"Watch History": {"VideoList": [create_tiktok_post(SECRET)]}},
}
LEGACY_X_OWNER = {"data/js/user_details.js": 'var user_details =  {"screen_name": "mira"}'}

# The files of each download, its owner, and the tags of each of its public posts.
DOWNLOADS = {
    "instagram": (INSTAGRAM_FILES, "mira", [["München", "brot", "☕"], ["rye"], ["t"]]),
    "instagram 2018": (
        {
            "media.json": json.dumps(
                {
                    "photos": [{"caption": "Two #a", "taken_at": "2018-05-01T10:00:00"}] * 2,
                    "direct": [{"caption": SECRET, "taken_at": "2018-05-01T10:00:00"}],
                }
            ),
            "profile.json": json.dumps({"username": "mira", "private_account": False}),
            "messages.json": json.dumps([{"text": SECRET, "user": "bo", "date": "2018-05-01"}]),
        },
        "mira",
        [["a"]],
    ),
    "facebook": (FACEBOOK_FILES, "mira", [["München"], ["bread"]]),
    "linkedin": (LINKEDIN_FILES, "Mira K", [["hiring"]]),
    "tiktok": ({"user_data_tiktok.json": json.dumps(TIKTOK_DOCUMENT)}, "mira", [["a", "b"]]),
    "mastodon": (MASTODON_FILES, "ana@town.example", [["Café"], ["cafe"], []]),
    "x": (
        create_archive_files(
            {
                "tweets.js": [create_tweet("1", "#a")],
                "community-tweet.js": [create_tweet("2", "#b")],
            }
        ),
        "Ana",
        [["b"], ["a"]],
    ),
    "x monthly": (
        {"data/js/tweets/2015_01.js": format_grailbird("Up #garden"), "tweets.csv": LEGACY_TWEETS},
        "mira",
        [["garden"]],
    ),
    "x csv": ({"tweets.csv": LEGACY_TWEETS, **LEGACY_X_OWNER}, "mira", [["garden"]]),
}
