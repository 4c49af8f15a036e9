"""The predictions that an operating point is fitted to, and the test predictions that score it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from analysis.errors import RunError
from analysis.results.cells import CellResult, SplitPredictions
from analysis.results.comparisons import Comparison
from analysis.selection.ensemble import average_predictions
from analysis.statistics.metrics import FloatArray, IntArray


@dataclass(frozen=True, eq=False, repr=False)
class LabelledProbabilities:
    truth: IntArray
    groups: IntArray
    probabilities: FloatArray

    @classmethod
    def from_folds(cls, folds: Sequence[SplitPredictions]) -> "LabelledProbabilities":
        return cls(
            np.concatenate([fold.images.truth for fold in folds]),
            np.concatenate([fold.images.groups for fold in folds]),
            np.concatenate([fold.probabilities for fold in folds]),
        )


@dataclass(frozen=True, eq=False, repr=False)
class CalibrationData:
    classes: list[str]
    """The order of the columns of the probabilities."""
    fit: LabelledProbabilities
    test: LabelledProbabilities | None
    """None without a test split, and for a model that has been trained on every fold."""
    has_folds: bool
    is_from_other_weights: bool
    """Whether `fit` is from models that were trained like this one, and not from its weights."""


def select_calibration_data(
    comparisons: Sequence[Comparison], cell_ids: Sequence[str], is_refit: bool, out_of_fold: bool
) -> CalibrationData:
    """`cell_ids` are a model's members, or the original of a refit.

    Out-of-fold predictions are those of the other folds' models for the images that they held
    out. The images of the model's own test split are never among them.
    """
    comparison, candidate = next(
        (comparison, candidate)
        for comparison in comparisons
        for candidate in comparison.candidates
        if any(cell.row["cell"] == cell_ids[0] for cell in candidate.cells)
    )
    cells = {cell.row["cell"]: cell for c in comparison.candidates for cell in c.cells}
    folds: defaultdict[str, list[CellResult]] = defaultdict(list)
    for cell_id in cell_ids:
        folds[cells[cell_id].row["partition"]].append(cells[cell_id])
    # The partition whose validation and test images no member was trained on.
    own_partition = None if is_refit or len(folds) > 1 else next(iter(folds))
    if not comparison.has_folds and (out_of_fold or is_refit):
        raise RunError(
            f"{comparison.title} has no folds, so it has no out-of-fold predictions"
            + (", and a refit has no validation images" if is_refit else "")
            + ". Train with `bdsweep grid --folds 5`."
        )
    if out_of_fold:
        seed = cells[cell_ids[0]].row["seed"]
        for cell in candidate.cells if len(cell_ids) == 1 else ():
            if cell.row["seed"] == seed:
                folds.setdefault(cell.row["partition"], [cell])
        fit = [average_predictions(folds[p], "test") for p in sorted(folds) if p != own_partition]
        if not fit:
            raise RunError(f"No other fold of {candidate.name} has finished. Finish the run first.")
    elif own_partition:
        fit = [average_predictions(folds[own_partition], "val")]
    else:
        raise RunError(
            "This model was trained on the images of every fold, so it has no validation images. "
            "Add --out-of-fold to calibrate it on the predictions of the folds' models."
        )
    test = None
    if own_partition and comparison.split == "test":
        test = LabelledProbabilities.from_folds([average_predictions(folds[own_partition], "test")])
    return CalibrationData(
        comparison.classes,
        LabelledProbabilities.from_folds(fit),
        test,
        comparison.has_folds,
        out_of_fold or any(cells[cell_id].settings.get("train_on_val") for cell_id in cell_ids),
    )
