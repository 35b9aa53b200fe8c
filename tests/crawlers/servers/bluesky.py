import copy
import json
import re
import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import parse_qs, urlsplit

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.crawlers.servers.base import MockServer, Response, format_time

COLLECTION = "app.bsky.feed.post"
REPOST_REASON = "app.bsky.feed.defs#reasonRepost"
PIN_REASON = "app.bsky.feed.defs#reasonPin"


class BlueskyServer(MockServer):
    """An AppView, and a Jetstream instance once `jetstream_url` is read."""

    platform = "bluesky"
    password = "mock-app-password"
    # Anonymous search fails with an HTML page: "never", "with a cursor" or "always".
    search_needs_login = "with a cursor"
    stream_retention = timedelta(hours=24)
    # If set, Jetstream closes each connection after this many messages.
    messages_per_connection = None

    def __init__(self):
        super().__init__()
        self.authors = {}
        self.pinned_uris = {}
        # Posts that exist in their repository, but are taken down or not indexed yet.
        self.hidden_uris = set()
        self.events = []
        self.access_token = None
        # (sort time, user, uri, reason). Hidden posts are filtered out after pagination.
        self._feed_entries = []
        self._cursor_prefix = "c"
        self._jetstream = None

    def __exit__(self, *_):
        super().__exit__()
        if self._jetstream:
            self._jetstream.shutdown()

    @property
    def jetstream_url(self):
        if self._jetstream is None:
            self._jetstream = serve(self._stream_events, "127.0.0.1", 0, close_timeout=0)
            threading.Thread(target=self._jetstream.serve_forever, daemon=True).start()
        return f"ws://127.0.0.1:{self._jetstream.socket.getsockname()[1]}"

    def add_post(self, user, text, at=None, claimed_at=None, tags=None, embed=None):
        at = at or self.advance_clock()
        new_author = {"did": f"did:plc:{len(self.authors)}", "handle": user}
        author = self.authors.setdefault(user, new_author)
        uri = f"at://{author['did']}/{COLLECTION}/{len(self._feed_entries)}"
        record = {"$type": COLLECTION, "createdAt": format_time(claimed_at or at)}
        record |= _create_rich_text(text) | ({"tags": tags} if tags else {})
        view = {"uri": uri, "cid": "cid0", "author": author, "indexedAt": format_time(at)}
        self.posts[uri] = view | {"record": record} | ({"embed": embed} if embed else {})
        self._feed_entries.append((min(at, claimed_at or at), user, uri, None))
        self.emit_commit("create", uri)
        return uri

    def add_repost(self, user, uri):
        at = self.advance_clock()
        reason = {"$type": REPOST_REASON, "by": self.authors[user], "indexedAt": format_time(at)}
        self._feed_entries.append((at, user, uri, reason))

    def edit_post(self, uri, text):
        self.posts[uri]["record"] |= _create_rich_text(text)
        self.posts[uri]["cid"] += "+"
        self.emit_commit("update", uri)

    def delete_post(self, uri):
        super().delete_post(uri)
        self.emit_commit("delete", uri)

    def emit_commit(self, operation, uri):
        did, collection, key = uri.removeprefix("at://").split("/")
        commit = {"operation": operation, "collection": collection, "rkey": key}
        if operation != "delete":
            commit["record"] = copy.deepcopy(self.posts[uri]["record"])
        self.emit_event(did, "commit", commit)

    def emit_event(self, did, kind, payload):
        time_us = max(time.time_ns() // 1000, self.events[-1]["time_us"] + 1 if self.events else 0)
        self.events.append({"did": did, "time_us": time_us, "kind": kind, kind: payload})

    def expire_cursors(self):
        self._cursor_prefix += "c"

    def handle_request(self, request):
        method = request.path.removeprefix("/xrpc/")
        if method == "com.atproto.server.createSession":
            if request.body["password"] != self.password:
                return Response({"error": "AuthenticationRequired"}, 401)
            self.access_token = f"jwt-{len(self.requests)}"
            return Response({"accessJwt": self.access_token, "refreshJwt": "refresh-jwt"})
        authorization = request.headers.get("Authorization")
        if authorization and authorization != f"Bearer {self.access_token}":
            return Response({"error": "ExpiredToken", "message": "Token has expired"}, 400)
        if method == "app.bsky.feed.getAuthorFeed":
            return self._get_author_feed(request.query)
        if method == "app.bsky.feed.searchPosts":
            return self._search_posts(request.query, bool(authorization))
        if method == "app.bsky.feed.getPosts" and len(request.query_lists["uris"]) <= 25:
            return Response({"posts": self._get_visible_posts(request.query_lists["uris"])})
        return Response({"error": "InvalidRequest", "message": "Not valid"}, 400)

    def _get_visible_posts(self, uris):
        views = (self.posts[uri] for uri in uris if uri in self.posts.keys() - self.hidden_uris)
        return [view for view in views if view["author"]["handle"] not in self.inactive_users]

    def _get_author_feed(self, query):
        actor = query["actor"]
        if actor not in self.authors or actor in self.inactive_users:
            return Response({"error": "InvalidRequest", "message": "Profile not found"}, 400)
        entries = [entry for entry in self._feed_entries if entry[1] == actor]
        entries.sort(key=lambda entry: entry[0], reverse=True)
        if "cursor" in query:
            prefix, _, cursor_time = query["cursor"].partition(" ")
            if prefix != self._cursor_prefix:
                return Response({"feed": []})
            entries = [entry for entry in entries if entry[0] < datetime.fromisoformat(cursor_time)]
        page = entries[: min(int(query.get("limit", 50)), self.page_size)]
        feed = [
            {"post": view, **({"reason": reason} if reason else {})}
            for _, _, uri, reason in page
            for view in self._get_visible_posts([uri])
        ]
        if actor in self.pinned_uris and "cursor" not in query:
            pinned_post = self.posts[self.pinned_uris[actor]]
            feed.insert(0, {"post": pinned_post, "reason": {"$type": PIN_REASON}})
        cursor = {"cursor": f"{self._cursor_prefix} {page[-1][0].isoformat()}"} if page else {}
        return Response({"feed": feed, **cursor})

    def _search_posts(self, query, is_logged_in):
        rejected_modes = ["always", "with a cursor"] if "cursor" in query else ["always"]
        if not is_logged_in and self.search_needs_login in rejected_modes:
            return Response("<html>Request forbidden by administrative rules.</html>", 403)
        since = datetime.fromisoformat(query.get("since", "0001-01-01T00:00Z"))
        until = datetime.fromisoformat(query.get("until", "9999-01-01T00:00Z"))
        hits = [
            uri
            for at, _, uri, reason in sorted(self._feed_entries, key=lambda e: e[0], reverse=True)
            if not reason and since <= at < until and uri in self.posts
            if f"#{query['tag']}" in self.posts[uri]["record"]["text"].lower().split()
        ]
        start = int(query.get("cursor", 0))
        end = start + min(int(query["limit"]), self.page_size)
        cursor = {"cursor": str(end)} if end < len(hits) else {}
        return Response({"posts": self._get_visible_posts(hits[start:end]), **cursor})

    def _stream_events(self, connection):
        query = parse_qs(urlsplit(connection.request.path).query)
        assert query["wantedCollections"] == [COLLECTION]
        oldest_us = (time.time() - self.stream_retention.total_seconds()) * 1e6
        cursor_us = max(int(query["cursor"][0]), oldest_us)
        events = [event for event in self.events if event["time_us"] >= cursor_us]
        # The network is never idle, so every replay ends in an event of the present.
        events.append({"did": "did:plc:z", "time_us": time.time_ns() // 1000, "kind": "identity"})
        with suppress(ConnectionClosed):
            for event in events[: self.messages_per_connection]:
                connection.send(json.dumps(event))
            if self.messages_per_connection is None:
                connection.recv()


def _create_rich_text(text):
    facets = [
        {
            "index": {
                "byteStart": len(text[: match.start()].encode()),
                "byteEnd": len(text[: match.end()].encode()),
            },
            "features": [{"$type": "app.bsky.richtext.facet#tag", "tag": match[0].lstrip("#")}],
        }
        for match in re.finditer(r"[#$]\S+", text)
    ]
    return {"text": text, "facets": facets}
