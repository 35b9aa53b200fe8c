"""The effect of each departure from a paper: `tuned`, with one key at its `paper` value.

    python benchmarks/departures.py pmhrec|amen CORPUS.parquet [--size N]

Hits@5 is live, on the corpus's last ten days. --size keeps the newest N tagged posts.
"""

import argparse
from pathlib import Path
from typing import Any

import polars as pl
from amen import create_task, read_corpus, train_timed

from tagcast.evaluation.experiments.tasks import EvaluationTask
from tagcast.evaluation.metrics import estimate_difference, estimate_hits_at_k
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.weights import Weights

# The keys of each group are changed together.
COUPLED_KEYS = (
    ("optimiser", "learning_rate", "learning_rate_decay"),
    ("character_width", "spelling_width", "tag_width"),
    ("ngrams", "filters"),
    ("memory", "cells", "cell_width", "similarity", "bounded_cells", "write_each_tag"),
    ("epochs", "patience"),
)


def rank_test_pairs(task: EvaluationTask, model: str, overrides: dict[str, Any]) -> pl.DataFrame:
    settings = ModelSettings.model_validate({model: overrides})
    weights = (
        train_timed(task.history, settings.amen).weights if model == "amen" else Weights(settings)
    )
    return task.rank_test_pairs(ModelState.build(weights, task.history, [model]), model, 5)


def main(model: str, corpus: Path, size: int | None) -> None:
    task, paper = create_task(read_corpus(corpus), size), getattr(ModelSettings(), model).PAPER
    tuned = rank_test_pairs(task, model, {})
    print(f"{task}\ntuned {estimate_hits_at_k(tuned, 'rank').estimate:.3f}")
    groups = [next((group for group in COUPLED_KEYS if key in group), (key,)) for key in paper]
    for keys in dict.fromkeys(groups):
        pairs = rank_test_pairs(task, model, {key: paper[key] for key in keys if key in paper})
        gain, low, high = estimate_difference(
            pairs.with_columns(tuned=tuned["rank"]), "rank", "tuned"
        )
        print(f"{', '.join(keys)}: {gain:+.3f} ({low:+.3f} to {high:+.3f})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["pmhrec", "amen"])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--size", type=int)
    main(**vars(parser.parse_args()))
