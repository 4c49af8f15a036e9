"""`bdsweep evaluate`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import sweeps
from sweeps.cli import options as o
from sweeps.cli.json_output import set_json_result

if TYPE_CHECKING:
    from sweeps.commands.evaluate import EvaluateResult

LOW_SCORE_EXIT_STATUS = 3


@o.expand_option_groups
def evaluate(
    *,
    run: Annotated[
        str, Argument(metavar="RUN", help="A run, an exported directory or an ONNX file.")
    ],
    source: Annotated[str, Argument(help="A labelled dataset, directory or archive.")],
    dataset: o.DatasetOption = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="SPEC|FILE",
            help="Or a cell's id, ensemble or refit. A predictions CSV or an exported model is "
            "compared with the run's. Repeatable.",
        ),
    ] = None,
    all_models: Annotated[bool, Option("--all", help="Score every model of the run.")] = False,
    metric: Annotated[
        str | None, Option(metavar="SCORE", help="By default, the run's, or else the task's.")
    ] = None,
    min_score: Annotated[
        float | None,
        Option(min=0, max=1, metavar="RATE", help="Exit with 3 if the first model scores lower."),
    ] = None,
    no_calibration: Annotated[
        bool, Option("--no-calibration", help="Ignore what calibrate fitted.")
    ] = False,
    gpus: o.SingleGpuOption = None,
    bit_depth: o.BitDepth = None,
    reading: o.SourceOptions,
) -> None:
    """Score a model on an external dataset, or compare it with another."""
    from sweeps.cli.printing import print_table

    result = sweeps.evaluate(
        run,
        source,
        dataset,
        model,
        all_models,
        gpus=gpus,
        bit_depth=bit_depth,
        calibration=not no_calibration,
        metric=metric,
        **asdict(reading),
    )
    first = result.evaluation.models[0]
    passed = None if min_score is None else first.score.estimate >= min_score
    set_json_result(_build_json_result(result) | {"min_score": min_score, "passed": passed})
    print_table(*result.to_table())
    print(*result.format_summary(), sep="\n")
    if passed is False:
        print(
            f"Failed: {first.name} has {result.evaluation.metric_name} "
            f"{first.score.estimate:.6g}, below --min-score {min_score:g}."
        )
        raise Exit(LOW_SCORE_EXIT_STATUS)


def _build_json_result(result: "EvaluateResult") -> dict[str, object]:
    evaluation = result.evaluation
    return {
        "source": evaluation.source,
        "task": evaluation.models[0].row["task"],
        "metric": evaluation.models[0].metric,
        "baseline_score": evaluation.baseline_score,
        "models": [
            {
                "name": model.name,
                "cell": model.row["cell"] if model.row["members"] else None,
                "is_calibrated": model.row["calibration"] is not None,
                "image_count": model.row["images"],
                "excluded_count": model.row["copies"],
                "unseen_count": model.row["unknown"],
                "score": model.score,
                "own_score": model.own_score,
                "flagged_share": model.flagged_share,
                "unseen_flagged_share": model.unseen_flagged_share,
                "open_set_accuracy": model.open_set_accuracy,
                "classes": [
                    {"class_name": name, "precision": precision, "recall": recall}
                    for name, (precision, recall) in model.class_proportions.items()
                ],
            }
            for model in evaluation.models
        ],
        "pairs": [
            {
                "a": pair.a.name,
                "b": pair.b.name,
                "difference": pair.difference.estimate,
                "low": pair.difference.low,
                "high": pair.difference.high,
                "adjusted_p": pair.adjusted_p,
                "is_significant": pair.is_significant,
            }
            for pair in evaluation.pairs
        ],
        "notes": result.notes,
        "report": result.report,
    }
