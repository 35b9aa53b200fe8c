"""Shared inputs and browser steps of the dashboard's tests."""

import io
import json
import zipfile

from playwright.sync_api import expect

from tests.serving.servers import TOKEN

INJECTED_HTML = '<a href="/injected">x</a><img src=/injected>'
PHONE_VIEWPORT = {"width": 360, "height": 740}
PRIVATE_TEXT = "zq4711xv"


def open_page(page, client, path):
    page.goto(client.url + path)
    expect(page.locator(".chart:not(:has(.main-svg))")).to_have_count(0)


def sign_in(page, client, path):
    page.goto(f"{client.url}/sign-in?back={path}")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def get_card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title, exact=True))


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]


def create_x_archive(posts, handle):
    """Return an uncompressed X archive with `posts` by `handle`, and one direct message."""
    tweets = [
        {
            "tweet": {
                "id_str": str(10**17 + index),
                "full_text": post["text"],
                "created_at": post["created_at"].strftime("%a %b %d %H:%M:%S +0000 %Y"),
            }
        }
        for index, post in enumerate(posts.to_dicts())
    ]
    message = {"messageCreate": {"text": PRIVATE_TEXT, "senderId": "7", "recipientId": "8"}}
    members = {
        "tweets": tweets,
        "account": [{"account": {"username": handle, "accountId": "7"}}],
        "direct-messages": [{"dmConversation": {"conversationId": "7-8", "messages": [message]}}],
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, records in members.items():
            variable = f"window.YTD.{name.replace('-', '_')}.part0"
            archive.writestr(f"data/{name}.js", f"{variable} = {json.dumps(records)}")
    return buffer.getvalue()
