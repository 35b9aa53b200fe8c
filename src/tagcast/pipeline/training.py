"""The stages that train and score: each reads its files, calls the models, and writes."""

from datetime import timedelta

import polars as pl

from tagcast.evaluation.metrics import compute_metrics, is_hit
from tagcast.evaluation.splits import PAIR_COUNT
from tagcast.models.registry import RELEASE_MODELS, get_model_class
from tagcast.models.weights import Tensors, Weights, load_tensors, save_tensors
from tagcast.pipeline.outputs import Outputs, read_json, write_json
from tagcast.pipeline.state_cache import StateCache
from tagcast.workspace.params import Params


def train_amen(outputs: Outputs, params: Params) -> None:
    """Stage `train_amen`: write AMEN's holdout weights, final weights and training curve."""
    from tagcast.models.amen.training import train_amen

    training, validation = (
        outputs.scan_splits("training").collect(),
        outputs.scan_splits("tuning").collect(),
    )
    warm_start = _load_warm_start(outputs, validation)
    holdout, final, curve = train_amen(training, validation, params.amen, warm_start)
    save_tensors(holdout, outputs.amen / "holdout.safetensors")
    save_tensors(final, outputs.amen / "final.safetensors")
    write_json(outputs.amen / "curve.json", curve)


def mine_pmhrec(outputs: Outputs, params: Params) -> None:
    """Stage `mine_pmhrec`: write the patterns of the training split."""
    from tagcast.models.pmhrec import mine_patterns

    mine_patterns(outputs.read_tagged_posts("training"), params.pmhrec).write_parquet(
        outputs.patterns
    )


def train_fusion(outputs: Outputs, params: Params) -> None:
    """Stage `train_fusion`: fit each model with no stage of its own, and write all weights."""
    from tagcast.evaluation.selection import calibrate_and_select
    from tagcast.models.fusion.fine_tuning import fine_tune

    training, validation = _read_originals(outputs, "training"), _read_originals(outputs, "tuning")
    # These are compared on the validation split, so they must not be fitted to it.
    tensors = {
        name: get_model_class(name).fit(training, validation.clear(), params.models)
        for name in RELEASE_MODELS
        if name not in ("amen", "fusion")
    }
    holdout = load_tensors(outputs.amen / "holdout.safetensors")
    file, cache = outputs.fusion_warm_start, StateCache(outputs)
    fusion, curve, state = fine_tune(
        training,
        Weights(params.models, **tensors, amen=holdout),
        RELEASE_MODELS,
        load_tensors(file) if file.exists() else None,
        cache.build_state,
    )
    state.replace_patterns(training, pl.read_parquet(outputs.patterns, glob=False))
    cache.store(state, training)
    result = calibrate_and_select(state, fusion, validation, timedelta(days=params.period_days))
    final = load_tensors(outputs.amen / "final.safetensors")
    Weights(params.models, **tensors, amen=final, fusion=result.fusion).save(outputs.weights)
    write_json(outputs.fusion / "curve.json", curve)
    write_json(outputs.fusion / "selection.json", {"best": result.best, "report": result.hits_at_5})


def evaluate(outputs: Outputs, params: Params) -> None:
    """Stage `evaluate`: score every model on the test split, for `metrics.json` and the gate."""
    from tagcast.evaluation.scoring import score_window

    best = read_json(outputs.fusion / "selection.json")["best"]
    earlier, test = _read_originals(outputs, "training", "tuning"), _read_originals(outputs, "gate")
    period = timedelta(days=params.period_days)
    weights, build_state = Weights.load(outputs.weights), StateCache(outputs).build_state
    pairs = score_window(weights, best, earlier, test, period=period, build_state=build_state)
    metrics = {
        model: {name: round(it.estimate, 4) for name, it in compute_metrics(pairs, model).items()}
        for model in (("best", *RELEASE_MODELS) if len(pairs) else ())
    }
    write_json(outputs.metrics, {"pairs": len(pairs), **metrics})
    curve = [
        {"k": k, **{name: pairs.select(is_hit(name, k).mean()).item() for name in RELEASE_MODELS}}
        for k in range(1, 11)
    ]
    write_json(outputs.evaluation / "hits.json", curve)
    pairs.write_parquet(outputs.evaluation / "pairs.parquet")
    totals = outputs.scan_splits("training", "tuning").select(
        pl.col("created_at").max(), PAIR_COUNT.sum()
    )
    learned_until, earlier_pair_count = totals.collect().row(0)
    metadata = {
        "best": best,
        "learned_until": learned_until,
        "window_pairs": len(pairs),
        "earlier_pairs": earlier_pair_count,
        "hits_at_5": {model: values["hits_at_5"] for model, values in metrics.items()},
    }
    write_json(outputs.evaluation / "facts.json", metadata)


def build_memories(outputs: Outputs) -> None:
    """Stage `build_memories`: write the checkpoint of all three splits."""
    posts = _read_originals(outputs, "training", "tuning", "gate")
    state = StateCache(outputs).build_state(Weights.load(outputs.weights), posts, RELEASE_MODELS)
    state.save(outputs.checkpoint)


def _read_originals(outputs: Outputs, *splits: str) -> pl.DataFrame:
    return outputs.scan_splits(*splits).filter(~pl.col("is_repost")).collect()


def _load_warm_start(outputs: Outputs, validation: pl.DataFrame) -> Tensors | None:
    """Return the champion's final AMEN or, if that saw `validation`, its holdout weights.

    Otherwise, a period with fewer pairs than the validation split could never start warm.
    """
    directory = outputs.warm_start / "amen"
    if not directory.exists():
        return None
    final = load_tensors(directory / "final.safetensors")
    is_unseen = (validation["created_at"].dt.epoch("s") > final["learned_until"][0]).all()
    return final if is_unseen else load_tensors(directory / "holdout.safetensors")
