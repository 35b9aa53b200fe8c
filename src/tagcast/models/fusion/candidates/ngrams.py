"""Proposes the tags that share character n-grams with the draft."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.batch import Batch
from tagcast.models.fusion.components import CandidateSource, ComponentContainer, Query, ScoredTags
from tagcast.models.kernels.arrays import CodePoints, Ids, Mask, Offsets, Table
from tagcast.models.kernels.ngrams import NGRAM_LENGTH, hash_draft_ngrams, hash_ngram
from tagcast.models.kernels.prefetch import prefetch_lists, prefetch_rows
from tagcast.models.kernels.ragged_array import RaggedArray, get_bounds
from tagcast.models.kernels.top_k import accumulate, create_accumulator, create_top_k, drain_top_k
from tagcast.models.serialization import stored_as
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import encode_code_points

_SIZE = 14
_MAX_POSTINGS = 48  # an n-gram in more tags than this proposes none


class NgramSource(CandidateSource):
    """Keeps an inverted index from n-grams to tags."""

    name = "ngrams"
    list_names = ("ngram",)
    tag_count: Offsets = stored_as("tag_count")
    by_tag: RaggedArray = stored_as("by_tag")  # each tag's n-grams, in order
    by_ngram: RaggedArray = stored_as("by_ngram")

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self.tag_count = np.zeros(1, np.int64)
        self.by_tag, self.by_ngram = RaggedArray(np.int32), RaggedArray(np.int32)

    def observe(self, posts: Batch) -> None:
        first_id = int(self.tag_count[0])
        if new_names := self._interactions.spellings.display_names[first_id:]:
            encoded = encode_code_points([normalize_tag(name) for name in new_names])
            tags, ngrams = _hash_tag_ngrams(*encoded, first_id)
            self.by_tag.extend(tags, ngrams)
            self.by_ngram.extend(ngrams, tags)
            self.tag_count += len(new_names)

    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        words = query.drafts.words
        index = *self.by_ngram.arrays, self.by_tag.headers, self._interactions.tag_stats
        return [_match_ngrams(*index, words.offsets, words.spans, words.code_points, query.allowed)]


@jit_entry
def _hash_tag_ngrams(code_points: CodePoints, lengths: Offsets, first_id: int) -> tuple[Ids, Ids]:
    tags, ngrams = np.empty(len(code_points), np.int32), np.empty(len(code_points), np.int32)
    start = count = 0
    for offset, length in enumerate(lengths):
        for index in range(start, start + length - NGRAM_LENGTH + 1):
            tags[count], ngrams[count] = first_id + offset, hash_ngram(code_points, index)
            count += 1
        start += length
    return tags[:count], ngrams[:count]


@jit_entry
def _match_ngrams(
    headers: Table,
    postings: Ids,
    tag_headers: Table,
    tag_stats: Table,
    offsets: Offsets,
    spans: Offsets,
    code_points: CodePoints,
    allowed: Mask,
) -> ScoredTags:
    tags, scores = create_top_k(len(offsets) // 2, _SIZE)
    totals, active_ids = create_accumulator(len(tag_stats))
    for draft in range(len(tags)):
        count, ngrams = 0, hash_draft_ngrams(offsets, spans, code_points, draft)
        prefetch_lists(headers, postings, ngrams, _MAX_POSTINGS + 1)
        for ngram in ngrams:
            start, end = get_bounds(headers, int(ngram), _MAX_POSTINGS + 1)
            for index in range(start, end if end - start <= _MAX_POSTINGS else start):
                count = accumulate(totals, active_ids, count, postings[index], 1.0)
        for tag in active_ids[:count]:
            prefetch_rows(tag_stats, tag, tag + (totals[tag] >= 2))
        for tag in active_ids[:count]:
            if totals[tag] < 2:
                totals[tag] = 0
            else:
                popularity = 1 + np.sqrt(np.sqrt(tag_stats[tag]["decayed_counts"][-1]))
                totals[tag] *= popularity / (tag_headers[tag]["size"] + 4)
        drain_top_k(totals, active_ids[:count], allowed, tags[draft], scores[draft])
    return tags, scores
