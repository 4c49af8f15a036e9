"""The model to ship: the winner's recipe trained on all images, or the command that makes it."""

import shlex
from collections.abc import Iterator

from analysis.formatting.text import format_count
from analysis.report.blocks import Block, TextBlock
from analysis.report.exhibits import ReportContext
from analysis.results.comparisons import Comparison

POSITION = 25

_TITLE = "The model to ship"


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    candidates_by_cell = {
        cell.row["cell"]: candidate
        for candidate in comparison.candidates
        for cell in candidate.cells
    }
    refits = [
        row
        for row in context.run.tables["refits"].to_pylist()
        if row["original"] in candidates_by_cell
    ]
    if refits:
        refit = refits[-1]
        model = candidates_by_cell[refit["original"]]
        winner_note = "" if model is comparison.winner else ", which is not the winner,"
        text = (
            f"The recipe of {model.name}{winner_note} was trained again on all "
            f"{format_count(refit['train_images'], 'image')}. This refit has no test score of its "
            "own, and is in no ranking. Its recipe has "
            f"{model.score_text}{model.baseline_suffix}. To use it, run: bdsweep predict RUN "
            "IMAGES --model refit. The same option works for export, and for evaluate, which "
            "scores it on other images."
        )
        yield TextBlock(_TITLE, [text])
    elif comparison.has_folds and comparison.is_current and comparison.winner:
        text = (
            "Each fold's model has seen only part of the images. To train the winner's recipe on "
            f"all of them, run: bdsweep refit RUN --dataset {shlex.quote(comparison.dataset)}"
        )
        yield TextBlock(_TITLE, [text])
