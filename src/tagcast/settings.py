"""The base classes of the sections of `params.yaml`."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, model_validator


class Settings(BaseModel):
    """A typed, immutable section, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class PresetSettings(Settings):
    """Defaults are the `tuned` preset, and `PAPER` holds what `preset: paper` changes.

    A key that is absent or null follows the preset; any other value overrides it.
    """

    PAPER: ClassVar[dict[str, Any]] = {}

    preset: Literal["tuned", "paper"] = "tuned"

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        explicit = {
            key: value
            for key, value in values.items()
            if value is not None or key not in cls.model_fields
        }
        return cls.PAPER | explicit if explicit.get("preset") == "paper" else explicit
