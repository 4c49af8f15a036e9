"""The options that control how a source is read, split and resized."""

import os
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from datasets_bd.errors import DataError

TaskKind = Literal["multiclass", "multilabel"]
"""Whether each image has exactly one class, or any number of them."""

LABEL_SEPARATOR = ";"
"""Joins the class names of a multi-label image wherever its label is a string."""


def _describe_option(metavar: str, help_text: str) -> dict[str, str]:
    return {"metavar": metavar, "help": help_text}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source.

    Each field is a keyword of `add` and `open_dataset`. The sweep-file keys and the CLI
    options are generated from the fields, the latter with the help text in their metadata.
    """

    positive: str | None = field(
        default=None, metadata=_describe_option("CLASS", "Classify this class against the rest.")
    )
    labels: str | None = field(
        default=None,
        metadata=_describe_option("FILE", "The table or COCO file that labels the images."),
    )
    label_column: str | None = field(
        default=None,
        metadata=_describe_option("NAME", "The column of labels, or folder1, folder2..."),
    )
    group_column: str | None = field(
        default=None,
        metadata=_describe_option("NAME", "Images with one value here share a split. Or none."),
    )
    encoding: str | None = field(
        default=None,
        metadata=_describe_option("NAME", "Of tables and zipped names, such as cp932."),
    )
    exclude: tuple[str, ...] = field(
        default=(),
        metadata=_describe_option("GLOB", "Exclude files, directories or a class. Repeatable."),
    )
    hub_config: str | None = field(
        default=None, metadata=_describe_option("NAME", "The config of a Hugging Face dataset.")
    )
    label_separator: str | None = field(
        default=None,
        metadata=_describe_option("TEXT", "Between a cell's labels: a character, space or none."),
    )

    def __post_init__(self) -> None:
        patterns: Any = self.exclude or ()
        patterns = [patterns] if isinstance(patterns, str) else patterns
        object.__setattr__(self, "exclude", tuple(sorted(set(patterns))))
        if self.labels is not None:
            object.__setattr__(self, "labels", os.fspath(self.labels))
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError) as error:
            raise DataError(
                f"There is no encoding '{self.encoding}'. Give one such as cp1252, cp932 or gbk."
            ) from error

    def get_explicit_options(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        return {key: value for key, value in asdict(self).items() if value not in (None, ())}

    def to_cli_arguments(self) -> list[str]:
        """Return the options as command-line arguments."""
        return [
            argument
            for key, value in self.get_explicit_options().items()
            for element in (value if isinstance(value, tuple) else [value])
            for argument in (f"--{key.replace('_', '-')}", element)
        ]


SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
UNUSED = -1


@dataclass(frozen=True)
class Split:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012 (it is a sweep file's [split] table)

    val: float = 0.15
    """The fraction of the images for validation."""
    test: float = 0.15
    """The fraction for testing, which may be 0. With `folds`, each fold is the test split."""
    seed: int = 42
    given: bool = True
    """Use the source's own split when it has one. False pools all images, as `folds` does."""
    by: Literal["group", "file"] = "group"
    """`file` ignores groups, to measure the leakage of duplicates across splits."""
    derived: bool = False
    """Also train on derived images traced to an original. `by="file"` pools them all first."""
    folds: int | None = None

    def __post_init__(self) -> None:
        if not (self.val > 0 and self.test >= 0 and self.val + self.test < 1):
            raise DataError(
                f"Cannot hold out val={self.val} and test={self.test}. "
                "Give val above 0 and test of 0 or more, together below 1."
            )
        if self.folds is not None and not 2 <= self.folds <= 100:
            raise DataError(f"Cross-validation takes 2 to 100 folds, not {self.folds}.")
        if self.by not in ("group", "file"):
            raise DataError(f"Cannot split by '{self.by}'. Choose 'group' or 'file'.")
        if not 0 <= self.seed < 2**32:
            raise DataError(f"The split's seed is {self.seed}. Give one from 0 to {2**32 - 1}.")


Fit = Literal["stretch", "pad", "crop"]

FITS: dict[Fit, str] = {
    "stretch": "stretched",
    "pad": "centred on black and scaled",
    "crop": "cropped to its centre square and scaled",
}
"""A description of each way to make an image square, for users who must reproduce it."""
