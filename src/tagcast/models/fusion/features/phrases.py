"""How the draft spells each candidate, and how often such spellings become tags."""

from typing import ClassVar

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.fusion.phrase_model import (
    NEW,
    NEW_AND_SPELLED,
    SPELLED,
    SPELLED_AND_TAGGED,
    TAGGED,
    TAGGED_AND_SPELLED,
    PhraseModel,
)
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Offsets, Scores, Table, compute_idf
from tagcast.text.phrases import ALPHANUMERIC, CAPITALIZED, INITIALS, NUMBER, UPPERCASE

# Of the candidate's most probable occurrence in the draft; 0 if it has none.
_OCCURRENCE = (
    "phrase_word_count",
    "phrase_length",
    "phrase_max_idf",
    "phrase_min_idf",
    "phrase_position",
    "phrase_end_position",
    "phrase_first_frequency",
    "phrase_last_frequency",
    "phrase_first_length",
    "phrase_last_length",
    "phrase_name_share",
    "phrase_is_uppercase",
    "phrase_has_digit",
    "phrase_after_name",
    "phrase_before_name",
    "phrase_after_punctuation",
    "phrase_before_punctuation",
    "phrase_is_generatable",
    "phrase_rival_probability",  # of the most probable other phrase that overlaps it
)
_CANDIDATE = ("phrase_count", "phrase_initials", "tag_rate_when_spelled", "tag_spelled_share")
_DRAFT = (
    "draft_word_count",
    "draft_name_share",
    "draft_known_word_share",
    "draft_phrase_probability_sum",
    "author_spelled_share",
    "author_new_tag_share",
    "author_new_spelled_share",
    "global_spelled_share",
    "global_new_tag_share",
    "global_post_count",
)
_FEATURE_NAMES = (*_OCCURRENCE, *_CANDIDATE, *_DRAFT)
_FEATURE_COUNT, _COUNT, _FIRST_DRAFT_FEATURE = (
    len(_FEATURE_NAMES),
    len(_OCCURRENCE),
    len(_OCCURRENCE + _CANDIDATE),
)


class PhraseProbability(FeatureGroup):
    """The phrase model's probability for the candidate; 0 if the draft does not spell it."""

    name = "phrase_probability"
    feature_names: ClassVar[tuple[str, ...]] = ("phrase_probability",)

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._model = container.get(PhraseModel)

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        phrases, tags, probabilities, _ = query.compute_once(self._model.match_phrases)
        occurrences = _find_occurrences(phrases.offsets, tags, probabilities, candidates.tags)
        return np.append(probabilities, np.float32(0))[occurrences][..., None]


class PhraseFeatures(PhraseProbability):
    """The shape and context of the candidate's phrase."""

    name = "phrase_features"
    feature_names = _FEATURE_NAMES

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        phrases, tags, probabilities, idfs = query.compute_once(self._model.match_phrases)
        return _compute_features(
            (phrases.words.offsets, phrases.words.spans, phrases.word_attributes, idfs),
            (phrases.offsets, phrases.items, tags, probabilities),
            (self._model.tag_counts, self._model.author_counts, len(self._interactions.posts)),
            query.drafts.authors,
            candidates.tags,
        )


@jit_entry
def _find_occurrences(offsets: Offsets, tags: Ids, probabilities: Scores, candidates: Ids) -> Ids:
    """Return the index of each candidate's most probable phrase, or MISSING_ID."""
    occurrences = np.full(candidates.shape, MISSING_ID, np.int32)
    for draft in range(len(candidates)):
        for index in range(offsets[draft], offsets[draft + 1]):
            for column in range(candidates.shape[1] if probabilities[index] else 0):
                if candidates[draft, column] == tags[index]:
                    best = occurrences[draft, column]
                    if best == MISSING_ID or probabilities[index] > probabilities[best]:
                        occurrences[draft, column] = index
    return occurrences


@jit_internal
def _is_name(attributes: Table, word: int) -> bool:
    return CAPITALIZED <= attributes[word]["shape"] <= ALPHANUMERIC


@jit_entry
def _compute_features(
    words: tuple[Offsets, Offsets, Table, Scores],
    phrases: tuple[Offsets, Table, Ids, Scores],
    counts: tuple[Scores, Scores, int],
    authors: Ids,
    candidates: Ids,
) -> Scores:
    word_offsets, _, attributes, idfs = words
    offsets, items, tags, probabilities = phrases
    tag_counts, author_counts, post_count = counts
    features = np.zeros((*candidates.shape, _FEATURE_COUNT), np.float32)
    occurrences = _find_occurrences(offsets, tags, probabilities, candidates)
    for draft, author in enumerate(authors):
        word_count = word_offsets[draft + 1] - word_offsets[draft]
        name_count, known_count, probability_sum = 0, 0, 0.0
        for word in range(word_offsets[draft], word_offsets[draft + 1]):
            name_count += _is_name(attributes, word)
            known_count += idfs[word] < compute_idf(0, post_count) - 0.1
        for index in range(offsets[draft], offsets[draft + 1]):
            probability_sum += probabilities[index]
        own, everyone = author_counts[author + 1], author_counts[0]
        draft_features = (
            float(word_count),
            name_count / (word_count + 1),
            (known_count + 0.5) / (word_count - known_count + 0.5),
            probability_sum,
            (own[TAGGED_AND_SPELLED] + 0.5) / (own[TAGGED] - own[TAGGED_AND_SPELLED] + 0.5),
            (own[NEW] + 0.2) / (own[TAGGED] + 1.0),
            (own[NEW_AND_SPELLED] + 0.1) / (own[TAGGED] + 1.0),
            (everyone[TAGGED_AND_SPELLED] + 0.5) / (everyone[TAGGED] + 1.0),
            (everyone[NEW] + 0.2) / (everyone[TAGGED] + 1.0),
            float(min(post_count, 20_000)),
        )
        for column, tag in enumerate(candidates[draft]):
            row = features[draft, column]
            for feature, value in enumerate(draft_features, _FIRST_DRAFT_FEATURE):
                row[feature] = value
            for index in range(offsets[draft], offsets[draft + 1] if tag != MISSING_ID else 0):
                if tags[index] == tag and items[index]["form"] == INITIALS:
                    row[_COUNT + 1] = items[index]["word_count"] * idfs[items[index]["first_word"]]
                elif tags[index] == tag:
                    row[_COUNT] += 1
            if occurrences[draft, column] != MISSING_ID:
                _describe_occurrence(words, phrases, draft, occurrences[draft, column], row)
            if tag >= 0:
                tagged, spelled = tag_counts[tag, TAGGED], tag_counts[tag, TAGGED_AND_SPELLED]
                row[_COUNT + 3] = (spelled + 0.5) / (tagged - spelled + 0.5)
                spelled, tagged = tag_counts[tag, SPELLED], tag_counts[tag, SPELLED_AND_TAGGED]
                row[_COUNT + 2] = (row[_COUNT] > 0) * (tagged + 0.5) / (spelled - tagged + 0.5)
    return features


@jit_internal
def _describe_occurrence(
    words: tuple[Offsets, Offsets, Table, Scores],
    phrases: tuple[Offsets, Table, Ids, Scores],
    draft: int,
    index: int,
    features: Scores,
) -> None:
    word_offsets, spans, attributes, idfs = words
    offsets, items, tags, probabilities = phrases
    first, size = items[index]["first_word"], items[index]["word_count"]
    last, before = first + size - 1, attributes[first]["mark_before"]
    after = attributes[last]["mark_after"]
    max_idf, min_idf, name_count, uppercase_count, digit_count = 0.0, np.inf, 0, 0, 0
    for word in range(first, last + 1):
        max_idf, min_idf = max(max_idf, idfs[word]), min(min_idf, idfs[word])
        name_count += _is_name(attributes, word)
        uppercase_count += attributes[word]["shape"] == UPPERCASE
        digit_count += ALPHANUMERIC <= attributes[word]["shape"] <= NUMBER
    rival_probability = 0.0
    for other in range(offsets[draft], offsets[draft + 1]):
        start = items[other]["first_word"]
        if (
            start <= last
            and start + items[other]["word_count"] > first
            and tags[other] != tags[index]
        ):
            rival_probability = max(rival_probability, probabilities[other])
    values = (
        float(size),
        float(spans[last, 1] - spans[first, 0]),
        np.exp(max_idf / 2),
        np.exp(min_idf / 2),
        1 / (first - word_offsets[draft] + 1),
        1 / (word_offsets[draft + 1] - last),
        np.exp(-np.float64(idfs[first])),
        np.exp(-np.float64(idfs[last])),
        float(spans[first, 1] - spans[first, 0]),
        float(spans[last, 1] - spans[last, 0]),
        name_count / size,
        uppercase_count / size,
        1.0 * (digit_count > 0),
        1.0 * (not before and _is_name(attributes, first - 1)),
        1.0 * (not after and _is_name(attributes, last + 1)),
        1.0 * (before > 0),
        1.0 * (after > 0),
        1.0 * (items[index]["is_generatable"]),
        rival_probability,
    )
    for feature, value in enumerate(values):
        features[feature] = value
