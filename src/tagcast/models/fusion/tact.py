"""Restrains the suggestions for a sensitive draft (see `text.sensitivity`)."""

import numpy as np

from tagcast.models.batch import Batch
from tagcast.models.fusion.components import Component, ComponentContainer
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Mask, Scores, ensure_capacity
from tagcast.models.serialization import stored_as
from tagcast.text.sensitivity import is_sensitive

MAX_UNRELATED_SCORE = 0.24
# A tag suits sensitive drafts if this share of its posts, and at least two, were sensitive.
_MIN_SENSITIVE_SHARE, _MIN_SENSITIVE_COUNT = 0.25, 2


class TactFilter(Component):
    """Counts how often each tag has been used on a sensitive post."""

    name = "tact"
    sensitive_counts: Ids = stored_as("sensitive_counts")  # by tag

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self.sensitive_counts = np.zeros(1, np.int32)

    def observe(self, posts: Batch) -> None:
        self.sensitive_counts = ensure_capacity(self.sensitive_counts, len(self._interactions.tags))
        for post, text in enumerate(posts.texts):
            if is_sensitive(text):
                occurrences = slice(*posts.tag_offsets[post : post + 2])
                self.sensitive_counts[posts.tags[occurrences]] += (
                    posts.usage_weights[occurrences] > 0
                )

    def restrain_scores(self, drafts: Batch, tags: Ids, scores: Scores, is_spelled: Mask) -> None:
        """For each sensitive draft, drop its generated tags and cap its unrelated ones, in place.

        A tag is related if the draft spells it, or if it is often used on sensitive posts. An
        author who has typed the start of a tag is still offered its completions.

        Args:
            drafts: B drafts.
            tags: Shape (B, C). A dropped tag becomes MISSING_ID.
            scores: Shape (B, C).
            is_spelled: Shape (B, C).
        """
        for row, text in enumerate(drafts.texts):
            if is_sensitive(text):
                known = tags[row].clip(0)
                counts, totals = (
                    self.sensitive_counts[known],
                    self._interactions.tag_stats["count"][known],
                )
                is_related = is_spelled[row] | (
                    counts >= np.maximum(_MIN_SENSITIVE_SHARE * totals, _MIN_SENSITIVE_COUNT)
                )
                capped = MAX_UNRELATED_SCORE * np.tanh(scores[row] / MAX_UNRELATED_SCORE)
                scores[row] = np.where(is_related & (tags[row] >= 0), scores[row], capped)
                if not drafts.prefix:
                    tags[row, tags[row] < MISSING_ID] = MISSING_ID
                scores[row, tags[row] == MISSING_ID] = 0
