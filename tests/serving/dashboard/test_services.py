"""The services for uploads and crawl sources."""

import os
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tagcast.errors import ConflictError, NotFoundError, TagcastError
from tagcast.services import uploads
from tagcast.services.sources import add_source, remove_source
from tagcast.workspace.paths import Workspace

SOURCE_FIELDS = {"name": "team", "platform": "bluesky", "accounts": ["ana.example"]}


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def store_upload(workspace, file_name="posts.csv"):
    with uploads.create_upload(workspace, file_name, 4) as (upload_id, file):
        file.write(b"text")
    return upload_id


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(max_size=300) | st.text("./\\ a\0", max_size=8))
def test_any_file_name_stays_in_private_upload_directory(workspace, file_name):
    upload_id = store_upload(workspace, file_name)
    with uploads.open_upload(workspace, upload_id) as file:
        assert file.parent == workspace.state_directory / "uploads" / upload_id
        assert (file.read_bytes(), file.parent.stat().st_mode & 0o077) == (b"text", 0)
    uploads.delete_upload(workspace, upload_id)


def test_interrupted_upload_is_deleted(workspace):
    with pytest.raises(ConnectionError), uploads.create_upload(workspace, "a.csv", 4) as (_, file):
        file.write(b"te")
        raise ConnectionError
    assert list((workspace.state_directory / "uploads").iterdir()) == []


def test_only_idle_uploads_expire(workspace):
    idle_id, in_use_id, recent_id = (store_upload(workspace) for _ in range(3))
    expired_time = time.time() - uploads.MAX_IDLE_SECONDS - 1
    with uploads.open_upload(workspace, in_use_id):
        for upload_id in (idle_id, in_use_id):
            directory = uploads.list_uploads(workspace)[upload_id].parent
            os.utime(directory, (expired_time, expired_time))
        uploads.delete_idle_uploads(workspace)
    assert set(uploads.list_uploads(workspace)) == {in_use_id, recent_id}


def test_invalid_upload_id_deletes_nothing(workspace):
    upload_id = store_upload(workspace)
    for invalid_id in ("", ".", ".."):
        uploads.delete_upload(workspace, invalid_id)
    assert list(uploads.list_uploads(workspace)) == [upload_id]


@pytest.mark.parametrize(
    "section",
    [
        "",
        "sources:\n",
        "sources: []\n",
        "sources: [{name: a, platform: x, accounts: [b]}]\n",
        "sources:\n- name: a  # ours\n  platform: x\n  accounts:\n  - b\n",
        "sources:\n  - {name: a, platform: x, accounts: [b]}\n",
    ],
)
def test_editing_sources_preserves_other_lines(workspace, section):
    params_file = workspace.root / "params.yaml"
    prefix, suffix = "# Top\nperiod_days:   3\n", "\n# About amen\namen:\n    epochs: null\n"
    params_file.write_text(prefix + section + suffix)
    original_sources = workspace.read_params().sources

    source = add_source(workspace, SOURCE_FIELDS)
    assert workspace.read_params().sources == (*original_sources, source)
    remove_source(workspace, "team")

    assert workspace.read_params().sources == original_sources
    text = params_file.read_text()
    assert text.startswith(prefix) and suffix in text
    assert ("# ours" in text) == ("# ours" in section)


def test_rejected_source_change_leaves_params_unchanged(workspace):
    params_file = workspace.root / "params.yaml"
    params_file.write_text("period_days: 3\n")
    add_source(workspace, SOURCE_FIELDS)
    expected_text = params_file.read_text()

    with pytest.raises(ConflictError, match="team"):
        add_source(workspace, SOURCE_FIELDS)
    with pytest.raises(TagcastError, match="accounts"):
        add_source(workspace, SOURCE_FIELDS | {"name": "other", "accounts": []})
    with pytest.raises(NotFoundError, match="other"):
        remove_source(workspace, "other")
    assert params_file.read_text() == expected_text
