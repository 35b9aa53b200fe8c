"""Turns a model's top-k into suggestions: applies prefixes, tag rules and padding."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from tagcast.cpu import get_cpu_count
from tagcast.errors import TagcastError
from tagcast.jit import jit_entry
from tagcast.models.base import ALL_TAGS
from tagcast.models.batch import Batch
from tagcast.models.editions import roll_edition
from tagcast.models.explanations import describe_usage, format_reason, list_written_words
from tagcast.models.generated_tags import get_generated_name
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Mask, Offsets, Scores, Times
from tagcast.models.state import ModelState
from tagcast.models.tag_rules import TagRules
from tagcast.storage.rules import TagRule
from tagcast.text.hashtags import extract_hashtags, normalize_prefix, normalize_tag, split_post

WEEK = timedelta(days=7)
_CHUNK_SIZE = 256
_PADDING_SIZE = 1_000  # popular tags, of which some may be typed or private
_CAMPAIGN_REASON = "a campaign tag for this topic"
_CAMPAIGN = -1  # in place of a column of the ranking


class Suggestion(NamedTuple):
    """One suggested hashtag."""

    tag: str  # without "#"
    score: float
    reason: str


class Ranking(NamedTuple):
    """The best tags for each draft, shape (B, k), padded with MISSING_ID."""

    drafts: Batch
    tags: Ids
    scores: Scores
    on_similar_posts: Mask


class TagSelection(NamedTuple):
    """One draft's final tags, with the column of each in row `row` of `ranking`."""

    ranking: Ranking
    row: int
    columns: dict[str, int]

    def get_scores(self) -> list[float]:
        """Return the score of each tag. A campaign tag has the draft's highest."""
        scores = self.ranking.scores[self.row].tolist()
        return [scores[max(column, 0)] for column in self.columns.values()]


class Suggester:
    """Suggests with one model. A `user` is a stable name; an unknown one gets general tags."""

    def __init__(
        self, state: ModelState, model: str, period: timedelta = WEEK, rules: Sequence[TagRule] = ()
    ) -> None:
        """Counts decay for at most one `period` after the newest post."""
        self._interactions, self._model = state.interactions, state.models[model]
        self._period_seconds = period.total_seconds()
        self._rules = TagRules(rules) if rules else None

    def suggest(
        self,
        text: str,
        user: str | None = None,
        k: int = 5,
        prefix: str | None = None,
        at: datetime | None = None,
    ) -> list[Suggestion]:
        """Return up to `k` suggestions for `text`. `at` defaults to now; a naive time is UTC."""
        return self.suggest_many([text], [user], k, [at], prefix)[0]

    def suggest_many(
        self,
        texts: Sequence[str],
        users: Sequence[str | None],
        k: int,
        planned_times: Sequence[datetime | None],
        prefix: str | None = None,
        min_score: float = 0.0,
    ) -> list[list[Suggestion]]:
        """Return what `suggest` gives for each draft, from one call to the model."""
        times = np.array([_get_timestamp(time) for time in planned_times])
        names = [user or "" for user in users]
        evidence: dict[int, Ids] = {}
        results = []
        for selection in self.select_tags(texts, names, times, k, prefix, min_score):
            ranking, row, columns = selection
            if id(ranking) not in evidence:
                evidence[id(ranking)] = self._model.find_evidence(ranking.drafts, ranking.tags)
            reasons = self._explain(selection, evidence[id(ranking)][row].tolist())
            results.append(list(map(Suggestion, columns, selection.get_scores(), reasons)))
        return results

    def suggest_tags(self, drafts: pl.DataFrame, k: int = 5, min_score: float = 0.0) -> pl.Series:
        """Return the tags that `suggest` gives each row: `text` and, optionally, `user`, `at`."""
        user = pl.col("user") if "user" in drafts.columns else pl.lit(None, pl.String)
        at = pl.col("at").dt.epoch("us") / 1e6 if "at" in drafts.columns else pl.lit(None)
        drafts = drafts.select(
            pl.col("text").fill_null(""),
            user=user.fill_null(""),
            at=at.cast(pl.Float64).fill_null(_get_timestamp(None)),
        )

        def tag_chunk(chunk: pl.DataFrame) -> pl.Series:
            texts, users, times = chunk["text"].to_list(), chunk["user"].to_list(), chunk["at"]
            selections = self.select_tags(texts, users, times.to_numpy(), k, None, min_score)
            return pl.Series([list(it.columns) for it in selections], dtype=pl.List(pl.String))

        with ThreadPoolExecutor(get_cpu_count()) as executor:
            chunks = executor.map(tag_chunk, drafts.iter_slices(_CHUNK_SIZE))
            return pl.concat([pl.Series(dtype=pl.List(pl.String)), *chunks]).alias("tags")

    def select_tags(
        self,
        texts: Sequence[str],
        users: Sequence[str],
        times: Times,
        k: int,
        prefix: str | None = None,
        min_score: float = 0.0,
    ) -> list[TagSelection]:
        """Rank and apply the rules, ranking deeper for the drafts that are left with under `k`."""
        if k < 1:
            raise TagcastError(f"k must be at least 1, not {k}")
        prefix = None if prefix is None else prefix.strip().lstrip("#＃")
        min_score *= self._model.is_calibrated
        selections: dict[int, TagSelection] = {}
        pending, depth = list(range(len(texts))), 2 * k if self._rules else k
        while pending:
            drafts = [texts[index] for index in pending], [users[index] for index in pending]
            ranking, incomplete = self.rank(*drafts, times[pending], depth, prefix), []
            for row, index in enumerate(pending):
                names = self.get_tag_names(ranking, row)
                if min_score:
                    del names[np.count_nonzero(ranking.scores[row] >= min_score) :]
                columns = self._filter_names(
                    names, texts[index], users[index], times[index], prefix
                )
                selections[index] = TagSelection(ranking, row, dict(islice(columns.items(), k)))
                if len(columns) < k and len(names) == depth:
                    incomplete.append(index)
            pending, depth = incomplete, 4 * depth
        return [selections[index] for index in range(len(texts))]

    def rank(
        self,
        texts: Sequence[str],
        users: Sequence[str],
        times: Times,
        k: int,
        prefix: str | None = None,
    ) -> Ranking:
        """Return the model's `k` best untyped tags, padded with popular ones. No rule applies."""
        interactions = self._interactions
        plain_texts, typed_tags = zip(*map(split_post, texts), strict=True)
        drafts = interactions.encode(plain_texts, typed_tags, users, times, self._period_seconds)
        drafts = drafts._replace(prefix=prefix)
        allowed = interactions.spellings.match_prefix(prefix) if prefix else ALL_TAGS
        size = k + max(map(len, typed_tags))
        tags, scores, similar = self._model.recommend(drafts, size, allowed)
        padding = np.empty((len(tags), 0), np.int32)
        if tags.shape[1] < size or MISSING_ID in tags[:, -1]:
            padding = interactions.get_popular_tags(allowed, _PADDING_SIZE + k)[None].repeat(
                len(tags), 0
            )
            padding[interactions.find_private_tags(drafts, padding)] = MISSING_ID
        if similar is None:
            similar = np.zeros(tags.shape, np.bool_)
        typed = drafts.tag_offsets, drafts.tags
        return Ranking(drafts, *_filter_and_pad(tags, scores, similar, padding, *typed, k))

    def get_tag_names(self, ranking: Ranking, row: int) -> list[str]:
        """Return the names under which the tags in `row` of `ranking` are suggested."""
        tags = [tag for tag in ranking.tags[row].tolist() if tag != MISSING_ID]
        if not self._model.generates_tags:
            return [self._interactions.spellings.display_names[tag] for tag in tags]
        text, time = ranking.drafts.texts[row], ranking.drafts.planned_times[row]
        return [
            roll_edition(self._interactions, tag, text, time)
            if tag >= 0
            else get_generated_name(tag, text)
            for tag in tags
        ]

    def _filter_names(
        self, names: list[str], text: str, user: str, time: float, prefix: str | None
    ) -> dict[str, int]:
        """Return the campaign tags and `names` that may be offered, with their columns."""
        columns = list(zip(names, range(len(names)), strict=True))
        if self._rules:
            campaigns = self._rules.match_campaigns(text, user, time, prefix or "")
            columns = [(tag, _CAMPAIGN) for tag in campaigns] + columns
            columns = [item for item in columns if not self._rules.is_excluded(item[0], user)]
        # A campaign tag or a rolled edition may repeat another tag, or one that is typed.
        seen, result = set(map(normalize_tag, extract_hashtags(text))), {}
        prefix_key = normalize_prefix(prefix or "")
        for name, column in columns:
            if (key := normalize_tag(name)) not in seen and (
                not prefix or normalize_prefix(name).startswith(prefix_key)
            ):
                result[name] = column
                seen.add(key)
        return result

    def _explain(self, selection: TagSelection, evidence: list[list[int]]) -> list[str]:
        (drafts, tags, _, similar), row, columns = selection
        author, time = drafts.authors[row], drafts.planned_times[row]
        usages = describe_usage(self._interactions, tags[row], author, time, similar[row].tolist())
        names, reasons = self._interactions.spellings.display_names, []
        words = list_written_words(drafts.texts[row]) if self._model.generates_tags else []
        keys = list(map(str.lower, words))
        for name, column in columns.items():
            if column == _CAMPAIGN:
                reasons.append(_CAMPAIGN_REASON)
                continue
            tag, usage = tags[row, column], usages[column]
            if tag >= 0 and name != names[tag]:
                usage = f"the next edition of #{names[tag]}"
            reasons.append(format_reason(name, words, keys, evidence[column], usage))
        return reasons


def _get_timestamp(time: datetime | None) -> float:
    time = time or datetime.now(UTC)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


@jit_entry
def _filter_and_pad(
    tags: Ids,
    scores: Scores,
    similar: Mask,
    padding: Ids,
    typed_offsets: Offsets,
    typed_tags: Ids,
    k: int,
) -> tuple[Ids, Scores, Mask]:
    """Keep each row's first `k` tags that are not typed, continuing with `padding` at score 0."""
    top_tags = np.full((len(tags), k), MISSING_ID, np.int32)
    top_scores = np.zeros((len(tags), k), np.float32)
    top_similar = np.zeros((len(tags), k), np.bool_)
    size = tags.shape[1]
    for row in range(len(tags)):
        count = 0
        for column in range(size + padding.shape[1]):
            if count == k:
                break
            tag = tags[row, column] if column < size else padding[row, column - size]
            is_excluded = tag == MISSING_ID
            for index in range(typed_offsets[row], typed_offsets[row + 1]):
                is_excluded |= typed_tags[index] == tag
            for earlier in range(count if column >= size else 0):
                is_excluded |= top_tags[row, earlier] == tag
            if not is_excluded:
                top_tags[row, count] = tag
                if column < size:
                    top_scores[row, count] = scores[row, column]
                    top_similar[row, count] = similar[row, column]
                count += 1
    return top_tags, top_scores, top_similar
