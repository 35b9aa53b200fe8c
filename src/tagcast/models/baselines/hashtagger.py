"""Hashtagger+ (Shi et al., 2018): pointwise learning to rank, with a random forest."""

import numpy as np
import polars as pl

from tagcast.models.baselines.base import normalize_rows, split_words
from tagcast.models.baselines.retrieval import RetrievalBaseline
from tagcast.models.batch import Batch, convert_to_posts, filter_tagged_originals
from tagcast.models.extras import import_extra
from tagcast.models.kernels.arrays import Ids, Scores
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.weights import Tensors, Weights
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import hash_strings

_NEIGHBOR_COUNT = 50
_LABELED_POST_COUNT = 2000
_TREE_COUNT, _MAX_DEPTH, _MIN_LEAF_SIZE = 30, 10, 5
_TIE_BREAK_WEIGHT = 1e-3


class Hashtagger(RetrievalBaseline):
    """Ranks the tags of similar posts by features of the (draft, tag) pair. Not personalized."""

    @classmethod
    def fit(
        cls, training: pl.DataFrame, validation: pl.DataFrame, settings: ModelSettings
    ) -> Tensors:
        """Label the candidates of the newest posts, each retrieved from earlier posts only."""
        posts = convert_to_posts(filter_tagged_originals(pl.concat([training, validation])))
        state = ModelState(Weights(settings), ["hashtagger"])
        model, store = state.models["hashtagger"], state.interactions
        assert isinstance(model, cls)
        state.learn(posts[:-_LABELED_POST_COUNT])
        features, labels = [], []
        for group in state.replay(posts[-_LABELED_POST_COUNT:]):
            for post in group:
                draft = store.encode([post.draft], [()], [post.user], np.array([post.time]))
                candidates, rows = model.compute_features(draft, 0)
                expected_keys = hash_strings([normalize_tag(tag) for tag in post.tags])
                features.append(rows)
                labels.append(np.isin(store.tags.keys[candidates], expected_keys))
        return _fit_forest(np.concatenate(features), np.concatenate(labels), settings.amen.seed)

    def score_draft(self, drafts: Batch, row: int) -> tuple[Ids, Scores]:
        tags, features = self.compute_features(drafts, row)
        return tags, predict_forest(self._tensors, features) + _TIE_BREAK_WEIGHT * features[:, 0]

    def compute_features(self, drafts: Batch, row: int) -> tuple[Ids, Scores]:
        """Return the candidates of the draft in `row`, shape (C,), and their features, (C, F)."""
        matches = self.find_matches(drafts, row)
        occurrences, sources = self.list_best_tags(matches, matches.similarities, _NEIGHBOR_COUNT)
        tags, groups = np.unique(occurrences, return_inverse=True)
        similarities, counts = matches.similarities[sources], np.bincount(groups)
        max_similarities = np.zeros(len(tags))
        np.maximum.at(max_similarities, groups, similarities)
        author_pairs = np.unique(groups.astype(np.int64) << 32 | matches.authors[sources])
        store = self._interactions
        global_counts = store.get_decayed_counts(tags[None], drafts.times[row : row + 1])[0]
        columns = [
            normalize_rows(np.bincount(groups, similarities)),
            max_similarities / max_similarities.max(initial=1e-9),
            counts,
            np.bincount(groups, matches.ages_days[sources] < 1),  # local frequency
            np.bincount(author_pairs >> 32) / counts,  # unique user ratio
            np.isin(store.tags.keys[tags], split_words(drafts)[row]),  # the tag is in the text
            global_counts[:, 1] / (global_counts[:, 3] + 1),  # trend: 6 hours over 4 days
            global_counts,
        ]
        return tags, np.column_stack(columns).astype(np.float32)


def export_forest(trees: list) -> Tensors:
    """Return scikit-learn's fitted regression `trees` as node arrays of shape (trees, nodes)."""
    node_count = max(tree.tree_.node_count for tree in trees)
    return {
        name: np.stack([np.resize(getattr(tree.tree_, name), node_count) for tree in trees])
        for name in ("children_left", "children_right", "feature", "threshold", "value")
    }


def predict_forest(forest: Tensors, features: Scores) -> Scores:
    """Return the mean leaf value of the output of `export_forest` for each row of `features`."""
    trees, rows = np.arange(len(forest["value"]))[:, None], np.arange(len(features))
    nodes = np.zeros((len(trees), len(rows)), np.int64)
    while (is_inner := (left := forest["children_left"][trees, nodes]) >= 0).any():
        values = features[rows, forest["feature"][trees, nodes]]
        is_left = values <= forest["threshold"][trees, nodes]
        children = np.where(is_left, left, forest["children_right"][trees, nodes])
        nodes = np.where(is_inner, children, nodes)
    return forest["value"][trees, nodes].mean(0)


def _fit_forest(features: Scores, labels: np.ndarray, seed: int) -> Tensors:
    forest = import_extra("sklearn.ensemble").RandomForestRegressor(
        _TREE_COUNT,
        max_depth=_MAX_DEPTH,
        min_samples_leaf=_MIN_LEAF_SIZE,
        max_features="sqrt",
        random_state=seed,
    )
    # One negative example is added, since posts that share no word yield no candidate at all.
    forest.fit(np.pad(features, ((0, 1), (0, 0))), np.append(labels, 0))
    return export_forest(forest.estimators_)
