"""Decides how far each tag occurrence may influence other authors."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.kernels.arrays import DAY, Ids, Keys, Offsets, Table, Times, ensure_capacity
from tagcast.models.kernels.id_map import IdMap
from tagcast.models.kernels.sampling import hash_pair
from tagcast.models.serialization import ArrayState, stored_as
from tagcast.text.tokenizer import Words

# IGNORED: a tag added to a copy of another account's post.
# POOLED: from a new account, or on a copy. All such occurrences of a tag count as one author's.
# ESTABLISHED: any other.
IGNORED, POOLED, ESTABLISHED = range(3)

# An account is new for this long after its first post, or for half the age of the data if less.
_PROBATION_SECONDS = 7 * DAY
# Accounts that appear this early in the data, by both measures, are not new.
_FOUNDING_SECONDS, _FOUNDING_POST_COUNT = 14 * DAY, 200
_MIN_COPY_WORDS = 6

_COMMUNITY = np.dtype([("first_time", np.float64), ("post_count", np.int64)])
# The first post with a text: its account's id plus one, and a Bloom filter of its tags.
_FIRST_POST = np.dtype([("account", np.int32), ("tag_filter", np.uint32)])


class TrustTracker(ArrayState):
    """Tracks when each account first posted, and who first posted each text."""

    community: Table = stored_as("community")
    account_times: Times = stored_as("account_times")  # 1 for a founding account
    texts: IdMap = stored_as("texts")
    first_posts: Table = stored_as("first_posts")  # by text id

    def __init__(self) -> None:
        self.community, self.account_times = np.zeros(1, _COMMUNITY), np.zeros(1)
        self.texts, self.first_posts = IdMap(), np.zeros(1, _FIRST_POST)

    def add(
        self, times: Times, accounts: Ids, words: Words, tag_offsets: Offsets, tag_keys: Keys
    ) -> Ids:
        """Record new posts, in order, and return the trust level of each of `tag_keys`."""
        text_ids = self.texts.add(_hash_texts(words.offsets, words.keys, accounts))
        self.account_times = ensure_capacity(self.account_times, int(accounts.max()) + 1)
        self.first_posts = ensure_capacity(self.first_posts, len(self.texts))
        state = self.community, self.account_times, self.first_posts
        return _assign_levels(*state, times, accounts, text_ids, tag_offsets, tag_keys)


@jit_entry
def _hash_texts(offsets: Offsets, word_keys: Keys, accounts: Ids) -> Keys:
    """Hash each text's words. A short text may recur by chance, so its key is its account's."""
    keys = np.empty(len(accounts), np.uint64)
    for post, account in enumerate(accounts):
        start, end = offsets[post], offsets[post + 1]
        keys[post] = hash_pair(account, 0)
        if end - start >= _MIN_COPY_WORDS:
            keys[post] = 0
            for index in range(start, end):
                keys[post] = hash_pair(keys[post], word_keys[index])
    return keys


@jit_entry
def _assign_levels(
    community: Table,
    account_times: Times,
    first_posts: Table,
    times: Times,
    accounts: Ids,
    text_ids: Ids,
    tag_offsets: Offsets,
    tag_keys: Keys,
) -> Ids:
    levels, totals = np.empty(len(tag_keys), np.int32), community[0]
    for post, time in enumerate(times):
        totals["first_time"] = min(totals["first_time"], time) if totals["post_count"] else time
        totals["post_count"] += 1
        account, data_age = accounts[post], time - totals["first_time"]
        if not account_times[account]:
            is_founder = (
                data_age < _FOUNDING_SECONDS and totals["post_count"] <= _FOUNDING_POST_COUNT
            )
            account_times[account] = 1 if is_founder else time
        account_times[account] = min(account_times[account], time)
        is_new = time - account_times[account] < min(_PROBATION_SECONDS, data_age / 2)
        first_post = first_posts[text_ids[post]]
        first_post["account"] = first_post["account"] or account + 1
        is_copy = first_post["account"] != account + 1
        for index in range(tag_offsets[post], tag_offsets[post + 1]):
            key = np.int64(tag_keys[index] & np.uint64(0x7FFF))
            bits = 1 << (key & 31) | 1 << (key >> 5 & 31) | 1 << (key >> 10)
            if not is_copy:
                first_post["tag_filter"] |= bits
            if first_post["tag_filter"] & bits != bits:
                levels[index] = IGNORED
            else:
                levels[index] = POOLED if is_new or is_copy else ESTABLISHED
    return levels
