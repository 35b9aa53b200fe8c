"""`<tagcast-suggestions>` in Chromium: the example of the docs, on a page of another origin."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect

from tagcast.storage.credentials import create_token
from tests.examples import CHECKOUT, list_code_blocks
from tests.serving.servers import AUTHOR, DRAFT, run_test_server
from tests.workspaces import copy_workspace

expect.set_options(timeout=60_000)


class PageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Security-Policy", self.server.content_security_policy)
        self.end_headers()
        self.wfile.write(self.server.html.encode())

    def do_POST(self):
        self.send_response(204)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def page_url(trained_workspace, tmp_path_factory):
    workspace = copy_workspace(trained_workspace, tmp_path_factory.mktemp("widget") / "workspace")
    secret = create_token(workspace.get_store(), "page", "suggest", AUTHOR)[1]
    html = dict(list_code_blocks((CHECKOUT / "docs/compose.md").read_text()))["html"]
    with ThreadingHTTPServer(("127.0.0.1", 0), PageHandler) as server:
        origin = f"http://localhost:{server.server_port}"
        # The policy is that of a public server, so the page's token is required.
        policy_fields = {"listen_address": "0.0.0.0", "allowed_origins": frozenset({origin})}
        with run_test_server(workspace, "fusion", **policy_fields) as client:
            html = html.replace("http://localhost:8000", client.url).replace("TOKEN", secret)
            server.html = f"<!doctype html>{html}"
            server.content_security_policy = (
                f"default-src 'none'; script-src {client.url}; connect-src {client.url}; "
                "require-trusted-types-for 'script'"
            )
            Thread(target=server.serve_forever, daemon=True).start()
            yield origin
            server.shutdown()


@pytest.fixture(scope="module")
def shared_page(browser):
    with browser.new_page() as page:
        page.set_default_timeout(60_000)
        yield page


@pytest.fixture
def page(shared_page, page_url):
    script_errors = []

    def record_error(error):
        script_errors.append(error.message)

    shared_page.on("pageerror", record_error)
    shared_page.goto(page_url)
    wait_for_response(shared_page)
    shared_page.get_by_label("Post").focus()
    yield shared_page
    shared_page.unroute_all(behavior="ignoreErrors")
    shared_page.remove_listener("pageerror", record_error)
    assert script_errors == []


@pytest.fixture
def editor(page):
    return page.get_by_label("Post")


def wait_for_response(page):
    expect(page.get_by_role("listbox", include_hidden=True)).to_have_attribute("aria-busy", "false")


def type_text(page, text):
    page.keyboard.type(text)
    wait_for_response(page)


def set_attribute(page, name, value):
    script = "(element, [name, value]) => element.setAttribute(name, value)"
    page.locator("tagcast-suggestions").evaluate(script, [name, value])
    wait_for_response(page)


def get_option_tags(page):
    return page.locator(".tagcast-tag").all_text_contents()


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("Save ", "", "Save #CleanWater |"),
        ("Save ", "rivers", "Save #CleanWater |rivers"),
        ("Save ", "water", "Save #CleanWater |water"),
        ("Save ", " rivers", "Save #CleanWater |rivers"),
        ("Save ", ", now", "Save #CleanWater|, now"),
        ("😀 (", ")", "😀 (#CleanWater|)"),
        ("", "\nnext line", "#CleanWater |\nnext line"),
    ],
)
def test_completion_replaces_only_the_prefix_and_is_one_undo_step(
    page, editor, before, after, expected
):
    editor.fill(after)
    page.keyboard.press("Control+Home")
    type_text(page, f"{before}#cleanw")
    page.keyboard.press("Enter")
    expect(editor).to_have_value(expected.replace("|", ""))

    page.keyboard.type("|")
    expect(editor).to_have_value(expected)
    page.keyboard.press("Control+z")
    page.keyboard.press("Control+z")
    expect(editor).to_have_value(f"{before}#cleanw{after}")


def test_typed_comma_replaces_the_added_space(page, editor):
    type_text(page, "Save #cleanw")
    page.keyboard.press("Enter")
    page.keyboard.type(", now , please")
    expect(editor).to_have_value("Save #CleanWater, now , please")


def test_double_click_appends_once_and_keeps_selected_text(page, editor):
    type_text(page, DRAFT)
    tag = get_option_tags(page)[0]
    page.keyboard.press("Control+a")
    page.get_by_role("option").first.dblclick(delay=120)
    wait_for_response(page)
    expect(editor).to_have_value(f"{DRAFT} {tag} ")
    expect(editor).to_be_focused()
    assert tag not in get_option_tags(page)
    page.keyboard.press("Control+z")
    expect(editor).to_have_value(DRAFT)


@pytest.mark.parametrize(
    ("prefix", "typed_meanwhile", "expected"),
    [
        ("cleanw", "", "Save #CleanWater |"),
        ("cleanw", "now", "Save #CleanWater now|"),
        ("cleanw", ", now", "Save #CleanWater, now|"),
        ("zqx", "", "Save #zqx\n|"),
        ("zqx", "now", "Save #zqx\nnow|"),
        ("1", "", "Save #1\n|"),
    ],
)
def test_enter_before_the_response_acts_as_after_it(
    page, editor, prefix, typed_meanwhile, expected
):
    held_routes = []
    page.route("**/v1/suggest", lambda route: held_routes.append(route))
    page.keyboard.type(f"Save #{prefix}")
    page.keyboard.press("Enter")
    page.keyboard.type(typed_meanwhile)
    assert "\n" not in editor.input_value()

    page.route("**/v1/suggest", lambda route: route.continue_())
    for route in held_routes:
        route.continue_()
    expect(editor).to_have_value(expected.replace("|", ""))
    page.keyboard.type("|")
    expect(editor).to_have_value(expected)


def test_enter_is_a_line_break_after_escape_a_caret_move_or_an_error(page, editor):
    type_text(page, "#clea")
    page.keyboard.press("Escape")
    type_text(page, "nw")
    page.keyboard.press("Enter")
    expect(editor).to_have_value("#cleanw\n")

    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(editor).to_have_value("#cleanw\n\n")

    set_attribute(page, "user", "demo_food1")
    expect(page.locator(".tagcast-status")).to_contain_text("the token is bound to the author")
    page.keyboard.type("#cleanw")
    page.keyboard.press("Enter")
    expect(editor).to_have_value("#cleanw\n#cleanw\n\n")


def test_tag_is_not_truncated_by_maxlength(page, editor):
    editor.evaluate("element => element.maxLength = 9")
    type_text(page, "#cleanw")
    page.keyboard.press("Enter")
    expect(page.locator(".tagcast-status")).to_have_text(
        "#CleanWater does not fit in 9 characters."
    )
    expect(editor).to_have_value("#cleanw")


def test_keyboard_selection_is_exposed_through_aria(page, editor):
    listbox = page.get_by_role("listbox", name="Suggested hashtags")
    expect(editor).to_have_attribute("aria-controls", listbox.get_attribute("id"))
    type_text(page, "#")
    tags = get_option_tags(page)
    for key in ("ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    selected_option = page.get_by_role("option", selected=True)
    expect(selected_option).to_contain_text(tags[1])
    expect(editor).to_have_attribute("aria-activedescendant", selected_option.get_attribute("id"))
    page.keyboard.press("Enter")
    wait_for_response(page)

    last_tag = get_option_tags(page)[-1]
    page.keyboard.press("Tab")
    expect(listbox).to_be_focused()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(editor).to_have_value(f"{tags[1]} {last_tag} ")
    expect(editor).to_be_focused()
    expect(page.get_by_role("status").last).to_have_text(f"Inserted {last_tag}")


def test_weak_suggestions_are_labelled(page):
    set_attribute(page, "details", "")
    with page.expect_response(lambda response: DRAFT in (response.request.post_data or "")) as info:
        page.get_by_label("Post").fill(DRAFT)
    wait_for_response(page)
    expected = [suggestion["score"] < 0.25 for suggestion in info.value.json()["suggestions"]]
    labels = page.get_by_role("option").all_text_contents()
    assert [bool(re.match(r"#\w+ weak ", label)) for label in labels] == expected
    assert set(expected) == {True, False}
    expect(page.locator(".tagcast-weak").first).to_have_css("border-top-style", "dashed")


def test_form_submits_the_tags_that_were_shown(page, editor):
    shown = set(get_option_tags(page))
    editor.fill("bread from the oven")
    wait_for_response(page)
    shown |= set(get_option_tags(page))
    with page.expect_request(lambda request: request.is_navigation_request()) as info:
        page.get_by_role("button", name="Publish").click(no_wait_after=True)
    submitted = json.loads(parse_qs(info.value.post_data)["shown"][0])
    assert sorted(f"#{tag}" for tag in submitted) == sorted(shown)
    assert len(shown) > 5
