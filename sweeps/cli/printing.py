"""Print the results of commands to standard output."""

import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from analysis.ranking.names import format_cell_name

if TYPE_CHECKING:
    from sweeps.session.outcome import Outcome


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=10_000)).print(table)


def print_outcome(outcome: "Outcome") -> None:
    if outcome.results:
        print(outcome.table_caption)
        print_table(*outcome.to_table())
    for row in outcome.failed:
        print(f"Failed: {format_cell_name(row)}: {row['error']}")
    for line in outcome.winner_lines:
        print(line)
    for dataset, row in outcome.winners.items():
        if row["fold"] is not None:
            command = shlex.join(["bdsweep", "refit", outcome.run, "--dataset", dataset])
            print(f"To train it on all images: {command}")
    print(f"Report: {outcome.report}")
