"""How likely the draft is to get any tag, learned from all originals, untagged ones included."""

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.batch import Originals
from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.kernels.arrays import Ids, Keys, Offsets, Scores, ensure_capacity
from tagcast.models.kernels.regression import create_weights, sum_weights, update_weights
from tagcast.models.kernels.sampling import hash_pair
from tagcast.models.serialization import stored_as
from tagcast.text.tokenizer import Words

_FEATURE_NAMES = (
    "tagging_odds",
    "tagging_word_odds",  # the same regression's, from the words alone
    "author_last_tagged_odds",
    "author_recent_tagged_odds",
    "author_tagged_odds",
    "global_tagged_odds",
    "draft_is_reply",
    "draft_typed_tag_count",
)
_FEATURE_COUNT = len(_FEATURE_NAMES)
_RATE_DECAYS = (0.4, 0.9, 0.99)  # per post of the author
_GLOBAL_DECAY = 0.995
_MAX_WORDS, _CONTEXT_TERM_COUNT = 80, 5
_LEARNING_RATE = 0.12
_MENTION_AT_START = -(2 * ord("@") + 1)

_Texts = tuple[Offsets, Keys, Offsets, Offsets]


class TaggingRateFeatures(FeatureGroup):
    """An online logistic regression on words and author, and decayed rates of tagged posts."""

    name = "tagging_rate"
    feature_names = _FEATURE_NAMES
    weights: Scores = stored_as("weights")
    # (account id + 2, decay, untagged or tagged). Row 0 is everyone, and row 1 an unknown account.
    counts: Scores = stored_as("counts")

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self.weights = create_weights(container.context.settings.fusion.wording_bits - 3)
        self.counts = np.zeros((2, len(_RATE_DECAYS), 2), np.float32)

    def observe_originals(self, originals: Originals) -> None:
        self.counts = ensure_capacity(self.counts, len(self._interactions.accounts) + 2)
        authors = originals.accounts, originals.author_keys
        _train_on_posts(
            self.weights, self.counts, _get_texts(originals.words), *authors, originals.tag_offsets
        )

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        drafts = query.drafts
        authors = self._interactions.accounts.find(drafts.author_keys), drafts.author_keys
        features = _compute_features(
            self.weights, self.counts, _get_texts(drafts.words), *authors, drafts.tag_offsets
        )
        return np.broadcast_to(features[:, None], (*candidates.tags.shape, _FEATURE_COUNT))


def _get_texts(words: Words) -> _Texts:
    return words.offsets, words.keys, words.token_offsets, words.tokens


@jit_internal
def _is_reply(texts: _Texts, row: int) -> bool:
    _, _, token_offsets, tokens = texts
    return (
        token_offsets[row] < token_offsets[row + 1]
        and tokens[token_offsets[row]] == _MENTION_AT_START
    )


@jit_internal
def _compute_odds(counts: Scores, row: int, scale: int) -> float:
    """Return the odds of a tagged post, smoothed towards everyone's."""
    prior = (counts[0, 0, 1] + 1) / (counts[0, 0, 0] + counts[0, 0, 1] + 2)
    return (counts[row, scale, 1] + prior) / (counts[row, scale, 0] + 1 - prior)


@jit_internal
def _compute_logits(
    weights: Scores,
    counts: Scores,
    texts: _Texts,
    row: int,
    account: int,
    author: np.uint64,
    term_keys: Keys,
) -> tuple[float, float, int]:
    """Return the logit, the words' part of it, and the number of terms written to `term_keys`."""
    offsets, keys, token_offsets, tokens = texts
    word_count = min(offsets[row + 1] - offsets[row], _MAX_WORDS)
    is_reply, length_bucket = _is_reply(texts, row), int(np.log2(word_count + 1) * 1.5)
    last_mark = min(tokens[token_offsets[row + 1] - 1], 0) if word_count else 0
    context = (
        hash_pair(1, is_reply * 32 + length_bucket),
        hash_pair(2, last_mark),
        hash_pair(author, is_reply),
        hash_pair(author, last_mark * 2 + 3),
        hash_pair(author, 32 + 2 * length_bucket),
    )
    term_count = _CONTEXT_TERM_COUNT + word_count
    for term, key in enumerate(context):
        term_keys[term] = key
    for word in range(word_count):
        term_keys[_CONTEXT_TERM_COUNT + word] = keys[offsets[row] + word]
    word_logit = sum_weights(weights, term_keys[_CONTEXT_TERM_COUNT:term_count])
    logit = word_logit + sum_weights(weights, term_keys[:_CONTEXT_TERM_COUNT])
    logit += 0.7 * np.log(_compute_odds(counts, account + 2, 1))
    return min(max(logit, -12.0), 12.0), min(max(word_logit, -12.0), 12.0), term_count


@jit_entry
def _train_on_posts(
    weights: Scores,
    counts: Scores,
    texts: _Texts,
    accounts: Ids,
    author_keys: Keys,
    tag_offsets: Offsets,
) -> None:
    term_keys = np.empty(_CONTEXT_TERM_COUNT + _MAX_WORDS, np.uint64)
    for post, account in enumerate(accounts):
        label = int(tag_offsets[post + 1] > tag_offsets[post])
        logit, _, term_count = _compute_logits(
            weights, counts, texts, post, account, author_keys[post], term_keys
        )
        error = label - 1 / (1 + np.exp(-logit))
        update_weights(weights, term_keys[:term_count], error, _LEARNING_RATE, 1.0)
        for outcome in range(2):
            counts[0, 0, outcome] = _GLOBAL_DECAY * counts[0, 0, outcome] + (outcome == label)
            for scale, decay in enumerate(_RATE_DECAYS):
                previous = counts[account + 2, scale, outcome]
                counts[account + 2, scale, outcome] = decay * previous + (outcome == label)


@jit_entry
def _compute_features(
    weights: Scores,
    counts: Scores,
    texts: _Texts,
    accounts: Ids,
    author_keys: Keys,
    typed_offsets: Offsets,
) -> Scores:
    features = np.empty((len(accounts), _FEATURE_COUNT), np.float32)
    term_keys = np.empty(_CONTEXT_TERM_COUNT + _MAX_WORDS, np.uint64)
    for draft, account in enumerate(accounts):
        logit, word_logit, _ = _compute_logits(
            weights, counts, texts, 2 * draft, account, author_keys[draft], term_keys
        )
        values = (
            np.exp(logit),
            np.exp(word_logit),
            _compute_odds(counts, account + 2, 0),
            _compute_odds(counts, account + 2, 1),
            _compute_odds(counts, account + 2, 2),
            _compute_odds(counts, 1, 0),
            1.0 * _is_reply(texts, 2 * draft),
            float(min(typed_offsets[draft + 1] - typed_offsets[draft], 3)),
        )
        for feature, value in enumerate(values):
            features[draft, feature] = value
    return features
