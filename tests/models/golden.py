"""The golden outputs: what each model answers after training on generated posts.

To rewrite them: python -m tests.models.golden
"""

import json
from datetime import timedelta
from pathlib import Path

import polars as pl

from tagcast.models.batch import convert_to_posts, filter_tagged_originals
from tagcast.models.fusion.fine_tuning import load_pretrained
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.models.weights import Weights
from tests.models.community import SETTINGS, START, create_week

GOLDEN_FILE = Path(__file__).with_name("golden.json")


def compute_outputs():
    """Return the top five of 20 drafts, by model.

    No weights are trained here, since gradient descent does not repeat across processors.
    """
    weights = Weights(SETTINGS, fusion=load_pretrained(SETTINGS.fusion))
    posts = pl.concat([create_week(2), create_week(3)])
    state = ModelState.build(weights, posts, ["recent", "pmhrec", "fusion"])
    drafts = convert_to_posts(filter_tagged_originals(create_week(4)))[:20]
    at = START + timedelta(days=28)
    return {
        model: [
            {
                it.tag: round(it.score, 5)
                for it in Suggester(state, model).suggest(post.draft, post.user, at=at)
            }
            for post in drafts
        ]
        for model in state.models
    }


if __name__ == "__main__":
    GOLDEN_FILE.write_text(json.dumps(compute_outputs(), indent=1) + "\n")
