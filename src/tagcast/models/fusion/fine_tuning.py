"""Adapts the pretrained networks to one workspace's posts, as far as their number allows."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tagcast.models.batch import Post, convert_to_posts, filter_originals
from tagcast.models.fusion import ranker
from tagcast.models.fusion.warm_start import TrainingRecord, hash_config
from tagcast.models.settings import FusionSettings
from tagcast.models.state import ModelState, StateBuilder
from tagcast.models.weights import Tensors, Weights, load_tensors

BUILTIN_WEIGHTS = Path(__file__).with_name("pretrained.safetensors")
# With fewer tagged posts, the pretrained ranker is used as it is.
MIN_POST_COUNT = 200
# The learning rate grows with the number of tagged posts, up to this many.
_FULL_RATE_POST_COUNT = 30_000
_PRE_RANKER_SHARE = 0.125  # of the replayed posts; the ranker gets the later ones
_BATCH_SIZE, _PRE_RANKER_BATCH_SIZE, _WEIGHT_DECAY = 128, 32, 0.4


class FineTuningResult(NamedTuple):
    """What `fine_tune` returns."""

    tensors: Tensors
    curve: list[dict[str, float]]  # the loss of each epoch
    state: ModelState  # with `tensors`, after the training posts


def load_pretrained(settings: FusionSettings) -> Tensors:
    """Return the tensors that `settings.pretrained` selects; none if it is false."""
    if not settings.pretrained:
        return {}
    return load_tensors(
        BUILTIN_WEIGHTS if settings.pretrained is True else Path(settings.pretrained).expanduser()
    )


def fine_tune(
    training: pl.DataFrame,
    others: Weights,
    models: Iterable[str],
    warm_start: Tensors | None = None,
    build_state: StateBuilder = ModelState.build,
) -> FineTuningResult:
    """Train the networks on a replay of the end of `training`, a `POST` frame.

    The replay starts from a state, PM-HRec's patterns included, that has seen none of its posts.

    Args:
        others: The settings, and the tensors of any other `models`.
        models: The models of the resulting state, "fusion" among them.
        warm_start: An earlier period's tensors. If they suit `training`, only the ranker is
            trained, on only the posts that are newer than theirs.
    """
    settings, options = others.settings, others.settings.fusion
    training, tensors = filter_originals(training), load_pretrained(options)
    tagged_rows = (training["tags"].list.len() > 0).arg_true()
    if len(tagged_rows) < (MIN_POST_COUNT if tensors else 2):
        weights = Weights(settings, **others.tensors, fusion=tensors)
        return FineTuningResult(tensors, [], build_state(weights, training, models))

    times, config_hash = training["created_at"].dt.epoch("us"), hash_config(settings, tensors)
    tagged_times, record = times.gather(tagged_rows), TrainingRecord.read(warm_start or {})
    if warm_start and record and record.can_continue(config_hash, tagged_times, options.warm_share):
        tensors, start = warm_start, int((times <= record.learned_until).sum())
        record = record._replace(learned_until=times[-1], post_count=len(tagged_rows))
        pre_ranker_count = 0
    else:
        count = min(options.replay_posts, len(tagged_rows) - len(tagged_rows) // 10)
        record = TrainingRecord(config_hash, times[-1], len(tagged_rows), len(tagged_rows), count)
        start = tagged_rows[-count]
        pre_ranker_count = tagged_rows[-count + int(count * _PRE_RANKER_SHARE)] - start
    weights = Weights(settings, **others.tensors, fusion=tensors)
    state = build_state(weights, training[:start], models)
    replayed = convert_to_posts(training[start:])
    tensors, curve = _train_networks(state, tensors, replayed, pre_ranker_count, options)
    return FineTuningResult(tensors | record.to_tensors(), curve, state)


def calibrate_ranker(state: ModelState, tensors: Tensors, validation: pl.DataFrame) -> Tensors:
    """Replay `validation` into the `state` that `fine_tune` gave, and return calibrated `tensors`.

    Tensors that were not fine-tuned are returned as they are.
    """
    if not TrainingRecord.read(tensors):
        state.observe(validation)
        return tensors

    from tagcast.models.fusion.examples import DraftForm, collect_examples
    from tagcast.models.fusion.training import fit_calibration

    fusion, posts = state.get_fusion(), convert_to_posts(filter_originals(validation))
    random = np.random.default_rng(state.weights.settings.fusion.seed)
    examples = collect_examples(state, posts, len(posts), 0, random, forms=[DraftForm.NATURAL])
    calibration = fit_calibration(fusion.ranker, examples, fusion.calibration)
    fusion.set_tensors(tensors := tensors | {"calibration": calibration})
    return tensors


def _train_networks(
    state: ModelState,
    tensors: Tensors,
    posts: Sequence[Post],
    pre_ranker_count: int,
    options: FusionSettings,
) -> tuple[Tensors, list[dict[str, float]]]:
    """Replay `posts`: the first `pre_ranker_count` for the pre-ranker, the rest for the ranker."""
    from tagcast.models.fusion.examples import collect_examples
    from tagcast.models.fusion.training import Schedule, train_network

    fusion, random = state.get_fusion(), np.random.default_rng(options.seed)
    network, calibration, pipeline = fusion.ranker, fusion.calibration, fusion.pipeline
    tagged_count = sum(bool(post.tags) for post in posts)
    learning_rate = options.learning_rate * min(1, tagged_count / _FULL_RATE_POST_COUNT) ** 0.5
    if not tensors or network["hidden"].shape[1] != options.width:
        network = ranker.initialize_network(pipeline.feature_names, options.width, options.seed)
        learning_rate, calibration = options.learning_rate, ranker.IDENTITY_CALIBRATION
    schedule = Schedule(options.epochs, learning_rate, _BATCH_SIZE, _WEIGHT_DECAY, options.seed)

    examples = collect_examples(
        state, posts, pre_ranker_count, options.typed_share, random, for_pre_ranker=True
    )
    pre_ranker, _ = train_network(
        fusion.pre_ranker, examples, schedule._replace(batch_size=_PRE_RANKER_BATCH_SIZE)
    )
    tensors = tensors | ranker.export_network("pre_ranker", pre_ranker, pipeline.pool_feature_names)
    fusion.set_tensors(tensors)

    posts = posts[pre_ranker_count:]
    examples = collect_examples(state, posts, len(posts), options.typed_share, random)
    network, curve = train_network(network, examples, schedule)
    tensors |= ranker.export_network("ranker", network, pipeline.feature_names)
    tensors["calibration"] = calibration
    fusion.set_tensors(tensors)
    return tensors, curve
