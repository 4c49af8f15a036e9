"""The training hyperparameters of a cell."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from datasets_bd.options import Fit
from trainables.metrics import Metric

CASE_INSENSITIVE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

KeepPolicy = Literal["all", "best", "none"]
"""Which cells' weights a run keeps. It changes no result, so it is not in the recipe."""


class Recipe(BaseModel):
    """The defaults are those of the `transfer` sweep."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    epochs: int = Field(default=10, ge=1, le=100_000)
    image_size: int = Field(default=224, ge=32, le=2048)
    fit: Annotated[Fit, CASE_INSENSITIVE] = "stretch"
    """How an image becomes square."""
    batch_size: int = Field(default=32, ge=1, le=65_536)
    train_fraction: float = Field(default=1.0, gt=0, le=1)
    """The fraction of the training split to use. Smaller subsets nest in larger ones."""
    train_on_val: bool = False
    """For probes: after selecting the L2 strength, also fit the validation images."""

    head: Annotated[Literal["random", "solved", "zero"], CASE_INSENSITIVE] = "random"
    """For `finetune` and `partial`: `solved` initialises the last layer with a linear probe.

    `zero` starts it at zero, and trains it at 7 times the learning rate.
    """
    depth: int = Field(default=3, ge=1, le=1000)
    """For `partial`: the number of blocks to train, counted from the end."""
    optimizer: Annotated[Literal["adam", "adamw", "sgd"], CASE_INSENSITIVE] = "adam"
    learning_rate: float = Field(default=1e-3, gt=0)
    """In a sweep, the default for `finetune` and `partial` is 1e-4."""
    weight_decay: float = Field(default=0.0, ge=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """For `sgd` only."""
    schedule: Annotated[Literal["constant", "cosine"], CASE_INSENSITIVE] = "constant"
    warmup_epochs: float = Field(default=0.0, ge=0)
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    class_weights: bool = False
    """Weight each class by the inverse of its frequency in the training split."""

    metric: Annotated[Metric, CASE_INSENSITIVE] = "accuracy"
    """The validation metric that `select` and `patience` use."""
    select: Annotated[Literal["best", "last"], CASE_INSENSITIVE] = "best"
    """The epoch whose weights are scored and kept. The earliest wins a tie."""
    patience: int = Field(default=0, ge=0)
    """Stop after this many epochs without a better score. With 0, never stop early."""

    flip: bool = True
    rotation: float = Field(default=0.0, ge=0, le=180)
    """The maximum angle in degrees, in either direction."""
    jitter: float = Field(default=0.0, ge=0, le=1)
    """The largest relative change of brightness, contrast and saturation."""
    crop_scale: float = Field(default=1.0, gt=0, le=1)
    """The minimum fraction of the area that a random resized crop keeps."""
    augment_strength: float = Field(default=1.0, ge=0, le=4)
    """Multiplies the rotation, the jitter and the area that a crop may remove."""

    precision: Annotated[Literal["auto", "float32"], CASE_INSENSITIVE] = "auto"
    """`auto` is mixed precision where the device has it natively."""

    @property
    def input_settings(self) -> tuple[object, ...]:
        """The settings that, with a seed, determine the pixels of each training batch."""
        images = (self.image_size, self.fit, self.train_fraction, self.batch_size, self.flip)
        return *images, self.rotation, self.jitter, self.crop_scale, self.augment_strength

    @property
    def flips_only(self) -> bool:
        """Whether training sees each image only as it is or mirrored."""
        distorts = self.rotation > 0 or self.jitter > 0 or self.crop_scale < 1
        return not (distorts and self.augment_strength > 0)
