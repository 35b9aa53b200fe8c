import html
import itertools
import re
from datetime import UTC, datetime, timedelta

from tests.crawlers.servers.base import MockServer, Response, format_time

EPOCH_MS = 1288834974657
FIELD_NAMES = {
    "tweet": ("note_tweet", "referenced_tweets", "edit_history_tweet_ids"),
    "post": ("note_post", "referenced_posts", "edit_history_post_ids"),
}
EXPANSIONS_UNDER_POST = {"author_id", "referenced_posts", "edit_history_post_ids"}


def create_error(error_type, **fields):
    return {"type": f"https://api.x.com/2/problems/{error_type}", "title": error_type, **fields}


def reject_parameter(parameter):
    errors = [{"parameters": {parameter: ["…"]}, "message": f"{parameter} is not valid"}]
    return Response(create_error("invalid-request", errors=errors), 400)


def get_id_time(post_id):
    return datetime.fromtimestamp(((int(post_id) >> 22) + EPOCH_MS) / 1000, UTC)


class XServer(MockServer):
    """`inactive_users` are deactivated: X reports their posts as not found, like deleted ones."""

    platform = "x"
    token = "AAAA%2Fsecret-of-the-mock%3D"
    vocabulary = "tweet"
    timeline_depth = 3200
    search_window = timedelta(days=7)

    def __init__(self):
        super().__init__()
        self.user_ids = {}
        self.protected_users = set()
        # Included posts and users count; a repeat in a later response is not free.
        self.billed_millidollars = 0
        # The ids on all timeline and search pages.
        self.returned_ids = []
        self._sequence = itertools.count()

    def add_post(self, user, text, at=None, repost_of=None):
        at = at or self.advance_clock()
        self.user_ids.setdefault(user, str(1000 + len(self.user_ids)))
        post_id = str((int(at.timestamp() * 1000) - EPOCH_MS) << 22 | next(self._sequence))
        post = {"user": user, "text": text, "versions": [post_id], "repost_of": repost_of}
        self.posts[post_id] = post
        return post_id

    def edit_post(self, post_id, text):
        original = self.posts[post_id]
        new_id = self.add_post(original["user"], text)
        original["versions"].append(new_id)
        self.posts[new_id]["versions"] = original["versions"]
        return new_id

    def delete_post(self, post_id):
        for version_id in self.posts[post_id]["versions"]:
            del self.posts[version_id]

    def handle_request(self, request):
        query = request.query
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return Response({"title": "Unauthorized", "type": "about:blank", "status": 401}, 401)
        for other_vocabulary in FIELD_NAMES.keys() - {self.vocabulary}:
            if f"{other_vocabulary}.fields" in query:
                return reject_parameter(f"{other_vocabulary}.fields")
        if EXPANSIONS_UNDER_POST & set(query.get("post.fields", "").split(",")):
            return reject_parameter("post.fields")
        if match := re.fullmatch(r"/2/users/by/username/(\w+)", request.path):
            users = self._get_users([self.user_ids.get(match[1])])
            error = _create_not_found_error("user", match[1])
            return Response({"data": users[0]} if users else {"errors": [error]})
        if request.path == "/2/users":
            return Response({"data": self._get_users(query["ids"].split(","))})
        if match := re.fullmatch(r"/2/users/(\d+)/tweets", request.path):
            return self._get_timeline(match[1], query)
        if request.path == "/2/tweets/search/recent":
            return self._search_posts(query)
        if request.path == "/2/tweets":
            return self._look_up_posts(query)
        return Response(create_error("not-found"), 404)

    def _get_users(self, user_ids):
        users = [
            {
                "id": user_id,
                "username": name,
                "protected": name in self.protected_users,
                "public_metrics": {"tweet_count": len(self._list_post_ids(name))},
            }
            for name, user_id in self.user_ids.items()
            if user_id in user_ids and name not in self.inactive_users
        ]
        self.billed_millidollars += 10 * len(users)
        return users

    def _get_timeline(self, user_id, query):
        (name,) = [name for name, known_id in self.user_ids.items() if known_id == user_id]
        if name in self.inactive_users | self.protected_users:
            return Response({"errors": [_create_not_found_error("user", user_id)]})
        ids = self._list_post_ids(name)[: self.timeline_depth]
        if query.get("exclude") == "retweets":
            ids = [post_id for post_id in ids if not self.posts[post_id]["repost_of"]]
        return self._paginate(ids, query, min_page_size=5)

    def _search_posts(self, query):
        if {"since_id", "until_id"} & {*query} and {"start_time", "end_time"} & {*query}:
            return reject_parameter("start_time")
        window_start = datetime.now(UTC) - self.search_window
        for bound in ("since_id", "until_id"):
            if bound in query and get_id_time(query[bound]) < window_start:
                return reject_parameter(bound)
        terms = re.findall(r"[^\s()]+", query["query"])
        ids = [
            post_id
            for post_id in self._list_post_ids()
            if get_id_time(post_id) >= window_start
            and all(_matches_term(self.posts[post_id], term) for term in terms)
        ]
        return self._paginate(ids, query, min_page_size=10)

    def _paginate(self, ids, query, min_page_size):
        page_size = int(query.get("max_results", 10))
        if not min_page_size <= page_size <= 100:
            return reject_parameter("max_results")
        until_id = query.get("pagination_token", "t").lstrip("t") or query.get("until_id", 2**63)
        ids = [key for key in ids if int(query.get("since_id", 0)) < int(key) < int(until_id)]
        page = ids[: min(page_size, self.page_size)]
        meta = {"result_count": len(page)}
        if page:
            meta |= {"newest_id": page[0], "oldest_id": page[-1]}
        if len(page) < len(ids):
            meta["next_token"] = f"t{page[-1]}"
        self.returned_ids += page
        return Response(self._create_body(page, query) | {"meta": meta})

    def _look_up_posts(self, query):
        ids = query["ids"].split(",")
        if len(ids) > 100:
            return reject_parameter("ids")
        visible_ids, errors = [], []
        for post_id in ids:
            user = self.posts.get(post_id, {}).get("user")
            if user is None or user in self.inactive_users:
                errors.append(_create_not_found_error("tweet", post_id))
            elif user in self.protected_users:
                error_type = "not-authorized-for-resource"
                errors.append(create_error(error_type, resource_type="tweet", value=post_id))
            else:
                visible_ids.append(post_id)
        body = self._create_body(visible_ids, query)
        return Response(body | ({"errors": errors} if errors else {}))

    def _create_body(self, ids, query):
        if not ids:
            return {}
        expansions = query.get("expansions", "").split(",")
        fields = query.get(f"{self.vocabulary}.fields", "").split(",") + expansions
        body, includes = {"data": [self._serialize_post(key, fields) for key in ids]}, {}
        if "author_id" in expansions:
            names = {self.posts[key]["user"] for key in ids}
            includes["users"] = [{"id": self.user_ids[name], "username": name} for name in names]
        included_ids = set()
        if FIELD_NAMES[self.vocabulary][2] in expansions:
            included_ids = {version for key in ids for version in self.posts[key]["versions"]}
            includes[f"{self.vocabulary}s"] = [self._serialize_post(k, []) for k in included_ids]
        self.billed_millidollars += 5 * len(included_ids.union(ids))
        self.billed_millidollars += 10 * len(includes.get("users", []))
        return body | ({"includes": includes} if includes else {})

    def _serialize_post(self, post_id, fields):
        post = self.posts[post_id]
        note_field, references_field, history_field = FIELD_NAMES[self.vocabulary]
        text = html.escape(post["text"], quote=False)
        optional_fields = {
            "created_at": format_time(get_id_time(post_id)),
            "author_id": self.user_ids[post["user"]],
            "entities": _extract_entities(text[:280]),
            note_field: len(text) > 280 and {"text": text, "entities": _extract_entities(text)},
            references_field: post["repost_of"]
            and [{"type": "retweeted", "id": post["repost_of"]}],
            history_field: post["versions"],
        }
        requested = {k: value for k, value in optional_fields.items() if value and k in fields}
        return {"id": post_id, "text": text[:280], **requested}

    def _list_post_ids(self, user=None):
        """Return the ids of the current versions, newest first."""
        ids = (
            post_id
            for post_id, post in self.posts.items()
            if post_id == post["versions"][-1] and user in (None, post["user"])
        )
        return sorted(ids, key=int, reverse=True)


def _matches_term(post, term):
    if term == "-is:retweet":
        return not post["repost_of"]
    return ("#" if term == "has:hashtags" else term) in post["text"]


def _create_not_found_error(resource_type, value):
    detail = f"Could not find {resource_type}: [{value}]."
    return create_error(
        "resource-not-found", detail=detail, resource_type=resource_type, resource_id=value
    )


def _extract_entities(text):
    tags = [{"start": m.start(), "end": m.end(), "tag": m[1]} for m in re.finditer(r"#(\w+)", text)]
    return {"hashtags": tags} if tags else {}
