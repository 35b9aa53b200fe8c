import numpy as np
import polars as pl
import pytest
import torch

from tagcast.errors import TagcastError
from tagcast.evaluation.replay import replay_posts
from tagcast.models.amen import trainer
from tagcast.models.amen.training import train_amen
from tagcast.models.suggester import Suggester
from tagcast.text.tokenizer import hash_strings
from tests.models.amen.planted import (
    GROUP_TAGS,
    WITHOUT_COUNT_FEATURES,
    build_state,
    create_posts,
    create_settings,
    generate_group_posts,
)

POSTS = generate_group_posts(160, author_count=6)
NO_POSTS = POSTS.clear()


def are_tensors_equal(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[n], second[n]) for n in first)


@pytest.fixture(scope="module")
def trained_weights():
    return train_amen(POSTS[:100], POSTS[100:120], create_settings(epochs=1))


def test_the_cells_store_the_usual_tag_of_an_unseen_author():
    unseen_posts = generate_group_posts(300, prefix="newcomer", first_hour=5000)
    hits = {}
    for kind in ("adaptive", "none"):
        settings = create_settings(
            memory=kind, learning_rate=0.02, epochs=3, patience=3, **WITHOUT_COUNT_FEATURES
        )
        final = train_amen(generate_group_posts(1500), NO_POSTS, settings)[1]
        pairs = replay_posts(
            build_state(settings, final, unseen_posts[:200]), unseen_posts[200:], ["amen"]
        )
        pairs = pairs.with_columns(
            is_group_tag=pl.col("tag").is_in([tag.lower() for tag in GROUP_TAGS])
        )
        hits[kind] = dict(
            pairs.group_by("is_group_tag").agg((pl.col("amen") == 1).mean()).iter_rows()
        )
    assert hits["adaptive"][True] > 0.8 > 0.35 > hits["none"][True]
    assert min(hits["adaptive"][False], hits["none"][False]) > 0.9


def test_a_tag_first_used_after_training_is_suggested(trained_weights):
    later = create_posts([("member1", "more on us today", ["BrandNew"])] * 6, first_hour=200)
    state = build_state(create_settings(), trained_weights[1], pl.concat([POSTS, later]))
    suggestions = Suggester(state, "amen").suggest("on us", "member1", at=later["created_at"][-1])
    assert "BrandNew" in [suggestion.tag for suggestion in suggestions]


def test_training_is_deterministic_for_a_seed(trained_weights):
    state = torch.get_rng_state()
    again = train_amen(POSTS[:100], POSTS[100:120], create_settings(epochs=1))
    assert (
        are_tensors_equal(again[0], trained_weights[0])
        and are_tensors_equal(again[1], trained_weights[1])
        and again[2] == trained_weights[2]
    )
    assert not are_tensors_equal(
        train_amen(POSTS[:100], NO_POSTS, create_settings(epochs=1, seed=1))[0], trained_weights[0]
    )
    assert torch.equal(torch.get_rng_state(), state)


def test_only_the_final_weights_are_trained_on_the_validation_split(trained_weights):
    other = create_posts([("stranger", "quite other words", ["Other"])] * 9, first_hour=100)
    holdout, final, _ = train_amen(POSTS[:100], other, create_settings(epochs=1))
    assert are_tensors_equal(holdout, trained_weights[0])
    assert hash_strings(["other"])[0] in set(final["keys.tags"]) - set(holdout["keys.tags"])
    assert final["learned_until"] == other["created_at"][-1].timestamp()


def test_training_stops_early_and_keeps_the_best_epoch(monkeypatch):
    def train_with_hits(*hits, **overrides):
        results = iter(trainer.ValidationResult(1.0, value) for value in hits)
        monkeypatch.setattr(trainer.AmenTrainer, "evaluate", lambda *_: next(results))
        return train_amen(POSTS[:20], POSTS[20:22], create_settings(**overrides))

    holdout, _, curve = train_with_hits(0.1, 0.3, 0.2, 0.25, 0.9, epochs=9, patience=2)
    assert [point["epoch"] for point in curve] == [1, 2, 3, 4]
    assert are_tensors_equal(holdout, train_with_hits(0.1, 0.3, epochs=2)[0])


def test_a_warm_start_retains_weights_and_extends_the_vocabularies(capsys):
    settings = create_settings(memory="adaptive", epochs=1, warm_share=0.25)
    warm_start = train_amen(POSTS[:100], POSTS[100:120], settings)[1]
    new = create_posts([("stranger", "novel novel", ["Novel"])] * 3, first_hour=120)
    frozen = settings.model_copy(update={"learning_rate": 1e-9})
    holdout = train_amen(pl.concat([POSTS[:120], new]), POSTS[140:], frozen, warm_start)[0]
    assert "starting warm" in capsys.readouterr().err
    assert holdout["from_content.weight"] == pytest.approx(
        warm_start["from_content.weight"], abs=1e-6
    )
    for kind, table in ("words", "content"), ("tags", "tag"), ("authors", "reader.gate"):
        before, after = (
            dict(zip(w[f"keys.{kind}"].tolist(), w[f"{table}.{kind}"][1:], strict=True))
            for w in (warm_start, holdout)
        )
        assert len(after) == len(before) + 1
        assert all(after[key] == pytest.approx(row, abs=1e-6) for key, row in before.items())


@pytest.mark.parametrize(
    ("cut", "overrides", "factor"),
    [
        (119, {}, 1),
        (120, {"filters": 4}, 1),
        (120, {"tag_embeddings": False}, 1),
        (120, {}, np.nan),
    ],
    ids=["trained on validation", "other shapes", "other tables", "not finite"],
)
def test_an_incompatible_warm_start_is_ignored(trained_weights, cut, overrides, factor):
    warm_start = trained_weights[1] | {
        "from_content.bias": trained_weights[1]["from_content.bias"] * factor
    }
    arguments = (
        POSTS[90:cut],
        POSTS[cut:125],
        create_settings(epochs=1, warm_share=0.25, **overrides),
    )
    assert are_tensors_equal(train_amen(*arguments, warm_start)[1], train_amen(*arguments)[1])


def test_a_warm_start_makes_one_pass_over_new_posts(trained_weights, capsys):
    curve = train_amen(
        POSTS[:130], POSTS[130:], create_settings(epochs=3, warm_share=0.25), trained_weights[1]
    )[2]
    assert len(curve) == 1 and "on the newest 10 of 130" in capsys.readouterr().err


@pytest.mark.parametrize("first_hour", [-200, 120], ids=["an old archive", "later posts"])
def test_many_new_posts_get_a_cold_start(trained_weights, first_hour):
    added = create_posts([("stranger", "novel", ["Novel"])] * 100, first_hour)
    arguments = (
        pl.concat([POSTS[:120], added]),
        NO_POSTS,
        create_settings(epochs=1, warm_share=0.25),
    )
    assert are_tensors_equal(
        train_amen(*arguments, trained_weights[1])[1], train_amen(*arguments)[1]
    )


@pytest.mark.parametrize("preset", ["tuned", "paper"])
@pytest.mark.parametrize(("training_count", "validation_count"), [(1, 0), (1, 1), (8, 2)])
def test_training_accepts_a_few_posts_without_words(preset, training_count, validation_count):
    posts, settings = (
        create_posts([("ana", "", ["Solo"])] * 10),
        create_settings(preset=preset, epochs=1),
    )
    final = train_amen(posts[:training_count], posts[training_count:][:validation_count], settings)[
        1
    ]
    (suggestion,) = Suggester(build_state(settings, final, posts), "amen").suggest("", "ana")
    assert (suggestion.tag, suggestion.score) == ("Solo", 1)


def test_under_paper_reposts_are_written_and_never_scored():
    posts = POSTS[:30].with_columns(is_repost=pl.int_range(30) % 2 == 0)
    originals = posts.filter(~pl.col("is_repost"))

    def train_weights(training, preset):
        return train_amen(
            training, NO_POSTS, create_settings(preset=preset, epochs=1, word_vectors="random")
        )

    assert are_tensors_equal(train_weights(posts, "tuned")[0], train_weights(originals, "tuned")[0])
    assert not are_tensors_equal(
        train_weights(posts, "paper")[0], train_weights(originals, "paper")[0]
    )
    reposts = POSTS[30:40].with_columns(is_repost=True)
    assert (
        train_amen(posts, reposts, create_settings(preset="paper", epochs=1))[2][0]["tuning_loss"]
        == 0
    )


def test_words_start_from_word2vec_or_from_a_file(tmp_path):
    def get_initial_embedding(source, posts=POSTS[:40]):
        settings = create_settings(word_width=2, word_vectors=source, epochs=1, learning_rate=1e-9)
        weights = train_amen(posts, NO_POSTS, settings)[0]
        row = weights["keys.words"].tolist().index(hash_strings(["today"])[0])
        return weights["content.words"][row + 1]

    file = tmp_path / "vectors.txt"
    file.write_text("3 2\nToday 3 -6\ntoday 1 1\nelse 0 1\n")
    assert get_initial_embedding(str(file)) / get_initial_embedding(str(file))[0] == pytest.approx(
        [1, -2]
    )
    untagged = create_posts([("ana", "today and tomorrow", [])] * 50, first_hour=-50)
    assert np.array_equal(get_initial_embedding("word2vec"), get_initial_embedding("word2vec"))
    assert not np.allclose(
        get_initial_embedding("word2vec"),
        get_initial_embedding("word2vec", pl.concat([untagged, POSTS[:40]])),
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"word_vectors": "wordtovec"}, "not random, word2vec, or a file"),
        ({"word_vectors": __file__}, "not random, word2vec, or a file"),
        ({"device": "cuda:99"}, "no such GPU"),
        ({"learning_rate": 1e30}, "diverged"),
    ],
)
def test_bad_settings_get_a_clear_error(overrides, message):
    with pytest.raises(TagcastError, match=message):
        train_amen(POSTS[:40], NO_POSTS, create_settings(**overrides))


def test_posts_without_hashtags_get_a_clear_error():
    with pytest.raises(TagcastError, match=r"no post .* has a hashtag"):
        train_amen(create_posts([("ana", "plain", [])]), POSTS, create_settings())


def test_invalid_weights_are_rejected(trained_weights):
    nan = trained_weights[1] | {"prior.out.weight": trained_weights[1]["prior.out.weight"] * np.nan}
    for settings, tensors in (
        (create_settings(), nan),
        (create_settings(filters=4), trained_weights[1]),
        (create_settings(), {}),
    ):
        with pytest.raises(TagcastError, match="AMEN's weights"):
            build_state(settings, tensors, POSTS)


def test_bf16_is_used_only_where_the_hardware_has_it(monkeypatch):
    def train_weights(bf16, is_supported):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": is_supported})
        return train_amen(POSTS[:10], NO_POSTS, create_settings(epochs=1, bf16=bf16, device="cpu"))[
            0
        ]

    assert are_tensors_equal(
        train_weights(True, is_supported=False), train_weights(False, is_supported=True)
    )
    assert not are_tensors_equal(
        train_weights(True, is_supported=True), train_weights(False, is_supported=True)
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(
    "overrides",
    [{"preset": "paper"}, {"preset": "tuned"}, {"memory": "adaptive"}],
    ids=["paper", "tuned", "tuned with cells"],
)
def test_training_on_a_gpu_is_deterministic(overrides):
    settings = create_settings(epochs=2, device="cuda", **overrides)
    first, second = (train_amen(POSTS[:100], POSTS[100:120], settings)[1] for _ in range(2))
    assert are_tensors_equal(first, second)


def test_keyword_overlap_retrieves_the_tag_of_similar_posts():
    """The test words and tags do not occur in training."""
    rng = np.random.default_rng(0)

    def generate_posts(prefix, count, first_hour):
        rows = []
        for author, number in rng.integers((20, 8), size=(count, 2)):
            name = f"{prefix}{author}x{number}"
            rows.append((f"member{author}", f"news on {name} and {name}s", [f"T{name[::-1]}"]))
        return create_posts(rows, first_hour)

    settings, later = (
        create_settings(memory="adaptive", epochs=3),
        generate_posts("late", 1200, 5000),
    )
    final = train_amen(generate_posts("early", 1500, 0), NO_POSTS, settings)[1]
    pairs = replay_posts(build_state(settings, final, later[:1000]), later[1000:], ["amen"])
    assert (pairs["amen"] == 1).mean() > 0.8
