"""The whole torch network, and its weights as arrays. Attribute paths are stored in weights.

Shapes: B drafts, C candidate tags, S slots, F slot features, H heads.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tagcast.models.amen.cells import CellReader, CellWriter
from tagcast.models.amen.count_features import (
    COUNT_FEATURE_COUNT,
    PRIOR_HIDDEN_DIM,
    get_prior_input_dim,
)
from tagcast.models.amen.encoders import ContentEncoder, TagEncoder
from tagcast.models.amen.inputs import Vocabularies, pack_texts
from tagcast.models.amen.layers import select_rows, to_device_tensor
from tagcast.models.amen.post_memory import (
    BANK_COUNT,
    COPY_SCALE,
    HEAD_COUNT,
    SLOT_COUNT,
    SLOT_FEATURES,
    Slots,
    match_slot_tags,
)
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.kernels.arrays import Ids, Offsets
from tagcast.models.weights import Tensors

# The heads start at different trade-offs between similarity and age, so that they specialize.
_INITIAL_HEAD_WEIGHTS = {
    "log_similarity": (3.0, 2.0, 1.0, 0.0),
    "log_age": (-0.2, -1.0, -2.0, -1.0),
}
_INITIAL_COPY_WEIGHT = 0.1


class CopyAttention(nn.Module):
    """Multi-head attention over the slots of the post memory, summed by tag.

    The out-of-memory gate is one more slot, which has a learned logit and no tags.
    """

    def __init__(self, has_gate: bool) -> None:
        super().__init__()
        weight = torch.zeros(BANK_COUNT, HEAD_COUNT, len(SLOT_FEATURES))
        for name, values in _INITIAL_HEAD_WEIGHTS.items():
            weight[:, :, SLOT_FEATURES.index(name)] = torch.tensor(values)
        self.weight = nn.Parameter(weight)
        self.gate = nn.Parameter(torch.full((BANK_COUNT, HEAD_COUNT), 0.0 if has_gate else -1e4))

    def forward(self, slots: Slots, candidates: Ids, author_counts: Ids) -> Tensor:
        """Return each head's log-scaled attention on `candidates`, shape (2H, B, C).

        The arguments are those of `match_slot_tags`.
        """
        logits = self.weight[:, None] @ to_device_tensor(slots.features, self.weight)
        is_empty = np.arange(SLOT_COUNT) >= slots.counts[:, :, None, None]
        logits = logits.masked_fill(to_device_tensor(is_empty, logits), -torch.inf)
        gate_logits = self.gate[:, None, :, None].expand(-1, len(candidates), -1, -1)
        attention = torch.cat([logits, gate_logits], -1).softmax(-1)[..., :-1]  # (2, B, H, S)
        sources, targets = match_slot_tags(slots, candidates, author_counts)
        copied = select_rows(attention.transpose(2, 3).reshape(-1, HEAD_COUNT), sources)
        # Most candidates are in no slot, so the logarithm is taken before densifying.
        positions, groups = np.unique(targets, return_inverse=True)
        totals = copied.new_zeros(len(positions), HEAD_COUNT)
        totals = totals.index_add(0, to_device_tensor(groups, copied), copied)
        features = copied.new_zeros(HEAD_COUNT, BANK_COUNT * candidates.size)
        values = (COPY_SCALE * totals).log1p().T
        features = features.index_add(1, to_device_tensor(positions, copied), values)
        return features.view(-1, *candidates.shape)  # head-major


class PriorNetwork(nn.Module):
    """Computes an offset to the logit of Eq. 18 from a tag's count and copy features."""

    def __init__(self, settings: AmenSettings) -> None:
        super().__init__()
        self.hidden = nn.Linear(get_prior_input_dim(settings), PRIOR_HIDDEN_DIM)
        self.out = nn.Linear(PRIOR_HIDDEN_DIM, 1, bias=False)
        # The initial weights are positive on average, so a small archive needs little training.
        nn.init.uniform_(self.hidden.weight, -0.1, 0.15)
        nn.init.uniform_(self.out.weight, 0.0, 0.15)
        if settings.has_post_memory:
            self.hidden.weight.detach()[:, COUNT_FEATURE_COUNT:] += _INITIAL_COPY_WEIGHT

    def forward(self, features: Tensor) -> Tensor:
        """Map `features`, shape (input_dim, B, C), to offsets of shape (B, C)."""
        hidden = torch.addmm(self.hidden.bias[:, None], self.hidden.weight, features.flatten(1))
        return (self.out.weight @ hidden.relu_()).view(features.shape[1:])


class AmenNetwork(nn.Module):
    """Holds the modules that `settings.memory` needs."""

    def __init__(self, settings: AmenSettings, vocabularies: Vocabularies) -> None:
        super().__init__()
        self.settings, self.vocabularies = settings, vocabularies
        word_count, tag_count, author_count = map(len, vocabularies)
        self.content = ContentEncoder(settings, word_count)
        self.tag = TagEncoder(settings, tag_count)
        if settings.has_cells:
            self.writer = CellWriter(settings, author_count)
            self.reader = CellReader(settings, author_count)
        self.from_content = nn.Linear(settings.content_dim, settings.tag_width)
        if settings.has_cells:
            self.from_memory = nn.Linear(settings.cell_width, settings.tag_width, bias=False)
        if settings.has_post_memory:
            for parameter in self.from_content.parameters():
                nn.init.zeros_(parameter)  # untrained encoders would only add noise to the logits
            self.attention = CopyAttention(settings.out_of_memory_gate)
        self.prior = PriorNetwork(settings)

    def to_tensors(self) -> Tensors:
        """Return copies of all parameters, and the vocabularies' keys."""
        parameters = {name: t.numpy(force=True).copy() for name, t in self.state_dict().items()}
        return self.vocabularies.to_tensors() | parameters

    def encode_texts(self, word_indices: Ids, starts: Offsets, ends: Offsets) -> Tensor:
        """Return x for the texts `word_indices[start:end]`, shape (B, content_dim)."""
        texts = pack_texts(word_indices, starts, ends, max(self.settings.ngrams))
        return self.content.forward(texts)

    def create_write_inputs(
        self, content: Tensor, tag_vectors: Tensor, tag_counts: Offsets
    ) -> tuple[Tensor, Offsets]:
        """Return x ⊕ h (Eq. 6 and 11) for each write, and the index of each write's post.

        Args:
            content: x of each post, shape (B, content_dim).
            tag_vectors: h of all posts' tags, concatenated in order.
            tag_counts: The number of tags of each post, shape (B,).
        """
        posts = np.arange(len(tag_counts))
        if self.settings.written_tags != "vectors":
            return content, posts
        if self.settings.write_each_tag:
            posts = posts.repeat(tag_counts)
            content = select_rows(content, posts)
        elif len(tag_vectors) > len(tag_counts):
            indices = to_device_tensor(np.arange(len(tag_vectors)), content)
            starts = to_device_tensor(tag_counts.cumsum() - tag_counts, content)
            tag_vectors = functional.embedding_bag(indices, tag_vectors, starts, mode="mean")
        return torch.cat([content, tag_vectors], 1), posts
