"""Extending the models through the registries, and the stored formats that must survive it."""

import numpy as np
import polars as pl
import pytest

import tagcast
from tagcast.errors import TagcastError
from tagcast.models import registry as model_registry
from tagcast.models.base import ALL_TAGS, Model, TopK
from tagcast.models.fusion import ranker, registry
from tagcast.models.fusion.components import FeatureGroup
from tagcast.models.fusion.features.ngrams import NgramFeatures
from tagcast.models.manifest import StaleCheckpointError
from tagcast.models.serialization import stored_as
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tests.models.community import START, create_week, train_weights
from tests.workspaces import add_weeks, get_suggestions, run_cli, run_training


class PostCountFeature(FeatureGroup):
    name = "post_count"
    feature_names = ("post_count",)
    count = stored_as("count")

    def __init__(self, container):
        super().__init__(container)
        self.count = np.zeros(1, np.float32)

    def observe(self, posts):
        self.count += len(posts.times)

    def compute_features(self, query, candidates):
        return np.full((*candidates.tags.shape, 1), self.count[0], np.float32)


class FirstTag(Model):
    """Always suggests the tag with id 0, at a score that `fit` returns."""

    def __init__(self, score):
        self._score = score

    @classmethod
    def fit(cls, training, validation, settings):
        return {"score": np.float32([0.5])}

    @classmethod
    def create(cls, context):
        return cls(context.tensors.get("score", np.float32([0])))

    def observe(self, posts):
        pass

    def recommend(self, drafts, size, allowed=ALL_TAGS):
        shape = (len(drafts.times), 1)
        return TopK(np.zeros(shape, np.int32), np.full(shape, self._score, np.float32))


def suggest_tags():
    state = ModelState.build(train_weights(), create_week(2), ["fusion"])
    return Suggester(state, "fusion").suggest("clean drinking water", "demo_water1", at=START)


def test_the_champion_serves_and_meets_the_gate_after_a_feature_and_a_model_are_added(
    workspace_copy, monkeypatch
):
    expected = get_suggestions(workspace_copy)
    monkeypatch.setattr(registry, "FEATURE_GROUPS", [PostCountFeature, *registry.FEATURE_GROUPS])
    monkeypatch.setitem(
        model_registry.RELEASE_MODELS, "first_tag", "tests.models.test_registries:FirstTag"
    )
    # The sanity check runs in a new process, which would not have these registrations.
    monkeypatch.setattr("tagcast.services.candidate.check_release_in_subprocess", lambda *_: [])

    actual = get_suggestions(workspace_copy)
    assert [it.tag for it in actual] == [it.tag for it in expected]
    assert [it.score for it in actual] == pytest.approx([it.score for it in expected], abs=1e-5)

    add_weeks(workspace_copy, 2)
    run_training(workspace_copy)
    decision = run_cli(workspace_copy, "promote", "--force", "--reason", "a new model")
    checks = {check["name"]: check for check in decision["checks"]}
    assert checks["no_regression"]["reference"] > 0.5
    assert get_suggestions(workspace_copy, "first_tag")[0].score == 0.5


def test_an_experiment_model_is_available_to_fit(monkeypatch):
    monkeypatch.setitem(
        model_registry.EXPERIMENT_MODELS, "first_tag", "tests.models.test_registries:FirstTag"
    )
    assert tagcast.fit(create_week(0), "first_tag").suggest("")[0].score == 0.5


def test_reordering_feature_groups_changes_no_score(monkeypatch):
    expected = suggest_tags()
    monkeypatch.setattr(registry, "FEATURE_GROUPS", registry.FEATURE_GROUPS[::-1])
    assert [it.score for it in suggest_tags()] == pytest.approx(
        [it.score for it in expected], abs=1e-5
    )


def test_the_gate_averages_the_odds_of_both_heads():
    logits = ranker.Logits(np.log([[8.0]]), np.log([[2.0]]), np.log([2.0]), np.zeros(1))
    assert np.exp(logits.mix_heads()).item() == pytest.approx(8 * 1 / 3 + 2 * 2 / 3)


def test_a_feature_that_is_no_longer_computed_takes_its_training_mean():
    network = ranker.initialize_network(["kept", "removed"], 4)
    network |= {"output": np.float32([1, -1]), "linear": np.float32([1, 2])}
    tensors = ranker.export_network("ranker", network, ["kept", "removed"])
    mean = np.exp(network["mean"][1]) - network["offset"][1]

    def compute_logit(names, values):
        loaded = ranker.import_network("ranker", tensors, names)
        inputs = ranker.standardize_features(loaded, np.float32([[values]]))
        return ranker.compute_logits(loaded, inputs, np.ones((1, 1), bool))[0].item()

    expected = compute_logit(["kept", "removed"], [3, mean])
    assert compute_logit(["added", "kept"], [99, 3]) == pytest.approx(expected, abs=1e-5)
    assert compute_logit(["kept", "removed"], [3, 1]) != pytest.approx(expected, abs=0.1)


def test_a_non_finite_feature_is_an_error_that_names_it(monkeypatch):
    compute_features = NgramFeatures.compute_features

    def add_nan(self, query, candidates):
        features = compute_features(self, query, candidates)
        features[..., self.feature_names.index("ngram_coverage")] = np.nan
        return features

    train_weights()
    monkeypatch.setattr(NgramFeatures, "compute_features", add_nan)
    with pytest.raises(TagcastError, match="the feature ngram_coverage is nan"):
        suggest_tags()


def test_a_checkpoint_with_other_arrays_is_stale(tmp_path, monkeypatch):
    ModelState.build(train_weights(), create_week(0), ["fusion"]).save(tmp_path)
    monkeypatch.setattr(registry, "FEATURE_GROUPS", [PostCountFeature, *registry.FEATURE_GROUPS])
    with pytest.raises(StaleCheckpointError):
        ModelState.load(tmp_path, train_weights(), ["fusion"])


def test_a_small_checkpoint_does_not_store_empty_hash_tables(tmp_path):
    tagcast.fit(pl.DataFrame(create_week(0).head(100))).state.save(tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.np?")) < 2_000_000
