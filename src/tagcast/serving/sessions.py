"""Signs the dashboard's session cookies and sign-in links with the admin token.

Signing in stores nothing, so every worker and replica that has the token accepts a cookie.
Signing out stores the session's id: see `storage.credentials.revoke_session`.
"""

import hmac
import secrets
from datetime import timedelta
from hashlib import sha256

from itsdangerous import BadSignature, TimestampSigner
from starlette.requests import cookie_parser

SESSION_LIFETIME = timedelta(days=30)
# The link is printed to a terminal or a log, so it expires soon.
SIGN_IN_LINK_LIFETIME = timedelta(hours=1)


class SessionSigner:
    """Creates and verifies signed values, none of which reveals `admin_token`."""

    def __init__(self, admin_token: str) -> None:
        # A browser sends a cookie to every port of a host, so each token has its own name.
        digest = hmac.digest(admin_token.encode(), b"dashboard", "sha256").hex()
        self.cookie_name = f"tagcast_{digest[:8]}"
        self._cookie_signer = TimestampSigner(admin_token, "session", digest_method=sha256)
        self._link_signer = TimestampSigner(admin_token, "sign-in", digest_method=sha256)

    def create_cookie_value(self) -> str:
        """Return the signed id of a new session."""
        return self._cookie_signer.sign(secrets.token_hex(16)).decode()

    def get_session_id(self, cookie_header: str) -> str | None:
        """Return the id in a valid, unexpired cookie. The caller checks that it is not revoked."""
        value = cookie_parser(cookie_header).get(self.cookie_name, "")
        return _verify_signature(self._cookie_signer, value, SESSION_LIFETIME)

    def create_sign_in_path(self) -> str:
        """Return a path and query that start a session when opened."""
        return f"/sign-in?code={self._link_signer.sign('link').decode()}"

    def is_valid_sign_in_code(self, code: str) -> bool:
        """Return whether `code` comes from `create_sign_in_path` and has not expired."""
        return _verify_signature(self._link_signer, code, SIGN_IN_LINK_LIFETIME) is not None


def _verify_signature(signer: TimestampSigner, value: str, lifetime: timedelta) -> str | None:
    try:
        return signer.unsign(value, int(lifetime.total_seconds())).decode()
    except BadSignature:
        return None
