"""Lowers the tags that an author was shown and declined."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.batch import Batch, Originals
from tagcast.models.fusion.components import Component, ComponentContainer
from tagcast.models.kernels.arrays import DAY, Ids, Keys, Scores, Table, Times, exponential_decay
from tagcast.models.kernels.ragged_array import RaggedArray, get_bounds
from tagcast.models.serialization import stored_as
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import hash_strings

# `weight` is how surprising the decline was, or 0 for a use of the tag, which cancels earlier ones.
_EVENT = np.dtype([("tag_key", np.uint64), ("time", np.uint32), ("weight", np.float32)])
_TOP_RANK_WEIGHT = 0.5
_HISTORY_SIZE, _MAX_SHOWN = 500, 10
_HALF_LIFE = 60 * DAY


class DeclinedTags(Component):
    """Divides a tag's odds by (1 + w) ** 2, where w sums its declines since its last use."""

    name = "declined_tags"
    events: RaggedArray = stored_as("events")  # by account

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self.events = RaggedArray(_EVENT)

    @property
    def has_events(self) -> bool:
        return bool(self.events.allocated_count[0])

    def observe_originals(self, originals: Originals) -> None:
        for post, account in zip(originals.posts, originals.accounts.tolist(), strict=True):
            headers = self.events.headers
            if post.shown or (post.tags and account < len(headers) and headers[account]["size"]):
                shown = enumerate(map(normalize_tag, (post.shown or ())[:_MAX_SHOWN]), 1)
                weights = {tag: _TOP_RANK_WEIGHT / rank**0.5 for rank, tag in shown}
                weights |= dict.fromkeys(map(normalize_tag, post.tags), 0.0)
                events = np.empty(len(weights), _EVENT)
                events["tag_key"], events["time"] = hash_strings(list(weights)), post.time
                events["weight"] = list(weights.values())
                self.events.extend(np.full(len(events), account, np.int32), events)

    def compute_penalties(self, drafts: Batch, tag_keys: Keys) -> Scores:
        """Return what to subtract from the logits of the tags with `tag_keys`, shape (B, C)."""
        accounts = self._interactions.accounts.find(drafts.author_keys)
        return _compute_penalties(*self.events.arrays, accounts, drafts.times, tag_keys)


@jit_entry
def _compute_penalties(
    headers: Table, events: Table, accounts: Ids, times: Times, tag_keys: Keys
) -> Scores:
    penalties = np.zeros(tag_keys.shape, np.float32)
    for draft, account in enumerate(accounts):
        start, end = get_bounds(headers, account, _HISTORY_SIZE)
        for column, key in enumerate(tag_keys[draft]):
            total = 0.0
            for index in range(end - 1, start - 1, -1):
                if events[index]["tag_key"] == key:
                    if not events[index]["weight"]:
                        break
                    age = times[draft] - events[index]["time"]
                    total += events[index]["weight"] * exponential_decay(age, _HALF_LIFE)
            penalties[draft, column] = 2 * np.log1p(total)
    return penalties
