"""The commands that train."""

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import sweeps
from sweeps.cli import options as o
from sweeps.cli.json_output import is_json_requested, set_json_result
from sweeps.cli.json_results import describe_outcome

if TYPE_CHECKING:
    from sweeps.commands.dry_run import DryRunResult
    from sweeps.session.outcome import Outcome


def demo(out: o.OutOption = None) -> None:
    """Run the whole 5×5 grid on small synthetic datasets."""
    outcome = sweeps.demo(out)
    _print_outcome(outcome)
    raise Exit(1 if outcome.failed else 0)


@o.expand_option_groups
def best(
    *,
    dataset: Annotated[
        str | None, Option(metavar="NAME|PATH", help="A dataset, directory or archive.")
    ] = None,
    minutes: Annotated[float, Option(metavar="M", help="Total budget. Raise it to resume.")] = 5,
    max_parameters: Annotated[int | None, o.make_count_option("Maximum parameter count.")] = None,
    max_latency: Annotated[
        float | None, Option(metavar="MS", help="Maximum latency for one image on this machine.")
    ] = None,
    model: Annotated[
        list[str] | None, Option(metavar="SPEC", help="Use these backbones instead. Repeatable.")
    ] = None,
    sweep: Annotated[
        str, Option("--sweep", metavar="FILE", help="A TOML file with backbones or a split.")
    ] = "best",
    precision: o.PrecisionOption = None,
    reading: o.SourceOptions,
    compute: o.ComputeOptions,
    out: o.OutOption = None,
) -> None:
    """Find the best classifier that fits in a time budget."""
    started = time.monotonic()  # the imports that follow take over a second of the budget
    loaded_sweep = sweeps.load_sweep(
        sweep,
        datasets=[dataset] if dataset else None,
        models=model,
        recipe={"precision": precision},
        **asdict(reading),
    )
    outcome = sweeps.best(
        loaded_sweep,
        minutes,
        max_parameters,
        max_latency,
        out,
        compute.to_compute(),
        started=started,
    )
    _print_outcome(outcome)
    raise Exit(1 if outcome.failed else 0)


@o.expand_option_groups
def grid(
    *,
    dataset: Annotated[
        list[str] | None,
        Option(metavar="NAME|PATH", help="A dataset, directory or archive. Repeatable."),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="NAME[:scratch|frozen|probe|finetune], repeatable."),
    ] = None,
    folds: Annotated[int | None, Option(min=2, metavar="K", help="Cross-validate.")] = None,
    reading: o.SourceOptions,
    options: o.SweepOptions,
    compute: o.ComputeOptions,
    out: o.OutOption = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List cells and their resources.")] = False,
) -> None:
    """Train every model on every dataset. The same command again resumes."""
    sweep = options.to_sweep(
        datasets=dataset, models=model, split={"folds": folds}, **asdict(reading)
    )
    if dry_run:
        _print_dry_run(sweeps.dry_run(sweep, out, compute.to_compute()))
        return
    outcome = sweeps.grid(sweep, out, compute.to_compute())
    _print_outcome(outcome)
    raise Exit(1 if outcome.failed else 0)


@o.expand_option_groups
def tune(
    *,
    spec: Annotated[str, Argument(help="The model, such as custom or resnet18:frozen.")],
    dataset: Annotated[
        str | None, Option(metavar="NAME|PATH", help="A dataset, directory or archive.")
    ] = None,
    trials: Annotated[
        int | None, o.make_count_option("The total, 30 by default. More extends it.")
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="S", help="Aim to end within S seconds.")
    ] = None,
    objective: Annotated[
        str | None,
        Option(
            metavar="SCORE",
            help="accuracy, macro_f1, balanced_accuracy, roc_auc or average_precision.",
        ),
    ] = None,
    max_parameters: Annotated[int | None, o.make_count_option("Maximum parameter count.")] = None,
    pareto: Annotated[bool, Option("--pareto", help="Make size a second objective.")] = False,
    reading: o.SourceOptions,
    options: o.SweepOptions,
    compute: o.ComputeOptions,
    out: o.OutOption = None,
) -> None:
    """Search a model's settings with Optuna. The winner is tested against the default."""
    search = {"trials": trials, "timeout": timeout, "max_parameters": max_parameters}
    sweep = options.to_sweep(
        objective,
        datasets=[dataset] if dataset else None,
        models=[spec],
        search=search | {"pareto": pareto or None},
        **asdict(reading),
    )
    result = sweeps.tune(sweep, out, compute.to_compute())
    difference = result.difference
    _print_outcome(
        result.outcome,
        metric=result.metric,
        trial=result.trial,
        settings=result.settings,
        sweep_file=result.sweep_file,
        difference=difference and asdict(difference) | {"verdict": difference.verdict},
    )
    print(*result.format_summary(), sep="\n")
    raise Exit(1 if result.outcome.failed or result.trial is None else 0)


@o.expand_option_groups
def refit(
    *,
    run: o.RunArgument,
    dataset: o.DatasetOption = None,
    model: Annotated[
        str | None, Option(metavar="SPEC", help="The model to refit. By default, the winner.")
    ] = None,
    compute: o.ComputeOptions,
) -> None:
    """Train the winner's recipe on all images, to produce the model to deploy."""
    result = sweeps.refit(run, dataset, model, compute.to_compute())
    set_json_result(result)
    if result.error:
        print(f"Failed: refit of {result.model}: {result.error}")
        raise Exit(1)
    print(f"{result.model} is trained on all {result.image_count:,} images, as {result.cell}.")
    print("It has no test score of its own. Give --model refit to predict, export or evaluate.")
    print(f"Report: {result.report}")


def _print_outcome(outcome: "Outcome", **extra_json_values: object) -> None:
    from sweeps.cli.printing import print_outcome

    if is_json_requested():
        set_json_result(describe_outcome(outcome) | extra_json_values)
    print_outcome(outcome)


def _print_dry_run(plan: "DryRunResult") -> None:
    from sweeps.cli.printing import print_table

    cells = [
        {
            "label": label,
            "state": "waiting" if allocation else "done",
            **{key: getattr(allocation, key, None) for key in ("cpu", "gpu", "memory_bytes")},
        }
        for label, allocation in plan.cells
    ]
    set_json_result({"run": plan.run, "cells": cells, "disk_bytes": plan.disk_bytes})
    print_table(*plan.to_table())
    print(plan)
