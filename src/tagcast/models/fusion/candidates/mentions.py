"""Proposes the tags that similar posts contain as plain words."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.batch import Batch
from tagcast.models.fusion.components import CandidateSource, ComponentContainer, Query, ScoredTags
from tagcast.models.fusion.post_index import PostIndex
from tagcast.models.kernels.arrays import (
    DAY,
    MISSING_ID,
    Ids,
    Mask,
    Scores,
    Table,
    Times,
    ensure_capacity,
    rational_decay,
)
from tagcast.models.kernels.top_k import accumulate, create_accumulator, create_top_k, drain_top_k
from tagcast.models.serialization import stored_as

_SIZE = 32
_MIN_RELATIVE_VOTE = 0.2


class MentionSource(CandidateSource):
    """Weights each mention by how often the word is written as a tag."""

    name = "mentions"
    list_names = ("mention",)
    tag_by_word: Ids = stored_as("tag_by_word")  # the tag id plus one, or 0
    word_by_tag: Ids = stored_as("word_by_tag")

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._index = container.get(PostIndex)
        self.tag_by_word, self.word_by_tag = np.zeros(1, np.int32), np.zeros(1, np.int32)

    def observe(self, posts: Batch) -> None:
        self.tag_by_word = ensure_capacity(self.tag_by_word, len(self._interactions.words))
        self.word_by_tag = ensure_capacity(self.word_by_tag, len(self._interactions.tags))
        words = self._interactions.words.find(posts.tag_keys)
        _link_words_to_tags(self.tag_by_word, self.word_by_tag, words, posts.tags)

    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        rows, similarities, _ = query.compute_once(self._index.search)
        counts = self._interactions.document_frequencies, self._interactions.tag_stats
        scored_tags = _sum_mentions(
            (self._index.posts, self._index.keywords),
            (self.tag_by_word, self.word_by_tag, *counts),
            *(query.drafts.times, rows, similarities, query.allowed),
        )
        return [scored_tags]


@jit_entry
def _link_words_to_tags(tag_by_word: Ids, word_by_tag: Ids, words: Ids, tags: Ids) -> None:
    for index, word in enumerate(words):
        if word != MISSING_ID:
            tag_by_word[word], word_by_tag[tags[index]] = tags[index] + 1, word


@jit_entry
def _sum_mentions(
    index_arrays: tuple[Table, Ids],
    vocabulary: tuple[Ids, Ids, Ids, Table],
    times: Times,
    rows: Ids,
    similarities: Scores,
    allowed: Mask,
) -> ScoredTags:
    posts, keywords = index_arrays
    tag_by_word, word_by_tag, document_frequencies, tag_stats = vocabulary
    tags, scores = create_top_k(len(times), _SIZE)
    # Words that are no tag go to the last total, which is never active: the loop needs no branch.
    totals, active_ids = create_accumulator(len(tag_stats) + 1)
    votes = np.empty(rows.shape[1], np.float32)
    for draft, now in enumerate(times):
        max_vote, vote_sum, count = 0.0, 0.02, 0
        for column, row in enumerate(rows[draft]):
            recency = 0.3 + rational_decay(now - posts[row]["time"], 7 * DAY)
            votes[column] = similarities[draft, column] ** 2 * recency
            max_vote, vote_sum = max(max_vote, votes[column]), vote_sum + votes[column]
        totals[-1] = 1
        for column, row in enumerate(rows[draft]):
            if votes[column] > _MIN_RELATIVE_VOTE * min(max_vote, 0.1):
                start = posts[row - 1]["keyword_end"]
                for index in range(start, start + posts[row]["text_keyword_count"]):
                    tag = tag_by_word[keywords[index]] - 1
                    count = accumulate(totals, active_ids, count, tag, votes[column])
        for tag in active_ids[:count]:
            word_count = document_frequencies[word_by_tag[tag]]
            totals[tag] *= tag_stats[tag]["decayed_counts"][-1] / (word_count + 3) / vote_sum
        drain_top_k(totals, active_ids[:count], allowed, tags[draft], scores[draft])
    return tags, scores
