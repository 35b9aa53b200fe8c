"""Compares inference with a reference implementation of the paper, and with training."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from tagcast.models.amen.cells import compute_similarity
from tagcast.models.amen.corpus import TrainingCorpus
from tagcast.models.amen.count_features import DistinctAuthorCounts
from tagcast.models.amen.initialization import load_warm_start
from tagcast.models.amen.inputs import Vocabularies
from tagcast.models.amen.network import AmenNetwork
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.amen.trainer import AmenTrainer
from tests.models.amen.planted import (
    WITHOUT_COUNT_FEATURES,
    build_state,
    create_posts,
    create_settings,
)
from tests.models.amen.reference import ReferenceAuthor

TAGS = ["Water", "CleanWater", "x", "Straße", "東京", "Roads2024"]
WORDS = ["clean", "water", "for", "all_tags", "town", "roads", "and", "bridges"]
POST_COUNTS = {"one": 1, "two": 2, "full": 3, "over": 4, "many": 11, "more": 11, "outsider": 6}
VARIANTS = {
    "paper": {"preset": "paper"},
    "adaptive": {"memory": "adaptive", "spelling_width": 5},
    "no tags": {"memory": "adaptive", "written_tags": "none", "out_of_memory_gate": False},
    "ntm": {
        "memory": "adaptive",
        "written_tags": "words",
        "similarity": "cosine",
        "write_gate": False,
    },
    "latest": {"memory": "latest", "ngrams": (3, 1)},
}


@pytest.fixture(scope="module")
def posts():
    rng = np.random.default_rng(0)
    users = rng.permutation([user for user, count in POST_COUNTS.items() for _ in range(count)])
    return create_posts(
        (
            str(user),
            " ".join(rng.choice(WORDS, rng.integers(7))),
            rng.choice(TAGS, rng.integers(1, 4), replace=False).tolist(),
        )
        for user in users
    )


def create_random_weights(settings, posts):
    """Return weights that make no gate or address uniform. "outsider" is out of vocabulary."""
    corpus = TrainingCorpus(posts.filter(posts["user"] != "outsider"), settings)
    tensors = AmenNetwork(settings, corpus.create_vocabularies(len(corpus))).to_tensors()
    rng = np.random.default_rng(1)
    for name, array in tensors.items():
        if not name.startswith("keys."):
            array[:] = rng.normal(0, 0.25, array.shape)
            if name.endswith(("words", "tags", "authors")):
                array[0] = 0
    return tensors


@pytest.mark.parametrize("variant", VARIANTS)
def test_inference_writes_reads_and_gates_follow_the_equations(posts, variant):
    settings = create_settings(**VARIANTS[variant], **WITHOUT_COUNT_FEATURES)
    tensors = create_random_weights(settings, posts)
    state = build_state(settings, tensors, posts[:25])
    state.observe(posts[25:])
    amen, interactions = state.models["amen"], state.interactions
    users, text = [*POST_COUNTS, "nobody"], "unheard bridges for all_tags town"
    drafts = interactions.encode(
        [text] * len(users), [()] * len(users), users, np.zeros(len(users))
    )
    all_tags = np.tile(np.arange(len(TAGS), dtype=np.int32), (len(users), 1))
    logits, top = amen.score(drafts, all_tags), amen.recommend(drafts, len(TAGS))

    for row, user in enumerate(users):
        author = ReferenceAuthor(user, settings, tensors)
        for post in posts.filter(user=user).iter_rows(named=True):
            author.observe(post["text"], post["tags"])
        expected = author.compute_logits(text, interactions.spellings.display_names)
        assert logits[row] == pytest.approx(expected, abs=1e-4)
        probabilities = np.exp(expected) / np.exp(expected).sum()  # Eq. 19
        assert top.scores[row] == pytest.approx(probabilities[top.tags[row]], abs=1e-4)
        inspection = amen.inspect(user, text)
        if user == "nobody":
            assert inspection is None
            continue
        cells = amen.cell_memory.state.cells[drafts.authors[row], : len(author.cells)]
        assert cells == pytest.approx(np.array(author.cells), abs=1e-4)
        weights, gate, _ = author.read(author.encode_content(text))
        assert [cell.attention for cell in inspection.cells] == pytest.approx(weights, abs=1e-4)
        assert inspection.gate == pytest.approx(gate, abs=1e-4)


@pytest.mark.parametrize(
    "overrides",
    [
        *VARIANTS.values(),
        {"memory": "habits", "trends": False},
        {"memory": "none"},
        {"memory": "posts"},
        {"memory": "posts", "author_posts": 3, "shared_posts": 5, "out_of_memory_gate": False},
        {"memory": "posts", "shared_posts": 0},
    ],
    ids=[*VARIANTS, "habits", "none", "posts", "evicted posts", "no shared posts"],
)
def test_training_logits_equal_live_inference_logits(posts, overrides):
    """This shows that neither a post's tags nor later posts leak into its logits."""
    settings = create_settings(**overrides, negatives=0, segment_posts=4, bf16=False, device="cpu")
    tensors = create_random_weights(settings, posts)
    corpus = TrainingCorpus(posts, settings)
    network = AmenNetwork(settings, Vocabularies.from_tensors(tensors)).eval().requires_grad_(False)
    assert load_warm_start(network, tensors)
    trainer = AmenTrainer(network, corpus, 1.0)
    rng, cells, training_logits = np.random.default_rng(0), trainer.build_state(1), {}
    for batch in corpus.iterate_batches(np.arange(1, len(posts)), rng):
        sample = corpus.sample_tags(batch.posts, len(posts), rng)
        logits = trainer.compute_logits(cells, batch, sample)
        training_logits |= zip(batch.posts.tolist(), logits, strict=True)

    state = build_state(settings, tensors, posts[:1])
    for index in range(1, len(posts)):
        user, text = posts["user"][index], posts["text"][index]
        draft = state.interactions.encode([text], [()], [user], corpus.posts.times[[index]])
        tags = np.arange(len(state.interactions.tags), dtype=np.int32)
        expected = state.models["amen"].score(draft, tags[None])[0]
        assert training_logits[index][: len(tags)].numpy() == pytest.approx(expected, abs=1e-3)
        state.observe(posts[index])


@pytest.mark.parametrize("memory", ["posts", "adaptive", "habits", "none"])
def test_logits_depend_on_the_author_unless_memory_is_none(posts, memory):
    settings = create_settings(memory=memory)
    state = build_state(settings, create_random_weights(settings, posts), posts)
    times = state.interactions.newest_time.repeat(2)
    drafts = state.interactions.encode(["clean water"] * 2, [()] * 2, ["many", "nobody"], times)
    personal, anonymous = state.models["amen"].score(
        drafts, np.array([[0, 1, 2, -1]] * 2, np.int32)
    )
    assert np.array_equal(personal, anonymous) == (memory == "none")
    assert personal[-1] == 0


def test_distinct_author_counts_count_each_author_once():
    rows = [("a", "", ["a", "b"]), ("a", "", ["A"]), ("b", "", ["b", "a"]), ("b", "", ["b"])]
    assert DistinctAuthorCounts().observe(
        TrainingCorpus(create_posts(rows), create_settings()).posts
    ).tolist() == [1, 1, 1, 2, 2, 2]


def test_inference_does_not_import_torch():
    code = "import sys, tagcast.models.amen.model; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importance_weights_sum_to_the_tag_count_on_average():
    posts = create_posts(
        (f"u{n % 7}", "text", [f"t{n % 150}", f"common{n % 2}"]) for n in range(400)
    )
    corpus, rng = (
        TrainingCorpus(posts, create_settings(memory="adaptive", negatives=30)),
        np.random.default_rng(0),
    )
    samples = [corpus.sample_tags(np.array([399]), 400, rng) for _ in range(300)]
    assert np.mean([sample.importance_weights.sum() for sample in samples]) == pytest.approx(
        152, rel=0.03
    )
    for tags, labels, weights, _ in samples:
        assert sorted(tags[labels == 1]) == sorted(corpus.get_tags(np.array([399])))
        assert (weights[labels == 1] == 1).all()
        assert len(set(tags[tags >= 0])) == (tags >= 0).sum() < 100


@pytest.mark.parametrize("kind", ["squared_norm", "norm", "cosine"])
def test_a_zero_vector_has_zero_similarity_and_a_finite_gradient(kind):
    query = torch.zeros(1, 4, requires_grad=True)
    similarities = compute_similarity(query, torch.tensor([[[0.0] * 4, [1.0] * 4]]), kind)
    similarities.sum().backward()
    assert similarities.tolist() == [[0, 0]]
    assert query.grad.isfinite().all()


def test_the_paper_preset_has_the_sizes_of_section_3_3():
    paper = AmenSettings(preset="paper")
    shapes = {
        name: array.shape
        for name, array in AmenNetwork(
            paper, TrainingCorpus(create_posts([("a", "b", "c")]), paper).create_vocabularies(1)
        )
        .to_tensors()
        .items()
    }
    assert shapes["content.filters.3.weight"] == (200, 4 * 300)
    assert shapes["tag.step.weight_ih"] == (100, 50)
    assert shapes["writer.add.weight"] == (200, 800 + 100)
    assert shapes["reader.gate.shared"] == (2 * 5,)
