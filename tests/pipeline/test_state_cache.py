from unittest.mock import patch

import polars as pl
import pytest

from tagcast.models.registry import RELEASE_MODELS
from tagcast.models.settings import PmHRecSettings
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.models.weights import Weights
from tagcast.pipeline import state_cache
from tagcast.pipeline.outputs import Outputs
from tagcast.pipeline.retention import clear_outputs
from tagcast.pipeline.state_cache import StateCache
from tagcast.services import production
from tests.workspaces import add_weeks, run_training

CACHED_COUNT = 1_000


@pytest.fixture(autouse=True)
def cache_small_states(monkeypatch):
    monkeypatch.setattr(state_cache, "MIN_TAGGED_POST_COUNT", 1)


@pytest.fixture
def posts(trained_workspace):
    return trained_workspace.get_store().read_posts()


@pytest.fixture
def weights(trained_workspace):
    return Weights.load(Outputs(trained_workspace.root).weights)


def create_cache(directory, weights, posts):
    outputs = Outputs(directory)
    outputs.build.mkdir()
    cache = StateCache(outputs)
    cache.store(ModelState.build(weights, posts[:CACHED_COUNT]), posts[:CACHED_COUNT])
    return cache


def build_and_count(cache, weights, posts):
    """Return the cache's state, and the number of posts that it had to observe."""
    with patch.object(ModelState, "learn", autospec=True, side_effect=ModelState.learn) as learn:
        state = cache.build_state(weights, posts, RELEASE_MODELS)
    return state, sum(len(call.args[1]) for call in learn.call_args_list)


def count_originals(posts):
    return len(posts.filter(~pl.col("is_repost")))


def suggest_with_each_model(state, posts):
    texts, users, times = posts.tail(40).select("text", "user", "created_at")
    drafts = texts.str.replace_all("#", "").to_list(), users.to_list(), 10, times.to_list()
    return {name: Suggester(state, name).suggest_many(*drafts) for name in RELEASE_MODELS}


@pytest.mark.parametrize("preset", ["tuned", "paper"])
def test_a_hit_with_other_weights_answers_as_a_full_build(tmp_path, weights, posts, preset):
    weights.settings = weights.settings.model_copy(update={"pmhrec": PmHRecSettings(preset=preset)})
    amen = {
        name: -array if array.dtype.kind == "f" and array.ndim == 2 else array
        for name, array in weights.tensors["amen"].items()
    }
    cache = create_cache(tmp_path, Weights(weights.settings, amen=amen), posts)

    state, observed_count = build_and_count(cache, weights, posts)

    assert observed_count == count_originals(posts[CACHED_COUNT:])
    expected = suggest_with_each_model(ModelState.build(weights, posts), posts)
    assert suggest_with_each_model(state, posts) == expected


@pytest.mark.parametrize("change", ["edit", "deletion", "fewer posts", "settings", "corruption"])
def test_a_change_is_a_miss(tmp_path, weights, posts, change):
    cache = create_cache(tmp_path, weights, posts)
    is_first = pl.col("id") == posts.filter(~pl.col("is_repost"))["id"][0]
    match change:
        case "edit":
            posts = posts.with_columns(text=pl.when(is_first).then(pl.lit("x")).otherwise("text"))
        case "deletion":
            posts = posts.filter(~is_first)
        case "fewer posts":
            posts = posts[: CACHED_COUNT - 20]
        case "settings":
            pmhrec = PmHRecSettings(links_per_keyword=3)
            weights.settings = weights.settings.model_copy(update={"pmhrec": pmhrec})
        case "corruption":
            file = next(Outputs(tmp_path).state_cache.rglob("tag_stats.npy"))
            file.write_bytes(file.read_bytes()[:-1] + b"\xff")

    assert build_and_count(cache, weights, posts)[1] == count_originals(posts)


@pytest.mark.parametrize("is_promoted", [True, False])
def test_a_run_extends_the_cached_state_and_an_erasure_clears_it(workspace_copy, is_promoted):
    outputs = Outputs(workspace_copy.root)
    add_weeks(workspace_copy, 2)
    with patch.object(ModelState, "build", wraps=ModelState.build) as build:
        run_training(workspace_copy)
        production.set_paused(workspace_copy, not is_promoted)
        decision = production.promote(
            workspace_copy, force_reason="a test" if is_promoted else None
        )

    assert build.call_count == 1
    artifacts = workspace_copy.get_artifact_store()
    inodes = set()
    for release in decision.releases:
        with artifacts.open(release.checkpoint) as directory:
            inodes.add((directory / "interactions/tag_stats.npy").stat().st_ino)
    assert len(decision.releases) == 1 + is_promoted
    assert len(inodes) == 1
    cached_inodes = {file.stat().st_ino for file in (outputs.root / ".dvc/cache").rglob("*")}
    assert inodes <= cached_inodes

    assert any(outputs.state_cache.iterdir())
    clear_outputs(workspace_copy)
    assert not outputs.state_cache.exists()
