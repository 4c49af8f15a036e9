"""`bdsweep predict`."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import sweeps
from sweeps.cli import options as o
from sweeps.cli.json_output import is_json_requested, set_json_result

if TYPE_CHECKING:
    from sweeps.commands.predict import ImagePrediction


def predict(
    run: Annotated[
        str, Argument(metavar="RUN", help="A run, or an exported directory or ONNX file.")
    ],
    images: Annotated[list[Path], Argument(help="Files, directories or archives.")],
    dataset: o.DatasetOption = None,
    model: o.ModelOption = None,
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="By default, standard output.")
    ] = None,
    explain: Annotated[
        Path | None, Option(metavar="DIR", help="Write a class activation map of each image.")
    ] = None,
    no_calibration: Annotated[
        bool, Option("--no-calibration", help="Ignore what calibrate fitted.")
    ] = False,
    force: o.ForceOption = False,
    gpus: o.SingleGpuOption = None,
    bit_depth: o.BitDepth = None,
) -> None:
    """Label images with a run's best model, or with an exported one."""
    from sweeps.commands.predict import check_csv_path
    from sweeps.progress.display import open_progress_view

    if out:
        check_csv_path(out, force)
    counts, json_rows = Counter[str](), None

    def count_rows(rows: Iterator["ImagePrediction"]) -> Iterator["ImagePrediction"]:
        for row in rows:
            counts["labelled" if row.error is None else "unreadable"] += 1
            if row.unknown is not None:
                counts["unknown"] += row.unknown
            yield row

    # Rows on standard output show the progress themselves.
    with open_progress_view(None) if out or is_json_requested() else nullcontext() as view:
        predictions = sweeps.predict(
            run, images, dataset, model, explain, force, view, gpus, bit_depth, not no_calibration
        )
        predictions = replace(predictions, rows=count_rows(predictions.rows))
        if out:
            predictions.save_csv(out, force)
        elif is_json_requested():
            json_rows = list(predictions)
        else:
            predictions.write_csv(sys.stdout)
    set_json_result(
        {
            "model": predictions.model,
            "classes": predictions.classes,
            "task": predictions.task_kind,
            "path": out,
            "labelled_count": counts["labelled"],
            "unreadable_count": counts["unreadable"],
            "unknown_count": counts.get("unknown"),
            "predictions": json_rows,
        }
    )
    print(
        f"{counts['labelled']} labelled by {predictions.model}; {counts['unreadable']} unreadable"
        + f"; {counts['unknown']} flagged as unknown" * ("unknown" in counts),
        file=sys.stderr,
    )
