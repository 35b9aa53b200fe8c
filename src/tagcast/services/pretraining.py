"""`tagcast pretrain`: makes fusion's initial weights from files of posts."""

from collections.abc import Sequence
from pathlib import Path

from tagcast.errors import TagcastError
from tagcast.ingestion.files.options import ReadOptions
from tagcast.ingestion.settings import ValidationSettings
from tagcast.models.batch import filter_tagged_originals
from tagcast.models.fusion.pretraining import pretrain
from tagcast.models.weights import save_tensors
from tagcast.services.evaluation import read_file_posts

MIN_TAGGED_POSTS = 100


def write_pretrained_weights(files: Sequence[Path], output_file: Path, post_count: int) -> None:
    """Pretrain on about `post_count` tagged posts of each of `files`, and save to `output_file`."""
    if output_file.exists():
        raise TagcastError(f"{output_file} exists; name a new file with --out")
    corpora = [read_file_posts(file, ReadOptions(), ValidationSettings()) for file in files]
    for file, posts in zip(files, corpora, strict=True):
        if (count := len(filter_tagged_originals(posts))) < MIN_TAGGED_POSTS:
            raise TagcastError(
                f"{file} has {count} tagged posts; a corpus needs {MIN_TAGGED_POSTS}"
            )
    save_tensors(pretrain(corpora, post_count), output_file)
