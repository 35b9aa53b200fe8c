"""An inverted index that finds the posts most similar to a draft, by TF-IDF cosine.

Every search reads a bounded number of postings, so its time does not grow with the history.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tagcast.jit import jit_allocating, jit_entry, jit_internal
from tagcast.models.batch import Batch
from tagcast.models.fusion.components import Component, ComponentContainer, Query
from tagcast.models.interactions import MAX_KEYWORDS
from tagcast.models.kernels.arrays import (
    DAY,
    MISSING_ID,
    Ids,
    Offsets,
    Scores,
    Table,
    Times,
    compute_idf,
    ensure_capacity,
    rational_decay,
)
from tagcast.models.kernels.prefetch import prefetch_lists, prefetch_rows
from tagcast.models.kernels.ragged_array import RaggedArray, RaggedArrays, get_bounds
from tagcast.models.kernels.sparse_matrix import ENTRY
from tagcast.models.serialization import stored_as
from tagcast.text.tokenizer import tokenize

# Post n is row n + 1, and its keywords and tags start where the row before it ends. Row 0 is zero.
INDEXED_POST = np.dtype(
    [
        ("time", np.float64),
        ("keyword_end", np.int64),
        ("tag_end", np.int64),
        ("text_keyword_count", np.int32),
        ("author", np.int32),
        ("previous_row", np.int32),  # of the same author
        ("norm", np.float32),
    ]
)
RETRIEVED_COUNT = 128  # the most similar posts, excluding the author's newest
AUTHOR_POST_COUNT = 128  # the author's newest posts, however dissimilar
_MAX_POSTINGS = 240  # per keyword, the newest
_SLOT_COUNT = 1 << 14
_BIN_COUNT = 256
_CHUNK_SIZE = 10_000


class SimilarPosts(NamedTuple):
    """Each of shape (B, RETRIEVED_COUNT + AUTHOR_POST_COUNT). Row 0 is padding."""

    rows: Ids
    similarities: Scores
    authors: Ids


class PostIndex(Component):
    """Holds the keywords, tags, author and time of every tagged post."""

    name = "post_index"
    count: Offsets = stored_as("count")
    posts: Table = stored_as("posts")
    keywords: Ids = stored_as("keywords")
    tags: Table = stored_as("tags")  # with their usage weights
    # Updated post by post, unlike the interaction store's, which may be a batch ahead.
    document_frequencies: Ids = stored_as("document_frequencies")
    by_keyword: RaggedArray = stored_as("by_keyword")
    latest_rows: Ids = stored_as("latest_rows")  # by author
    by_author: RaggedArray = stored_as("by_author")

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self.count = np.zeros(1, np.int64)
        self.posts, self.tags = np.zeros(1, INDEXED_POST), np.zeros(1, ENTRY)
        self.keywords = np.zeros(1, np.int32)
        self.document_frequencies, self.latest_rows = np.zeros(1, np.int32), np.zeros(1, np.int32)
        self.by_keyword, self.by_author = RaggedArray(np.int32), RaggedArray(np.int32)

    def observe(self, posts: Batch) -> None:
        first_row = int(self.count[0]) + 1
        rows = np.arange(first_row, first_row + len(posts.times), dtype=np.int32)
        last, word_count = self.posts[first_row - 1], len(self._interactions.words)
        self.posts = ensure_capacity(self.posts, first_row + len(rows))
        self.keywords = ensure_capacity(self.keywords, last["keyword_end"] + len(posts.keywords))
        self.tags = ensure_capacity(self.tags, last["tag_end"] + len(posts.tags))
        self.document_frequencies = ensure_capacity(self.document_frequencies, word_count)
        self.latest_rows = ensure_capacity(self.latest_rows, len(self._interactions.authors))
        keyword_rows = _append_posts(
            (self.count, self.posts, self.keywords, self.document_frequencies),
            (self.tags, self.latest_rows),
            (posts.times, posts.authors, posts.keyword_offsets, posts.keywords),
            (posts.text_keyword_counts, posts.tag_offsets, posts.tags, posts.usage_weights),
        )
        self.by_keyword.extend(posts.keywords, keyword_rows)
        self.by_author.extend(posts.authors, rows)

    def iter_posts(self) -> Iterator[Batch]:
        """Yield the observed posts in order, with ids, keys and times but no words or texts."""
        interactions, end_row = self._interactions, int(self.count[0]) + 1
        for start in range(1, end_row, _CHUNK_SIZE):
            rows = self.posts[start - 1 : min(start + _CHUNK_SIZE, end_row)]
            keyword_ends, tag_ends = rows["keyword_end"], rows["tag_end"]
            times, authors = rows["time"][1:].copy(), rows["author"][1:].copy()
            tags = self.tags[tag_ends[0] : tag_ends[-1]]
            yield Batch(
                times=times,
                authors=authors,
                author_keys=interactions.authors.keys[authors],
                words=tokenize([]),
                keyword_offsets=keyword_ends - keyword_ends[0],
                keywords=self.keywords[keyword_ends[0] : keyword_ends[-1]],
                text_keyword_counts=rows["text_keyword_count"][1:].copy(),
                tag_offsets=tag_ends - tag_ends[0],
                tags=tags["tag"].copy(),
                tag_keys=interactions.tags.keys[tags["tag"]],
                usage_weights=tags["weight"].copy(),
                planned_times=times,
                texts=(),
            )

    def search(self, query: Query) -> SimilarPosts:
        """Return the neighbors of each draft of `query`."""
        drafts = query.drafts
        return SimilarPosts(
            *_search_posts(
                (self.count, self.posts, self.keywords, self.document_frequencies),
                self.by_keyword.arrays,
                self.by_author.arrays,
                (drafts.times, drafts.authors, drafts.keyword_offsets, drafts.keywords),
            )
        )


@jit_entry
def _append_posts(
    index_arrays: tuple[Offsets, Table, Ids, Ids],
    other_arrays: tuple[Table, Ids],
    texts: tuple[Times, Ids, Offsets, Ids],
    labels: tuple[Ids, Offsets, Ids, Scores],
) -> Ids:
    """Return the row of the post that each new keyword is from."""
    count, posts, keywords, frequencies = index_arrays
    tags, latest_rows = other_arrays
    times, authors, keyword_offsets, new_keywords = texts
    text_keyword_counts, tag_offsets, new_tags, weights = labels
    keyword_rows = np.empty(len(new_keywords), np.int32)
    for post, time in enumerate(times):
        count[0] += 1
        row, previous = posts[count[0]], posts[count[0] - 1]
        row["time"], row["author"] = time, authors[post]
        row["text_keyword_count"] = text_keyword_counts[post]
        row["previous_row"], latest_rows[authors[post]] = latest_rows[authors[post]], count[0]
        row["keyword_end"], row["tag_end"] = previous["keyword_end"], previous["tag_end"]
        squared_norm = 1.0
        for index in range(keyword_offsets[post], keyword_offsets[post + 1]):
            keyword = keywords[row["keyword_end"]] = new_keywords[index]
            row["keyword_end"] += 1
            frequencies[keyword] += 1
            keyword_rows[index] = count[0]
            squared_norm += compute_idf(frequencies[keyword], count[0]) ** 2
        row["norm"] = np.sqrt(squared_norm)
        for index in range(tag_offsets[post], tag_offsets[post + 1]):
            entry = tags[row["tag_end"]]
            entry["tag"], entry["weight"] = new_tags[index], weights[index]
            row["tag_end"] += 1
    return keyword_rows


@jit_entry
def _search_posts(
    index_arrays: tuple[Offsets, Table, Ids, Ids],
    by_keyword: RaggedArrays,
    by_author: RaggedArrays,
    drafts: tuple[Times, Ids, Offsets, Ids],
) -> tuple[Ids, Scores, Ids]:
    count, posts, keywords, frequencies = index_arrays
    times, authors, offsets, all_draft_keywords = drafts
    rows = np.zeros((len(times), RETRIEVED_COUNT + AUTHOR_POST_COUNT), np.int32)
    similarities = np.zeros(rows.shape, np.float32)
    neighbor_authors = np.full(rows.shape, MISSING_ID, np.int32)
    # Each word's index among the draft's keywords, from 1; one byte each, to stay in the cache.
    positions = np.zeros(len(frequencies), np.uint8)
    weights = np.zeros(MAX_KEYWORDS + 1, np.float32)
    table, active_slots = np.zeros((_SLOT_COUNT, 2), np.float32), np.empty(_SLOT_COUNT, np.int32)
    for draft, now in enumerate(times):
        draft_keywords = all_draft_keywords[offsets[draft] : offsets[draft + 1]]
        squared_norm = 1.0
        prefetch_lists(*by_keyword, draft_keywords, _MAX_POSTINGS)
        for index, keyword in enumerate(draft_keywords):
            positions[keyword] = index + 1
            weights[index + 1] = compute_idf(frequencies[keyword], count[0]) ** 2
            squared_norm += weights[index + 1]
        match_count = _sum_postings(by_keyword, draft_keywords, weights[1:], table, active_slots)
        start, end = get_bounds(by_author[0], authors[draft], AUTHOR_POST_COUNT)
        for offset in range(end - start):
            row = rows[draft, RETRIEVED_COUNT + offset] = by_author[1][start + offset]
            prefetch_rows(posts, row - 1, row + 1)
        context = authors[draft], rows[draft, RETRIEVED_COUNT], now
        _select_rows(posts, table, active_slots[:match_count], *context, rows[draft])
        for row in rows[draft]:
            if row:
                prefetch_rows(keywords, posts[row - 1]["keyword_end"], posts[row]["keyword_end"])
        for column, row in enumerate(rows[draft]):
            if row:
                dot = np.float32(0)
                for index in range(posts[row - 1]["keyword_end"], posts[row]["keyword_end"]):
                    dot += weights[positions[np.uint32(keywords[np.uint64(index)])]]
                cosine = dot / (posts[row]["norm"] * np.sqrt(squared_norm))
                similarities[draft, column] = min(1.0, cosine)
                neighbor_authors[draft, column] = posts[row]["author"]
        for keyword in draft_keywords:
            positions[keyword] = 0
    return rows, similarities, neighbor_authors


@jit_internal
def _sum_postings(
    by_keyword: RaggedArrays, keywords: Ids, weights: Scores, table: Scores, active_slots: Ids
) -> int:
    """Sum the keyword weights per post in `table`, a hash table of (row, sum); return its size."""
    headers, postings = by_keyword
    rows = table.view(np.int32)
    limit = min(_MAX_POSTINGS, _SLOT_COUNT // 2 // max(len(keywords), 1))
    count = 0
    for position, keyword in enumerate(keywords):
        weight = weights[position]
        # A word in 5% of all posts discriminates little, so fewer of its postings are read.
        is_frequent = weight < 9 and headers[keyword]["size"] > limit
        start, end = get_bounds(headers, keyword, limit // 8 if is_frequent else limit)
        for index in range(start, end):
            row = postings[index]
            slot = (row * 40_503) & (_SLOT_COUNT - 1)
            while (rows[slot, 0] != row) & (rows[slot, 0] != 0):
                slot = (slot + 1) & (_SLOT_COUNT - 1)
            active_slots[count] = slot
            count += rows[slot, 0] == 0
            rows[slot, 0] = row
            table[slot, 1] += weight
    return count


@jit_allocating
def _select_rows(
    posts: Table,
    table: Scores,
    slots: Ids,
    author: int,
    first_author_row: int,
    now: float,
    selected_rows: Ids,
) -> None:
    """Select RETRIEVED_COUNT rows, boosting recent posts and the author's, and clear `table`."""
    table_rows = table.view(np.int32)
    rows, scores = np.empty(len(slots) + 1, np.int32), np.empty(len(slots) + 1, np.float32)
    for index, slot in enumerate(slots):
        rows[index], scores[index] = table_rows[slot, 0], table[slot, 1]
        table[slot, 0] = table[slot, 1] = 0
    # Reading a post misses the cache, so the sums alone prune first.
    size = _partition_top_k(rows, scores, len(slots), 6 * RETRIEVED_COUNT)
    for index in range(size):
        prefetch_rows(posts, rows[index], rows[index] + 1)
    for index in range(size):
        post = posts[rows[index]]
        boost = 1 + rational_decay(now - post["time"], 4 * DAY)
        if post["author"] == author:
            boost = 2.0 * (rows[index] < first_author_row)
        scores[index] *= boost / post["norm"]
    for index in range(_partition_top_k(rows, scores, size, RETRIEVED_COUNT)):
        selected_rows[index] = rows[index] if scores[index] else 0


@jit_allocating
def _partition_top_k(rows: Ids, scores: Scores, size: int, k: int) -> int:
    """Move approximately the `k` best to the front, by a histogram, and return how many."""
    max_score = np.float32(1e-9)
    for index in range(size):
        max_score = max(max_score, scores[index])
    scale, histogram = np.float32((_BIN_COUNT - 1) / max_score), np.zeros(_BIN_COUNT, np.int32)
    for index in range(size):
        histogram[int(scores[index] * scale)] += 1
    threshold_bin, count_above = _BIN_COUNT - 1, 0
    while threshold_bin > 0 and count_above + histogram[threshold_bin] < k:
        count_above += histogram[threshold_bin]
        threshold_bin -= 1
    count, remaining = 0, k - count_above
    for index in range(size):
        bin_ = int(scores[index] * scale)
        rows[count], scores[count] = rows[index], scores[index]
        remaining -= bin_ == threshold_bin
        count += (bin_ > threshold_bin) | ((bin_ == threshold_bin) & (remaining >= 0))
    return count
