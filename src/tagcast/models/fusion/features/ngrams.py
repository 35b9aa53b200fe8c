"""How much of a candidate's spelling the draft contains, in character n-grams."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.fusion.candidates.ngrams import NgramSource
from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.kernels.arrays import CodePoints, Ids, Offsets, Scores, Table
from tagcast.models.kernels.ngrams import BUCKET_COUNT, hash_draft_ngrams
from tagcast.models.kernels.prefetch import prefetch_lists
from tagcast.models.kernels.ragged_array import get_bounds

_FEATURE_NAMES = (
    "ngram_count",
    "ngram_coverage",
    "ngram_weighted_matches",
    "ngram_longest_match",
    "ngram_prefix_coverage",
)
_FEATURE_COUNT = len(_FEATURE_NAMES)


class NgramFeatures(FeatureGroup):
    """Matches the n-grams of each known candidate against the draft's."""

    name = "ngram_features"
    feature_names = _FEATURE_NAMES

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._source = container.get(NgramSource)

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        words, index = (
            query.drafts.words,
            (self._source.by_ngram.headers, *self._source.by_tag.arrays),
        )
        return _compute_features(
            *index, words.offsets, words.spans, words.code_points, candidates.tags
        )


@jit_entry
def _compute_features(
    ngram_headers: Table,
    tag_headers: Table,
    tag_ngrams: Ids,
    offsets: Offsets,
    spans: Offsets,
    code_points: CodePoints,
    candidates: Ids,
) -> Scores:
    features = np.zeros((*candidates.shape, _FEATURE_COUNT), np.float32)
    is_in_draft = np.zeros(BUCKET_COUNT, np.bool_)
    for draft in range(len(candidates)):
        prefetch_lists(tag_headers, tag_ngrams, candidates[draft], len(tag_ngrams))
        draft_ngrams = hash_draft_ngrams(offsets, spans, code_points, draft)
        for ngram in draft_ngrams:
            is_in_draft[ngram] = True
        for column, tag in enumerate(candidates[draft]):
            start, end = get_bounds(tag_headers, tag, len(tag_ngrams))
            match_count = run_length = longest_run = prefix_length = 0
            weighted_matches = 0.0
            for index in range(start, end):
                run_length = (run_length + 1) * is_in_draft[tag_ngrams[index]]
                if run_length:
                    match_count, longest_run = match_count + 1, max(longest_run, run_length)
                    weighted_matches += 1 / np.sqrt(ngram_headers[tag_ngrams[index]]["size"])
                    prefix_length += run_length == index - start + 1
            size = float(end - start)
            coverage, prefix_coverage = match_count / max(size, 1), prefix_length / max(size, 1)
            values = size, coverage, weighted_matches, float(longest_run), prefix_coverage
            for feature, value in enumerate(values):
                features[draft, column, feature] = value
        for ngram in draft_ngrams:
            is_in_draft[ngram] = False
    return features
