import html
import re

from tests.crawlers.servers.base import MockServer, Response, format_time

NOT_FOUND = Response({"error": "Record not found"}, 404)
USER_REQUIRED = Response({"error": "This method requires an authenticated user"}, 422)


class MastodonServer(MockServer):
    platform = "mastodon"
    page_size = 40
    # If set, every request needs this token, unless `allows_anonymous`.
    token = None
    allows_anonymous = False
    # The user who owns `token`; None for an application's token.
    token_owner = None
    token_scopes = ("read:accounts", "read:statuses")
    # Before 4.3, a request could look up only one status.
    has_bulk_lookup = True
    # Accounts created since 4.5 have numeric URIs.
    has_numeric_uris = False
    # Who may read tag and local timelines: "public", "authenticated" or "disabled".
    timeline_access = "public"
    unknown_tag_response = Response([])

    def __init__(self):
        super().__init__()
        self.accounts = {}
        # Statuses that are removed from a page after pagination, as GoToSocial does.
        self.filtered_ids = set()
        # Users who block the token's owner.
        self.blocking_users = set()

    def add_account(self, user, **attributes):
        """Create an account. As on a real server, `indexable` is off by default."""
        account = {"id": str(100 + len(self.accounts)), "acct": user, "indexable": False}
        return self.accounts.setdefault(user, account | attributes)

    def add_post(self, user, text, at=None, visibility="public", reblog=None):
        """Add a status. A `user` who has no account yet gets one that is `indexable`."""
        at = at or self.advance_clock()
        account = self.add_account(user, indexable=True)
        post_id = str(int(at.timestamp() * 1000) << 16 | len(self.posts) % 65536)
        name, _, home_host = user.partition("@")
        origin = f"https://{home_host}" if home_host else self.url
        actor_path = f"ap/users/{account['id']}" if self.has_numeric_uris else f"users/{name}"
        self.posts[post_id] = {
            "id": post_id,
            "uri": f"{origin}/{actor_path}/statuses/{post_id}",
            "created_at": format_time(at),
            "edited_at": None,
            "spoiler_text": "",
            "visibility": visibility,
            "reblog": self.posts.get(reblog),
            "account": account,
            **_create_content(text),
        }
        return post_id

    def edit_post(self, post_id, text):
        edited_at = format_time(self.advance_clock())
        self.posts[post_id] |= {"edited_at": edited_at, **_create_content(text)}

    def handle_request(self, request):
        path, authorization = request.path, request.headers.get("Authorization")
        is_checked = self.token and (authorization or not self.allows_anonymous)
        if is_checked and authorization != f"Bearer {self.token}":
            return Response({"error": "The access token is invalid"}, 401)
        is_account_request = re.fullmatch(r"/api/v1/accounts/\w+", path)
        scope = "read:accounts" if is_account_request else "read:statuses"
        if authorization and scope not in self.token_scopes:
            return Response({"error": "This action is outside the authorized scopes"}, 403)
        viewer = self.token_owner if authorization else None
        if is_account_request:
            return self._get_account(path.rpartition("/")[2], request.query, viewer)
        if path == "/api/v2/instance":
            levels = dict.fromkeys(("local", "remote"), self.timeline_access)
            access = dict.fromkeys(("hashtag_feeds", "live_feeds"), levels)
            return Response({"configuration": {"timelines_access": access}})
        hidden_users = self.inactive_users | (self.blocking_users if viewer else set())
        posts = {k: v for k, v in self.posts.items() if v["account"]["acct"] not in hidden_users}
        if match := re.fullmatch(r"/api/v1/accounts/(\d+)/statuses", path):
            account_posts = [post for post in posts.values() if post["account"]["id"] == match[1]]
            if request.query.get("exclude_reblogs") == "true":
                account_posts = [post for post in account_posts if not post["reblog"]]
            return self._paginate(account_posts, request.query)
        if path.startswith("/api/v1/timelines/"):
            return self._get_timeline(request, list(posts.values()), viewer)
        if path == "/api/v1/statuses" and self.has_bulk_lookup:
            ids = request.query_lists["id[]"]
            if len(ids) > 20:
                return Response({"error": "Validation failed"}, 422)
            return Response([posts[post_id] for post_id in ids if post_id in posts])
        if match := re.fullmatch(r"/api/v1/statuses/(\d+)", path):
            return Response(posts[match[1]]) if match[1] in posts else NOT_FOUND
        return Response("<h1>The page you are looking for isn't here.</h1>", 404)

    def _get_account(self, segment, query, viewer):
        if segment == "verify_credentials":
            return Response(self.accounts[viewer]) if viewer else USER_REQUIRED
        for user, account in self.accounts.items():
            if segment == account["id"] or (segment == "lookup" and user == query["acct"]):
                suspension = {"suspended": True} if user in self.inactive_users else {}
                return Response(account | suspension)
        return NOT_FOUND

    def _get_timeline(self, request, posts, viewer):
        if self.timeline_access == "authenticated" and not viewer:
            return USER_REQUIRED
        if self.timeline_access == "disabled":
            return Response([])
        if request.path == "/api/v1/timelines/public":
            if request.query.get("local") == "true":
                posts = [post for post in posts if "@" not in post["account"]["acct"]]
            return self._paginate(posts, request.query)
        tag = {"name": request.path.removeprefix("/api/v1/timelines/tag/")}
        posts = [post for post in posts if tag in post["tags"]]
        return self._paginate(posts, request.query) if posts else self.unknown_tag_response

    def _paginate(self, posts, query):
        posts = [post for post in posts if int(post["id"]) < int(query.get("max_id", 2**63))]
        posts.sort(key=lambda post: -int(post["id"]))
        page = posts[: min(int(query.get("limit", 20)), self.page_size)]
        # The link's path does not exist, so a client must take only its id.
        link = page and {"Link": f'<{self.url}/missing?max_id={page[-1]["id"]}>; rel="next"'}
        visible_posts = [post for post in page if post["id"] not in self.filtered_ids]
        return Response(visible_posts, headers=link or {})


def _create_content(text):
    link = r'<a href="https://mastodon.example/tags/\1" class="hashtag">#<span>\1</span></a>'
    content = re.sub(r"#(\w+)", link, html.escape(text, quote=False))
    tags = [{"name": tag.lower()} for tag in re.findall(r"#(\w+)", text)]
    return {"content": f"<p>{content}</p>", "tags": tags}
