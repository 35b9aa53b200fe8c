"""Weights: what is learned, versioned and gated. They hold no text from any post."""

from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from tagcast.errors import TagcastError
from tagcast.models.manifest import (
    WEIGHTS_FORMAT,
    WEIGHTS_MANIFEST,
    create_corruption_error,
    read_manifest,
    write_manifest,
)
from tagcast.models.settings import ModelSettings

Tensors = dict[str, NDArray[Any]]


class Weights:
    """The settings of all models, and the tensors of those that have any, by model name."""

    def __init__(self, settings: ModelSettings, **tensors: Tensors) -> None:
        self.settings, self.tensors = settings, tensors

    def save(self, directory: Path) -> None:
        """Write a manifest, and one safetensors file for each model, to `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        for model_name, tensors in self.tensors.items():
            save_tensors(tensors, directory / f"{model_name}.safetensors")
        write_manifest(
            directory / WEIGHTS_MANIFEST,
            format=WEIGHTS_FORMAT,
            models=list(self.tensors),
            settings=self.settings.model_dump(mode="json"),
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the weights in `directory`, migrating an earlier format in memory."""
        from tagcast.models.weight_migrations import MIGRATIONS

        manifest = read_manifest(directory / WEIGHTS_MANIFEST)
        if manifest["format"] > WEIGHTS_FORMAT:
            raise TagcastError(
                f"{directory} has format {manifest['format']}, and this tagcast reads up to "
                f"{WEIGHTS_FORMAT}: upgrade tagcast"
            )
        names = manifest.get("models", ("amen", "fusion"))  # format 1 does not list them
        tensors = {name: load_tensors(directory / f"{name}.safetensors") for name in names}
        for version in range(manifest["format"], WEIGHTS_FORMAT):
            MIGRATIONS[version](manifest["settings"], tensors)
        return cls(ModelSettings.model_validate(manifest["settings"]), **tensors)


def save_tensors(tensors: Tensors, file: Path) -> None:
    """Write `tensors` to the safetensors `file`, creating its directory."""
    file.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: array.copy(order="C") for name, array in tensors.items()}, file)


def load_tensors(file: Path) -> Tensors:
    """Read a safetensors `file`."""
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise create_corruption_error(file, error) from error
