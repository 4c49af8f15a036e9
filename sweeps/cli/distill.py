"""`bdsweep distill`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import sweeps
from sweeps.cli import options as o
from sweeps.cli.json_output import is_json_requested, set_json_result
from sweeps.cli.json_results import describe_outcome


@o.expand_option_groups
def distill(
    *,
    run: o.RunArgument,
    student: Annotated[
        str, Option(metavar="SPEC", help="The model to train, such as custom-lite or resnet18.")
    ],
    teacher: Annotated[
        str | None, Option(metavar="SPEC", help="Or a cell's id. By default, the best model.")
    ] = None,
    dataset: o.DatasetOption = None,
    unlabelled: Annotated[
        list[Path] | None, Option(metavar="PATH", help="More images, without labels. Repeatable.")
    ] = None,
    epochs: Annotated[int | None, o.make_count_option("The student's, 20 by default.")] = None,
    image_size: Annotated[
        int | None, o.make_count_option("Train the student at N×N pixels.", minimum=32)
    ] = None,
    seeds: Annotated[int, o.make_count_option("Train each cell with N seeds.")] = 1,
    precision: o.PrecisionOption = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any recipe key; A,B is an axis. Repeatable."),
    ] = None,
    alone: Annotated[
        bool, Option(help="Also train the student's network without a teacher, to compare.")
    ] = True,
    compute: o.ComputeOptions,
) -> None:
    """Train a small model to imitate a run's best one."""
    from sweeps.cli.printing import print_outcome
    from sweeps.config.assignments import apply_assignments

    options = {"epochs": epochs, "image_size": image_size, "precision": precision}
    recipe = apply_assignments(options, settings or ())
    result = sweeps.distill(
        run, student, teacher, dataset, unlabelled or (), recipe, seeds, alone, compute.to_compute()
    )
    if is_json_requested():
        rows = {"teacher": result.teacher, "student": result.student, "alone": result.alone}
        set_json_result(
            describe_outcome(result.outcome)
            | {role: row["cell"] if row else None for role, row in rows.items()}
            | {"unlabelled_count": result.unlabelled_count}
        )
    print_outcome(result.outcome)
    if result.student:
        words = ["bdsweep", "export", result.outcome.run, "--model", result.student["cell"]]
        print(f"To export the student: {shlex.join(words)} --out student.onnx")
    raise Exit(1 if result.outcome.failed else 0)
