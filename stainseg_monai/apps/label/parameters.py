"""What clients may send. Keys that mean nothing here, such as QuPath's `tile_size`, are dropped."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, model_validator

from stainseg_monai.apps.label.corrections import MAX_FIELD_SIDE

Side = Annotated[int, Field(ge=128, le=MAX_FIELD_SIDE)]
NO_RESTORE = "no"
# Sent by MONAI Label's other clients, or shown in QuPath's dialog; the bundle's config decides these.
_IGNORED_IN_TRAINING = {
    *("status", "model", "name", "device", "multi_gpu", "gpus", "local_rank", "dataset", "dataloader"),
    *("val_split", "train_batch_size", "val_batch_size", "early_stop_patience", "client_id"),
    *("tracking", "tracking_uri", "tracking_experiment_name"),
}


class InferParameters(BaseModel):
    image: str
    level: Literal[0] = 0
    location: tuple[int, int] = (0, 0)
    size: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    mpp: float | None = None
    view: Literal["nuclei", "restained"] = "nuclei"
    result_extension: Literal[".tif", ".png", ".nii.gz", ".xml", ".json"] | None = None


class SampleParameters(BaseModel):
    image: str | None = None
    patch_size: tuple[Side, Side] = (1024, 1024)
    image_size: tuple[int, int] = (0, 0)
    model: str | None = None


class TrainParameters(BaseModel):
    """A misspelt key is refused, as it would waste a round."""

    model_config = ConfigDict(extra="forbid")

    max_epochs: int | None = Field(None, ge=1, le=10_000)
    learning_rate: float | None = Field(None, gt=0, le=1)
    pretrained: bool = True
    restore: Annotated[int | None, BeforeValidator(lambda value: None if value == NO_RESTORE else value)] = None

    @model_validator(mode="before")
    @classmethod
    def _drop_ignored(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in given.items() if key not in _IGNORED_IN_TRAINING}
