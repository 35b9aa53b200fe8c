"""PM-HRec's online phase (Algorithm 1, lines 17 to 35), over an incrementally updated ontology.

The fuzzy ontology is a sparse matrix. W(t, h) is the share of keyword t's posts, each weighted by
its membership (Eq. 8), that have tag h. It is between 0 and 1, the range of the paper's γ.
"""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from tagcast.jit import jit_allocating, jit_entry, jit_internal
from tagcast.models.base import ALL_TAGS, Model, ModelContext, TopK
from tagcast.models.batch import Batch
from tagcast.models.interactions import InteractionStore
from tagcast.models.kernels.arrays import DAY, MISSING_ID, Ids, Mask, Offsets, Scores, Times
from tagcast.models.kernels.prefetch import prefetch_lists
from tagcast.models.kernels.ragged_array import RaggedArrays, get_bounds
from tagcast.models.kernels.sparse_matrix import DecayedSparseMatrix, MatrixArrays, get_decay_factor
from tagcast.models.kernels.top_k import (
    accumulate,
    create_accumulator,
    create_top_k,
    drain_top_k,
    insert_top_k,
)
from tagcast.models.pmhrec.irrelevant import IrrelevantPosts
from tagcast.models.pmhrec.patterns import PATTERNS, find_compounds, mine_patterns
from tagcast.models.pmhrec.rules import RuleBase
from tagcast.models.serialization import stored_as
from tagcast.models.settings import PmHRecSettings

Matrices = tuple[MatrixArrays, ...]

_LINKS_PER_AUTHOR = 128
_EXPANDED_TAG_COUNT = 5  # the best tags, whose patterns contribute further tags


class PmHRec(Model):
    """Each of `by_keyword` and `by_author` has one matrix for each half-life."""

    by_keyword: list[DecayedSparseMatrix] = stored_as("by_keyword")
    by_author: list[DecayedSparseMatrix] = stored_as("by_author")
    irrelevant_posts: IrrelevantPosts = stored_as("irrelevant_posts")
    rule_base: RuleBase = stored_as("rule_base")

    def __init__(self, interactions: InteractionStore, settings: PmHRecSettings) -> None:
        self._interactions, self._settings = interactions, settings
        self._clear_ontology()
        self.irrelevant_posts, self.patterns = IrrelevantPosts(), PATTERNS.to_frame()
        self.rule_base = RuleBase(self.patterns, {}, settings.best_pattern_only)

    @classmethod
    def create(cls, context: ModelContext) -> Self:
        return cls(context.interactions, context.settings.pmhrec)

    def replace_rule_base(
        self, posts: pl.DataFrame, patterns: pl.DataFrame | None, observed: Iterable[Batch]
    ) -> None:
        """Create the rule base from `patterns`, or mine it from `posts`.

        `observed` holds all the posts observed so far. The state is then as if the rule base had
        preceded them.
        """
        settings = self._settings
        self.patterns = mine_patterns(posts, settings) if patterns is None else patterns
        compounds = find_compounds(posts) if settings.merge_compounds and len(posts) else {}
        self.rule_base = RuleBase(self.patterns, compounds, settings.best_pattern_only)
        self.irrelevant_posts = IrrelevantPosts()
        if affects_ontology := settings.merge_compounds or not settings.cover_tail:
            self._clear_ontology()
        for batch in observed:
            (self.observe if affects_ontology else self._apply_rule_base)(batch)

    def observe(self, posts: Batch) -> None:
        tags, memberships = self._apply_rule_base(posts)
        author_amounts = np.ones_like(memberships) if self._settings.cover_tail else memberships
        keyword_amounts = posts.usage_weights if self._settings.cover_tail else memberships
        keywords, columns = (posts.keyword_offsets, posts.keywords), (posts.tag_offsets, tags)
        authors = np.arange(len(posts.times) + 1), posts.authors
        for matrix in self.by_keyword:
            matrix.add(*keywords, *columns, keyword_amounts, posts.times)
        for matrix in self.by_author:
            matrix.add(*authors, *columns, author_amounts, posts.times)

    def recommend(self, drafts: Batch, size: int, allowed: Mask = ALL_TAGS) -> TopK:
        settings, rules = self._settings, self.rule_base
        tags, scores = _rank_tags(
            get_matrix_arrays(self.by_keyword),
            get_matrix_arrays(self.by_author),
            (rules.member_by_tag, rules.tag_by_member, rules.co_members.arrays),
            len(self._interactions.tags),
            drafts.keyword_offsets,
            drafts.keywords,
            drafts.authors,
            drafts.times,
            settings.aggregate == "sum",
            float(settings.smoothing),
            float(settings.author_weight),
            float(settings.pattern_weight),
            settings.best_pattern_only,
            size,
            allowed,
        )
        top, gamma = TopK(tags, scores), float(settings.gamma)
        self.irrelevant_posts.apply_fallback(
            top, drafts, gamma, allowed, settings.best_pattern_only
        )
        return top

    def save(self, directory: Path) -> None:
        super().save(directory)
        self.patterns.write_parquet(directory / "patterns.parquet")

    def load(self, directory: Path) -> None:
        super().load(directory)
        self.patterns = pl.read_parquet(directory / "patterns.parquet", glob=False)

    def _apply_rule_base(self, posts: Batch) -> tuple[Ids, Scores]:
        """Index the irrelevant `posts`, and return the result of `compute_memberships`."""
        tags, memberships = self.rule_base.compute_memberships(posts)
        self.irrelevant_posts.observe(posts, memberships)
        return tags, memberships

    def _clear_ontology(self) -> None:
        settings = self._settings
        half_lives = [days * DAY for days in settings.half_life_days] or [math.inf]
        self.by_keyword = [DecayedSparseMatrix(h, settings.links_per_keyword) for h in half_lives]
        self.by_author = [DecayedSparseMatrix(h, _LINKS_PER_AUTHOR) for h in half_lives]


def get_matrix_arrays(matrices: list[DecayedSparseMatrix]) -> Matrices:
    """Return `matrices` in the form that compiled functions take."""
    return tuple([matrix.arrays for matrix in matrices])


@jit_entry
def _rank_tags(
    by_keyword: Matrices,
    by_author: Matrices,
    rule_base: tuple[Ids, Ids, RaggedArrays],
    tag_count: int,
    keyword_offsets: Offsets,
    keywords: Ids,
    authors: Ids,
    times: Times,
    uses_sum: bool,
    smoothing: float,
    author_weight: float,
    pattern_weight: float,
    best_pattern_only: bool,
    size: int,
    allowed: Mask,
) -> tuple[Ids, Scores]:
    tags, scores = create_top_k(len(times), size)
    totals, active_ids = create_accumulator(tag_count)
    for draft, now in enumerate(times):
        rows = keywords[keyword_offsets[draft] : keyword_offsets[draft + 1]]
        count, keyword_total = _aggregate_links(
            by_keyword, rows, now, smoothing, 1.0, uses_sum, totals, active_ids, 0
        )
        rows = authors[draft : draft + 1]
        count, author_total = _aggregate_links(
            by_author, rows, now, smoothing, author_weight, uses_sum, totals, active_ids, count
        )
        count = _expand_patterns(
            rule_base, pattern_weight, best_pattern_only, totals, active_ids, count
        )
        drain_top_k(totals, active_ids[:count], allowed, tags[draft], scores[draft])
        divisor = keyword_total + author_total + 1e-9 if uses_sum else 1.0
        for index in range(size):
            # W exceeds 1 if a post's compounds merge into one tag, or if author_weight exceeds 1.
            scores[draft, index] = min(scores[draft, index] / divisor, 1.0)
    return tags, scores


@jit_internal
def _aggregate_links(
    matrices: Matrices,
    row_ids: Ids,
    now: float,
    smoothing: float,
    weight: float,
    uses_sum: bool,
    totals: Scores,
    active_ids: Ids,
    active_count: int,
) -> tuple[int, float]:
    """Accumulate each tag's maximum W over `row_ids` (Eq. 9), or the weighted sum of W.

    In the sum, a row's weight is the square root of its largest W, so that an uninformative
    keyword counts little. Returns the number of active ids, and the sum of the rows' weights.
    """
    total_weight = 0.0
    for rows, entries, _ in matrices:
        prefetch_lists(rows, entries, row_ids, len(entries))
    for rows, entries, half_life in matrices:
        for row in row_ids:
            start, end = get_bounds(rows, row, len(entries))
            if start == end or weight == 0:
                continue
            decay_factor = get_decay_factor(rows, row, now, half_life)
            unit = decay_factor / (rows[row]["total"] * decay_factor + smoothing + 1e-30)
            row_weight = weight * (entries[start]["weight"] * unit) ** 0.5 if uses_sum else weight
            total_weight += row_weight
            scale = np.float32(unit * row_weight)
            for index in range(start, end):
                tag, amount = entries[index]["tag"], entries[index]["weight"] * scale
                if uses_sum:
                    active_count = accumulate(totals, active_ids, active_count, tag, amount)
                else:
                    active_count = _accumulate_max(totals, active_ids, active_count, tag, amount)
    return active_count, total_weight


@jit_allocating
def _expand_patterns(
    rule_base: tuple[Ids, Ids, RaggedArrays],
    weight: float,
    best_pattern_only: bool,
    totals: Scores,
    active_ids: Ids,
    active_count: int,
) -> int:
    """Give a pattern's other tags the similarity of its best tag, times `weight` (Eq. 9-10)."""
    member_by_tag, tag_by_member, (headers, co_members) = rule_base
    top_tags = np.full(1 if best_pattern_only else _EXPANDED_TAG_COUNT, MISSING_ID, np.int32)
    top_scores = np.zeros(len(top_tags), np.float32)
    for tag in active_ids[:active_count]:
        if totals[tag] > top_scores[-1]:
            insert_top_k(top_tags, top_scores, tag, totals[tag])
    if best_pattern_only:
        for tag in active_ids[:active_count]:
            totals[tag] *= tag == top_tags[0]
        active_count, active_ids[0] = min(active_count, 1), top_tags[0]
    for rank, score in enumerate(top_scores):
        member = member_by_tag[top_tags[rank]] - 1 if score else MISSING_ID
        start, end = get_bounds(headers, member, len(co_members))
        for entry in co_members[start:end]:
            # The factor 0.999 keeps the tag that the keywords matched ahead of its co-members.
            tag, amount = tag_by_member[entry["tag"]], 0.999 * weight * score * entry["weight"]
            if tag != MISSING_ID and amount > 1e-30:
                active_count = _accumulate_max(totals, active_ids, active_count, tag, amount)
    return active_count


@jit_internal
def _accumulate_max(
    totals: Scores, active_ids: Ids, active_count: int, tag: int, amount: float
) -> int:
    active_count = accumulate(totals, active_ids, active_count, tag, 0)
    totals[tag] = max(totals[tag], amount)
    return active_count
