"""`bdsweep calibrate`."""

from typing import Annotated

from typer import Option

import sweeps
from sweeps.cli import options as o
from sweeps.cli.json_output import set_json_result


def calibrate(
    run: o.RunArgument,
    class_name: Annotated[
        str | None, Option("--class", metavar="NAME", help="The class that gets a threshold.")
    ] = None,
    min_recall: Annotated[
        float | None, Option(metavar="RATE", help="The recall that --class must reach, as 0.9.")
    ] = None,
    min_precision: Annotated[
        float | None, Option(metavar="RATE", help="The precision that --class must reach.")
    ] = None,
    confidence: Annotated[
        float | None, Option(metavar="P", help="The probability of reaching it. By default, 0.95.")
    ] = None,
    metric: Annotated[
        str | None,
        Option(metavar="SCORE", help="Or maximise accuracy, macro_f1 or balanced_accuracy."),
    ] = None,
    out_of_fold: Annotated[
        bool, Option("--out-of-fold", help="Fit to the other folds' predictions, not validation.")
    ] = False,
    dataset: o.DatasetOption = None,
    model: o.ModelOption = None,
) -> None:
    """Choose a model's decision threshold and temperature."""
    from sweeps.cli.printing import print_table

    result = sweeps.calibrate(
        run,
        class_name,
        min_recall=min_recall,
        min_precision=min_precision,
        metric=metric,
        confidence=confidence,
        out_of_fold=out_of_fold,
        dataset=dataset,
        model=model,
    )
    set_json_result(vars(result) | {"calibration": result.calibration.model_dump()})
    if result.test_scores:
        print_table(*result.to_table())
    print(*result.format_summary(), sep="\n")
