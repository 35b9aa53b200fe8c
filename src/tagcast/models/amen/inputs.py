"""Converts words, tags and authors to indices into the network's embedding tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tagcast.errors import TagcastError
from tagcast.jit import jit_entry
from tagcast.models.kernels.arrays import Ids, Keys, Offsets
from tagcast.models.kernels.id_map import IdMap
from tagcast.models.weights import Tensors
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import encode_code_points

CHARACTER_BUCKET_COUNT = 1021  # code points are hashed into this many embeddings
_MAX_TAG_CHARACTERS = 24
_MAX_TEXT_WORDS = 128


class Vocabulary:
    """Maps keys to embedding indices. Unknown keys map to index 0, whose embedding is zero."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self._id_map = IdMap()
        self._id_map.add(keys)

    def __len__(self) -> int:
        return len(self.keys) + 1

    @classmethod
    def from_occurrences(cls, occurrences: Keys, max_size: int, min_count: int = 1) -> "Vocabulary":
        """Retain the `max_size` most frequent keys that occur at least `min_count` times."""
        keys, counts = np.unique(occurrences, return_counts=True)
        order = np.argsort(-counts, kind="stable")[:max_size]
        return cls(keys[order[counts[order] >= min_count]])

    def get_indices(self, keys: Keys) -> Ids:
        """Return the embedding index of each of `keys`."""
        return self._id_map.find(keys) + 1


class Vocabularies(NamedTuple):
    """The field names are stored in weights, as `keys.NAME`."""

    words: Vocabulary
    tags: Vocabulary
    authors: Vocabulary

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Vocabularies":
        """Read the vocabularies from stored weights."""
        try:
            return cls(*(Vocabulary(tensors[f"keys.{name}"]) for name in cls._fields))
        except KeyError as error:
            raise TagcastError(f"AMEN's weights have no tensor {error}") from None

    def to_tensors(self) -> Tensors:
        """Return the tensors that `from_tensors` reads."""
        return {f"keys.{name}": vocabulary.keys for name, vocabulary in self._asdict().items()}


class PackedTexts(NamedTuple):
    """Concatenated texts, with zero padding between them so that no n-gram spans two."""

    word_indices: Ids
    ngram_starts: Ids  # the position of each n-gram in `word_indices`
    text_starts: Ids  # the position of each text in `ngram_starts`


class EncodedTags(NamedTuple):
    """The input of the tag encoder."""

    indices: Ids  # in the tag vocabulary
    characters: Ids  # shape (tag_count, max_length), right-aligned
    lengths: Ids

    def select_rows(self, rows: Ids) -> "EncodedTags":
        """Return the tags at `rows`."""
        return EncodedTags(*(array[rows] for array in self))


def encode_tags(spellings: Sequence[str], indices: Ids) -> EncodedTags:
    """Encode the characters of `spellings`, whose vocabulary indices are `indices`."""
    code_points, lengths = encode_code_points(
        [normalize_tag(tag)[:_MAX_TAG_CHARACTERS] for tag in spellings]
    )
    characters = np.zeros((len(indices), lengths.max()), np.int32)
    is_character = np.arange(lengths.max(), 0, -1) <= lengths[:, None]
    characters[is_character] = code_points % CHARACTER_BUCKET_COUNT
    return EncodedTags(indices, characters, lengths.astype(np.int32))


def pack_texts(word_indices: Ids, starts: Offsets, ends: Offsets, max_ngram: int) -> PackedTexts:
    """Pack the texts `word_indices[start:end]` for n-grams of up to `max_ngram` words.

    An empty text becomes one padding word. A text is truncated to `_MAX_TEXT_WORDS` words.
    """
    return PackedTexts(*_pack_words(word_indices, starts, ends, max_ngram - 1))


@jit_entry
def _pack_words(words: Ids, starts: Offsets, ends: Offsets, padding: int) -> tuple[Ids, Ids, Ids]:
    ngram_count = 0
    for text, start in enumerate(starts):
        ngram_count += min(max(ends[text] - start, 1), _MAX_TEXT_WORDS)
    packed = np.zeros(ngram_count + padding * len(starts), np.int32)
    ngram_starts, text_starts = np.empty(ngram_count, np.int32), np.empty(len(starts), np.int32)
    ngram = 0
    for text, start in enumerate(starts):
        text_starts[text] = ngram
        for position in range(start, start + min(max(ends[text] - start, 1), _MAX_TEXT_WORDS)):
            ngram_starts[ngram] = ngram + padding * text
            if position < ends[text]:
                packed[ngram_starts[ngram]] = words[position]
            ngram += 1
    return packed, ngram_starts, text_starts
