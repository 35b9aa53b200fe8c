"""Runs a network over a corpus, to train it or to evaluate it (section 2.4)."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from tagcast.models.amen.cell_state import CellState
from tagcast.models.amen.cells import CellBatch
from tagcast.models.amen.corpus import SampledTags, SegmentBatch, TrainingCorpus
from tagcast.models.amen.count_features import compute_count_features
from tagcast.models.amen.hardware import select_device, supports_bf16
from tagcast.models.amen.inputs import encode_tags
from tagcast.models.amen.layers import select_rows, to_device_tensor
from tagcast.models.amen.network import AmenNetwork
from tagcast.models.kernels.arrays import Ids, Offsets

_VALIDATION_K = 5
# At the encoders' rate, the embeddings would overfit before these small modules converge.
_FAST_MODULES, _FAST_RATE_FACTOR = ("prior.", "attention."), 4


class ValidationResult(NamedTuple):
    loss: float
    hits_at_5: float  # estimated from the sampled tags, unless `amen.negatives` is 0


class AmenTrainer:
    """Cells carry over from batch to batch, but gradients stop at the start of a segment.

    Methods that take `state`, `start` and `end` write the posts in `range(start, end)` to `state`.
    """

    def __init__(self, network: AmenNetwork, corpus: TrainingCorpus, learning_rate: float) -> None:
        self._settings = settings = network.settings
        self._device = select_device(settings.device)
        self._network, self._corpus = network.to(self._device), corpus
        self._rng = np.random.default_rng(settings.seed)
        vocabularies, interactions = network.vocabularies, corpus.interactions
        authors, tags = interactions.authors, interactions.tags
        self._word_indices = vocabularies.words.get_indices(corpus.posts.words.keys)
        self._author_indices = vocabularies.authors.get_indices(authors.keys[: len(authors)])
        tag_indices = vocabularies.tags.get_indices(tags.keys[: len(tags)])
        self._tags = encode_tags(interactions.spellings.display_names, tag_indices)
        groups: list[dict[str, Any]] = [
            {"params": []},
            {"params": [], "lr": _FAST_RATE_FACTOR * learning_rate},
        ]
        for name, parameter in network.named_parameters():
            groups[name.startswith(_FAST_MODULES)]["params"].append(parameter)
        self.optimizer = (
            torch.optim.Adam(groups, learning_rate, fused=True)
            if settings.optimiser == "adam"
            else torch.optim.Adadelta(network.parameters(), learning_rate)
        )

    @torch.no_grad()
    def build_state(self, end: int) -> CellState:
        """Return the cells after all posts before index `end`.

        Cell values depend on the length of a history, so training cannot use a truncated one.
        """
        self._network.eval()
        state = CellState(self._settings)
        if not self._settings.has_cells:
            return state
        state.reserve_rows(len(self._corpus.interactions.authors))
        for batch in self._corpus.iterate_batches(np.arange(end), self._rng) if end else ():
            distinct_tags, inverse = _deduplicate_tags(self._corpus.get_tags(batch.posts))
            vectors = self._network.tag.forward(self._tags.select_rows(distinct_tags))
            content = self._encode_posts(batch.posts)
            self._write_cells(state, batch, content, select_rows(vectors, inverse))
        return state

    def train_epoch(self, state: CellState, start: int, end: int) -> float:
        """Train on each post once, and return the mean loss per (post, tag) pair."""
        self._network.train()
        loss_sum = pair_count = 0.0
        with tqdm(total=end - start, desc="AMEN", unit="post", delay=2, disable=None) as progress:
            for batch in self._corpus.iterate_batches(np.arange(start, end), self._rng):
                sample = self._corpus.sample_tags(batch.posts, end, self._rng)
                loss = _compute_loss(self.compute_logits(state, batch, sample), sample)
                label_count = float(sample.labels.sum())
                self.optimizer.zero_grad()
                (loss / max(label_count, 1)).backward()
                self.optimizer.step()
                loss_sum, pair_count = loss_sum + loss.item(), pair_count + label_count
                progress.update(len(batch.posts))
        return loss_sum / max(pair_count, 1)

    @torch.no_grad()
    def evaluate(self, state: CellState, start: int, end: int) -> ValidationResult:
        """Score each post before writing it. The first occurrence of a tag counts as a miss."""
        self._network.eval()
        rng = np.random.default_rng(0)  # every epoch is evaluated on the same sample
        loss_sum = hit_count = label_count = 0.0
        for batch in self._corpus.iterate_batches(np.arange(start, end), rng):
            sample = self._corpus.sample_tags(batch.posts, end, rng)
            logits = self.compute_logits(state, batch, sample)
            loss_sum += _compute_loss(logits, sample).item()
            label_count += float(sample.labels.sum())
            is_known = sample.tags <= self._corpus.max_known_tags[batch.posts, None]
            scores, (rows, columns) = logits.numpy(force=True), np.nonzero(sample.labels * is_known)
            is_ahead = (scores[rows] > scores[rows, columns, None]) & is_known[rows]
            ranks = (is_ahead * sample.importance_weights[rows]).sum(1)
            hit_count += np.sum(ranks < _VALIDATION_K)
        pair_count = self._corpus.count_scored_pairs(np.arange(start, end))
        return ValidationResult(
            loss_sum / max(label_count, 1), float(hit_count / max(pair_count, 1))
        )

    def compute_logits(self, state: CellState, batch: SegmentBatch, sample: SampledTags) -> Tensor:
        """Return Eq. 18 for `sample.tags`, from the memory as it was before each post."""
        network, settings, corpus = self._network, self._settings, self._corpus
        use_bf16 = settings.bf16 and supports_bf16(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=use_bf16):
            content = self._encode_posts(batch.posts)
            distinct_tags, columns = _deduplicate_tags(sample.tags)
            vectors = network.tag.forward(self._tags.select_rows(distinct_tags))
        content, vectors = content.float(), vectors.float()
        if settings.has_cells:
            true_rows = np.searchsorted(distinct_tags, corpus.get_tags(batch.posts))
            cells = self._write_cells(state, batch, content, select_rows(vectors, true_rows))
        queries = network.from_content(content)
        if settings.has_cells:
            # The paper applies the gate again in Eq. 18; it is applied once, in Eq. 17.
            author_indices = self._author_indices[batch.authors][batch.segment_indices]
            queries = queries + network.from_memory(network.reader(content, *cells, author_indices))
        logits = (queries @ vectors.T).gather(1, to_device_tensor(columns, vectors))
        if not settings.has_prior:
            return logits
        times, histories = corpus.posts.times[batch.posts], corpus.get_histories(batch.posts)
        trends = corpus.trend_history.get_counts(sample.tags, times)
        counts = compute_count_features(settings, trends, histories, times, sample.tags)
        if sample.slots:
            memory_features = network.attention(sample.slots, sample.tags, trends.author_counts)
        else:
            overlaps = corpus.compute_overlap_features(batch.posts, sample.tags)
            memory_features = to_device_tensor(overlaps, logits)
        features = torch.cat([to_device_tensor(counts, logits), memory_features])
        return logits + network.prior(features)

    def _write_cells(
        self, state: CellState, batch: SegmentBatch, content: Tensor, tag_vectors: Tensor
    ) -> tuple[Tensor, Offsets]:
        """Write the posts, and return the author's cells and write count before each post."""
        network, before = self._network, CellBatch.from_state(state, batch.authors, content)
        if self._settings.written_tags == "words":
            content = self._encode_posts(batch.posts, include_tags=True)
        tag_counts = self._corpus.tag_counts[batch.posts]
        inputs, write_posts = network.create_write_inputs(content, tag_vectors, tag_counts)
        write_rows = batch.segment_indices[write_posts]
        after, snapshots, snapshot_indices = network.writer.forward(
            before, write_rows, self._author_indices[batch.authors], inputs
        )
        after.copy_to_state(state, batch.authors)
        first_writes = np.searchsorted(write_posts, np.arange(len(batch.posts)))
        earlier_in_segment = first_writes - np.searchsorted(write_rows, batch.segment_indices)
        write_counts = before.write_counts[batch.segment_indices] + earlier_in_segment
        return select_rows(snapshots, snapshot_indices[first_writes]), write_counts

    def _encode_posts(self, posts: Offsets, include_tags: bool = False) -> Tensor:
        offsets = self._corpus.posts.words.offsets
        starts, ends = offsets[2 * posts], offsets[2 * posts + 1 + include_tags]
        return self._network.encode_texts(self._word_indices, starts, ends)


def _deduplicate_tags(tags: Ids) -> tuple[Ids, Offsets]:
    """Return the sorted distinct ids, and each entry's index into them (arbitrary for padding)."""
    is_present = np.bincount(tags[tags >= 0]) > 0
    return np.flatnonzero(is_present).astype(np.int32), (is_present.cumsum() - 1)[tags]


def _compute_loss(logits: Tensor, sample: SampledTags) -> Tensor:
    """Return the cross-entropy of Eq. 19-20, summed over (post, tag) pairs."""
    log_weights = to_device_tensor(sample.importance_weights, logits).log().clamp_min(-1e4)
    log_probabilities = (logits + log_weights).log_softmax(-1)
    return -(log_probabilities * to_device_tensor(sample.labels, logits)).sum()
