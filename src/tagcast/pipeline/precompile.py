"""Fills numba's cache by using every model once, so that no later command waits for the compiler.

python -m tagcast.pipeline.precompile
"""

import io
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import redirect_stderr
from multiprocessing import get_context
from pathlib import Path

import polars as pl
from tqdm import tqdm

from tagcast.cpu import get_cpu_count
from tagcast.ingestion.synthetic import Community
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.registry import RELEASE_MODELS, get_model_class
from tagcast.models.settings import FusionSettings, ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.models.weights import Weights
from tagcast.storage.post_frames import create_post_frame

_SETTINGS = ModelSettings(
    amen=AmenSettings(epochs=1, device="cpu"), fusion=FusionSettings(wording_bits=12)
)


def compile_model(name: str) -> None:
    """Train, save and query the model `name` on a few generated posts."""
    community = Community(posts_per_period=100, authors=12, themes=24, rare_words=60)
    training, validation = (create_post_frame(community.generate_posts(week)) for week in (0, 1))
    with redirect_stderr(io.StringIO()):
        tensors = get_model_class(name).fit(training, validation, _SETTINGS)
    posts = pl.concat([training, validation]).with_columns(shown=["CleanWater"])
    state = ModelState.build(Weights(_SETTINGS, **{name: tensors}), posts, [name])
    for prefix in (None, "c"):
        Suggester(state, name).suggest("clean water", k=100, prefix=prefix)
    with tempfile.TemporaryDirectory(prefix="tagcast-") as directory:
        state.save(Path(directory))


def compile_models() -> None:
    """Compile the release models in parallel processes, the largest first."""
    names = list(reversed(RELEASE_MODELS))
    with ProcessPoolExecutor(min(get_cpu_count(), len(names)), get_context("spawn")) as executor:
        futures = [executor.submit(compile_model, name) for name in names]
        for future in tqdm(as_completed(futures), "Compiling", len(names), unit="model"):
            future.result()


if __name__ == "__main__":
    print("Compiling the models' loops, once; this takes a few minutes.", file=sys.stderr)
    compile_models()
