"""The access policy: accepted hosts and origins, and the scope of each route. Light to import."""

import hmac
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from tagcast.errors import TagcastError
from tagcast.filesystem import write_atomically
from tagcast.storage.credentials import TokenScope
from tagcast.workspace.paths import Workspace

TOKEN_VARIABLE = "TAGCAST_TOKEN"
ALLOWED_HOSTS_VARIABLE = "TAGCAST_ALLOWED_HOSTS"
ALLOWED_ORIGINS_VARIABLE = "TAGCAST_ALLOWED_ORIGINS"
MIN_TOKEN_LENGTH = 16

API_PATH_PREFIXES = ("/v1/", "/api/")
WIDGET_PATH = "/widget.js"
PUBLIC_PATHS = frozenset({"/healthz", "/readyz", "/sign-in", "/sign-out", WIDGET_PATH})
# These take a draft, which must stay out of URLs and so out of proxies' logs.
READ_ONLY_POST_PATHS = frozenset(
    {"/v1/suggest", "/v1/suggest/batch", "/try/sheet", "/models/author"}
)

_SCOPE_BY_PATH: dict[str, TokenScope] = {
    "/v1/suggest": "suggest",
    "/v1/suggest/batch": "suggest",
    "/api/v2/search": "suggest",
    "/v1/posts": "write",
}
_PROXY_HEADERS = frozenset(
    {"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"}
)
_HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d{1,5})?")


class AccessDeniedError(TagcastError):
    """A request is refused with the HTTP `status` 401, 403 or 429, and the given `headers`."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


@dataclass(frozen=True)
class AccessPolicy:
    """The server's access settings.

    Attributes:
        admin_token: Has the `admin` scope and no rate limit, and signs dashboard sessions.
        listen_address: The address to which the server is bound.
        allowed_hosts: Further lower-case names that the `Host` header may have.
        allowed_origins: The origins, other than the server's own, whose pages may call the API.
    """

    admin_token: str
    listen_address: str = "127.0.0.1"
    allowed_hosts: frozenset[str] = frozenset()
    allowed_origins: frozenset[str] = frozenset()

    def check_host_and_origin(self, path: str, headers: Mapping[str, str]) -> None:
        """Raise `AccessDeniedError` if the `Host` or `Origin` header is not allowed for `path`."""
        host = headers.get("host", "")
        if not self._is_allowed_host(_parse_hostname(host)):
            raise AccessDeniedError(
                403, f"Host {host[:100]!r} is not allowed; list it in {ALLOWED_HOSTS_VARIABLE}"
            )
        if not is_cross_origin(headers) or path == WIDGET_PATH:
            return
        if not path.startswith(API_PATH_PREFIXES):
            raise AccessDeniedError(403, "a page of another origin may call the API's routes only")
        if (origin := headers["origin"]) not in self.allowed_origins:
            raise AccessDeniedError(
                403, f"Origin {origin[:100]!r} is not listed in {ALLOWED_ORIGINS_VARIABLE}"
            )

    def is_local_request(self, http_version: str, headers: Mapping[str, str]) -> bool:
        """Return whether a request reached a loopback server directly, not through a proxy."""
        # By default nginx rewrites `Host` and adds no forwarding header, but it uses HTTP/1.0.
        is_proxied = http_version == "1.0" or not _PROXY_HEADERS.isdisjoint(headers)
        hostname = _parse_hostname(headers.get("host", ""))
        return _is_loopback(self.listen_address) and _is_loopback(hostname) and not is_proxied

    def is_admin_token(self, secret: str) -> bool:
        """Compare `secret` with `admin_token` in constant time."""
        return hmac.compare_digest(
            secret.strip().encode(errors="replace"), self.admin_token.encode()
        )

    def _is_allowed_host(self, hostname: str) -> bool:
        """DNS rebinding can point a name at this machine, but it cannot forge an IP address."""
        if _is_loopback(hostname) or hostname in self.allowed_hosts:
            return True
        if hostname == self.listen_address.lower():
            return True
        return not _is_loopback(self.listen_address) and _parse_ip_address(hostname) is not None


def get_required_scope(path: str) -> TokenScope:
    """Return the scope that a token needs for `path`. Every unlisted path needs `admin`."""
    return _SCOPE_BY_PATH.get(path, "admin")


def is_read_request(method: str, path: str) -> bool:
    """Return whether a request changes nothing."""
    return method in ("GET", "HEAD") or (method == "POST" and path in READ_ONLY_POST_PATHS)


def is_cross_origin(headers: Mapping[str, str]) -> bool:
    """Return whether the request has an `Origin` header that names another host than `Host`."""
    origin, host = headers.get("origin", "").lower(), headers.get("host", "").lower()
    return origin not in ("", f"http://{host}", f"https://{host}")


def create_access_policy(workspace: Workspace, listen_address: str) -> AccessPolicy:
    """Read the policy from the environment and the workspace's token file."""
    hosts = map(_parse_hostname, _read_list_variable(ALLOWED_HOSTS_VARIABLE))
    origins = map(_normalize_origin, _read_list_variable(ALLOWED_ORIGINS_VARIABLE))
    return AccessPolicy(
        get_admin_token(workspace),
        listen_address,
        frozenset(filter(None, hosts)),
        frozenset(origins),
    )


def get_token_file(workspace: Workspace) -> Path:
    """Return the file that holds the admin token when TAGCAST_TOKEN is not set."""
    return workspace.state_directory / "token"


def get_admin_token(workspace: Workspace) -> str:
    """Return TAGCAST_TOKEN, or else the workspace's token, which is generated at the first call."""
    token, source = os.environ.get(TOKEN_VARIABLE, "").strip(), TOKEN_VARIABLE
    if not token:
        token_file = get_token_file(workspace)
        with workspace.lock("token"):
            if not token_file.exists() or not token_file.stat().st_size:
                write_atomically(token_file, secrets.token_urlsafe(32), private=True)
        token, source = token_file.read_text("utf-8", errors="replace").strip(), str(token_file)
    if len(token) < MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
        raise TagcastError(f"{source} must hold at least {MIN_TOKEN_LENGTH} ASCII characters")
    return token


def _read_list_variable(name: str) -> list[str]:
    return os.environ.get(name, "").replace(",", " ").split()


def _normalize_origin(origin: str) -> str:
    """Return `origin` as browsers send it: in lower case, without a default port or a slash."""
    scheme, _, host = origin.lower().removesuffix("/").partition("://")
    if not (scheme and _parse_hostname(host)):
        raise TagcastError(
            f"{ALLOWED_ORIGINS_VARIABLE} must list origins such as https://app.example, in ASCII "
            f"and without a path or a wildcard, not {origin!r}"
        )
    default_port = {"http": ":80", "https": ":443"}.get(scheme, "")
    return f"{scheme}://{host.removesuffix(default_port)}"


@lru_cache(maxsize=64)
def _is_loopback(hostname: str) -> bool:
    address = _parse_ip_address(hostname)
    return address.is_loopback if address else hostname == "localhost"


def _parse_ip_address(hostname: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(hostname)
    except ValueError:
        return None


@lru_cache(maxsize=64)
def _parse_hostname(host: str) -> str:
    """Return a `Host` header in lower case and without its port, or "" if it is malformed."""
    match = _HOST_PATTERN.fullmatch(host.lower())
    return (match[1] or match[2]) if match else ""
