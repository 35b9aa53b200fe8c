"""Training examples: each post's candidates and features just before it was published."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tagcast.models.base import ALL_TAGS
from tagcast.models.batch import Batch, Post
from tagcast.models.editions import roll_edition
from tagcast.models.fusion.components import Query
from tagcast.models.fusion.model import RERANK_COUNT, Fusion
from tagcast.models.interactions import InteractionStore
from tagcast.models.kernels.arrays import DAY, MISSING_ID, Ids, Mask, Scores
from tagcast.models.state import ModelState
from tagcast.text.drafts import (
    create_interrupted_draft,
    create_natural_draft,
    create_partly_tagged_draft,
)
from tagcast.text.hashtags import normalize_tag, split_post
from tagcast.text.tokenizer import hash_strings

_MAX_LEAD_SECONDS = 7 * DAY
_MAX_UNTAGGED_RATIO = 0.5  # untagged posts are subsampled to this many per tagged one
_FUTURE_SHARE, _FUTURE_RANGE = 0.15, (8 * DAY, 400 * DAY)
_MAX_GROUP_SIZE = 8
# The gate's prior odds of a cut draft. Mistaking one for a complete draft is the costlier error:
# its phrases then crowd out the known tags. A small state makes that error more often.
_CUT_WEIGHT, _SMALL_STATE_CUT_WEIGHT, _SMALL_STATE_POST_COUNT = 4.0, 8.0, 1_500


class DraftForm(IntEnum):
    """How a draft is made from a published post."""

    NATURAL = 0  # inner hashtags are plain words
    CUT = 1  # hashtags are cut out, words included
    INTERRUPTED = 2  # it ends where an inner hashtag starts
    PARTLY_TAGGED = 3  # its first tag is typed
    FUTURE = 4  # the natural draft of a much later post, scored with its planned date


class Examples(NamedTuple):
    """N drafts with C candidates each."""

    features: Tensor  # (N, C, F), in bfloat16 to halve the memory
    is_valid: Tensor  # (N, C); false for padding
    labels: Tensor  # (N, C): whether the post has the tag
    forms: Tensor  # (N,)
    tag_counts: Tensor  # (N,): how many tags there are to find, among the candidates or not
    # (N,): how many drafts each stands for when learning whether a post gets a tag. It is 0 for a
    # form that only tagged posts have.
    tagging_weights: Tensor
    cut_weights: Tensor  # (N,): in the gate's loss; 0 unless it equals the post's cut draft


class _Draft(NamedTuple):
    post: Post
    form: DraftForm
    text: str
    expected_tags: Sequence[str]
    tagging_weight: float
    is_cut: bool = False  # also true of a natural draft whose tags were all trailing


def collect_examples(
    state: ModelState,
    posts: Sequence[Post],
    end: int,
    typed_share: float,
    random: np.random.Generator,
    for_pre_ranker: bool = False,
    forms: Sequence[DraftForm] = tuple(DraftForm),
) -> Examples:
    """Replay `posts[:end]` into `state`, and return examples of them.

    Args:
        state: Has the model "fusion", and none of `posts`.
        posts: Originals, oldest first. Those from `end` on serve only as FUTURE drafts.
        end: The number of posts to replay.
        typed_share: The share of tagged posts that are also tried in a half-typed form.
        random: Draws the samples.
        for_pre_ranker: Whether the candidates are the whole pool, with its features only.
        forms: The forms to include.
    """
    fusion, interactions = state.get_fusion(), state.interactions
    compute_features: Callable[[Query], tuple[Ids, Scores]] = fusion.generate_pool
    if not for_pre_ranker:

        def compute_features(query: Query) -> tuple[Ids, Scores]:
            pool, features = fusion.pre_rank(query)
            return pool.tags[:, :RERANK_COUNT], features

    drafts_by_post = [
        [draft for draft in drafts if draft.form in forms]
        for drafts in _sample_drafts(posts, end, typed_share, random)
    ]
    all_drafts = [draft for drafts in drafts_by_post for draft in drafts]
    _, probe = compute_features(Query(interactions.encode([""], [()], [""], np.zeros(1)), ALL_TAGS))
    features = torch.empty(len(all_drafts), *probe.shape[1:], dtype=torch.bfloat16)
    is_valid, labels = np.zeros((2, *features.shape[:2]), np.bool_)
    cut_weights = torch.tensor([draft.is_cut for draft in all_drafts], dtype=torch.float32)
    post_count = row_count = 0
    for group in state.replay(posts[:end], group_ids=_assign_groups(posts, drafts_by_post)):
        size = sum(map(len, drafts_by_post[post_count : (post_count := post_count + len(group))]))
        rows = slice(row_count, row_count := row_count + size)
        if size:
            query = Query(_encode_drafts(interactions, all_drafts[rows]), ALL_TAGS)
            tags, group_features = compute_features(query)
            features[rows], is_valid[rows] = torch.from_numpy(group_features), tags != MISSING_ID
            is_small = len(interactions.posts) < _SMALL_STATE_POST_COUNT
            cut_weights[rows] *= _SMALL_STATE_CUT_WEIGHT if is_small else _CUT_WEIGHT
            labels[rows] = _label_candidates(interactions, fusion, query, tags, all_drafts[rows])
    return Examples(
        features,
        torch.from_numpy(is_valid),
        torch.from_numpy(labels),
        torch.tensor([int(draft.form) for draft in all_drafts], dtype=torch.int8),
        torch.tensor([len(draft.expected_tags) for draft in all_drafts], dtype=torch.int16),
        torch.tensor([draft.tagging_weight for draft in all_drafts], dtype=torch.float32),
        cut_weights,
    )


def concatenate_examples(parts: Sequence[Examples]) -> Examples:
    """Return the examples of all `parts`, in order."""
    return Examples._make(torch.cat(tensors) for tensors in zip(*parts, strict=True))


def _sample_drafts(
    posts: Sequence[Post], end: int, typed_share: float, random: np.random.Generator
) -> Iterator[list[_Draft]]:
    """Yield the drafts to score just before each of `posts[:end]`."""
    tagged_count = sum(bool(post.tags) for post in posts[:end])
    untagged_rate = min(1.0, _MAX_UNTAGGED_RATIO * (tagged_count + 1) / (end - tagged_count + 1))
    times = [post.time for post in posts]

    def sample_natural(post: Post, form: DraftForm) -> list[_Draft]:
        if post.tags:
            return [_Draft(post, form, create_natural_draft(post.text), post.tags, 1.0)]
        is_sampled = random.random() < untagged_rate
        return [_Draft(post, form, post.draft, (), 1 / untagged_rate)] if is_sampled else []

    for post in posts[:end]:
        drafts = sample_natural(post, DraftForm.NATURAL)
        if post.tags:
            if drafts[0].text.split() == post.draft.split():
                drafts[0] = drafts[0]._replace(is_cut=True)
            else:
                drafts.append(_Draft(post, DraftForm.CUT, post.draft, post.tags, 0.0, is_cut=True))
            draw = random.random()
            if draw < typed_share / 2:
                if typed := create_interrupted_draft(post.text):
                    drafts.append(_Draft(post, DraftForm.INTERRUPTED, *typed, 0.0))
            elif draw < typed_share and (typed := create_partly_tagged_draft(post.text)):
                drafts.append(_Draft(post, DraftForm.PARTLY_TAGGED, *typed, 1.0))
        if random.random() < _FUTURE_SHARE:
            later = bisect_left(times, post.time + np.exp(random.uniform(*np.log(_FUTURE_RANGE))))
            if later < len(posts):
                drafts += sample_natural(posts[later], DraftForm.FUTURE)
        yield drafts


def _assign_groups(posts: Sequence[Post], drafts_by_post: list[list[_Draft]]) -> list[int]:
    """Group a few consecutive posts, so that one call scores them all.

    No scored post shares a group with an earlier one by its author, the most telling evidence.
    """
    group_ids, group_id, size = [], 0, 0
    authors: set[str] = set()
    for post, drafts in zip(posts, drafts_by_post, strict=False):
        if drafts and (post.user in authors or size == _MAX_GROUP_SIZE):
            group_id, size, authors = group_id + 1, 0, set()
        authors.add(post.user)
        size += bool(drafts)
        group_ids.append(group_id)
    return group_ids


def _encode_drafts(interactions: InteractionStore, drafts: list[_Draft]) -> Batch:
    texts, typed_tags = zip(*(split_post(draft.text) for draft in drafts), strict=True)
    users, times = [draft.post.user for draft in drafts], [draft.post.time for draft in drafts]
    return interactions.encode(texts, typed_tags, users, np.array(times), _MAX_LEAD_SECONDS)


def _label_candidates(
    interactions: InteractionStore, fusion: Fusion, query: Query, tags: Ids, drafts: list[_Draft]
) -> Mask:
    """Mark each candidate whose suggested name, rolled forward or not, is an expected tag."""
    keys, labels = fusion.get_tag_keys(query, tags), np.zeros(tags.shape, np.bool_)
    for row, draft in enumerate(drafts):
        expected = list(map(normalize_tag, draft.expected_tags))
        labels[row] = (keys[row, :, None] == hash_strings(expected)).any(1)
        if any(tag[-1].isdigit() for tag in expected):
            for column in np.flatnonzero(tags[row] >= 0):
                name = roll_edition(interactions, tags[row, column], draft.text, draft.post.time)
                labels[row, column] = normalize_tag(name) in expected
    return labels & (tags != MISSING_ID)
