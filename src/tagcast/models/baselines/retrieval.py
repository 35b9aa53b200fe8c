"""The base class of the baselines that take their candidates from similar posts."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from tagcast.models.base import ModelContext
from tagcast.models.baselines.base import Baseline
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import DAY, Ids, Offsets, Scores, Table, Times, ensure_capacity
from tagcast.models.kernels.ragged_array import RaggedArray
from tagcast.models.serialization import stored_as

_POST = np.dtype([("time", np.float64), ("author", np.int32), ("word_count", np.int32)])
_MAX_POSTINGS = 2000  # the newest posts that are read for each word


class Matches(NamedTuple):
    """The posts that share a word with a draft, oldest first."""

    posts: Ids
    similarities: Scores  # the sum of the shared words' squared IDF, over sqrt(post length)
    authors: Ids
    ages_days: Times


class RetrievalBaseline(Baseline):
    """Keeps an inverted index of all observed posts."""

    posts: Table = stored_as("posts")
    post_count: Offsets = stored_as("post_count")
    postings: RaggedArray = stored_as("postings")  # by word
    post_tags: RaggedArray = stored_as("post_tags")

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self.posts, self.post_count = np.zeros(1, _POST), np.zeros(1, np.int64)
        self.postings, self.post_tags = RaggedArray(np.int32), RaggedArray(np.int32)

    def observe(self, posts: Batch) -> None:
        ids = (self.post_count[0] + np.arange(len(posts.times))).astype(np.int32)
        self.post_count += len(ids)
        self.posts = ensure_capacity(self.posts, int(self.post_count[0]))
        self.posts["time"][ids], self.posts["author"][ids] = posts.times, posts.authors
        self.posts["word_count"][ids] = posts.text_keyword_counts
        words = np.concatenate([_get_keywords(posts, row) for row in range(len(ids))])
        self.postings.extend(words, ids.repeat(posts.text_keyword_counts))
        self.post_tags.extend(ids.repeat(np.diff(posts.tag_offsets)), posts.tags)

    @abstractmethod
    def score_draft(self, drafts: Batch, row: int) -> tuple[Ids, Scores]:
        """Return tag ids and scores for the draft in `row`. A repeated tag's scores are summed."""

    def score(self, drafts: Batch) -> tuple[Ids, Scores]:
        results = [self.score_draft(drafts, row) for row in range(len(drafts.times))]
        candidates = np.unique(np.concatenate([tags for tags, _ in results]))
        scores = np.zeros((len(results), len(candidates)), np.float32)
        for row, (tags, values) in enumerate(results):
            np.add.at(scores[row], np.searchsorted(candidates, tags), values)
        return candidates, scores

    def find_matches(self, drafts: Batch, row: int) -> Matches:
        """Return the posts that share a word with the draft in `row`."""
        words = _get_keywords(drafts, row)
        words = words[words < len(self.postings.headers)]
        idf = np.log1p(self.post_count[0] / np.maximum(self.postings.headers["size"][words], 1))
        postings, sources = read_rows(self.postings, words, _MAX_POSTINGS)
        ids, inverse = np.unique(postings, return_inverse=True)
        posts = self.posts[ids]
        similarities = np.bincount(inverse, idf[sources] ** 2) / np.sqrt(posts["word_count"])
        ages_days = np.maximum(drafts.times[row] - posts["time"], 0) / DAY
        return Matches(ids, similarities, posts["author"], ages_days)

    def list_best_tags(self, matches: Matches, weights: np.ndarray, count: int) -> tuple[Ids, Ids]:
        """Return the tags of the `count` matches with the highest `weights`, newest on a tie.

        The second array has the index in `matches` of each tag occurrence.
        """
        best = np.argsort(weights, kind="stable")[-count:]
        tags, sources = read_rows(self.post_tags, matches.posts[best])
        return tags, best[sources].astype(np.int32)


def read_rows(array: RaggedArray, rows: Ids, max_count: int = 2**30) -> tuple[Table, Ids]:
    """Return the last `max_count` items of each of `rows`, and each item's index in `rows`."""
    headers = array.headers[rows]
    counts = np.minimum(headers["size"], max_count)
    shifts = headers["start"] + headers["size"] - counts.cumsum()
    sources = np.arange(len(rows), dtype=np.int32).repeat(counts)
    return array.items[np.arange(len(sources)) + shifts[sources]], sources


def _get_keywords(batch: Batch, row: int) -> Ids:
    start = batch.keyword_offsets[row]
    return batch.keywords[start : start + batch.text_keyword_counts[row]]
