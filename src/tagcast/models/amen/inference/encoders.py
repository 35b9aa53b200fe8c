"""Inference encoders of post content and of hashtags (section 2.1)."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.amen.inference.layers import DenseLayer, WeightReader
from tagcast.models.amen.inputs import CHARACTER_BUCKET_COUNT, EncodedTags, pack_texts
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import Ids, Scores

_TEXTS_PER_BLOCK = 16  # temporary arrays then fit in the CPU cache


class CompiledContentEncoder:
    """The forward pass of `ContentEncoder`."""

    def __init__(self, settings: AmenSettings, reader: WeightReader) -> None:
        word_dim, self._vocabulary = settings.word_width, reader.vocabularies.words
        self._embeddings = reader.read_array("content.words", len(self._vocabulary), word_dim)
        self._max_ngram = max(settings.ngrams)
        self._filters = [
            (size, reader.read_dense(f"content.filters.{index}", size * word_dim, settings.filters))
            for index, size in enumerate(settings.ngrams)
        ]

    def __call__(self, batch: Batch, include_tags: bool = False) -> Scores:
        """Return x for each row of `batch` (Eq. 1-4); `include_tags` appends its tags' words."""
        word_indices, offsets = self._vocabulary.get_indices(batch.words.keys), batch.words.offsets
        starts, ends = offsets[:-1:2].copy(), offsets[1 + include_tags :: 2].copy()
        blocks = []
        for first in range(0, len(starts), _TEXTS_PER_BLOCK):
            rows = slice(first, first + _TEXTS_PER_BLOCK)
            texts, pooled = pack_texts(word_indices, starts[rows], ends[rows], self._max_ngram), []
            for size, filters in self._filters:
                ngrams = _embed_ngrams(
                    self._embeddings, texts.word_indices, texts.ngram_starts, size
                )
                pooled.append(_apply_max_pooling(filters(ngrams), texts.text_starts))
            blocks.append(np.concatenate(pooled, 1))
        return np.tanh(np.concatenate(blocks))


class CompiledTagEncoder:
    """The forward pass of `TagEncoder`."""

    def __init__(self, settings: AmenSettings, reader: WeightReader) -> None:
        input_dim, hidden_dim = settings.character_width, settings.spelling_width
        tag_dim, tag_count = settings.tag_width, len(reader.vocabularies.tags)
        self._characters = reader.read_array(
            "tag.characters.weight", CHARACTER_BUCKET_COUNT, input_dim
        )
        self._input_layer, self._recurrent_layer = (
            DenseLayer(
                reader.read_array(f"tag.step.weight_{suffix}", hidden_dim, dim).T.copy(),
                reader.read_array(f"tag.step.bias_{suffix}", hidden_dim).copy(),
            )
            for suffix, dim in (("ih", input_dim), ("hh", hidden_dim))
        )
        self._projection = self._embeddings = None
        if hidden_dim != tag_dim:
            self._projection = reader.read_dense("tag.widen", hidden_dim, tag_dim)
        if settings.tag_embeddings:
            self._embeddings = reader.read_array("tag.tags", tag_count, tag_dim)

    def __call__(self, tags: EncodedTags) -> Scores:
        """Return h for each tag (Eq. 5), shape (tag_count, tag_width)."""
        hidden = np.zeros((len(tags.indices), len(self._recurrent_layer.bias)), np.float32)
        is_active = np.arange(tags.characters.shape[1], 0, -1)[:, None] <= tags.lengths
        for inputs, mask in zip(self._characters[tags.characters.T], is_active, strict=True):
            hidden = np.tanh(self._input_layer(inputs) + self._recurrent_layer(hidden))
            hidden *= mask[:, None]
        vectors = self._projection(hidden) if self._projection else hidden
        return vectors if self._embeddings is None else vectors + self._embeddings[tags.indices]


@jit_entry
def _embed_ngrams(embeddings: Scores, word_indices: Ids, ngram_starts: Ids, size: int) -> Scores:
    """Return the concatenated word embeddings of each n-gram of `size` words."""
    ngrams = np.empty((len(ngram_starts), size, embeddings.shape[1]), np.float32)
    for row, start in enumerate(ngram_starts):
        for position in range(size):
            word = word_indices[start + position]
            for j in range(embeddings.shape[1]):
                ngrams[row, position, j] = embeddings[word, j]
    return ngrams.reshape(len(ngram_starts), -1)


@jit_entry
def _apply_max_pooling(values: Scores, starts: Ids) -> Scores:
    maxima = np.empty((len(starts), values.shape[1]), np.float32)
    for text, start in enumerate(starts):
        for j in range(values.shape[1]):
            maxima[text, j] = values[start, j]
        for row in range(start + 1, starts[text + 1] if text + 1 < len(starts) else len(values)):
            for j in range(values.shape[1]):
                maxima[text, j] = max(maxima[text, j], values[row, j])
    return maxima
