import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


@dataclass
class Request:
    target: str
    path: str
    query_lists: dict
    headers: dict
    body: object = None

    @property
    def query(self):
        return {name: values[0] for name, values in self.query_lists.items()}


@dataclass
class Response:
    """A `str` body is sent as HTML, any other as JSON. `status=None` drops the connection."""

    body: object
    status: int | None = 200
    headers: dict = field(default_factory=dict)


def format_time(time):
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class MockServer:
    platform = None
    # The maximum number of posts per page, whatever the client requests.
    page_size = 100

    def __init__(self):
        self.requests = []
        self.posts = {}
        # Suspended or deactivated users, whose posts are hidden but not deleted.
        self.inactive_users = set()
        # Called with each request. A Response that it returns replaces the server's own.
        self.intercept = lambda request: None
        self._clock = datetime.now(UTC).replace(microsecond=0) - timedelta(days=2)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler)
        self._http.mock = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def create_source(self, **settings):
        """Return this server's entry for `sources:` in params.yaml."""
        return {"name": self.platform, "platform": self.platform, "base_url": self.url, **settings}

    def inject_response(self, status, body=None, headers=None, *, times=1, after=0, path=""):
        """Replace `times` responses to requests that contain `path`, skipping the first `after`."""
        request_count = 0

        def intercept(request):
            nonlocal request_count
            if path in request.path:
                request_count += 1
                if after < request_count <= after + times:
                    return Response({} if body is None else body, status, headers or {})
            return None

        self.intercept = intercept

    def clear_interception(self):
        self.intercept = lambda request: None

    def get_requests(self, path):
        return [request for request in self.requests if path in request.path]

    def delete_post(self, post_id):
        del self.posts[post_id]

    def advance_clock(self):
        self._clock += timedelta(seconds=1)
        return self._clock

    def handle_request(self, request):
        raise NotImplementedError


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        mock, url = self.server.mock, urlsplit(self.path)
        request = Request(self.path, unquote(url.path), parse_qs(url.query), dict(self.headers))
        if length := int(self.headers.get("Content-Length", 0)):
            request.body = json.loads(self.rfile.read(length))
        mock.requests.append(request)
        response = mock.intercept(request) or mock.handle_request(request)
        if response.status is None:
            self.close_connection = True
            return
        is_html = isinstance(response.body, str)
        content = (response.body if is_html else json.dumps(response.body)).encode()
        content_type = "text/html" if is_html else "application/json"
        headers = {"Content-Type": content_type, "Content-Length": len(content), **response.headers}
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def handle(self):
        with suppress(ConnectionError):  # Tests kill their clients.
            super().handle()

    def log_message(self, *_):
        pass
