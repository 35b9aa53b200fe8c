"""The HTTP client of all platforms: bounded retries, size limits and token redaction."""

import json
import logging
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

import httpx
import tenacity

from tagcast.errors import is_transient
from tagcast.ingestion.crawlers.errors import ConnectionFailedError, CrawlError, HttpStatusError
from tagcast.ingestion.crawlers.settings import CrawlSettings, Source

MAX_ATTEMPTS = 5
BACKOFF = tenacity.wait_random_exponential(min=1, max=30)
MAX_RESPONSE_BYTES = 16 << 20  # A full page is under 1 MB.
# As spelled by X, Mastodon and Bluesky.
RATE_LIMIT_RESET_HEADERS = ("x-rate-limit-reset", "x-ratelimit-reset", "ratelimit-reset")
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

logger = logging.getLogger(__name__)

T = TypeVar("T")


class ApiClient:
    """Sends requests to one source's `base_url`, and follows no redirect or link.

    Attributes:
        token: The source's bearer token or, with `Source.login`, its password. May be empty.
        bearer_token: What the Authorization header carries. With `Source.login` it is empty
            until the platform has created a session.
    """

    def __init__(self, source: Source, settings: CrawlSettings, token: str | None) -> None:
        self.token = (token or "").strip().removeprefix("Bearer ")
        self.bearer_token = "" if source.login else self.token
        self._source = source
        self._timeout_seconds = settings.timeout_seconds
        self._remaining_wait_seconds = settings.max_wait_seconds
        url = httpx.URL(source.server_url)
        # httpx would quote an illegal header value in its error message.
        if not re.fullmatch(r"[!-~]*", self.token):
            raise CrawlError("the token contains a space or an invalid character; copy it again")
        if self.token and url.scheme == "http" and url.host not in LOOPBACK_HOSTS:
            raise CrawlError(f"a token is never sent unencrypted; base_url {url} must use https")
        self._http = httpx.Client(
            base_url=url,
            headers={"User-Agent": "tagcast", "Accept": "application/json"},
            timeout=settings.timeout_seconds,
            # A proxy from the environment cannot reach this host's loopback interface.
            trust_env=url.host not in LOOPBACK_HOSTS,
        )

    def close(self) -> None:
        self._http.close()

    def get_json(self, path: str, params: Mapping[str, Any], expected_type: type[T]) -> T:
        """GET `path` with retries, and return its body, a JSON `list` or `dict`."""
        return self.call_with_retries(lambda: self.send_request(path, params, expected_type))[0]

    def call_with_retries(self, function: Callable[[], T]) -> T:
        """Call `function`, retrying transient errors within `crawl.max_wait_seconds`."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_transient),
            wait=_get_retry_delay,
            stop=lambda state: (
                state.attempt_number >= MAX_ATTEMPTS
                or state.upcoming_sleep > self._remaining_wait_seconds
            ),
            sleep=self._sleep,
            reraise=True,
        )
        return retrying(function)

    def send_request(
        self,
        path: str,
        params: Mapping[str, Any],
        expected_type: type[T],
        *,
        json_body: Mapping[str, Any] | None = None,
        is_anonymous: bool = False,
    ) -> tuple[T, httpx.Response]:
        """Send one request, without retries, and return its decoded body and the response.

        Args:
            path: Relative to `base_url`.
            params: The query. Parameters whose value is None are omitted.
            expected_type: `list` or `dict`. Any other body raises a transient `CrawlError`.
            json_body: If given, the request is a POST with this body; otherwise a GET.
            is_anonymous: Omit the Authorization header.
        """
        server_url = self._source.server_url
        is_authorized = self.bearer_token and not is_anonymous
        deadline = time.monotonic() + self._timeout_seconds
        try:
            with self._http.stream(
                "GET" if json_body is None else "POST",
                path,
                params={name: value for name, value in params.items() if value is not None},
                json=json_body,
                headers={"Authorization": f"Bearer {self.bearer_token}"} if is_authorized else {},
            ) as response:
                body = _read_json(response, deadline)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            cause = self.sanitize_text(error)
            message = f"cannot reach {server_url} ({cause}); check base_url and the network"
            raise ConnectionFailedError(message, transient=True) from None
        except httpx.HTTPError as error:
            cause = self.sanitize_text(error)
            message = f"{server_url} sent an incomplete response ({cause}); try again later"
            raise CrawlError(message, transient=True) from None
        if not response.is_success:
            raise self._create_status_error(response, body)
        if not isinstance(body, expected_type):
            raise self.create_invalid_response_error()
        return body, response

    def create_invalid_response_error(self) -> CrawlError:
        """Return the error for a 2xx response that is not the platform's, such as a proxy's."""
        source = self._source
        message = f"{source.server_url} sent no valid {source.platform} response; check base_url"
        return CrawlError(message, transient=True)

    def sanitize_text(self, value: object) -> str:
        """Return server-supplied text for a log: no tokens, printable, 300 characters at most."""
        text = str(value)
        for token in filter(None, (self.token, self.bearer_token)):
            text = text.replace(token, "[token]")
        return "".join(character if character.isprintable() else " " for character in text[:300])

    def _create_status_error(self, response: httpx.Response, body: Any) -> HttpStatusError:
        status = response.status_code
        delay = _parse_retry_after(response.headers) if status == 429 else None
        message, advice = f"{self._source.server_url} answered {status}", ""
        if not isinstance(body, dict):
            message += " with a page that is not JSON"
            advice = "a proxy or firewall may be blocking the request, or base_url is wrong"
        elif details := [body[k] for k in ("title", "detail", "error", "message") if k in body]:
            message += f" ({self.sanitize_text(': '.join(map(str, details)))})"
        if status == 401 or (status == 403 and not advice):
            variable = self._source.token_variable or "the variable that token_env names"
            advice = f"put a valid token with read access in {variable}"
            if "login" in self._source.spec.source_keys:
                advice = f"set login to a handle, and put its app password in {variable}"
        elif status == 429:
            duration = f"for {delay:.0f} s more" if delay else "for now"
            advice = f"rate-limited {duration}: crawl again later, or raise crawl.max_wait_seconds"
        elif status in (400, 404, 410) and not advice:
            advice = "it may be misspelt or unavailable, so correct it or remove it in params.yaml"
        elif status >= 500:
            advice = "try again later"
        elif 300 <= status < 400:
            advice = "redirects are not followed, so set base_url to the server's own URL"
        return HttpStatusError(f"{message}; {advice}" if advice else message, status, body, delay)

    def _sleep(self, seconds: float) -> None:
        if seconds >= 5:
            logger.warning("Waiting %.0f s before retrying %s", seconds, self._source.server_url)
        self._remaining_wait_seconds -= seconds
        time.sleep(seconds)


def _read_json(response: httpx.Response, deadline: float) -> Any:
    """Return the decoded body, or None if it is not JSON. `deadline` is in monotonic seconds."""
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > MAX_RESPONSE_BYTES:
            raise CrawlError(f"a response exceeds {MAX_RESPONSE_BYTES >> 20} MB; check base_url")
        # httpx applies its timeout to each read, so a slow body would never time out.
        if time.monotonic() > deadline:
            raise httpx.ReadTimeout("timed out")
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _get_retry_delay(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    if isinstance(error, HttpStatusError) and error.retry_after_seconds is not None:
        return error.retry_after_seconds
    return BACKOFF(state)


def _parse_retry_after(headers: httpx.Headers) -> float | None:
    """Return the seconds until the rate limit resets; None if unknown or already past."""
    delays = [0.0]
    with suppress(KeyError, ValueError):
        delays.append(float(headers["retry-after"]))
    for value in filter(None, map(headers.get, RATE_LIMIT_RESET_HEADERS)):
        with suppress(ValueError):
            is_unix_time = value.isdigit()
            reset_time = float(value) if is_unix_time else datetime.fromisoformat(value).timestamp()
            delays.append(reset_time - time.time())
    return max(delays) + 1 if max(delays) > 0 else None
