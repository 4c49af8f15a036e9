"""`bdsweep predict`."""

import csv
import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, cast

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, fromarray

import datasets_bd
from analysis.formatting.tabular import escape_csv_formula
from analysis.store.directory import Directory
from datasets_bd.images.bit_depth import AmbiguousDepthError, WhiteLevel, get_white_level
from datasets_bd.system.garbage_collection import raise_gc_threshold
from datasets_bd.system.parallel import parallel_map
from sweeps.errors import SweepError
from sweeps.planning.machines import should_use_gpu
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.run import output_files
from sweeps.run.explanation_images import check_explanation_directory, save_explanation_image
from sweeps.run.model_loading import find_model, load_classifier
from sweeps.run.model_selection import ModelSelection
from trainables.inference.classifier import Classifier, Predictions
from trainables.inference.decoding import INFERENCE_BATCH_SIZE, DecodingOptions
from trainables.tasks import TaskKind

if TYPE_CHECKING:
    import pandas as pd

ImageInput = str | os.PathLike[str] | Image | NDArray[Any]
_Explainer = Callable[[list[str], NDArray[np.uint8], Predictions], Sequence[str | None]]
"""Takes images' names, pixels and predictions, and returns the paths of their maps."""


@dataclass(frozen=True)
class ImagePrediction:
    path: str
    """For an image in memory, its index among the inputs, such as `#0`."""
    predicted: str | None = None
    """The most probable class, or the one that the model's calibration decides on.

    For a multi-label model, the labels that reach their thresholds, joined by `;`, or "" for none.
    """
    confidence: float | None = None
    """The probability of `predicted`. For a multi-label model, that of its least certain label."""
    probabilities: Sequence[float] = ()
    """In the order of `PredictionStream.classes`."""
    error: str | None = None
    """Why the file could not be read."""
    map: str | None = None
    """With `explain`, the path of the activation maps of the predicted classes."""
    novelty: float | None = None
    """The distance from the nearest class, as a multiple of the threshold for `unknown`."""
    unknown: bool | None = None
    """Both are None if the model has no novelty detector."""


@dataclass(frozen=True, repr=False)
class PredictionStream:
    """A single-use iterable. Images are read lazily, so memory does not grow with their number."""

    model: str
    classes: tuple[str, ...]
    rows: Iterator[ImagePrediction]
    has_maps: bool = False
    task_kind: TaskKind = "multiclass"

    def __iter__(self) -> Iterator[ImagePrediction]:
        return self.rows

    def __repr__(self) -> str:
        return f"PredictionStream({self.model!r}, {len(self.classes)} classes)"

    def to_pandas(self) -> "pd.DataFrame":
        """Return the remaining rows, with the columns of `write_csv`."""
        import pandas as pd

        return pd.DataFrame(
            {"path": row.path, "predicted": row.predicted, "confidence": row.confidence}
            | {f"p_{name}": p for name, p in zip(self.classes, row.probabilities, strict=False)}
            | {"error": row.error}
            | ({"map": row.map} if self.has_maps else {})
            | {"novelty": row.novelty, "unknown": row.unknown}
            for row in self.rows
        )

    def save_csv(self, out: str | os.PathLike[str], force: bool = False) -> tuple[int, int]:
        """Write the CSV to `out`. Replacing a file that bdsweep did not write needs `force`."""
        check_csv_path(out := Path(out).expanduser(), force)
        # The byte-order mark makes Excel read the names as UTF-8.
        with (
            output_files.write_output_file(Directory.from_address(out.parent), out.name) as path,
            path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
        ):
            return self.write_csv(file)

    def write_csv(self, file: TextIO) -> tuple[int, int]:
        """Returns how many images were labelled, and how many were unreadable."""
        writer, counts_by_error = csv.writer(file), Counter[bool]()
        writer.writerow(
            ["path", "predicted", "confidence", *(f"p_{c}" for c in self.classes), "error"]
            + ["map"] * self.has_maps
            + ["novelty", "unknown"]
        )
        for row in self.rows:
            numbers = [f"{p:.6g}" for p in (row.confidence, *row.probabilities) if p is not None]
            numbers = numbers or [""] * (1 + len(self.classes))
            path, predicted, error = (
                escape_csv_formula(text or "") for text in (row.path, row.predicted, row.error)
            )
            writer.writerow(
                [path, predicted, *numbers, error]
                + [escape_csv_formula(row.map or "")] * self.has_maps
                + (
                    ["", ""]
                    if row.novelty is None
                    else [f"{row.novelty:.6g}", f"{row.unknown}".lower()]
                )
            )
            counts_by_error[row.error is not None] += 1
        return counts_by_error[False], counts_by_error[True]


def check_csv_path(out: Path, force: bool) -> None:
    if out.suffix.lower() != ".csv":
        raise SweepError(f"--out must end in .csv, and {out} does not.")
    output_files.check_replaceable(out, force)


@raise_gc_threshold()
def predict(
    run: str | os.PathLike[str],
    images: ImageInput | Iterable[ImageInput],
    dataset: str | None = None,
    model: str | None = None,
    explain: str | os.PathLike[str] | None = None,
    force: bool = False,
    view: View | None = None,
    gpus: int | None = None,
    bit_depth: int | None = None,
    calibration: bool = True,
) -> PredictionStream:
    """Label images with the run's winner, or with `model`.

    `run` may also be an exported directory or ONNX file. `calibration=False` ignores what
    `calibrate` fitted.

    An image is a file, a directory or archive of files, a PIL image, or an array of shape [height,
    width] or [height, width, channels]: uint8, or floats from 0 to 1.

    `explain` is a directory for a class activation map of each image, written as its row is read.
    `force` lets the maps replace files that bdsweep did not write. `view` receives the image count
    so far. It computes on the first GPU, or with `gpus=0` on the CPU.

    `bit_depth` is the number of bits that 16-bit images use. By default it is inferred from each
    image alone, and an image for which that is ambiguous gets an `error`.
    """
    is_single_image = isinstance(images, str | os.PathLike | Image) or _is_single_image_array(
        images
    )
    sources = [_validate_input(source) for source in ([images] if is_single_image else images)]  # type: ignore[union-attr]
    model_source = find_model(run, dataset, model)
    get_white_level(None, bit_depth)  # reject an invalid `bit_depth` before the model is loaded
    if maps_directory := None if explain is None else Path(explain).expanduser():
        check_explanation_directory(
            maps_directory, [source for source in sources if isinstance(source, Path)]
        )
        if isinstance(model_source, ModelSelection) and model_source.members[1:]:
            raise SweepError(
                f"--explain maps one network. Give --model one of the {model_source.name}."
            )
    use_gpu = should_use_gpu(gpus)
    with open_progress_view(view) as loading_view:
        classifier = load_classifier(
            model_source,
            calibrated=calibration,
            gpu=use_gpu,
            spec=model,
            note=loading_view.note,
            progress=loading_view.progress,
        )
    explainer = _create_explainer(classifier, maps_directory, force) if maps_directory else None
    white = get_white_level(classifier.decodings[0].white, bit_depth)
    rows = _report_progress(_predict_rows(sources, classifier, explainer, white), view)
    return PredictionStream(
        classifier.name, classifier.classes, rows, bool(maps_directory), classifier.task.kind
    )


def _predict_rows(
    sources: list[Path | Image],
    classifier: Classifier,
    explain: _Explainer | None,
    white: WhiteLevel,
) -> Iterator[ImagePrediction]:
    streams = [_decode_inputs(sources, decoding, white) for decoding in classifier.decodings]
    images = zip(*streams, strict=True)
    while batch := list(islice(images, INFERENCE_BATCH_SIZE)):
        # For each image, its name and its pixels under each decoding.
        errors = [
            next((decoded for _, decoded in image if isinstance(decoded, str)), None)
            for image in batch
        ]
        readable = [image for image, error in zip(batch, errors, strict=True) if error is None]
        rows = _predict_readable(readable, classifier, explain)
        for ((path, _), *_), error in zip(batch, errors, strict=True):
            yield next(rows) if error is None else ImagePrediction(path, error=error)


def _predict_readable(
    images: list[tuple[tuple[str, Any], ...]], classifier: Classifier, explain: _Explainer | None
) -> Iterator[ImagePrediction]:
    paths = [image[0][0] for image in images]
    pixels = [np.stack([p for _, p in decoded]) for decoded in zip(*images, strict=True)]
    predictions = classifier.predict_batch(pixels)
    maps = explain(paths, pixels[0], predictions) if explain else [None] * len(paths)
    novelty, unknown = (
        [None] * len(paths) if values is None else values.tolist()
        for values in (predictions.novelty, predictions.unknown)
    )
    task, decisions = classifier.task, predictions.decisions
    confidences = task.compute_confidences(predictions.probabilities, decisions).tolist()
    for index, label in enumerate(task.format_labels(decisions, classifier.classes)):
        yield ImagePrediction(
            paths[index],
            label,
            confidences[index],
            predictions.probabilities[index].tolist(),
            map=maps[index],
            novelty=novelty[index],
            unknown=unknown[index],
        )


def _create_explainer(classifier: Classifier, maps_directory: Path, force: bool) -> _Explainer:
    from trainables.inference.activation_maps import draw_image_and_overlays
    from trainables.inference.torch_classifier import TorchClassifier

    if not isinstance(classifier, TorchClassifier) or classifier.members[1:]:
        raise SweepError(
            "--explain maps one PyTorch network, and so no ONNX file or ensemble. Give the run, or "
            "a directory that holds one network."
        )
    mapper = classifier.members[0].create_activation_mapper()

    def save_map(item: tuple[str, Any, Any]) -> str:
        path, image, activations = item
        return save_explanation_image(
            maps_directory, path, draw_image_and_overlays(image, activations), force
        )

    def explain_batch(
        paths: list[str], pixels: NDArray[np.uint8], predictions: Predictions
    ) -> list[str]:
        classes = classifier.task.list_explained_classes(
            predictions.probabilities, predictions.decisions
        )
        map_counts = [len(image_classes) for image_classes in classes]
        maps = mapper(pixels.repeat(map_counts, axis=0), np.concatenate(classes))
        maps_by_image = np.split(maps, np.cumsum(map_counts)[:-1])
        return list(parallel_map(save_map, zip(paths, pixels, maps_by_image, strict=True)))

    return explain_batch


def _report_progress(
    rows: Iterator[ImagePrediction], view: View | None
) -> Iterator[ImagePrediction]:
    for done, row in enumerate(rows):
        if view and done % 500 == 0:
            view.progress(f"Labelling images{f': {done:,} so far' if done else ''}", done, None)
        yield row


def _is_single_image_array(images: object) -> bool:
    return isinstance(images, np.ndarray) and images.ndim < 4 and images.dtype.kind in "uif"


def _validate_input(source: Any) -> Path | Image:
    if isinstance(source, Image):
        return source
    if isinstance(source, str | os.PathLike):
        if not (path := Path(source).expanduser()).exists():
            raise SweepError(f"There is no file or directory {path}.")
        return path
    array = np.asarray(source)
    if array.dtype.kind == "f" and ((array >= 0) & (array <= 1)).all():
        array = np.rint(array * 255).astype(np.uint8)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in [(), (1,), (3,), (4,)]:
        raise SweepError(
            f"An array of {array.dtype} {list(array.shape)} is not an image. Give uint8, or floats "
            "from 0 to 1, as [height, width] or [height, width, channels]."
        )
    return fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _decode_inputs(
    sources: list[Path | Image], decoding: DecodingOptions, white: WhiteLevel
) -> Iterator[tuple[str, Any]]:
    """Yield each image's name, with its pixels or the reason that it cannot be read."""
    size, _, fit = decoding
    for on_disk, group in groupby(enumerate(sources), lambda pair: isinstance(pair[1], Path)):
        if on_disk:
            yield from datasets_bd.stream_images(
                [cast(Path, path) for _, path in group], size, white=white, fit=fit
            )
            continue
        for index, image in group:
            # Encode it as a file, so that the common decoder applies its EXIF orientation.
            file, image = io.BytesIO(), cast(Image, image)
            image.save(file, "TIFF", exif=image.getexif())
            try:
                yield (
                    f"#{index}",
                    datasets_bd.decode(file.getvalue(), size, white=white, fit=fit),
                )
            except AmbiguousDepthError as error:
                yield f"#{index}", str(error)
