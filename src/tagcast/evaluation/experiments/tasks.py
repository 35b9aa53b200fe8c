"""The training and test posts of an experiment, under tagcast's protocol or a paper's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import cycle

import numpy as np
import polars as pl

from tagcast.errors import TagcastError
from tagcast.evaluation.experiments import EvaluationProtocol
from tagcast.evaluation.experiments.runs import RunLog
from tagcast.evaluation.settings import WindowSettings
from tagcast.evaluation.splits import split_by_time
from tagcast.models.batch import Post, convert_to_posts, filter_tagged_originals
from tagcast.models.registry import get_model_class
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.models.weights import Weights
from tagcast.text.drafts import create_natural_draft
from tagcast.text.hashtags import normalize_tag

CREATED_AT = pl.col("created_at")
_MAX_TEST_SHARE = 0.25  # PM-HRec's test share, and the limit under every protocol
_TEST_DURATION = timedelta(days=10)
_MIN_POST_COUNT = 20
# AMEN's data set (section 3.1).
_AMEN_TRAINING_DURATION = timedelta(days=59)
_AMEN_POSTS_PER_AUTHOR = (30, 300)
_AMEN_AUTHOR_COUNT, _AMEN_TAG_COUNT = 2000, 3104
# The single-author protocol.
_MAX_SINGLE_AUTHORS = 36
_ARCHIVE_SIZES = (500, 150, 40)  # in tagged posts
_SINGLE_AUTHOR_TRAINING_SHARE = 0.7


@dataclass(frozen=True)
class ExperimentConfig:
    """The inputs and options of `tagcast experiment`."""

    posts: pl.DataFrame
    settings: ModelSettings
    protocol: EvaluationProtocol = "tagcast"
    seed_count: int = 1
    max_posts: int | None = None  # use only this many of the newest tagged originals
    topics: Sequence[str] = ()  # the drafts of the case study
    models: Sequence[str] = ()  # those that `baselines` compares; all if empty
    runs: RunLog = field(default_factory=RunLog)

    def get_seeded_settings(self, seed: int) -> ModelSettings:
        """Return `settings` with `seed` added to each configured seed."""
        sections = {"amen": self.settings.amen, "fusion": self.settings.fusion}
        update = {
            name: section.model_copy(update={"seed": section.model_dump()["seed"] + seed})
            for name, section in sections.items()
        }
        return self.settings.model_copy(update=update)


@dataclass(frozen=True)
class EvaluationTask:
    """A split in time. If `live` is set, each test post is observed after it is scored."""

    history: pl.DataFrame  # includes untagged posts and reposts
    test: pl.DataFrame  # tagged originals
    live: bool
    natural_drafts: bool = False  # whether a draft retains its inner hashtags as plain words

    def __post_init__(self) -> None:
        training_count = len(filter_tagged_originals(self.history))
        if not training_count or self.test.is_empty():
            raise TagcastError(
                f"the split has {training_count} tagged training posts and {len(self.test)} test "
                "posts, and needs at least one of each"
            )

    def __str__(self) -> str:
        training = filter_tagged_originals(self.history)
        pair_count = self.test["tags"].list.len().sum()
        return (
            f"{len(training):,} tagged training posts by {training['user'].n_unique():,} authors; "
            f"{pair_count:,} test pairs from {len(self.test):,} later posts, "
            f"{'live' if self.live else 'frozen'}"
        )

    def get_drafts(self) -> pl.DataFrame:
        """Return the test posts without their hashtags, as the input of `suggest_tags`."""
        texts = [self._get_draft(post) for post in convert_to_posts(self.test)]
        return self.test.select("user", text=pl.Series(texts), at="created_at")

    def train_model(self, model_name: str, settings: ModelSettings) -> ModelState:
        """Fit a registered model as `tagcast.fit` does, and return its state after `history`."""
        training, earlier, validation = split_by_time(self.history, WindowSettings())
        model_class = get_model_class(model_name)
        tensors = model_class.fit(pl.concat([training, earlier]), validation, settings)
        weights = Weights(settings, **{model_name: tensors})
        return ModelState.build(weights, self.history, [model_name])

    def rank_test_pairs(self, state: ModelState, model_name: str, k: int) -> pl.DataFrame:
        """Return one row for each test (post, tag) pair, with its `rank`, or null beyond `k`.

        A live task adds the test posts to `state`.
        """
        suggester, suggestions = Suggester(state, model_name), []
        for posts in state.replay(convert_to_posts(self.test), self.live):
            drafts, users = list(map(self._get_draft, posts)), [post.user for post in posts]
            times = np.array([post.time for post in posts])
            selections = suggester.select_tags(drafts, users, times, k)
            suggestions += [list(selection.columns) for selection in selections]
        return self.rank_suggestions(pl.Series(suggestions, dtype=pl.List(pl.String)))

    def rank_suggestions(self, suggestions: pl.Series) -> pl.DataFrame:
        """As `rank_test_pairs`, from `suggestions`, a ranked list of tags for each test post."""
        ranks = []
        for tags, suggested in zip(self.test["tags"].to_list(), suggestions.to_list(), strict=True):
            rank_by_tag = {normalize_tag(tag): rank for rank, tag in enumerate(suggested, 1)}
            ranks.append([rank_by_tag.get(normalize_tag(tag)) for tag in tags])
        rank_lists = pl.Series(ranks, dtype=pl.List(pl.Int64))
        posts = self.test.select(
            "id", "user", "created_at", tag="tags", rank=rank_lists, suggestions=suggestions
        ).with_columns(pl.col("suggestions").cast(pl.List(pl.String)).list.join(" "))
        return posts.with_row_index("post").explode("tag", "rank")

    def _get_draft(self, post: Post) -> str:
        return create_natural_draft(post.text) if self.natural_drafts else post.draft


def count_tags(posts: pl.DataFrame) -> pl.DataFrame:
    """Return each normalized `tag` of the originals in `posts` with its `count`, highest first."""
    spellings = filter_tagged_originals(posts)["tags"].explode()
    tags = pl.Series("tag", [normalize_tag(spelling) for spelling in spellings])
    return tags.value_counts().sort("count", "tag", descending=[True, False])


def restrict_tags(posts: pl.DataFrame, tags: pl.Series) -> pl.DataFrame:
    """Return `posts` without the tags whose normalized form is not in `tags`."""
    retained, spellings = set(tags), posts["tags"].explode().drop_nulls().unique()
    is_retained = pl.element().is_in([tag for tag in spellings if normalize_tag(tag) in retained])
    return posts.with_columns(pl.col("tags").list.filter(is_retained))


def create_amen_task(config: ExperimentConfig) -> EvaluationTask:
    """Test on the last ten days. The paper's protocol closes the author and tag sets."""
    if config.protocol != "paper":
        return _split_posts(config, _TEST_DURATION)
    # `max_posts` limits the authors here, because fewer days would leave none with enough posts.
    task = _split_posts(replace(config, max_posts=None), _TEST_DURATION)
    start = task.test["created_at"][0] - _AMEN_TRAINING_DURATION
    history = task.history.filter(start <= CREATED_AT)
    counts = filter_tagged_originals(history)["user"].value_counts().sort("user")
    count = pl.col("count")
    authors = counts.filter(count.is_between(*_AMEN_POSTS_PER_AUTHOR)).head(_AMEN_AUTHOR_COUNT)
    if authors.is_empty():
        raise TagcastError(
            "--protocol paper needs authors with 30 to 300 tagged posts in the two months before "
            "the test split, and there are none: use more posts, or --protocol tagcast"
        )
    if config.max_posts:
        authors = authors.filter(count.cum_sum() - count < config.max_posts)
    is_selected = pl.col("user").is_in(authors["user"].to_list())
    history, test = history.filter(is_selected), task.test.filter(is_selected)
    tags = count_tags(history)["tag"].head(_AMEN_TAG_COUNT)
    test = filter_tagged_originals(restrict_tags(test, tags))
    return EvaluationTask(restrict_tags(history, tags), test, live=False)


def create_pmhrec_task(config: ExperimentConfig) -> EvaluationTask:
    """Test on the last ten days or, under the paper's protocol, frozen on the last quarter."""
    if config.protocol != "paper":
        return _split_posts(config, _TEST_DURATION)
    return replace(_split_posts(config, None), live=False)


def create_single_author_tasks(config: ExperimentConfig) -> dict[str, EvaluationTask]:
    """Return a live task for each of the most active authors, made of that author's posts alone.

    The authors take turns at the archive sizes, so that small archives are measured too.
    """
    tagged = filter_tagged_originals(config.posts)
    tagged = tagged.tail(config.max_posts or len(tagged))
    counts = tagged["user"].value_counts().sort("count", "user", descending=[True, False])
    users = counts.filter(pl.col("count") >= min(_ARCHIVE_SIZES))["user"].head(_MAX_SINGLE_AUTHORS)
    tasks = {}
    for user, size in zip(users, cycle(_ARCHIVE_SIZES)):
        archive = tagged.filter(user=user).tail(size)
        times = archive["created_at"]
        test_start = times[int(len(times) * _SINGLE_AUTHOR_TRAINING_SHARE)]
        if times[0] < test_start:
            tasks[user] = _create_live_task(config.posts.filter(user=user), archive, test_start)
    if not tasks:
        raise TagcastError(
            f"--protocol single-author needs an author with at least {min(_ARCHIVE_SIZES)} tagged "
            "posts at different times, and there is none: use more posts, or --protocol tagcast"
        )
    return tasks


def _split_posts(config: ExperimentConfig, max_test_duration: timedelta | None) -> EvaluationTask:
    tagged = filter_tagged_originals(config.posts)
    tagged = tagged.tail(config.max_posts or len(tagged))
    if len(tagged) < _MIN_POST_COUNT:
        raise TagcastError(
            f"an experiment needs at least {_MIN_POST_COUNT} posts with hashtags, not {len(tagged)}"
        )
    times = tagged["created_at"]
    test_start = times[int(len(tagged) * (1 - _MAX_TEST_SHARE))]
    if max_test_duration:
        # Skip the newest posts, so that a timestamp outlier cannot leave the split nearly empty.
        test_start = max(test_start, times[-_MIN_POST_COUNT // 4] - max_test_duration)
    return _create_live_task(config.posts, tagged, test_start)


def _create_live_task(
    posts: pl.DataFrame, tagged: pl.DataFrame, test_start: datetime
) -> EvaluationTask:
    history = posts.filter(CREATED_AT.is_between(tagged["created_at"][0], test_start, "left"))
    test = tagged.filter(test_start <= CREATED_AT)
    return EvaluationTask(history.sort("created_at", "id", "user"), test, live=True)
