"""`tagcast serve`, as an operator starts and stops it."""

import re
import signal
import subprocess
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from tagcast.cli import build_app
from tagcast.errors import TagcastError
from tagcast.serving.launcher import create_listener
from tests.serving.servers import Client, create_post, wait_until
from tests.workspaces import TAGCAST, run_cli

# Enough new connections to reach both workers.
REQUEST_COUNT = 20


@contextmanager
def run_serve_command(directory, *options):
    """Yield the sign-in link and the remaining lines of standard error."""
    command = [TAGCAST, "serve", "--port=0", *options]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Sign in:"))
            yield re.search(r"http://127\.0\.0\.1:\d+/\S+", line)[0], process.stderr
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode in (0, 128 + signal.SIGINT)


@pytest.fixture(autouse=True)
def clear_token_variable(monkeypatch):
    monkeypatch.delenv("TAGCAST_TOKEN", raising=False)


@pytest.mark.integration
def test_server_starts_in_an_empty_directory_and_its_link_signs_in(tmp_path):
    with run_serve_command(tmp_path) as (link, _), Client(link.split("/sign-in")[0]) as browser:
        assert browser.get("/readyz").status_code == 503
        assert (tmp_path / "state" / "token").read_text() not in link
        page = browser.get(link, follow_redirects=True)
        assert (page.status_code, "Sign out" in page.text) == (200, True)


def test_two_workers_share_posts_metrics_limits_and_revocations(workspace_copy):
    limited_token = run_cli(workspace_copy, "tokens", "create", "a", "--rate-limit=1")["token"]
    write_token = run_cli(workspace_copy, "tokens", "create", "b", "--scope=write")["token"]
    options = "--workers=2", "--model=recent"
    with (
        run_serve_command(workspace_copy.root, *options) as (link, log_lines),
        Client(link.split("/sign-in")[0]) as client,
    ):
        startup_lines = (line for line in log_lines if "Serving release 1" in line)
        assert next(startup_lines) and next(startup_lines)
        client.headers["Connection"] = "close"

        def get_statuses(**headers):
            headers["X-Forwarded-For"] = "192.0.2.1"
            url = "/api/v2/search?q=a"
            return [client.get(url, headers=headers).status_code for _ in range(REQUEST_COUNT)]

        write_headers = {"Authorization": f"Bearer {write_token}"}
        post = create_post("otters #OtterWatch")
        client.post("/v1/posts", json=post, headers=write_headers).raise_for_status()
        results = []

        def is_observed_by_all_workers():
            results.extend(client.get_tags(prefix="otterw") for _ in range(REQUEST_COUNT))
            return results[-REQUEST_COUNT:] == [["OtterWatch"]] * REQUEST_COUNT

        wait_until(is_observed_by_all_workers)
        expected_sample = f'route="/v1/suggest",status="200"}} {len(results)}.0'
        wait_until(lambda: expected_sample in client.get("/metrics").text)

        assert get_statuses(Authorization=f"Bearer {limited_token}").count(200) == 1

        assert set(get_statuses(**write_headers)) == {200}
        run_cli(workspace_copy, "tokens", "revoke", "b")
        wait_until(lambda: set(get_statuses(**write_headers)) == {401})

        cookie = client.get(link).headers["set-cookie"].partition(";")[0]
        assert set(get_statuses(Cookie=cookie)) == {200}
        client.post("/sign-out")
        assert set(get_statuses(Cookie=cookie)) == {401}


def test_port_in_use_is_a_clear_error_and_creates_no_workspace(tmp_path):
    with create_listener("127.0.0.1", 0) as listener:
        command = ["serve", f"--port={listener.getsockname()[1]}", f"--workspace={tmp_path}"]
        with pytest.raises(TagcastError, match="choose another --port"):
            CliRunner().invoke(build_app(), command, catch_exceptions=False)
    assert list(tmp_path.iterdir()) == []
