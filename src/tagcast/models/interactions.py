"""The state that all models share: id maps, and which author used which tag when."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, compress
from pathlib import Path

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.batch import Batch, Originals, Post
from tagcast.models.kernels.arrays import (
    DAY,
    HOUR,
    MISSING_ID,
    Ids,
    Keys,
    Mask,
    Offsets,
    Scores,
    Table,
    Times,
    ensure_capacity,
    exponential_decay,
)
from tagcast.models.kernels.id_map import IdMap
from tagcast.models.kernels.ragged_array import RaggedArray, get_bounds
from tagcast.models.kernels.top_k import select_top_k
from tagcast.models.serialization import ArrayState, stored_as
from tagcast.models.spellings import Spellings
from tagcast.models.trust import ESTABLISHED, IGNORED, TrustTracker
from tagcast.text.drafts import create_natural_draft
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import hash_strings, segment_tag, tokenize

COUNT_HALF_LIVES = np.array([HOUR, 6 * HOUR, DAY, 4 * DAY, 30 * DAY, 365 * DAY])
TAG_STATS = np.dtype(
    [
        ("first_time", np.float64),
        ("last_time", np.float64),
        ("count", np.int64),
        # The sum of usage weights as of `last_time`, at each half-life.
        ("decayed_counts", np.float32, len(COUNT_HALF_LIVES)),
        # Occurrences as of `last_time`, at _POOL_HALF_LIFE: pooled ones, then established ones.
        ("level_counts", np.float32, 2),
        # The ids, plus one, of the first three established authors who used the tag.
        ("sponsors", np.int32, 3),
    ]
)
INTERACTION = np.dtype([("id", np.int32), ("time", np.uint32)])

MAX_KEYWORDS = 200
# An author's first occurrences of a tag in a week have weight 1; all later ones sum to as many.
_FULL_WEIGHT_COUNT = 4
_WEIGHT_HISTORY_SIZE = 256
_POOL_HALF_LIFE = 7 * DAY
_UNSPONSORED_WEIGHT = 0.05
# A tag with this many occurrences, and one or two sponsors, is private to them.
_PRIVATE_COUNTS = (3, 20)
# Advancing `newest_time` by more than this takes several posts.
_MAX_TIME_JUMP = 90 * DAY
_POSTS_TO_CONFIRM_JUMP = 3


class InteractionStore(ArrayState):
    """Encodes text as ids, and counts the interactions between authors and tags."""

    posts: IdMap = stored_as("posts")  # the tagged ones
    untagged_posts: IdMap = stored_as("untagged_posts")
    accounts: IdMap = stored_as("accounts")  # authors, and those who have no tagged post
    trust: TrustTracker = stored_as("trust")
    authors: IdMap = stored_as("authors")
    words: IdMap = stored_as("words")
    tags: IdMap = stored_as("tags")
    tag_stats: Table = stored_as("tag_stats")
    document_frequencies: Ids = stored_as("document_frequencies")  # by word
    author_post_counts: Ids = stored_as("author_post_counts")
    by_author: RaggedArray = stored_as("by_author")  # `id` is the tag
    by_tag: RaggedArray = stored_as("by_tag")  # `id` is the author; no IGNORED occurrence
    newest_time: Times = stored_as("newest_time")  # shape (1,); ignores timestamp outliers
    outlier_count: Offsets = stored_as("outlier_count")

    def __init__(self) -> None:
        self.posts, self.authors, self.words, self.tags = IdMap(), IdMap(), IdMap(), IdMap()
        self.untagged_posts, self.accounts, self.trust = IdMap(), IdMap(), TrustTracker()
        self.tag_stats = np.zeros(1, TAG_STATS)
        self.document_frequencies = np.zeros(1, np.int32)
        self.author_post_counts = np.zeros(1, np.int32)
        self.by_author, self.by_tag = RaggedArray(INTERACTION), RaggedArray(INTERACTION)
        self.newest_time = np.zeros(1)
        self.outlier_count = np.zeros(1, np.int64)
        self.spellings = Spellings()

    def has_author(self, user: str) -> bool:
        """Return whether the author with the stable name `user` has a tagged post."""
        return bool(self.authors.find(hash_strings([user]))[0] != MISSING_ID)

    def list_other_tags(self, normalized_tags: Iterable[str]) -> list[str]:
        """Return the display names of the known tags that are not among `normalized_tags`."""
        ids = np.setdiff1d(
            np.arange(len(self.tags)), self.tags.find(hash_strings([*normalized_tags]))
        )
        return [self.spellings.display_names[id_] for id_ in ids]

    def encode(
        self,
        texts: Sequence[str],
        tags: Sequence[Sequence[str]],
        users: Sequence[str],
        times: Times,
        max_lead_seconds: float = np.inf,
    ) -> Batch:
        """Encode drafts for scoring.

        Args:
            texts: The drafts, without hashtags.
            tags: The tags that are already typed in each.
            users: Stable author names, or "".
            times: When each will be posted.
            max_lead_seconds: Counts decay for at most this long after the newest post, so that a
                model of an old archive does not answer from counts that have all vanished.
        """
        batch = self._encode(texts, tags, users, times, assign_ids=False)
        return batch._replace(times=np.minimum(times, self.newest_time + max_lead_seconds))

    def add(self, posts: Sequence[Post]) -> Batch | None:
        """Count the `posts` that are new, and return the tagged ones encoded, if there are any."""
        originals = self.add_originals(posts)
        return self.add_tagged(originals) if originals else None

    def add_originals(self, posts: Sequence[Post]) -> Originals | None:
        """Register the `posts` that are new and return them, if any. `add_tagged` must follow."""
        keys = hash_strings([f"{post.user}\0{post.id}" for post in posts])
        is_tagged, is_new = (
            np.array([bool(post.tags) for post in posts]),
            np.zeros(len(posts), bool),
        )
        for id_map, members in (
            ((self.posts, is_tagged), (self.untagged_posts, ~is_tagged)) if posts else ()
        ):
            next_id = len(id_map)
            is_new[members] = _mark_new_ids(id_map.add(keys[members]), next_id)
        if not (posts := list(compress(posts, is_new))):
            return None
        times = np.array([post.time for post in posts])
        author_keys = hash_strings([post.user for post in posts])
        drafts = [create_natural_draft(post.text) if post.tags else post.draft for post in posts]
        accounts, words = self.accounts.add(author_keys), tokenize(drafts)
        tags = _hash_tags([post.tags for post in posts])
        levels = self.trust.add(times, accounts, words, *tags)
        return Originals(posts, times, accounts, author_keys, drafts, words, *tags, levels)

    def add_tagged(self, originals: Originals) -> Batch | None:
        """Count the tagged posts among `originals`, and return them encoded, if there are any."""
        rows = zip(originals.posts, originals.natural_drafts, strict=True)
        if not (tagged := [(*post[1:6], draft) for post, draft in rows if post.tags]):
            return None
        users, times, drafts, tags, texts, natural_drafts = zip(*tagged, strict=True)
        batch = self._encode(drafts, tags, users, np.array(times), assign_ids=True)
        _advance_newest_time(batch.times, self.newest_time, self.outlier_count)
        self.spellings.add(batch.tags.tolist(), chain.from_iterable(tags))
        self._update_counts(batch, originals.trust_levels)
        return batch._replace(texts=natural_drafts, published=texts)

    def find_private_tags(self, drafts: Batch, tags: Ids) -> Mask:
        """Return which of `tags` (B, C) must not be offered to the author of each draft.

        Unless the author has used it, a tag is private if no established account has used it, or
        if it is the habit of just one or two other authors, as a brand's own tag is. The second
        rule is waived for a draft with no author, and in a store of one author.
        """
        is_named = (drafts.author_keys != hash_strings([""])) & (len(self.authors) > 1)
        return _find_private_tags(
            self.tag_stats, *self.by_author.arrays, drafts.authors, is_named, tags
        )

    def get_decayed_counts(self, tags: Ids, times: Times) -> Scores:
        """Return the counts of `tags` (B, C) at `times` (B,), shape (B, C, half-lives)."""
        return _get_decayed_counts(self.tag_stats, tags, times)

    def get_popular_tags(self, allowed: Mask, size: int) -> Ids:
        """Return the `size` most used `allowed` tags of about a year, padded with MISSING_ID."""
        tags = np.flatnonzero(allowed) if len(allowed) else np.arange(len(self.tags))
        ids = tags.astype(np.int32)[None]
        counts = self.get_decayed_counts(ids, self.newest_time)[..., -1].copy()
        return select_top_k(ids, counts, size)[0][0]

    def save(self, directory: Path) -> None:
        super().save(directory)
        self.spellings.save(directory)

    def load(self, directory: Path) -> None:
        super().load(directory)
        self.spellings.load(directory)

    def _encode(
        self,
        texts: Sequence[str],
        tags: Sequence[Sequence[str]],
        users: Sequence[str],
        times: Times,
        assign_ids: bool,
    ) -> Batch:
        get_ids = IdMap.add if assign_ids else IdMap.find
        interleaved = [""] * (2 * len(texts))
        interleaved[::2] = texts
        interleaved[1::2] = [_expand_tags(row_tags) if row_tags else "" for row_tags in tags]
        words = tokenize(interleaved)
        author_keys = hash_strings(users)
        tag_offsets, tag_keys = _hash_tags(tags)
        return Batch(
            times,
            get_ids(self.authors, author_keys),
            author_keys,
            words,
            *_extract_keywords(words.offsets, get_ids(self.words, words.keys)),
            tag_offsets,
            get_ids(self.tags, tag_keys),
            tag_keys,
            np.ones(len(tag_keys), np.float32),
            planned_times=times,
            texts=texts,
        )

    def _update_counts(self, posts: Batch, trust_levels: Ids) -> None:
        self.tag_stats = ensure_capacity(self.tag_stats, len(self.tags))
        self.document_frequencies = ensure_capacity(self.document_frequencies, len(self.words))
        self.author_post_counts = ensure_capacity(self.author_post_counts, len(self.authors))
        occurrences = posts.times, posts.tag_offsets, posts.tags
        authors, author_items, tag_items = _create_interactions(posts.authors, *occurrences)
        self.by_author.extend(authors, author_items)
        is_counted = trust_levels != IGNORED
        self.by_tag.extend(posts.tags[is_counted], tag_items[is_counted])
        _compute_usage_weights(*self.by_author.arrays, authors, posts.usage_weights)
        _update_tag_stats(self.tag_stats, *occurrences, authors, trust_levels, posts.usage_weights)
        _increment_counts(self.document_frequencies, posts.keywords)
        _increment_counts(self.author_post_counts, posts.authors)


def _hash_tags(tags: Sequence[Sequence[str]]) -> tuple[Offsets, Keys]:
    offsets = np.fromiter(accumulate(map(len, tags), initial=0), np.int64, len(tags) + 1)
    return offsets, hash_strings([normalize_tag(tag) for row_tags in tags for tag in row_tags])


@jit_entry
def _mark_new_ids(ids: Ids, next_id: int) -> Mask:
    is_new = np.empty(len(ids), np.bool_)
    for index, id_ in enumerate(ids):
        is_new[index] = id_ == next_id
        next_id += is_new[index]
    return is_new


def _expand_tags(tags: Sequence[str]) -> str:
    return " ".join([word for tag in tags for word in (tag, *segment_tag(tag))])


@jit_entry
def _extract_keywords(word_offsets: Offsets, words: Ids) -> tuple[Offsets, Ids, Ids]:
    offsets = np.zeros(len(word_offsets) // 2 + 1, np.int64)
    keywords, text_counts = np.empty(len(words), np.int32), np.zeros(len(offsets) - 1, np.int32)
    end = 0
    for row in range(len(offsets) - 1):
        for index in range(word_offsets[2 * row], word_offsets[2 * row + 2]):
            duplicate_count = 0
            for earlier in range(offsets[row], end):
                duplicate_count += keywords[earlier] == words[index]
            is_new = words[index] != MISSING_ID and not duplicate_count
            if is_new and end - offsets[row] < MAX_KEYWORDS:
                keywords[end] = words[index]
                end += 1
                text_counts[row] += index < word_offsets[2 * row + 1]
        offsets[row + 1] = end
    return offsets, keywords[:end], text_counts


@jit_entry
def _create_interactions(
    post_authors: Ids, times: Times, tag_offsets: Offsets, tags: Ids
) -> tuple[Ids, Table, Table]:
    """Return each occurrence's author, its item for `by_author`, and its item for `by_tag`."""
    authors = np.empty(len(tags), np.int32)
    author_items, tag_items = np.empty(len(tags), INTERACTION), np.empty(len(tags), INTERACTION)
    for post, author in enumerate(post_authors):
        for index in range(tag_offsets[post], tag_offsets[post + 1]):
            authors[index] = tag_items[index]["id"] = author
            author_items[index]["id"] = tags[index]
            author_items[index]["time"] = tag_items[index]["time"] = times[post]
    return authors, author_items, tag_items


@jit_entry
def _compute_usage_weights(headers: Table, items: Table, authors: Ids, weights: Scores) -> None:
    """Weight the interactions just appended, newest first, truncating each row temporarily."""
    for occurrence in range(len(authors) - 1, -1, -1):
        start, end = get_bounds(headers, authors[occurrence], _WEIGHT_HISTORY_SIZE)
        tag, window_start = items[end - 1]["id"], items[end - 1]["time"] - 7 * DAY
        count = 0
        for index in range(start, end):
            count += (items[index]["id"] == tag) & (items[index]["time"] >= window_start)
        weights[occurrence] = min(1.0, _FULL_WEIGHT_COUNT / count) ** 2
        headers[authors[occurrence]]["size"] -= 1
    for author in authors:
        headers[author]["size"] += 1


@jit_entry
def _advance_newest_time(times: Times, newest_time: Times, outlier_count: Offsets) -> None:
    """Drafts are scored near `newest_time`, so one mistyped date must not move it."""
    for time in times:
        if newest_time[0] and time > newest_time[0] + _MAX_TIME_JUMP:
            outlier_count[0] += 1
            if outlier_count[0] < _POSTS_TO_CONFIRM_JUMP:
                continue
            outlier_count[0] = 0
        newest_time[0] = max(newest_time[0], time)


@jit_entry
def _update_tag_stats(
    tag_stats: Table,
    times: Times,
    tag_offsets: Offsets,
    tags: Ids,
    authors: Ids,
    trust_levels: Ids,
    weights: Scores,
) -> None:
    """Also scale `weights` by the trust level of each occurrence."""
    for post, time in enumerate(times):
        for index in range(tag_offsets[post], tag_offsets[post + 1]):
            stats = tag_stats[tags[index]]
            stats["first_time"] = min(stats["first_time"] or time, time)
            if trust_levels[index] == IGNORED:
                weights[index] = 0
                continue
            elapsed, counts = time - stats["last_time"], stats["decayed_counts"]
            is_established = trust_levels[index] == ESTABLISHED
            weights[index] *= _count_level(stats, elapsed, authors[index], is_established)
            for scale, half_life in enumerate(COUNT_HALF_LIVES):
                counts[scale] *= exponential_decay(elapsed, half_life)
                counts[scale] += weights[index] * exponential_decay(-elapsed, half_life)
            stats["last_time"] = max(stats["last_time"], time)
            stats["count"] += 1


@jit_internal
def _count_level(stats: Table, elapsed: float, author: int, is_established: bool) -> float:
    """Count one occurrence in a tag's `stats`, and return the factor on its usage weight."""
    counts, sponsors = stats["level_counts"], stats["sponsors"]
    for level in range(2):
        counts[level] *= exponential_decay(elapsed, _POOL_HALF_LIFE)
    counts[int(is_established)] += 1
    if not is_established:
        allowance = _FULL_WEIGHT_COUNT + 3 * counts[1]
        return min(1.0, allowance / counts[0]) ** 2 * (1 if sponsors[0] else _UNSPONSORED_WEIGHT)
    for slot in range(len(sponsors)):
        if sponsors[slot] == 0 or sponsors[slot] == author + 1:
            sponsors[slot] = author + 1
            break
    return 1.0


@jit_entry
def _find_private_tags(
    tag_stats: Table, headers: Table, items: Table, authors: Ids, is_named: Mask, tags: Ids
) -> Mask:
    is_private = np.zeros(tags.shape, np.bool_)
    last_user = np.zeros(len(tag_stats), np.int32)  # the last draft, from 1, whose author has it
    for draft, author in enumerate(authors):
        start, end = get_bounds(headers, author, 4 * _WEIGHT_HISTORY_SIZE)
        for index in range(start, end):
            last_user[items[index]["id"]] = draft + 1
        for column, tag in enumerate(tags[draft]):
            if tag >= 0 and last_user[tag] != draft + 1:
                first, second, third = tag_stats[tag]["sponsors"]
                is_habit = not third and tag_stats[tag]["count"] >= _PRIVATE_COUNTS[int(second > 0)]
                is_sponsor = author + 1 == first or (second > 0 and author + 1 == second)
                is_private[draft, column] = not first or (
                    is_named[draft] and is_habit and not is_sponsor
                )
    return is_private


@jit_entry
def _increment_counts(counts: Ids, ids: Ids) -> None:
    for id_ in ids:
        counts[id_] += 1


@jit_entry
def _get_decayed_counts(tag_stats: Table, tags: Ids, times: Times) -> Scores:
    counts = np.zeros((*tags.shape, len(COUNT_HALF_LIVES)), np.float32)
    for row, time in enumerate(times):
        for column, tag in enumerate(tags[row]):
            if tag >= 0:
                elapsed = max(time - tag_stats[tag]["last_time"], 0.0)
                for scale, half_life in enumerate(COUNT_HALF_LIVES):
                    # Single precision, clipped above the subnormal range: this is a hot loop.
                    factor = np.exp2(np.float32(max(-elapsed / half_life, -60.0)))
                    counts[row, column, scale] = tag_stats[tag]["decayed_counts"][scale] * factor
    return counts
