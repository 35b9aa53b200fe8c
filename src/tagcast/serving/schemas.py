"""The HTTP API's request and response bodies.

A `title` pins the name of a schema in the OpenAPI description, which generated clients use.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag

from tagcast.limits import MAX_BATCH, MAX_K, MAX_NAME_LENGTH, MAX_TEXT_LENGTH
from tagcast.models.registry import RELEASE_MODELS
from tagcast.storage.rules import RuleKind


def _convert_to_utc(time: datetime) -> datetime:
    if not 1 < time.year < 9999:
        raise ValueError(f"the year {time.year} is out of range")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


UtcDatetime = Annotated[datetime, AfterValidator(_convert_to_utc)]
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
NameList = Annotated[list[Name], Field(max_length=MAX_K)]
# With any constraint, pydantic refuses a lone surrogate, which cannot be stored.
Text = Annotated[str, Field(min_length=0)]


class StrictModel(BaseModel):
    """A body in which an unknown field is an error."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class SuggestRequest(StrictModel, title="Draft"):
    """One draft, and the options for its suggestions."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"text": "Clean water for every family", "user": "ana"}]}
    )

    text: str = Field(max_length=MAX_TEXT_LENGTH)
    """Its hashtags are used as features, and are not suggested again."""
    user: Name | None = None
    """The author's handle. An unknown author gets suggestions that are not personal."""
    k: int = Field(5, ge=1, le=MAX_K)
    """The maximum number of suggestions."""
    prefix: Name | None = None
    """The characters typed after a "#". Only tags that start with them are suggested."""
    model: Literal["best", *RELEASE_MODELS] | None = None  # type: ignore[valid-type]
    at: UtcDatetime | None = None
    """The time of posting; now by default. Without a time zone, it is UTC."""
    min_score: float = Field(default=0, ge=0, le=1)
    """Fusion's suggestions with a lower score are omitted."""


class BatchSuggestRequest(StrictModel, title="Drafts"):
    """Several drafts, each with its own options."""

    drafts: list[SuggestRequest] = Field(max_length=MAX_BATCH)


class SuggestedTag(StrictModel, title="Suggested"):
    """One suggestion."""

    tag: str
    """Without "#"."""
    score: float
    reason: str


class SuggestResponse(StrictModel, title="Answer"):
    """The suggestions for one draft, best first."""

    suggestions: list[SuggestedTag]
    release: int
    author_known: bool
    """Whether the model has tagged posts by `user`, so that the suggestions are personal."""
    weak_below: float | None
    """A suggestion with a lower score is weak. Null if the model's scores are not probabilities."""


class BatchSuggestResponse(StrictModel, title="Answers"):
    """One result for each draft, in order."""

    results: list[SuggestResponse]


class MastodonTag(StrictModel):
    """Mastodon's Tag entity. `history` is always empty."""

    id: str
    name: str
    url: str
    history: list[dict[str, str]] = []


class MastodonSearchResponse(StrictModel):
    """Mastodon's Search entity. `accounts` and `statuses` are always empty."""

    accounts: list[dict[str, Any]] = []
    statuses: list[dict[str, Any]] = []
    hashtags: list[MastodonTag]


class NewPost(StrictModel, title="NewPost"):
    """A post to store. One without `user` or `created_at` is quarantined, as a file's row is."""

    id: Text | Annotated[int, Field(strict=True)] | None = None
    """A post with the same author and id is an edit or, if it was seen before, changes nothing."""
    user: Text | None = None
    created_at: UtcDatetime | None = None
    edited_at: UtcDatetime | None = None
    text: Text
    is_repost: bool = False
    tags: NameList = []
    """Hashtags that the platform lists beside the text."""
    shown: NameList | None = None
    """The tags that the author was offered, so that accepted ones are counted separately."""


NewPostList = Annotated[list[NewPost], Field(max_length=MAX_BATCH)]


class AddPostsRequest(StrictModel, title="NewPosts"):
    """Several posts to store."""

    posts: NewPostList


def _get_body_variant(body: Any) -> str:
    if isinstance(body, list):
        return "list"
    return "batch" if isinstance(body, dict) and "posts" in body else "post"


AddPostsBody = Annotated[
    Annotated[NewPost, Tag("post")]
    | Annotated[NewPostList, Tag("list")]
    | Annotated[AddPostsRequest, Tag("batch")],
    Discriminator(_get_body_variant),
]


class Rejection(StrictModel, title="Rejection"):
    """A post that was not stored."""

    index: int
    """The post's index in the request, from 0."""
    reason: str


class AddPostsResponse(StrictModel, title="Stored"):
    """The number of posts with each outcome."""

    added: int
    updated: int
    unchanged: int
    rejected: int
    rejections: list[Rejection]


class ErasureResponse(StrictModel, title="Erased"):
    """The id of the `erasure`, and the number of `posts` that it deleted."""

    erasure: int
    posts: int


class TagRuleRequest(StrictModel):
    """A rule for the tag in the path."""

    kind: RuleKind
    authors: list[Name] = Field([], max_length=MAX_BATCH)
    """Who may be offered a reserved tag; or whom a block or campaign affects, by default all."""
    keywords: NameList = []
    """For a campaign: the words or phrases of which a draft must contain one."""
    until: UtcDatetime | None = None
    """The time at which the rule ends. Required for a campaign."""


class DeleteTagRulesResponse(StrictModel):
    """The number of rules that were deleted, or from which authors were removed."""

    removed: int


class ErrorResponse(BaseModel, title="Problem"):
    """The cause of an error."""

    detail: str
