"""The commands that read a run."""

from typing import Annotated

from typer import Argument, Option

import sweeps
from sweeps.cli import options as o
from sweeps.cli.json_output import is_json_requested, set_json_result
from sweeps.cli.json_results import describe_rankings


def status(run: o.RunArgument) -> None:
    """Show which cells are done, running, waiting and failed."""
    from sweeps.cli.printing import print_table

    run_status = sweeps.status(run)
    datasets = [
        {
            "dataset": name,
            "winner": run_status.winners.get(name),
            "summary": run_status.summaries.get(name, []),
        }
        for name in run_status.winners | run_status.summaries
    ]
    set_json_result(
        {
            "driver": run_status.driver,
            "cells": run_status.cells,
            "datasets": datasets,
            "notes": run_status.notes,
        }
    )
    print_table(*run_status.to_table())
    print(*run_status.notes, *run_status.winner_lines, run_status, sep="\n")
    if run_status.driver:
        print(f"In use by {run_status.driver}.")
    elif any(cell.state in ("waiting", "failed", "damaged") for cell in run_status.cells):
        print("Nothing is training. The command that made the run continues it.")


def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="One or more runs.")],
    out: Annotated[str | None, Option(metavar="DIR", help="By default, RUN/report.")] = None,
) -> None:
    """Write the page, figures and tables of one or more runs."""
    from analysis import write_report

    page = write_report(runs, out)
    if is_json_requested():
        set_json_result({"report": page, "rankings": describe_rankings(runs)})
    print(page)
