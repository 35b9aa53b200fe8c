"""The weights that PM-HRec's ontology has from the draft's keywords to each candidate."""

from typing import cast

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.batch import Batch
from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.kernels.arrays import (
    MISSING_ID,
    Ids,
    Offsets,
    Scores,
    Table,
    Times,
    compute_idf,
    set_column_lookup,
)
from tagcast.models.kernels.ragged_array import get_bounds
from tagcast.models.kernels.sparse_matrix import MatrixArrays, get_decay_factor
from tagcast.models.kernels.top_k import insert_top_k
from tagcast.models.pmhrec.model import PmHRec

_AGGREGATES = ("link_sum", "link_max", "link_sqrt_sum", "link_coverage")
_FEATURE_NAMES = tuple(f"{name}_{scale}" for scale in ("short", "long") for name in _AGGREGATES)
_FEATURE_COUNT = len(_FEATURE_NAMES)
# A word explains a tag if this share of its posts have the tag, at this multiple of the base rate.
_MIN_EVIDENCE_SHARE, _MIN_EVIDENCE_LIFT = 0.08, 3.0
_MAX_EVIDENCE_WORDS = 200


class KeywordLinkFeatures(FeatureGroup):
    """Aggregates the links at PM-HRec's shortest and longest half-life."""

    name = "keyword_links"
    feature_names = _FEATURE_NAMES

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._pmhrec = cast(PmHRec, container.context.get_model("pmhrec"))

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        interactions, drafts, matrices = self._interactions, query.drafts, self._pmhrec.by_keyword
        return _compute_features(
            (matrices[0].arrays, matrices[-1].arrays),
            interactions.document_frequencies,
            len(interactions.posts),
            len(interactions.tags),
            drafts.keyword_offsets,
            drafts.keywords,
            drafts.times,
            candidates.tags,
        )

    def find_evidence(self, drafts: Batch, tags: Ids) -> Ids:
        """Return the two words of each draft most strongly linked to each of `tags`: (B, k, 2)."""
        interactions, matrix = self._interactions, self._pmhrec.by_keyword[-1]
        return _find_linked_words(
            (matrix.rows, matrix.entries),
            (interactions.document_frequencies, interactions.tag_stats, len(interactions.posts)),
            drafts.words.offsets,
            interactions.words.find(drafts.words.keys),
            tags,
        )


@jit_entry
def _find_linked_words(
    matrix: tuple[Table, Table],
    counts: tuple[Ids, Table, int],
    offsets: Offsets,
    words: Ids,
    tags: Ids,
) -> Ids:
    (rows, entries), (document_frequencies, tag_stats, post_count) = matrix, counts
    evidence = np.full((*tags.shape, 2), MISSING_ID, np.int32)
    strengths = np.zeros(evidence.shape, np.float32)
    for draft in range(len(tags)):
        first = offsets[2 * draft]
        for position in range(min(offsets[2 * draft + 1] - first, _MAX_EVIDENCE_WORDS)):
            word = words[first + position]
            start, end = get_bounds(rows, word, len(entries))
            for index in range(start, end):
                for column, tag in enumerate(tags[draft]):
                    if tag != entries[index]["tag"]:
                        continue
                    frequency, best = document_frequencies[word], evidence[draft, column]
                    share = (
                        entries[index]["weight"] / rows[word]["total"] * frequency / (frequency + 2)
                    )
                    strength = share * compute_idf(frequency, post_count)
                    lift = share * post_count / (tag_stats[tag]["count"] + 1)
                    is_repeat = best[0] != MISSING_ID and words[first + best[0]] == word
                    is_specific = share >= _MIN_EVIDENCE_SHARE and lift >= _MIN_EVIDENCE_LIFT
                    if is_specific and not is_repeat and strength > strengths[draft, column, 1]:
                        insert_top_k(best, strengths[draft, column], position, strength)
    return evidence


@jit_entry
def _compute_features(
    matrices: tuple[MatrixArrays, MatrixArrays],
    document_frequencies: Ids,
    post_count: int,
    tag_count: int,
    offsets: Offsets,
    keywords: Ids,
    times: Times,
    candidates: Ids,
) -> Scores:
    features = np.zeros((*candidates.shape, _FEATURE_COUNT), np.float32)
    column_lookup = np.zeros(tag_count, np.int32)
    for draft, now in enumerate(times):
        set_column_lookup(column_lookup, candidates[draft], True)
        for keyword in keywords[offsets[draft] : offsets[draft + 1]]:
            idf = np.float32(compute_idf(document_frequencies[keyword], post_count))
            for scale, (rows, entries, half_life) in enumerate(matrices):
                start, end = get_bounds(rows, keyword, len(entries))
                if start == end:
                    continue
                decay_factor = np.float32(get_decay_factor(rows, keyword, now, half_life))
                total, first = np.float32(rows[keyword]["total"] * decay_factor + 1), 4 * scale
                for index in range(start, end):
                    column = column_lookup[entries[index]["tag"]] - 1
                    if column >= 0:
                        weight = entries[index]["weight"] * decay_factor
                        share, previous_max = weight / total, features[draft, column, first + 1]
                        features[draft, column, first] += idf * share
                        features[draft, column, first + 1] = max(previous_max, share)
                        features[draft, column, first + 2] += idf * np.sqrt(share)
                        features[draft, column, first + 3] += idf * idf * np.sqrt(weight)
        set_column_lookup(column_lookup, candidates[draft], False)
    return features
