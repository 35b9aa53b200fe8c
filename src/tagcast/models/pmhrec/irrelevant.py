"""The posts that no pattern covers (Definition 7), and the search among them (Eq. 11)."""

import numpy as np

from tagcast.jit import jit_allocating, jit_entry
from tagcast.models.base import TopK
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Mask, Offsets, Scores
from tagcast.models.kernels.ragged_array import RaggedArray, RaggedArrays, get_bounds
from tagcast.models.serialization import ArrayState, stored_as

_MAX_POSTINGS = 32  # a search reads the newest posts of each keyword


class IrrelevantPosts(ArrayState):
    """An inverted index, which replaces the paper's linear scan."""

    postings: RaggedArray = stored_as("postings")  # keyword → post indices
    tags: RaggedArray = stored_as("tags")  # post index → tag ids
    post_count: Offsets = stored_as("post_count")

    def __init__(self) -> None:
        self.postings = RaggedArray(np.int32)
        self.tags = RaggedArray(np.int32)
        self.post_count = np.zeros(1, np.int64)

    def observe(self, posts: Batch, memberships: Scores) -> None:
        """Index each of `posts` whose tags all have `memberships` of 0."""
        is_irrelevant = np.add.reduceat(memberships, posts.tag_offsets[:-1]) == 0
        if not is_irrelevant.any():
            return
        indices = self.post_count + is_irrelevant.cumsum() - 1
        indices = np.where(is_irrelevant, indices, MISSING_ID).astype(np.int32)
        self.post_count += is_irrelevant.sum()
        keyword_posts = indices.repeat(np.diff(posts.keyword_offsets))
        self.postings.extend(posts.keywords[keyword_posts >= 0], keyword_posts[keyword_posts >= 0])
        tag_posts = indices.repeat(np.diff(posts.tag_offsets))
        self.tags.extend(tag_posts[tag_posts >= 0], posts.tags[tag_posts >= 0])

    def apply_fallback(
        self, top: TopK, drafts: Batch, gamma: float, allowed: Mask, replaces_all: bool
    ) -> None:
        """Where no score in `top` exceeds `gamma`, prepend the most similar post's tags in place.

        Those tags get the score `gamma`. With `replaces_all`, the other tags are removed.
        """
        index = self.postings.arrays, self.tags.arrays
        keywords = drafts.keyword_offsets, drafts.keywords
        _apply_fallback(*index, *keywords, gamma, allowed, replaces_all, top.tags, top.scores)


@jit_entry
def _apply_fallback(
    postings: RaggedArrays,
    post_tags: RaggedArrays,
    keyword_offsets: Offsets,
    keywords: Ids,
    gamma: float,
    allowed: Mask,
    replaces_all: bool,
    top_tags: Ids,
    top_scores: Scores,
) -> None:
    tag_headers, tags = post_tags
    size = top_tags.shape[1]
    for draft in range(len(top_tags)):
        if top_scores[draft, 0] > gamma:
            continue
        draft_keywords = keywords[keyword_offsets[draft] : keyword_offsets[draft + 1]]
        nearest_post = _find_nearest_post(postings, draft_keywords)
        start, end = get_bounds(tag_headers, nearest_post, len(tags))
        previous_tags, previous_scores = top_tags[draft].copy(), top_scores[draft].copy()
        top_tags[draft], top_scores[draft] = MISSING_ID, 0
        excluded, count = {np.int32(MISSING_ID)}, 0
        for tag in tags[start:end]:
            if count < size and (len(allowed) == 0 or allowed[tag]):
                top_tags[draft, count], top_scores[draft, count] = tag, gamma
                excluded.add(tag)
                count += 1
        for index, tag in enumerate(previous_tags):
            if count < size and not replaces_all and tag not in excluded:
                top_tags[draft, count], top_scores[draft, count] = tag, previous_scores[index]
                count += 1


@jit_allocating
def _find_nearest_post(postings: RaggedArrays, keywords: Ids) -> int:
    """Return the post with the highest sum of 1 / √(document frequency), or MISSING_ID."""
    headers, posts = postings
    nearest = np.int32(MISSING_ID)
    similarities = {nearest: 0.0}
    for keyword in keywords:
        start, end = get_bounds(headers, keyword, _MAX_POSTINGS)
        for post in posts[start:end]:
            similarities[post] = similarities.get(post, 0.0) + headers[keyword]["size"] ** -0.5
            if similarities[post] >= similarities[nearest]:
                nearest = post
    return int(nearest)
