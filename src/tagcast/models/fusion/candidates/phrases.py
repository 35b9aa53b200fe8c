"""Proposes the known tags that the draft spells, and new tags generated from its phrases."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.fusion.components import CandidateSource, ComponentContainer, Query, ScoredTags
from tagcast.models.fusion.phrase_model import PhraseMatches, PhraseModel
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Keys, Mask, Offsets, Scores, Table
from tagcast.models.kernels.top_k import create_top_k, insert_top_k
from tagcast.text.hashtags import normalize_prefix
from tagcast.text.phrases import INITIALS
from tagcast.text.tokenizer import decode_code_points

_KNOWN_SIZE, _GENERATED_SIZE = 16, 14


class PhraseSource(CandidateSource):
    """Selects phrases by the phrase model's probability, and scores them by their rarity."""

    name = "phrase_source"
    list_names = ("phrase", "generated")

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._model = container.get(PhraseModel)

    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        drafts, matches = query.drafts, query.compute_once(self._model.match_phrases)
        phrases = matches.phrases
        tags = _apply_prefix(matches, drafts.prefix) if drafts.prefix else matches.tags
        arguments = (
            (phrases.offsets, phrases.items, phrases.keys, tags, matches.probabilities),
            (matches.idfs, self._interactions.tag_stats, query.allowed),
            (drafts.tag_offsets, drafts.tag_keys),
        )
        return [
            _select_phrases(*arguments, False, _KNOWN_SIZE),
            _select_phrases(*arguments, True, _GENERATED_SIZE),
        ]


def _apply_prefix(matches: PhraseMatches, prefix: str) -> Ids:
    """Return `matches.tags` without the generated tags that do not start with `prefix`."""
    words, items, tags = matches.phrases.words, matches.phrases.items, matches.tags.copy()
    key, text, spans = (
        normalize_prefix(prefix),
        decode_code_points(words.code_points),
        words.spans.tolist(),
    )
    indices = np.flatnonzero(tags < MISSING_ID)
    for index, (first, count, _, _) in zip(indices, items[indices].tolist(), strict=True):
        spelling = text[spans[first][0] : spans[first + count - 1][1]]
        if not normalize_prefix(spelling).startswith(key):
            tags[index] = MISSING_ID
    return tags


@jit_entry
def _select_phrases(
    phrases: tuple[Offsets, Table, Keys, Ids, Scores],
    vocabulary: tuple[Scores, Table, Mask],
    typed: tuple[Offsets, Keys],
    generated: bool,
    size: int,
) -> ScoredTags:
    offsets, items, keys, phrase_tags, probabilities = phrases
    idfs, tag_stats, allowed = vocabulary
    typed_offsets, typed_keys = typed
    tags, scores = create_top_k(len(offsets) - 1, size)
    indices, priorities = create_top_k(len(offsets) - 1, 2 * size)  # a phrase may be repeated
    for draft in range(len(tags)):
        for index in range(offsets[draft], offsets[draft + 1]):
            tag, priority = phrase_tags[index], probabilities[index] + 1e-9
            is_eligible = (
                tag < MISSING_ID if generated else tag >= 0 and (len(allowed) == 0 or allowed[tag])
            )
            if is_eligible and items[index]["form"] == INITIALS:
                priority += 1e-3 * np.log1p(tag_stats[tag]["decayed_counts"][-1])
            if is_eligible and priority > priorities[draft, -1]:
                for occurrence in range(typed_offsets[draft], typed_offsets[draft + 1]):
                    is_eligible &= typed_keys[occurrence] != keys[index]
                if is_eligible:
                    insert_top_k(indices[draft], priorities[draft], index, priority)
        count = 0
        for index in indices[draft]:
            is_new = index != MISSING_ID and count < size
            for earlier in range(count if is_new else 0):
                is_new &= tags[draft, earlier] != phrase_tags[index]
            if is_new:
                tag, first = phrase_tags[index], items[index]["first_word"]
                extra_words = min(items[index]["word_count"] - 1, 2)
                if generated:
                    last_idf = idfs[first + items[index]["word_count"] - 1]
                    score = min(idfs[first], last_idf) - 1.5 * extra_words + 5
                else:
                    score = (idfs[first] + 2 * extra_words) * (items[index]["form"] != INITIALS)
                    score += np.log1p(tag_stats[tag]["decayed_counts"][-1])
                tags[draft, count], scores[draft, count] = tag, score
                count += 1
    return tags, scores
