"""The dashboard in Chromium."""

import csv
import io
import re
from datetime import date, timedelta

import openpyxl
import polars as pl
import pytest
from playwright.sync_api import expect

from tagcast.services.batches import accept_batch
from tagcast.serving.dashboard.charts import create_chart, create_series
from tagcast.serving.dashboard.rendering import PAGE_TITLES
from tagcast.storage.batches import list_batches
from tests.serving.dashboard.helpers import (
    INJECTED_HTML,
    PHONE_VIEWPORT,
    PRIVATE_TEXT,
    create_x_archive,
    get_card,
    has_horizontal_overflow,
    open_page,
    sign_in,
)
from tests.serving.servers import AUTHOR, DRAFT, wait_until
from tests.storage.helpers import find_files_containing
from tests.workspaces import TINY_DATASET, TINY_PARAMS, set_params


def select_file(page, selector, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator(selector).set_input_files(file)


def download_tagged_sheet(page, name, content):
    with page.expect_download() as download:
        select_file(page, "[name=sheet]", name, content)
    return download.value.suggested_filename, download.value.path().read_bytes()


def get_background_color(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


@pytest.mark.parametrize("path", PAGE_TITLES)
def test_page_fits_phone_width_and_escapes_html(page, shared_client, path):
    page.set_viewport_size(PHONE_VIEWPORT)
    open_page(page, shared_client, path)
    expect(page.get_by_role("heading", level=1)).to_have_text(PAGE_TITLES[path])
    assert not has_horizontal_overflow(page)
    assert page.locator("[src*=injected], [*|href*=injected]").count() == 0


def test_overview_shows_health_and_live_chart(page, shared_client):
    open_page(page, shared_client, "/")
    banner = page.locator(".banner")
    expect(banner).to_contain_text(re.compile(r"Needs attention\s+Batch \d+ is"))
    expect(banner.get_by_role("link", name="Review the batch")).to_be_visible()
    expect(page.locator(".tiles")).to_contain_text("Release 2")
    for label in ("Champion", "Previous release", "Baseline", "Release 2"):
        expect(get_card(page, "Live Hits@5").locator(".chart")).to_contain_text(label)


def test_chart_draws_marker_for_isolated_point(page, shared_client):
    values = [0.5] * 20 + [None, 0.9, None]
    times = [date(2024, 1, 1) + timedelta(days) for days in range(len(values))]
    open_page(page, shared_client, "/")
    page.evaluate(
        """async (chart) => {
            document.querySelector(".chart").dataset.chart = JSON.stringify(chart);
            await (await import("/static/charts.js")).drawCharts();
        }""",
        create_chart("lines", [create_series("Champion", 1, times, values)]),
    )
    widths = page.locator(".scatterlayer .point").evaluate_all(
        "(points) => points.map((point) => point.getBBox().width)"
    )
    assert [width > 0 for width in widths] == [False] * 20 + [True]


def test_theme_switch_persists_across_pages(page, shared_client):
    open_page(page, shared_client, "/releases")
    light_color = get_background_color(page)
    page.get_by_label("Switch between light and dark").click()
    open_page(page, shared_client, "/import")
    assert get_background_color(page) != light_color
    page.get_by_label("Switch between light and dark").click()
    assert get_background_color(page) == light_color


def test_data_page_shows_user_input_as_text(page, shared_client):
    open_page(page, shared_client, "/data")
    expect(get_card(page, "Held batches")).to_contain_text(INJECTED_HTML)
    expect(get_card(page, "Volume").locator(".legend")).to_contain_text(INJECTED_HTML[:30])
    expect(get_card(page, "Quarantine").get_by_role("cell", name=INJECTED_HTML)).to_have_count(2)
    expect(get_card(page, "Quarantine")).to_contain_text("in the future")
    expect(get_card(page, "Rising tags")).to_contain_text(re.compile(r"#\w+Talk New"))
    # One new account added this tag to copies of other authors' posts.
    expect(get_card(page, "Rising tags")).not_to_contain_text("#Otters")
    get_card(page, "Held batches").get_by_role("link", name="Report").click()
    expect(page.locator("body")).to_contain_text(re.compile("hashtag", re.IGNORECASE))
    assert page.locator("[src*=injected], [href*=injected]").count() == 0


def test_models_page_inspects_memory_and_filters_patterns(page, shared_client):
    open_page(page, shared_client, "/models")
    expect(get_card(page, "The champion's models").get_by_role("listitem")).to_have_count(4)
    memory = page.locator("#author-memory")
    page.get_by_label("Author").fill("nobody")
    expect(memory).to_contain_text("No memory of this author")
    page.get_by_label("Author").fill(INJECTED_HTML)
    expect(memory.locator(".tag").first).to_contain_text("#")

    page.get_by_label("Find a tag").fill("#cleanwater")
    page.get_by_label("Size").select_option("Two tags or more")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("find="))
    rows = get_card(page, "PM-HRec's patterns").locator("tbody tr").all_inner_texts()
    assert rows
    assert all("#CleanWater" in row and row.count("#") > 1 for row in rows)


def test_editor_sends_settings_and_remembers_author(page, shared_client):
    open_page(page, shared_client, "/try")
    author_field = page.get_by_label("Author", exact=True)
    author_field.fill("demo_wat")
    expect(page.locator("#author-status")).to_contain_text("not personal")
    expect(page.locator(f"#authors [value={AUTHOR}]")).to_have_count(1)
    page.reload()
    expect(author_field).to_have_value("demo_wat")

    author_field.fill(AUTHOR)
    expect(page.locator("#author-status")).to_be_empty()
    with page.expect_request(lambda request: "2024-03-05" in (request.post_data or "")) as sent:
        page.get_by_label("Posting date").fill("2024-03-05")
    assert sent.value.post_data_json["user"] == AUTHOR
    page.get_by_label("Draft", exact=True).fill(DRAFT)
    page.get_by_role("option", name="#CleanWater").click()
    expect(page.get_by_label("Draft", exact=True)).to_have_value(
        re.compile(f"^{DRAFT} #CleanWater ?$")
    )


def test_sheet_uses_selected_author(page, shared_client):
    open_page(page, shared_client, "/try")
    page.get_by_label("Author", exact=True).fill(INJECTED_HTML)
    name, content = download_tagged_sheet(page, "plan.csv", b"Text;Notes\ngood morning;keep\n")
    (row,) = csv.DictReader(content.decode("utf-8-sig").splitlines(), delimiter=";")
    assert (name, row["Notes"]) == ("plan-tagged.csv", "keep")
    assert row["tags"].startswith("#Otters")


def test_rollback_and_pause_buttons(page, client, workspace, monkeypatch):
    monkeypatch.setenv("TAGCAST_MLFLOW_URL", f"{client.url}/mlflow")
    monkeypatch.setenv("TAGCAST_AIRFLOW_URL", f"{client.url}/airflow")
    decision_log = workspace.get_decision_log()
    sign_in(page, client, "/releases")
    expect(page.get_by_role("row", name="No regression")).to_contain_text(re.compile(r"%[^%]+%"))
    run_link = page.get_by_role("link", name="Its MLflow run").first
    expect(run_link).to_have_attribute("href", re.compile(decision_log.get_champion().run_id))
    expect(page.get_by_role("link", name="Airflow")).to_be_visible()

    page.get_by_role("button", name="Roll back").click()
    page.get_by_label("Reason").fill(INJECTED_HTML)
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("The champion has changed.")
    assert decision_log.get_latest().reason == INJECTED_HTML
    wait_until(lambda: client.suggest()["release"] == 1)

    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert decision_log.get_latest().paused


def test_drop_on_stale_page_keeps_accepted_posts(page, client, workspace):
    store = workspace.get_store()
    sign_in(page, client, "/data")
    accept_batch(workspace, list_batches(store, "held")[0].id)
    post_count = store.get_counts().posts

    page.get_by_role("button", name="Drop").click()
    with page.expect_response(re.compile("/drop$")) as response:
        page.get_by_role("dialog").get_by_role("button", name="Drop").click()

    assert response.value.status == 409
    expect(page.get_by_role("alert")).to_contain_text("accepted")
    assert store.get_counts().posts == post_count


def test_rule_form_keeps_input_after_error(page, client):
    sign_in(page, client, "/data")
    page.get_by_label("Tag", exact=True).fill("#CleanWater")
    page.get_by_role("combobox", name="Rule").select_option("Reserve to authors")
    page.get_by_label("Authors, with").fill("nobody")
    page.get_by_role("button", name="Add rule").click()
    expect(page.get_by_role("alert")).to_contain_text("nobody")
    expect(page.get_by_label("Tag", exact=True)).to_have_value("#CleanWater")
    expect(page.get_by_role("combobox", name="Rule")).to_have_value("reserve")

    page.get_by_label("Authors, with").fill("demo_water2")
    page.get_by_role("button", name="Add rule").click()
    expect(get_card(page, "Tag rules").get_by_role("row", name="#CleanWater")).to_be_visible()
    wait_until(lambda: "CleanWater" not in client.get_tags(prefix="clean"))
    page.get_by_role("button", name="Remove").click()
    wait_until(lambda: "CleanWater" in client.get_tags(prefix="clean"))


def test_empty_directory_to_suggestion_and_tagged_workbook(page, empty_client, empty_workspace):
    set_params(empty_workspace, **TINY_PARAMS)
    posts = TINY_DATASET.generate_posts(0, 1).filter(~pl.col("is_repost"))
    page.set_viewport_size(PHONE_VIEWPORT)
    sign_in(page, empty_client, "/")

    select_file(page, "#upload", "twitter.zip", create_x_archive(posts, "Ana"))
    expect(get_card(page, "The first posts")).to_contain_text(posts["text"][0][:20])
    assert not has_horizontal_overflow(page)
    page.get_by_role("button", name="Import and train").click()
    expect(page.locator("#job")).to_contain_text(re.compile(r"Step \d+ of"), timeout=600_000)
    page.reload()
    page.wait_for_url(re.compile("/try"), timeout=900_000)
    assert empty_workspace.get_store().get_counts().posts == len(posts)
    assert not find_files_containing(PRIVATE_TEXT, empty_workspace.root)

    expect(page.get_by_label("Author", exact=True)).to_have_value("ana")
    page.get_by_label("Draft", exact=True).fill(DRAFT)
    page.get_by_role("option", name="#CleanWater").click()
    page.get_by_role("button", name="Copy post").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == f"{DRAFT} #CleanWater"

    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["Text"])
    workbook.active.append([DRAFT])
    workbook.create_sheet("Budget")["A1"] = "=1+1"
    workbook.save(buffer)
    _, content = download_tagged_sheet(page, "plan.xlsx", buffer.getvalue())
    tagged_workbook = openpyxl.load_workbook(io.BytesIO(content))
    assert "#CleanWater" in tagged_workbook.active["B2"].value
    assert tagged_workbook["Budget"]["A1"].value == "=1+1"

    open_page(page, empty_client, "/models")
    expect(page.locator("#author-memory .tag").first).to_contain_text("#")


def test_preview_corrects_columns_author_timezone_and_encoding(page, empty_client, empty_workspace):
    table = "Когда,Что\n2024-01-05 12:00,Чистая вода #вода\n".encode("cp1251")
    sign_in(page, empty_client, "/import")
    select_file(page, "#upload", "posts.csv", table)
    expect(page.get_by_role("alert")).not_to_contain_text("--")

    page.get_by_label("Encoding").select_option("cp1251")
    page.get_by_role("button", name="Update preview").click()
    page.get_by_label("Text column").select_option("Что")
    page.get_by_label("Time column").select_option("Когда")
    page.get_by_label("Time zone").select_option("Europe/Berlin")
    page.get_by_label("Author, where").fill("ana")
    page.keyboard.press("Enter")
    expect(get_card(page, "The first posts")).to_contain_text("5 Jan 2024, 11:00 UTC")
    page.get_by_role("button", name="Import only").click()

    expect(page.locator("#job")).to_contain_text("1 post added")
    (post,) = empty_workspace.get_store().read_posts().to_dicts()
    assert (post["user"], post["created_at"].hour, post["tags"]) == ("ana", 11, ["вода"])


def test_api_docs_load_offline(page, shared_client):
    page.goto(f"{shared_client.url}/docs")
    expect(page.get_by_text("/v1/suggest/batch")).to_be_visible()
