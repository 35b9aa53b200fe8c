"""Trains the subword weights of `tagcast.text.sensitivity`, and overwrites its weights file.

    TAGCAST_REFERENCE_DATA=... python benchmarks/sensitivity.py

Requires the `bench` extra. The drafts in `sensitivity_drafts/` are
model-written and model-labelled, and favour indirect wording. Real posts that the lexicons do not
flag are additional negative examples with a low weight.
"""

import json
import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression

from tagcast.text import sensitivity
from tagcast.text.hashtags import normalize_prefix
from tagcast.text.sensitivity_patterns import compute_slot_mask, score_patterns, split_words

ENCODER = "minishlab/potion-multilingual-128M"
REVISION = "73908c3438cf03b6a01bcb9611d62b23d0726f08"
LATIN_SUBWORD = re.compile(f"{sensitivity.WORD_START}?[a-zA-ZÀ-ÿ]+")
POSTS_PER_CORPUS, TEST_POST_COUNT, POST_WEIGHT = 1_200, 6_000, 0.1
INVERSE_REGULARIZATION = 0.025


def load_embeddings() -> tuple[list[int], np.ndarray]:
    """Return the sorted hashes of the encoder's Latin subwords, and one embedding per hash."""
    tokenizer = Path(hf_hub_download(ENCODER, "tokenizer.json", revision=REVISION))
    subwords = [subword for subword, _ in json.loads(tokenizer.read_bytes())["model"]["vocab"]]
    rows: dict[int, int] = {}
    # Of the subwords that normalize to one key, the first in lower case takes precedence.
    for row, subword in sorted(enumerate(subwords), key=lambda it: not it[1].islower()):
        if LATIN_SUBWORD.fullmatch(subword):
            rows.setdefault(sensitivity.hash_subword(normalize_prefix(subword)), row)
    hashes = sorted(rows)
    tensors = load_file(hf_hub_download(ENCODER, "model.safetensors", revision=REVISION))
    return hashes, tensors["embeddings"][[rows[key] for key in hashes]]


def load_examples() -> list[tuple[list[str], bool, float]]:
    """Return each training example's words, label and sample weight."""
    examples = [
        (split_words(draft), file.stem.endswith("_sensitive"), 1.0)
        for file in sorted(Path(__file__).with_name("sensitivity_drafts").glob("*.txt"))
        for draft in file.read_text("utf-8").splitlines()
    ]
    corpora = Path(os.environ["TAGCAST_REFERENCE_DATA"], "yardstick", "corpora")
    for file in sorted(corpora.glob("*.parquet")):
        texts = pl.read_parquet(file, columns=["text"])["text"][:-TEST_POST_COUNT]
        for words in map(split_words, texts.sample(POSTS_PER_CORPUS, seed=0)):
            if not score_patterns(words, compute_slot_mask(words)).reaches_threshold():
                examples.append((words, False, POST_WEIGHT))
    return examples


def train_weights() -> None:
    """Fit the logistic regression, and save its int8 projection of each subword's embedding."""
    hashes, embeddings = load_embeddings()
    find_rows = cache(lambda word: list(sensitivity.find_subwords(word, hashes)))
    texts, labels, sample_weights = zip(*load_examples(), strict=True)
    features = [
        embeddings[[row for word in words for row in find_rows(word)]].sum(axis=0)
        / sensitivity.compute_divisor(words)
        for words in texts
    ]
    model = LogisticRegression(C=INVERSE_REGULARIZATION, max_iter=500)
    model.fit(np.array(features), labels, sample_weights)
    weights = embeddings @ model.coef_[0].astype(np.float32)
    scale = np.abs(weights).max() / 127
    np.savez(
        sensitivity.WEIGHTS_FILE,
        hashes=np.array(hashes, np.uint32),
        subword_weights=np.round(weights / scale).astype(np.int8),
        scale=scale,
        intercept=model.intercept_[0],
    )


if __name__ == "__main__":
    train_weights()
