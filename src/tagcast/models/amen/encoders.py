"""Torch encoders of post content and of hashtags (section 2.1)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tagcast.models.amen.inputs import CHARACTER_BUCKET_COUNT, EncodedTags, PackedTexts
from tagcast.models.amen.layers import (
    create_embedding_table,
    lookup_embeddings,
    select_rows,
    to_device_tensor,
)
from tagcast.models.amen.settings import AmenSettings


class ContentEncoder(nn.Module):
    """A convolution over word embeddings, with max pooling (Eq. 1-4)."""

    def __init__(self, settings: AmenSettings, word_count: int) -> None:
        super().__init__()
        self.words = create_embedding_table(word_count, settings.word_width)
        self.filters = nn.ModuleList(
            nn.Linear(size * settings.word_width, settings.filters) for size in settings.ngrams
        )
        self.ngram_sizes, self.dropout = settings.ngrams, settings.dropout

    def forward(self, texts: PackedTexts) -> Tensor:
        """Return the content vector x of each text, shape (text_count, content_dim)."""
        embeddings = lookup_embeddings(texts.word_indices, self.words)  # Eq. 1
        if self.training:
            embeddings = functional.dropout(embeddings, self.dropout)
        ngram_starts = to_device_tensor(texts.ngram_starts, embeddings)
        text_starts = to_device_tensor(texts.text_starts, embeddings)
        pooled = []
        for size, filters in zip(self.ngram_sizes, self.filters, strict=True):
            windows = embeddings
            if size > 1:
                window_count = len(embeddings) - size + 1
                windows = torch.cat([embeddings[i : i + window_count] for i in range(size)], 1)
            features = filters(windows).float()  # CUDA's max pooling has no bfloat16 backward pass
            pooled.append(functional.embedding_bag(ngram_starts, features, text_starts, mode="max"))
        # tanh is monotonic, so it can follow the pooling of Eq. 4 instead of preceding it (Eq. 2).
        return torch.cat(pooled, 1).tanh()


class TagEncoder(nn.Module):
    """An RNN over a tag's characters (Eq. 5), plus an optional embedding for each known tag."""

    def __init__(self, settings: AmenSettings, tag_count: int) -> None:
        super().__init__()
        hidden_dim, tag_dim = settings.spelling_width, settings.tag_width
        self.characters = nn.Embedding(CHARACTER_BUCKET_COUNT, settings.character_width)
        self.step = nn.RNNCell(settings.character_width, hidden_dim)
        self.widen = nn.Identity() if hidden_dim == tag_dim else nn.Linear(hidden_dim, tag_dim)
        self.tags = create_embedding_table(tag_count, tag_dim) if settings.tag_embeddings else None

    def forward(self, tags: EncodedTags) -> Tensor:
        """Return the vector h of each tag, shape (tag_count, tag_width).

        Sequences are right-aligned and sorted by length, so the batch grows at each time step.
        Unlike `nn.RNN` on a packed sequence, the backward pass is linear in the character count.
        """
        order, max_length = np.argsort(-tags.lengths, kind="stable"), int(tags.lengths.max())
        is_active = np.arange(max_length, 0, -1)[:, None] <= tags.lengths[order]
        buckets = tags.characters[order, -max_length:].T[is_active]
        embeddings = self.characters(to_device_tensor(buckets, self.characters.weight))
        hidden = self.characters.weight.new_zeros(0, self.step.hidden_size)
        for inputs in embeddings.split_with_sizes(is_active.sum(1).tolist()):
            hidden = self.step(inputs, functional.pad(hidden, (0, 0, 0, len(inputs) - len(hidden))))
        vectors = select_rows(self.widen(hidden), order.argsort())
        if self.tags is None:
            return vectors
        return vectors + lookup_embeddings(tags.indices, self.tags)
