"""The Python interface: `Recommender`, and `load` and `fit`, which return one."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from numbers import Integral, Real
from pathlib import Path
from threading import Lock
from typing import Any

import polars as pl

from tagcast.errors import LimitExceededError, TagcastError
from tagcast.ingestion.validation.rows import EARLIEST_VALID_TIME, get_latest_valid_time
from tagcast.limits import MAX_K, MAX_TAGS, MAX_TEXT_LENGTH
from tagcast.models.batch import Post, convert_to_posts, filter_originals, filter_tagged_originals
from tagcast.models.registry import RELEASE_MODELS, get_model_class
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.suggester import WEEK, Suggester, Suggestion
from tagcast.models.weights import Weights
from tagcast.releases.artifacts import CorruptArtifactError
from tagcast.releases.loading import load_or_rebuild_state
from tagcast.releases.records import Release
from tagcast.storage.rules import TagRule
from tagcast.storage.store import Store
from tagcast.storage.tombstones import ErasedAuthors
from tagcast.text.handles import normalize_handle
from tagcast.text.hashtags import extract_hashtags, split_post
from tagcast.workspace.paths import Workspace

BEST = "best"
_LOAD_CHUNK_SIZE = 50_000
_UNKNOWN_AUTHOR = "\0"  # no stored name contains NUL

Draft = tuple[str, str | None, datetime | None]  # text, user and planned time


class Recommender:
    """Suggests hashtags, and learns from posts. It is thread-safe."""

    def __init__(
        self,
        state: ModelState,
        model: str,
        period: timedelta = WEEK,
        release: Release | None = None,
    ) -> None:
        """`model` names the model of `state` that answers by default."""
        self.state, self.model, self.release = state, model, release
        self.version, self.revision = (release.version, release.revision) if release else (0, 0)
        self.lock = Lock()  # `state` must not be read while it is updated
        self._period = period
        self._aliases: dict[str, str] = {}
        self._erased_authors = ErasedAuthors()
        self._rules: Sequence[TagRule] = ()
        self._hidden_tags: Sequence[TagRule] = ()
        self._create_suggesters()

    def suggest(
        self,
        text: str,
        user: str | None = None,
        k: int = 5,
        at: datetime | None = None,
        prefix: str | None = None,
        model: str | None = None,
        min_score: float = 0.0,
    ) -> list[Suggestion]:
        """Return up to `k` suggestions for a draft, best first.

        Args:
            text: The draft. Its hashtags count as evidence, and are not suggested again.
            user: The author's handle. Without one, the suggestions are not personal.
            k: From 1 to MAX_K.
            at: When the draft will be posted; by default, now. A naive time is UTC.
            prefix: What the author has typed after "#", which may be "".
            model: A loaded model to use in place of the default one.
            min_score: Drops fusion's suggestions below this probability.
        """
        return self.suggest_many([(text, user, at)], k, prefix, model, min_score)[0]

    def suggest_many(
        self,
        drafts: Sequence[Draft],
        k: int = 5,
        prefix: str | None = None,
        model: str | None = None,
        min_score: float = 0.0,
    ) -> list[list[Suggestion]]:
        """Return what `suggest` gives for each (text, user, at), faster than one by one."""
        _check_options(k, min_score)
        texts, authors, times = [], [], []
        for text, user, at in drafts:
            check_text(text)
            texts.append(text)
            authors.append(self._resolve_requester(user))
            times.append(None if at is None else _validate_time(at, "at"))
        with self.lock:
            suggester = self._get_suggester(model)
            return suggester.suggest_many(texts, authors, k, times, prefix, min_score)

    def suggest_tags(
        self, drafts: pl.DataFrame, k: int = 5, model: str | None = None, min_score: float = 0.0
    ) -> pl.Series:
        """Return the tags that `suggest` gives each row: `text` and, optionally, `user`, `at`."""
        _check_options(k, min_score)
        if "text" not in drafts.columns:
            raise TagcastError(f"the drafts need a column named text, and have {drafts.columns}")
        drafts = drafts.with_columns(pl.col("text").cast(pl.String))
        check_lengths(drafts["text"])
        if "user" in drafts.columns:
            users = drafts["user"].cast(pl.String)
            handles = users.drop_nulls().unique()
            authors = pl.Series(list(map(self._resolve_requester, handles)), dtype=pl.String)
            drafts = drafts.with_columns(users.replace(handles, authors))
        with self.lock:
            return self._get_suggester(model).suggest_tags(drafts, k, min_score)

    def observe(
        self,
        id: str,
        user: str,
        created_at: datetime,
        text: str,
        is_repost: bool = False,
        shown: Sequence[str] | None = None,
    ) -> None:
        """Learn a post, in this object only. A post whose `id` and `user` it knows is ignored.

        `shown` lists the tags that the author was offered; those that `text` lacks sink for them.
        """
        if shown is not None:
            if isinstance(shown, str):
                raise TagcastError(f"shown must be a list of tags, not the string {shown!r}")
            shown = [str(tag).lstrip("#＃") for tag in shown]
        check_text(text)
        created_at = _validate_time(created_at, "created_at")
        if not EARLIEST_VALID_TIME <= created_at <= get_latest_valid_time():
            is_early = created_at < EARLIEST_VALID_TIME
            cause = f"before {EARLIEST_VALID_TIME.year}" if is_early else "in the future"
            raise TagcastError(f"created_at is impossible: {created_at:%Y-%m-%d %H:%M} is {cause}")
        author = self.resolve_author(user)
        if not author:
            raise TagcastError("that author was erased" if author is None else "name the author")
        if id is None or not (id := str(id).strip()):
            raise TagcastError("a post needs an id")
        draft, tags = split_post(text)
        if not is_repost:
            post = Post(id, author, created_at.timestamp() // 1, draft, tags, text, shown)
            with self.lock:
                self.state.learn([post])

    def resolve_author(self, user: str | None) -> str | None:
        """Return the stable name of the handle `user`, or None if its author was erased."""
        handle = "" if user is None else normalize_handle(str(user))
        name = self._aliases.get(handle, handle)
        return None if name in self._erased_authors else name

    def knows(self, user: str) -> bool:
        """Return whether the suggestions for `user` draw on tagged posts of their own."""
        name = self.resolve_author(user)
        with self.lock:
            return bool(name and self.state.interactions.has_author(name))

    def reload_policies(self, store: Store) -> None:
        """Read the handles, erasures and tag rules of `store`."""
        self._aliases = store.get_aliases(renamed=True)
        self._erased_authors, self._rules = store.get_erased_authors(), store.list_tag_rules()
        self._create_suggesters()

    def restrict_tags(self, stored_tags: Iterable[str]) -> None:
        """Hide every tag learned so far that is not among the normalized `stored_tags`.

        A server calls this after a removal, for the time that it takes to rebuild the state.
        """
        with self.lock:
            names = self.state.interactions.list_other_tags(stored_tags)
        self._hidden_tags = [TagRule(name, "block") for name in names]
        self._create_suggesters()

    def observe_new_posts(self, store: Store, chunk_size: int) -> Iterator[int]:
        """Learn the new posts of `store`, releasing the lock to yield the size of each chunk."""
        revision = store.get_revision()
        if revision > self.revision:
            posts = store.read_posts(self.revision, revision, revisions=True)
            # In this order, replicas agree whenever they poll.
            posts = filter_originals(posts).sort("revision", maintain_order=True)
            for chunk in map(convert_to_posts, posts.iter_slices(chunk_size)):
                with self.lock:
                    self.state.learn(chunk)
                yield len(chunk)
            self.revision = revision

    def _resolve_requester(self, user: str | None) -> str:
        """An erased author gets the answers of an unknown one, so they reveal no erasure."""
        name = self.resolve_author(user)
        return _UNKNOWN_AUTHOR if name is None else name

    def _create_suggesters(self) -> None:
        rules = [*self._rules, *self._hidden_tags]
        self._suggesters = {
            name: Suggester(self.state, name, self._period, rules) for name in self.state.models
        }

    def _get_suggester(self, model: str | None) -> Suggester:
        best = self.release.best if self.release else self.model
        name = best if model == BEST else model or self.model
        if name not in self._suggesters:
            loaded = ", ".join(self._suggesters)
            raise TagcastError(f"the model {name!r} is not loaded: choose from {loaded}")
        return self._suggesters[name]


def load(workspace: Path | str = ".", model: str = BEST) -> Recommender:
    """Return the champion of `workspace`, with every post that its store holds now.

    Args:
        workspace: The workspace's directory. Nothing in it is changed.
        model: "best", or the name of one of the release's models.
    """
    opened = Workspace.open(workspace)
    with opened.get_store():
        return load_champion(opened, model)


def fit(posts: Any, model: str = BEST) -> Recommender:
    """Train a model with default parameters in this process, with no workspace, DVC or MLflow.

    Args:
        posts: A Polars or pandas frame with the columns `user`, `created_at` and `text` and,
            optionally, `tags`, `id` and `is_repost`.
        model: "best", which is fusion, or the name of a model.
    """
    from tagcast.evaluation.settings import WindowSettings
    from tagcast.evaluation.splits import split_by_time
    from tagcast.ingestion.dataframes import convert_to_post_frame

    name, settings = "fusion" if model == BEST else model, ModelSettings()
    model_class, posts = get_model_class(name), convert_to_post_frame(posts)
    if filter_tagged_originals(posts).is_empty():
        raise TagcastError("posts has no original with a hashtag to learn from")
    # No gate follows, so the newest split serves for validation.
    training, earlier, validation = split_by_time(posts, WindowSettings())
    tensors = model_class.fit(pl.concat([training, earlier]), validation, settings)
    return Recommender(ModelState.build(Weights(settings, **{name: tensors}), posts, [name]), name)


def load_champion(workspace: Workspace, model: str = BEST, others: bool = False) -> Recommender:
    """Load the champion; `others` loads its other models beside the default one, `model`."""
    if model not in (BEST, *RELEASE_MODELS):
        choices = ", ".join([BEST, *RELEASE_MODELS])
        raise TagcastError(f"there is no model {model!r}: choose from {choices}")
    store, release = workspace.get_store(), workspace.get_decision_log().get_champion()
    name = release.best if model == BEST else model
    try:
        models = RELEASE_MODELS if others else [name]
        state, revision = load_or_rebuild_state(
            store, workspace.get_artifact_store(), release, models
        )
    except TagcastError as error:
        if workspace.get_decision_log().get_champion() != release:  # replaced while it was read
            return load_champion(workspace, model, others)
        if isinstance(error, CorruptArtifactError):
            message = f"{error}; try `tagcast run` or `tagcast rollback`"
            raise CorruptArtifactError(message) from error
        raise
    recommender = Recommender(state, name, release.period, release)
    recommender.revision = revision
    recommender.reload_policies(store)
    for _ in recommender.observe_new_posts(store, _LOAD_CHUNK_SIZE):
        pass
    return recommender


def check_text(text: str, name: str = "the text") -> None:
    """Raise unless `text` is a string within MAX_TEXT_LENGTH and MAX_TAGS."""
    if not isinstance(text, str):
        raise TagcastError(f"{name} must be a string, not {type(text).__name__}")
    if len(text) > MAX_TEXT_LENGTH:
        raise LimitExceededError(f"{name} is over {MAX_TEXT_LENGTH:,} characters long")
    may_exceed = text.count("#") + text.count("＃") > MAX_TAGS
    if may_exceed and (tag_count := len(extract_hashtags(text))) > MAX_TAGS:
        raise LimitExceededError(f"{name} has {tag_count:,} hashtags; the limit is {MAX_TAGS}")


def check_lengths(texts: pl.Series) -> None:
    """Apply `check_text` to a column of drafts, which the error numbers from 1."""
    is_long = texts.str.len_chars() > MAX_TEXT_LENGTH
    for row in (is_long | (texts.str.count_matches("[#＃]") > MAX_TAGS)).arg_true():
        check_text(texts[row], f"draft {row + 1}")


def _check_options(k: int, min_score: float) -> None:
    if not (type(k) is int or isinstance(k, Integral)) or not 1 <= k <= MAX_K:
        raise TagcastError(f"k must be a whole number from 1 to {MAX_K}, not {k!r}")
    if not (type(min_score) is float or isinstance(min_score, Real)) or not 0 <= min_score <= 1:
        raise TagcastError(f"min_score must be a number from 0 to 1, not {min_score!r}")


def _validate_time(time: datetime, name: str) -> datetime:
    if not isinstance(time, datetime):
        raise TagcastError(f"{name} must be a datetime, not {type(time).__name__}")
    if not 1970 < time.year < 9999:
        raise TagcastError(f"{name} is impossible: its year is {time.year}")
    return time if time.tzinfo else time.replace(tzinfo=UTC)
