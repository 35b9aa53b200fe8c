import pytest

import tagcast
from tagcast.errors import TagcastError
from tests.workspaces import COMMUNITY, run_cli, write_posts


def test_the_gate_window_scores_as_it_did_in_the_pipeline(trained_workspace):
    found = run_cli(trained_workspace, "evaluate")
    candidate = trained_workspace.get_decision_log().get_latest().candidate

    assert (found["pairs"], found["model"]) == (candidate.window_pairs, candidate.best)
    for model, figures in found["models"].items():
        assert figures["hits_at_5"] == pytest.approx(candidate.hits_at_5[model], abs=1e-4)
        low, high = figures["intervals"]["hits_at_5"]
        assert low < figures["hits_at_5"] < high


@pytest.mark.parametrize("options", [[], ["--frozen"]])
def test_later_posts_score_as_the_python_interface_answers(trained_workspace, tmp_path, options):
    later = COMMUNITY.generate_posts(2).head(200).unique("created_at", maintain_order=True)
    recommender, hits = tagcast.load(trained_workspace.root), []
    for post in later.filter(~later["is_repost"]).iter_rows(named=True):
        user, text, time = post["user"], post["text"], post["created_at"]
        suggested = {it.tag for it in recommender.suggest(text.partition(" #")[0], user, at=time)}
        hits += [tag in suggested for tag in set(tagcast.extract_hashtags(text))]
        if not options:
            recommender.observe(post["id"], user, time, text)
    file = write_posts(later, tmp_path / "later.parquet")
    revision = trained_workspace.get_store().get_revision()

    found = run_cli(trained_workspace, "evaluate", "--model", "best", "--posts", file, *options)

    assert found["pairs"] == len(hits)
    assert found["hits_at_5"] == pytest.approx(sum(hits) / len(hits))
    assert trained_workspace.get_store().get_revision() == revision


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--from", "2024-01-02"], "learned from posts up to .*, so --from must be later"),
        (["--from", "2025-01-01"], "no post with a hashtag to score"),
        (["--model", "amne"], "no model 'amne'"),
    ],
)
def test_a_window_that_cannot_be_scored_is_refused(trained_workspace, options, message):
    with pytest.raises(TagcastError, match=message):
        run_cli(trained_workspace, "evaluate", *options)
