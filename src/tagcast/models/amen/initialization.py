"""Initializes a network's weights: at random, from word vectors, or from a warm start."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import torch

from tagcast.errors import TagcastError
from tagcast.models.amen.inputs import Vocabularies
from tagcast.models.amen.network import AmenNetwork
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.extras import import_extra
from tagcast.models.kernels.arrays import Ids, Keys, Scores
from tagcast.models.weights import Tensors
from tagcast.text.hashtags import normalize_tag, split_post
from tagcast.text.tokenizer import hash_strings, tokenize

_WORD_EMBEDDING_STD = 0.1
_MAX_WORD2VEC_POSTS = 500_000


@torch.no_grad()
def initialize_network(settings: AmenSettings, vocabularies: Vocabularies) -> AmenNetwork:
    """Return a network with random weights, drawn from torch's global generator."""
    network = AmenNetwork(settings, vocabularies)
    network.content.words[1:].normal_(std=_WORD_EMBEDDING_STD)
    return network


@torch.no_grad()
def load_warm_start(network: AmenNetwork, tensors: Tensors) -> bool:
    """Copy `tensors` into `network`, matching the rows of embedding tables by key.

    Returns:
        False, with `network` unchanged, if the names or shapes differ or a value is not finite.
    """
    parameters, vocabularies = network.state_dict(), network.vocabularies._asdict()
    # An embedding table is named after its vocabulary, as in "content.words".
    tables = {
        name: kind for name in parameters if (kind := name.rpartition(".")[2]) in vocabularies
    }
    stored_names = {name for name in tensors if "." in name and not name.startswith("keys.")}
    if parameters.keys() != stored_names:
        return False
    for name, parameter in parameters.items():
        first_axis = int(name in tables)
        has_same_shape = parameter.shape[first_axis:] == tensors[name].shape[first_axis:]
        if not has_same_shape or not np.isfinite(tensors[name]).all():
            return False
    for name, parameter in parameters.items():
        if name in tables:
            indices = vocabularies[tables[name]].get_indices(tensors[f"keys.{tables[name]}"])
            _set_embeddings(parameter, indices, tensors[name][1:])
        else:
            parameter.copy_(torch.tensor(tensors[name]))
    return True


@torch.no_grad()
def initialize_word_embeddings(network: AmenNetwork, posts: pl.DataFrame) -> None:
    """Apply `amen.word_vectors`. Word2vec is trained on all `posts`, tagged or not."""
    settings = network.settings
    if settings.word_vectors == "random":
        return
    if settings.word_vectors == "word2vec":
        keys, vectors = _train_word2vec(posts, settings)
    else:
        file = Path(settings.word_vectors).expanduser()
        keys, vectors = _read_word_vectors(file, settings.word_width)
    if len(keys):
        vectors = vectors * (_WORD_EMBEDDING_STD / max(vectors.std(), 1e-9))
        indices = network.vocabularies.words.get_indices(keys)
        # A file lists the most frequent spelling of a word first, and the last assignment wins.
        _set_embeddings(network.content.words, indices[::-1], vectors[::-1])


def _set_embeddings(table: torch.Tensor, indices: Ids, vectors: Scores) -> None:
    table.detach().numpy()[indices[indices > 0]] = vectors[indices > 0]


class _TokenizedPosts:
    """A restartable iterable over the word keys of each post, as word2vec requires."""

    def __init__(self, texts: list[str]) -> None:
        words = tokenize([split_post(text)[0] for text in texts])
        self._offsets, self._keys = words.offsets, words.keys

    def __iter__(self) -> Iterator[list[int]]:
        return (keys.tolist() for keys in np.split(self._keys, self._offsets[1:-1]))


def _train_word2vec(posts: pl.DataFrame, settings: AmenSettings) -> tuple[Keys, Scores]:
    word2vec = import_extra("gensim.models").Word2Vec
    sentences = _TokenizedPosts(posts["text"].tail(_MAX_WORD2VEC_POSTS).to_list())
    # More than one worker would be nondeterministic.
    model = word2vec(vector_size=settings.word_width, min_count=2, workers=1, seed=settings.seed)
    model.build_vocab(sentences)
    if len(model.wv):
        model.train(sentences, total_examples=model.corpus_count, epochs=model.epochs)
    return np.array(model.wv.index_to_key, np.uint64), model.wv.vectors


def _read_word_vectors(file: Path, embedding_dim: int) -> tuple[Keys, Scores]:
    keyed_vectors = import_extra("gensim.models").KeyedVectors
    try:
        model = keyed_vectors.load_word2vec_format(file.resolve(), binary=".bin" in file.suffixes)
    except (OSError, ValueError, EOFError) as error:
        raise TagcastError(
            f"amen.word_vectors is {file}, which is not random, word2vec, or a file in "
            f"word2vec's format: {error}"
        ) from error
    if model.vector_size != embedding_dim:
        raise TagcastError(
            f"amen.word_width is {embedding_dim}, but the vectors in {file} have "
            f"{model.vector_size} dimensions"
        )
    return hash_strings([normalize_tag(word) for word in model.index_to_key]), model.vectors
