"""The memory of the `tuned` preset: stored posts, from which attention copies tags.

A stored post's key is its rarest keywords and its time; its value is its tags. There are two
banks: the author's newest posts, and the newest posts of all authors. A read selects up to
`SLOT_COUNT` posts from each bank, and computes the features that the attention heads score.

Shapes: B drafts, S slots, F slot features, H heads for each bank, C candidate tags.
"""

from typing import NamedTuple

import numpy as np

from tagcast.jit import jit_allocating, jit_entry, jit_internal
from tagcast.models.amen.ring_buffers import RingArrays, RingBuffers, assign_sequence_numbers
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import (
    DAY,
    HOUR,
    MISSING_ID,
    Ids,
    Offsets,
    Scores,
    Table,
    Times,
    compute_idf,
    ensure_capacity,
    rational_decay,
    set_column_lookup,
)
from tagcast.models.kernels.top_k import accumulate, create_accumulator, drain_top_k, insert_top_k
from tagcast.models.serialization import ArrayState, stored_as

AUTHOR_BANK, SHARED_BANK, BANK_COUNT = 0, 1, 2
HEAD_COUNT = 4
SLOT_COUNT = 32
# Stored attention weights depend on this order.
SLOT_FEATURES = ("similarity", "log_similarity", "log_age", "recency", "log_rank", "is_own")
# A tag's attention enters the prior as log(1 + COPY_SCALE × attention).
COPY_SCALE = 200.0

_FEATURE_COUNT, _IS_OWN_FEATURE = len(SLOT_FEATURES), SLOT_FEATURES.index("is_own")
_MAX_TAGS, _MAX_KEYWORDS = 8, 32  # of a stored post
_POSTINGS_PER_KEYWORD = 64
# The shared bank omits a tag that its author repeats, so that one account cannot fill it.
_MIN_SHARED_USAGE_WEIGHT = 0.4
_QUERY_TABLE_SIZE = 1 << 12
_UNBOUNDED = 1 << 40

_POSTING = np.dtype([("post", np.int32)])
_STORED_POST = np.dtype(
    [
        ("post", np.int32),  # sequence number among all posts
        ("author", np.int32),
        ("time", np.uint32),
        ("norm", np.float32),  # of the IDF vector of `keywords`, when the post was written
        ("tags", np.int32, _MAX_TAGS),
        ("keywords", np.int32, _MAX_KEYWORDS),
    ]
)
_QUERY_ENTRY = np.dtype([("keyword", np.int32), ("weight", np.float32)])


class Slots(NamedTuple):
    """The posts that a read selected. The first axis is the bank."""

    features: Scores  # (2, B, F, S)
    tags: Ids  # (2, B, S, _MAX_TAGS), padded with MISSING_ID
    times: Times  # (2, B, S)
    counts: Ids  # (2, B): the slots after these are empty


class PostMemory(ArrayState):
    """Its size is bounded for each author and for each keyword, unless `retain_all` is set."""

    by_author: RingBuffers = stored_as("by_author")
    shared: RingBuffers = stored_as("shared")
    by_keyword: RingBuffers = stored_as("by_keyword")
    document_frequencies: Offsets = stored_as("document_frequencies")

    def __init__(self, settings: AmenSettings, retain_all: bool = False) -> None:
        """With `retain_all`, nothing is evicted, so that training can read as of any post."""
        self._bank_sizes = settings.author_posts, settings.shared_posts
        sizes = (*self._bank_sizes, _POSTINGS_PER_KEYWORD)
        author_size, shared_size, posting_count = (_UNBOUNDED,) * 3 if retain_all else sizes
        self.by_author = RingBuffers(_STORED_POST, author_size)
        self.shared = RingBuffers(_STORED_POST, max(shared_size, 1))  # one buffer, with id 0
        self.by_keyword = RingBuffers(_POSTING, posting_count)
        self.document_frequencies = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return int(self.shared.append_counts[0])

    def write(self, posts: Batch) -> Offsets:
        """Store `posts`, and return the document frequency of each keyword before its post."""
        word_count = int(posts.keywords.max(initial=0)) + 1
        self.document_frequencies = ensure_capacity(self.document_frequencies, word_count)
        frequencies = assign_sequence_numbers(self.document_frequencies, posts.keywords)
        own_records, shared_records, keywords, postings = _create_records(
            len(self),
            posts.authors,
            posts.times,
            posts.keyword_offsets,
            posts.keywords,
            frequencies,
            posts.tag_offsets,
            posts.tags,
            posts.usage_weights,
        )
        self.by_author.extend(posts.authors, own_records)
        self.shared.extend(np.zeros_like(posts.authors), shared_records)
        self.by_keyword.extend(keywords, postings)
        return frequencies

    def read(self, drafts: Batch, rows: Offsets) -> Slots:
        """Select stored posts for the `rows` of `drafts`."""
        frequencies = self.document_frequencies.take(drafts.keywords, mode="clip")
        return self.read_as_of(drafts, rows, np.full(len(rows), len(self)), frequencies)

    def read_as_of(
        self, drafts: Batch, rows: Offsets, post_counts: Offsets, frequencies: Offsets
    ) -> Slots:
        """As `read`, when the memory held only the first posts.

        Args:
            drafts: Only the keywords of a row's text are used, not those of its tags.
            rows: Indices into `drafts`, shape (B,).
            post_counts: The number of posts that each row can read, shape (B,).
            frequencies: The document frequency of each of `drafts.keywords` at that time.
        """
        return Slots(
            *_select_slots(
                self.by_author.arrays,
                self.shared.arrays,
                self.by_keyword.arrays,
                self._bank_sizes,
                rows,
                post_counts,
                drafts.authors,
                drafts.times,
                drafts.keyword_offsets,
                drafts.text_keyword_counts,
                drafts.keywords,
                frequencies,
            )
        )


@jit_entry
def match_slot_tags(slots: Slots, candidates: Ids, author_counts: Ids) -> tuple[Offsets, Offsets]:
    """Find each occurrence of a candidate tag in a slot of the same draft.

    Another author's post counts only for a tag with several authors, so that no single account
    can spread a tag.

    Args:
        slots: The read of each draft.
        candidates: Distinct tag ids for each draft, shape (B, C). Negative ids are padding.
        author_counts: The number of distinct authors of each candidate, shape (B, C).

    Returns:
        For each occurrence, its flat index in shape (2, B, S) and in shape (2, B, C).
    """
    sources, targets = np.empty(slots.tags.size, np.int64), np.empty(slots.tags.size, np.int64)
    columns = np.zeros(max(candidates.max(), 0) + 1 if candidates.size else 0, np.int32)
    draft_count, candidate_count = candidates.shape
    count = 0
    for draft in range(draft_count):
        set_column_lookup(columns, candidates[draft], True)
        for bank in range(BANK_COUNT):
            row = bank * draft_count + draft
            for slot in range(SLOT_COUNT):
                is_own = slots.features[bank, draft, _IS_OWN_FEATURE, slot]
                for index in range(_MAX_TAGS):
                    tag = slots.tags[bank, draft, slot, index]
                    column = columns[tag] - 1 if 0 <= tag < len(columns) else MISSING_ID
                    if column != MISSING_ID and (is_own or author_counts[draft, column] > 1):
                        sources[count] = row * SLOT_COUNT + slot
                        targets[count] = row * candidate_count + column
                        count += 1
        set_column_lookup(columns, candidates[draft], False)
    return sources[:count], targets[:count]


@jit_entry
def _create_records(
    first_post: int,
    authors: Ids,
    times: Times,
    keyword_offsets: Offsets,
    keywords: Ids,
    frequencies: Offsets,
    tag_offsets: Offsets,
    tags: Ids,
    usage_weights: Scores,
) -> tuple[Table, Table, Ids, Table]:
    """Return the records of both banks, and the keyword and value of each new posting."""
    own, shared = np.zeros(len(times), _STORED_POST), np.zeros(len(times), _STORED_POST)
    posting_keywords = np.empty(len(keywords), np.int32)
    postings, posting_count = np.empty(len(keywords), _POSTING), 0
    rarest, idfs = np.empty(_MAX_KEYWORDS, np.int32), np.empty(_MAX_KEYWORDS, np.float32)
    for row in range(len(times)):
        record, post = own[row], first_post + row
        record["post"], record["author"], record["time"] = post, authors[row], times[row]
        rarest[:], idfs[:] = MISSING_ID, 0
        for index in range(keyword_offsets[row], keyword_offsets[row + 1]):
            idf = compute_idf(frequencies[index], post)
            if idf > idfs[-1]:
                insert_top_k(rarest, idfs, keywords[index], idf)
        squared_norm = 1.0
        for index in range(_MAX_KEYWORDS):
            record["keywords"][index] = rarest[index]
            squared_norm += idfs[index] ** 2
        record["norm"] = np.sqrt(squared_norm)
        for index in range(_MAX_TAGS):
            record["tags"][index] = MISSING_ID
        shared[row] = record
        shared_count = 0
        for index in range(min(tag_offsets[row + 1] - tag_offsets[row], _MAX_TAGS)):
            tag = record["tags"][index] = tags[tag_offsets[row] + index]
            if usage_weights[tag_offsets[row] + index] >= _MIN_SHARED_USAGE_WEIGHT:
                shared[row]["tags"][shared_count] = tag
                shared_count += 1
        for keyword in rarest:
            if shared_count and keyword != MISSING_ID:
                posting_keywords[posting_count], postings[posting_count]["post"] = keyword, post
                posting_count += 1
    return own, shared, posting_keywords[:posting_count], postings[:posting_count]


@jit_entry
def _select_slots(
    by_author: RingArrays,
    shared: RingArrays,
    by_keyword: RingArrays,
    bank_sizes: tuple[int, int],
    rows: Offsets,
    post_counts: Offsets,
    authors: Ids,
    times: Times,
    keyword_offsets: Offsets,
    keyword_counts: Ids,
    keywords: Ids,
    frequencies: Offsets,
) -> tuple[Scores, Ids, Times, Ids]:
    shape = (BANK_COUNT, len(rows), SLOT_COUNT)
    features = np.zeros((BANK_COUNT, len(rows), _FEATURE_COUNT, SLOT_COUNT), np.float32)
    tags = np.full((*shape, _MAX_TAGS), MISSING_ID, np.int32)
    slot_times, counts = np.zeros(shape), np.zeros((BANK_COUNT, len(rows)), np.int32)
    query = np.zeros(_QUERY_TABLE_SIZE, _QUERY_ENTRY)
    accumulator = create_accumulator(min(bank_sizes[SHARED_BANK], shared[2][0]))
    selected, scores = np.empty(SLOT_COUNT, np.int32), np.empty(SLOT_COUNT, np.float32)
    for draft, row in enumerate(rows):
        author, now, post_count = authors[row], times[row], post_counts[draft]
        text = slice(keyword_offsets[row], keyword_offsets[row] + keyword_counts[row])
        _set_query(query, keywords[text], frequencies[text], post_count)
        for bank in range(BANK_COUNT):
            buffers, buffer_id = (by_author, author) if bank == AUTHOR_BANK else (shared, 0)
            start, end = _get_range(buffers, buffer_id, post_count, bank_sizes[bank])
            selected[:], scores[:] = MISSING_ID, 0
            if bank == AUTHOR_BANK:
                _scan_author_posts(buffers, author, start, end, query, selected, scores)
            else:
                postings = by_keyword, keywords[text], start, end
                _search_shared_posts(shared, *postings, now, query, accumulator, selected, scores)
            for slot in range(SLOT_COUNT):
                number = int(selected[slot])
                if number != MISSING_ID:
                    post = buffers[1][_get_index(buffers, buffer_id, number)]
                    rank = end - 1 - number if bank == AUTHOR_BANK else 0
                    _set_features(features[bank, draft, :, slot], post, query, author, now, rank)
                    for index in range(_MAX_TAGS):
                        tags[bank, draft, slot, index] = post["tags"][index]
                    slot_times[bank, draft, slot] = post["time"]
                    counts[bank, draft] += 1
        for keyword in keywords[text]:
            query[keyword & (_QUERY_TABLE_SIZE - 1)]["weight"] = 0
    return features, tags, slot_times, counts


@jit_internal
def _get_index(buffers: RingArrays, buffer_id: int, sequence_number: int) -> int:
    return buffers[0][buffer_id]["start"] + sequence_number % buffers[3]


@jit_internal
def _get_range(
    buffers: RingArrays, buffer_id: int, post_count: int, max_size: int
) -> tuple[int, int]:
    """Return the sequence numbers of the newest `max_size` items among the first posts."""
    _, items, append_counts, _ = buffers
    if buffer_id < 0 or buffer_id >= len(append_counts):
        return 0, 0
    # Binary search from the newest item. Only a memory that retains all items has later ones.
    low, high = 0, append_counts[buffer_id]
    middle = high - 1
    while low < high:
        if items[_get_index(buffers, buffer_id, middle)]["post"] < post_count:
            low = middle + 1
        else:
            high = middle
        middle = (low + high) // 2
    return max(0, low - max_size), low


@jit_internal
def _set_query(query: Table, keywords: Ids, frequencies: Offsets, post_count: int) -> None:
    """Fill a direct-mapped table with each known keyword's IDF² over the draft's norm."""
    squared_norm = 1.0
    for frequency in frequencies:
        squared_norm += compute_idf(frequency, post_count) ** 2 * (frequency > 0)
    for index, keyword in enumerate(keywords):
        weight = compute_idf(frequencies[index], post_count) ** 2 / np.sqrt(squared_norm)
        entry = query[keyword & (_QUERY_TABLE_SIZE - 1)]
        if frequencies[index] > 0 and weight > entry["weight"]:
            entry["keyword"], entry["weight"] = keyword, weight


@jit_internal
def _get_query_weight(query: Table, keyword: int) -> np.float32:
    entry = query[keyword & (_QUERY_TABLE_SIZE - 1)]
    return entry["weight"] * np.float32(entry["keyword"] == keyword)


@jit_internal
def _compute_cosine(post: Table, query: Table) -> float:
    product = np.float32(0)
    for index in range(_MAX_KEYWORDS):
        product += _get_query_weight(query, post["keywords"][index])
    return min(float(product / post["norm"]), 1.0)


@jit_internal
def _scan_author_posts(
    by_author: RingArrays,
    author: int,
    start: int,
    end: int,
    query: Table,
    selected: Ids,
    scores: Scores,
) -> None:
    """Select the sequence numbers of the author's most similar and newest posts."""
    for number in range(end - 1, start - 1, -1):
        post = by_author[1][_get_index(by_author, author, number)]
        score = _compute_cosine(post, query) + 0.8 / (end + 3 - number)
        if score > scores[-1]:
            insert_top_k(selected, scores, number, score)


@jit_allocating
def _search_shared_posts(
    shared: RingArrays,
    by_keyword: RingArrays,
    keywords: Ids,
    start: int,
    end: int,
    now: float,
    query: Table,
    accumulator: tuple[Scores, Ids],
    selected: Ids,
    scores: Scores,
) -> None:
    """Select similar, recent posts among those numbered `start` to `end`, by inverted index."""
    (totals, active_ids), active_count = accumulator, 0
    for keyword in keywords:
        weight = float(_get_query_weight(query, keyword))
        first, last = _get_range(by_keyword, keyword, end, _POSTINGS_PER_KEYWORD)
        for number in range(last - 1, first - 1, -1):
            post = by_keyword[1][_get_index(by_keyword, keyword, number)]["post"]
            if post < start or weight == 0:
                break
            active_count = accumulate(totals, active_ids, active_count, post - start, weight)
    for offset in active_ids[:active_count]:
        record = shared[1][_get_index(shared, 0, start + offset)]
        recency = 0.4 + 0.6 * rational_decay(now - record["time"], 4 * DAY)
        totals[offset] *= recency / record["norm"]
    drain_top_k(totals, active_ids[:active_count], np.zeros(0, np.bool_), selected, scores)
    for slot in range(SLOT_COUNT):
        selected[slot] += start * (selected[slot] != MISSING_ID)


@jit_internal
def _set_features(
    features: Scores, post: Table, query: Table, author: int, now: float, rank: int
) -> None:
    """Write `SLOT_FEATURES`. The logarithms are 0 for a post of typical similarity and age."""
    similarity, age = _compute_cosine(post, query), max(now - post["time"], 0.0)
    features[0] = similarity
    features[1] = np.log((similarity + 0.02) / 0.3)
    features[2] = np.log((age + HOUR) / (2 * DAY)) / 2
    features[3] = rational_decay(age, 4 * DAY)
    features[4] = np.log1p(rank) / 2
    features[5] = post["author"] == author
